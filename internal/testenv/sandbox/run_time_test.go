package sandbox

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

// testRunTimeLimitsAreExplained assumes free resources for one or two pods of four cores.
func testRunTimeLimitsAreExplained(s commandRunner) {
	buildLimitedPod := func(name, cpu, limit string) string {
		return buildPodYAML(name, cpu, "namespace: default, annotations: {"+wellknown.MaxRunTimeAnnotation+": "+limit+"}",
			"terminationGracePeriodSeconds: 0")
	}
	s.waitForOutput("plan -", buildLimitedPod("typo", "1", "2d"), lineCounts{
		`<stdin>: error: the API server would refuse .*"2d" is not a duration.*`: 1,
	})

	s.applyManifest(strings.Replace(buildJobYAML("retried", 1, ""), "  template:\n",
		"  template:\n    metadata: {annotations: {"+wellknown.MaxRunTimeAnnotation+": 1s}}\n", 1) + buildLimitedPod("brief", "1", "2s"))
	s.waitForOutput("why job/retried", "", lineCounts{
		`Job retried counts \d of its pods as failed, and pauses before each retry.`: 1, `It gives no reason.*`: 0,
		`Pods that ended badly\n retried-\w+, \w+ ago \(Expired\). .*1s.*`: 1, ` brief, .*`: 0,
	})
	s.removeJob("retried")
	s.waitForOutput("why brief", "", lineCounts{
		`default/brief has ended`: 1, `Narwhal ended the pod .* limit on run time of 2s, set by its annotation.`: 1,
	})
	brief, err := s.client.CoreV1().Pods(corev1.NamespaceDefault).Get(s.Context(), "brief", metav1.GetOptions{})
	s.requireNoError(err)
	if brief.DeletionTimestamp != nil {
		s.Errorf("pod brief was deleted at its limit, expected it to stay")
	}
	s.waitForOutput("why never", "", lineCounts{`narwhal: there is no pod never .*`: 1})

	limitedQueue := strings.Replace(analyticsQueue, "preemption.delay: 1s", "preemption.delay: 1s, runtime.max: 3h", 1)
	s.waitForOutput("plan -", buildQueuesYAML(limitedQueue+", {name: research, properties: {runtime.max: 1ms}}"), lineCounts{
		`Running pods that runtime.max would end`: 1, `.* 5 running pods would be ended by runtime.max.*`: 1,
		` research/train-\w+ root.research node-\d now Its limit would be 1ms, by runtime.max of its queue.`: 3,
		` analytics/\S+ root.analytics node-\d in [23]h\w+ Its limit .*`:                                     2,
	})

	threePods := buildLimitedPod("first", "4", "2h") + buildLimitedPod("second", "4", "2h") + buildLimitedPod("third", "4", "2h")
	s.waitForOutput("plan -", threePods, lineCounts{
		`Pod default/third\n It would wait. .* It would start in about \w+. That rests on (limits|history).*`: 1,
	})
	s.applyManifest(buildLimitedPod("first", "4", "2h"))
	s.waitForOutput("why first", "", lineCounts{`Run time At most 2h0m0s, by its annotation. That runs out in 1\d\dm.`: 1})
	s.applyManifest(buildLimitedPod("second", "4", "2h") + buildLimitedPod("third", "4", "2h"))
	s.waitForOutput("why third", "", lineCounts{`Start Expected (in about \w+|at any moment), on .* That rests on (limits|history).*`: 1})
	for _, name := range []string{"third", "second", "first"} {
		s.requireNoError(s.client.CoreV1().Pods(corev1.NamespaceDefault).Delete(s.Context(), name, metav1.DeleteOptions{}))
	}
}
