package scheduling

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/cli/doctor"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/configwatch"
)

func newOverridesConfigMap(data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Name: config.OverridesConfigMapName, Data: data}
}

func TestDeletedQueueFileStaysActiveUntilEmptyOneIsStored(t *testing.T) {
	f := newFixture(t, twoCoreQueues, "8")
	leader := f.startReplica()
	f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
	f.updateConfigMap(newOverridesConfigMap(nil))
	f.waitForEvent(config.OverridesConfigMapName, "Warning QueuesRefused", "the queue file is missing")
	leader.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_refused 1")
	f.expectQueueMaximum("2")

	f.deleteConfigMap(config.OverridesConfigMapName)
	f.deleteConfigMap(configwatch.LastGoodConfigMapName)
	f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
	f.waitForDoctorResult(doctor.StatusWarning, "config", "on the last good queue file")

	must(f.client.CoreV1().ConfigMaps(f.namespace).Create(t.Context(),
		newOverridesConfigMap(map[string]string{"queues.yaml": ""}), metav1.CreateOptions{}))
	f.waitForEvent(config.OverridesConfigMapName, "Warning QueuesRemoved", "unlimited")
	f.waitForPod(f.createPod("unlimited", "", "4").Name, isBound)
	leader.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_refused 0")
}

func TestQueueFileDeletedWhileSchedulerIsDownStaysActive(t *testing.T) {
	f := newFixture(t, twoCoreQueues, "8").startScheduler()
	f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
	f.stopScheduler()
	f.deleteConfigMap(config.OverridesConfigMapName)
	f.startScheduler().expectQueueMaximum("2")
}

func TestStandbyTakesOverWithSavedCopyOfDeletedQueueFile(t *testing.T) {
	f := newFixture(t, twoCoreQueues, "8")
	f.updateConfigMap(newOverridesConfigMap(nil))
	leader := f.startReplica()
	f.updateConfigMap(newOverridesConfigMap(map[string]string{"service.enableConfigHotRefresh": "false"}))
	leader.waitForResponse("/ws/v1/config", "", http.StatusOK, "enableConfigHotRefresh")
	first, second := f.startReplica(), f.startReplica()
	f.updateConfigMap(newQueueConfigMap(twoCoreQueues))
	leader.stop()
	f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
	f.deleteConfigMap(config.OverridesConfigMapName)
	if checkResponse(insecureClient, http.MethodGet, first.url+"/metrics", "", http.StatusOK, "narwhal_leader 1") != nil {
		first, second = second, first
	}
	second.waitForResponse("/metrics", "", http.StatusOK, "narwhal_leader 0")
	first.waitForResponse("/metrics", "", http.StatusOK, "narwhal_queue_file_refused 1")
	first.stop()
	f.expectQueueMaximum("2")
}

func TestNewInstallWithoutQueueFileUsesDefaultQueues(t *testing.T) {
	f := newFixture(t, twoCoreQueues, "8").startScheduler()
	f.waitForSavedQueueFile(newQueueConfigMap(twoCoreQueues))
	f.stopScheduler()
	f.deleteConfigMap(config.OverridesConfigMapName)
	defaults := &corev1.ConfigMap{Name: config.DefaultsConfigMapName}
	must(f.client.CoreV1().ConfigMaps(f.namespace).Create(t.Context(), defaults, metav1.CreateOptions{}))
	f.startScheduler().waitForPod(f.createPod("unlimited", "", "4").Name, isBound)
}
