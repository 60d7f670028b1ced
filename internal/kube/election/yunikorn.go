package election

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// ErrYuniKornRunning is the cancellation cause of the context from YuniKornWatcher.WaitUntilAbsent
// when a YuniKorn scheduler starts.
var ErrYuniKornRunning = errors.New("a YuniKorn scheduler is running")

// SelectYuniKornPods restricts options to running YuniKorn scheduler pods. Terminating pods are
// included, since they bind pods until they exit.
func SelectYuniKornPods(options *metav1.ListOptions) {
	options.LabelSelector = "app=yunikorn,component=yunikorn-scheduler,app.kubernetes.io/name!=narwhal"
	options.FieldSelector = "status.phase=Running"
}

// YuniKornWatcher watches the YuniKorn scheduler pods, which do not acquire a Lease.
type YuniKornWatcher struct {
	pods         cache.Store
	changeSignal chan struct{}
}

// WatchYuniKorn returns once the pod informer has synced, and watches until ctx is cancelled.
func WatchYuniKorn(ctx context.Context, client kubernetes.Interface, namespace string) (*YuniKornWatcher, error) {
	informer := coreinformers.NewFilteredPodInformer(client, namespace, 0, cache.Indexers{}, SelectYuniKornPods)
	y := &YuniKornWatcher{pods: informer.GetStore(), changeSignal: make(chan struct{}, 1)}
	notify := func(any) {
		select {
		case y.changeSignal <- struct{}{}:
		default:
		}
	}
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify}); err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	if !cache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
		return nil, context.Cause(ctx)
	}
	return y, nil
}

// ListRunningPods lists the running YuniKorn scheduler pods as namespace/name.
func (y *YuniKornWatcher) ListRunningPods() []string { return y.pods.ListKeys() }

// WaitUntilAbsent blocks until no YuniKorn scheduler runs or ctx is cancelled. The returned
// context is cancelled with ctx, or with the cause ErrYuniKornRunning when a YuniKorn scheduler
// runs again. Call it only once.
func (y *YuniKornWatcher) WaitUntilAbsent(ctx context.Context) context.Context {
	y.waitForRunningState(ctx, false)
	absentCtx, cancel := context.WithCancelCause(ctx)
	go func() {
		y.waitForRunningState(ctx, true)
		cancel(ErrYuniKornRunning)
	}()
	return absentCtx
}

func (y *YuniKornWatcher) waitForRunningState(ctx context.Context, running bool) {
	for len(y.ListRunningPods()) > 0 != running && ctx.Err() == nil {
		select {
		case <-y.changeSignal:
		case <-ctx.Done():
		}
	}
}
