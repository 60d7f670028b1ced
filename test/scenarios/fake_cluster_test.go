package scenarios

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// fakeCluster implements testCluster with a fake API server, in virtual time.
type fakeCluster struct {
	*stepLogger
	*fakeAPIServer
	timing timingProfile
	config *config.Config
	// onDecision, if not nil, is called with each decision before it is applied.
	onDecision func(model.Decision)
}

func newFakeCluster(logger *stepLogger, timing timingProfile) *fakeCluster {
	fc := &fakeCluster{
		stepLogger: logger, timing: timing, config: config.Load(nil, nil),
		fakeAPIServer: &fakeAPIServer{fakeClock: &fakeClock{now: startTime}, namespaces: map[string]*corev1.Namespace{}},
	}
	logger.elapsedTime = func() time.Duration { return fc.now.Sub(startTime) }
	fc.startScheduler()
	return fc
}

func (fc *fakeCluster) setQueueFile(queues string) {
	loaded := config.Load(nil, newConfigMap(queues))
	if loaded.Queues == nil {
		fc.t.Fatalf("%s: %v", fc.formatPosition(), loaded.Diagnostics)
	}
	fc.config = loaded
	fc.activeScheduler.deliverEvent(func(s *simulatedScheduler) { s.setConfig(loaded) })
}

func (fc *fakeCluster) restartScheduler() {
	fc.activeScheduler = nil
	fc.advanceTime(time.Second)
	fc.startScheduler()
}

func (fc *fakeCluster) auditEngine() { fc.activeScheduler.auditEngine() }

func (fc *fakeCluster) createNamespace(name string, annotations stringMap) {
	if fc.namespaces[name] == nil {
		fc.namespaces[name] = &corev1.Namespace{Name: name, Annotations: annotations}
	}
}

func (*fakeCluster) ensurePriorityClass(value int32) string { return fmt.Sprint(value) }

func (*fakeCluster) createDaemonSet(_, name string) types.UID { return types.UID(name) }

func (fc *fakeCluster) listPods() []*corev1.Pod { return slices.Clone(fc.pods) }
