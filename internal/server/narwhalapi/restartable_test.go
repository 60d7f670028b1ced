package narwhalapi

import (
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

func TestExplanationOffersRestartableOnlyIfPodWouldStart(t *testing.T) {
	for queue, isOfferExpected := range map[string]bool{
		"{name: a}": true,
		"{name: a, properties: {preemption.policy: disabled}}": false,
	} {
		t.Run(queue, func(t *testing.T) {
			f := newEmptyFixture(t, loadConfig(newQueueFile(queue)))
			f.setPods(f.newPodWithTimeLimit("first", 500, time.Hour))
			f.setPods(f.newGangPods("wide", 2, 500, 0)...)
			pod := f.newPodWithTimeLimit("sweep", 1, 0)
			f.setPods(pod)
			remedies := strings.Join(f.getExplanation("sweep").Remedies, " ")
			if strings.Contains(remedies, wellknown.Restartable) != isOfferExpected {
				t.Errorf("the remedies are %q, expected an offer: %t", remedies, isOfferExpected)
			}
			annotated := *pod
			annotated.Restartability = model.Restartable
			f.setPods(&annotated)
			if w := f.getExplanation("sweep"); (w.Pod.State == apiv1.PodPlaced) != isOfferExpected {
				t.Errorf("the restartable pod is %s, expected a start: %t", w.Pod.State, isOfferExpected)
			}
		})
	}
}
