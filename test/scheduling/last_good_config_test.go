package scheduling

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/cli/doctor"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/configwatch"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

const (
	invalidQueues = "{name: a, resources: {max: {memory: 16GB}}}"
	oneCoreQueues = "{name: a, resources: {max: {vcore: 1}}}"
)

func isConfigMapWrite(request *http.Request) bool {
	return request.Method != http.MethodGet && strings.Contains(request.URL.Path, "/configmaps")
}

func (f *fixture) updateConfigMap(configMap *corev1.ConfigMap) {
	must(f.client.CoreV1().ConfigMaps(f.namespace).Update(f.Context(), configMap, metav1.UpdateOptions{}))
}

func (f *fixture) deleteConfigMap(name string) {
	f.requireNoError(f.client.CoreV1().ConfigMaps(f.namespace).Delete(f.Context(), name, metav1.DeleteOptions{}))
}

func (f *fixture) waitForSavedQueueFile(expected *corev1.ConfigMap) {
	f.Helper()
	clustertest.WaitUntil(f, func() error {
		saved, err := f.client.CoreV1().ConfigMaps(f.namespace).Get(f.Context(), configwatch.LastGoodConfigMapName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		isTextEqual := saved.Data["queues.yaml"] == expected.Data["queues.yaml"]
		isGzipEqual := bytes.Equal(saved.BinaryData["queues.yaml.gz"], expected.BinaryData["queues.yaml.gz"])
		if !isTextEqual || !isGzipEqual {
			return fmt.Errorf("the saved queue file is %.300q", saved.Data)
		}
		return nil
	})
}

// expectQueueMaximum checks that the CPU maximum of root.a is cores, by creating one pod that
// fills it and one that must stay pending.
func (f *fixture) expectQueueMaximum(cores string) {
	f.Helper()
	f.createPod("fits", "", cores)
	f.waitForPod("fits", isBound)
	f.createPod("over", "", "1")
	f.waitForPod("over", newPendingReasonPredicate("QueueLimit", "maximum "+cores))
}

func TestRestartUsesLastGoodQueueFile(t *testing.T) {
	wrongKeyConfigMap := newQueueConfigMap(unlimitedQueues)
	wrongKeyConfigMap.Data = map[string]string{"config.yaml": wrongKeyConfigMap.Data["queues.yaml"]}
	for name, badConfigMap := range map[string]*corev1.ConfigMap{
		"invalid": newQueueConfigMap(invalidQueues), "misplaced": wrongKeyConfigMap,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, oneCoreQueues, "8")
			first := f.startReplica()
			f.updateConfigMap(newQueueConfigMap(twoCoreQueues))
			f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
			first.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_refused 0")
			first.stop()
			f.updateConfigMap(badConfigMap)

			second := f.startReplica()
			f.expectQueueMaximum("2")
			second.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_refused 1")
			second.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_saved 1")
			f.waitForEvent(config.OverridesConfigMapName, "Warning QueuesRefused", "Keeping the queues")
			f.waitForDoctorResult(doctor.StatusWarning, "config", "on the last good queue file")

			f.updateConfigMap(newQueueConfigMap(unlimitedQueues))
			f.waitForPod("over", isBound)
			f.waitForSavedQueueFile(newQueueConfigMap(unlimitedQueues))
			second.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_refused 0")
		})
	}
}

func TestFailoverUsesLastGoodQueueFile(t *testing.T) {
	f := newFixture(t, twoCoreQueues, "8")
	leader := f.startReplica()
	f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
	f.updateConfigMap(newQueueConfigMap(invalidQueues))
	leader.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_refused 1")
	standby := f.startReplica()
	leader.stop()
	f.expectQueueMaximum("2")
	standby.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_refused 1")
}

func TestFailoverWithoutHotRefreshBehavesLikeRestart(t *testing.T) {
	withoutHotRefresh := func(children string) *corev1.ConfigMap {
		configMap := newQueueConfigMap(children)
		configMap.Data["service.enableConfigHotRefresh"] = "false"
		return configMap
	}
	t.Run("on the stored file", func(t *testing.T) {
		f := newFixture(t, unlimitedQueues, "8")
		f.updateConfigMap(withoutHotRefresh(oneCoreQueues))
		leader := f.startReplica()
		f.startReplica()
		f.updateConfigMap(withoutHotRefresh(twoCoreQueues))
		leader.stop()
		f.expectQueueMaximum("2")
	})
	t.Run("on a good file that only another leader had", func(t *testing.T) {
		f := newFixture(t, unlimitedQueues, "8")
		f.updateConfigMap(withoutHotRefresh(oneCoreQueues))
		leader := f.startReplica()
		f.waitForSavedQueueFile(newQueueConfigMap(oneCoreQueues))
		first, second := f.startReplica(), f.startReplica()
		f.updateConfigMap(withoutHotRefresh(twoCoreQueues))
		leader.stop()
		f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
		f.updateConfigMap(withoutHotRefresh(invalidQueues))
		if checkResponse(insecureClient, http.MethodGet, first.url+"/metrics", "", http.StatusOK, "narwhal_leader 1") != nil {
			first = second
		}
		first.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_refused 1")
		first.stop()
		f.expectQueueMaximum("2")
	})
}

func TestMaximumSizeQueueFilesAreSaved(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "8")
	leader := f.startReplica()
	plain := newQueueConfigMap(oneCoreQueues)
	plain.Data["queues.yaml"] += "\n" + strings.Repeat("#", corev1.MaxSecretSize-len(plain.Data["queues.yaml"])-1)
	f.updateConfigMap(plain)
	f.waitForSavedQueueFile(plain)

	var gzipBuffer bytes.Buffer
	w := gzip.NewWriter(&gzipBuffer)
	must(w.Write([]byte(newQueueConfigMap(twoCoreQueues).Data["queues.yaml"] + "\n" + strings.Repeat("#", 2*corev1.MaxSecretSize))))
	f.requireNoError(w.Close())
	compressed := &corev1.ConfigMap{ObjectMeta: plain.ObjectMeta, BinaryData: map[string][]byte{"queues.yaml.gz": gzipBuffer.Bytes()}}
	f.updateConfigMap(compressed)
	f.waitForSavedQueueFile(compressed)
	leader.stop()
	f.updateConfigMap(newQueueConfigMap(invalidQueues))
	f.startReplica()
	f.expectQueueMaximum("2")
}

func TestSavedQueueFileIsRecreatedAndUpdatedToEmptyFile(t *testing.T) {
	f := newFixture(t, twoCoreQueues).startScheduler()
	f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
	f.deleteConfigMap(configwatch.LastGoodConfigMapName)
	f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
	f.updateConfigMap(newOverridesConfigMap(map[string]string{"queues.yaml": ""}))
	f.waitForSavedQueueFile(&corev1.ConfigMap{})
	f.waitForEvent(config.OverridesConfigMapName, "Warning QueuesRemoved", "unlimited")
}

func TestNewInstallIgnoresSavedQueuesOfPreviousInstall(t *testing.T) {
	f := newFixture(t, twoCoreQueues).startScheduler()
	f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
	f.stopScheduler()
	f.deleteConfigMap(config.OverridesConfigMapName)
	must(f.client.CoreV1().ConfigMaps(f.namespace).Create(t.Context(), newQueueConfigMap(invalidQueues), metav1.CreateOptions{}))
	f.waitForDoctorResult(doctor.StatusFailed, "config", "cannot start")
	if err := scheduler.Run(t.Context(), f.newOptions()); err == nil || !strings.Contains(err.Error(), "no good one has been saved") {
		t.Errorf("scheduler.Run returned %v, expected an error about the missing saved queue file", err)
	}
}

func TestOnlyLeaderSavesQueueFileAndSavePermissionIsOptional(t *testing.T) {
	f := newFixture(t, twoCoreQueues, "8")
	f.grantPermissions(slices.DeleteFunc(f.listRequiredPermissions(), func(p clientconfig.Permission) bool {
		return slices.Contains(configwatch.ListSavePermissions(f.namespace), p)
	}))
	opts, errCh := f.newOptions(), make(chan error, 1)
	go func() { errCh <- scheduler.Run(t.Context(), opts) }()
	t.Cleanup(func() { f.requireNoError(<-errCh) })
	leader := &replica{fixture: f, url: f.url}
	f.expectQueueMaximum("2")
	leader.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_saved 0")

	var saveCount atomic.Int64
	f.interceptRequest = func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
		if isConfigMapWrite(request) {
			saveCount.Add(1)
		}
		return server.RoundTrip(request)
	}
	f.startReplica() // also grants the save permissions
	leader.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_saved 1")
	if saveCount.Load() != 0 {
		t.Errorf("a standby wrote the copy %d times", saveCount.Load())
	}
}
