package narwhalapi

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

func TestPendingPodsHaveStartEstimateAndBasis(t *testing.T) {
	f := newFixtureWithQueues(t, strings.Replace(teamQueuesYAML, "{name: lab, ", "{name: lab, properties: {runtime.max: 1h}, ", 1))
	first := f.getJSON[apiv1.Why]("namespaces/survey/pods/pod-0/why")
	limit := first.Pod.RunTimeLimit
	hasOneHourLimit := limit != nil && limit.Seconds == 3600 && limit.Deadline.Equal(first.Pod.PlacedAt.Add(time.Hour))
	if first.Estimate != nil || !hasOneHourLimit {
		t.Fatalf("a running pod has the limit %+v and the estimate %+v", limit, first.Estimate)
	}
	timeline := f.getJSON[apiv1.Timeline]("timeline?queue=Root.Lab")
	if timeline.RunningSpans.TotalCount != 4 || timeline.UpcomingSpans.TotalCount != 3 || !timeline.RunningSpans.Items[0].EndTime.Equal(limit.Deadline) {
		t.Errorf("the timeline is %+v", timeline)
	}
	for _, e := range []*apiv1.Estimate{
		f.getJSON[apiv1.Why]("namespaces/survey/pods/pod-7/why").Estimate,
		f.getJSON[apiv1.ApplicationDetail]("application?id=app/0").Estimate,
	} {
		if e == nil || e.Basis != model.BasisRunTimeLimits || !e.StartTime.Equal(first.Pod.RunTimeLimit.Deadline) {
			t.Errorf("the estimate is %+v, but the first pod ends at %s", e, first.Pod.RunTimeLimit.Deadline)
		}
	}
	if e := f.getJSON[apiv1.ApplicationDetail]("application?id=app/0&estimate=false").Estimate; e != nil {
		t.Errorf("the response has an estimate despite estimate=false: %+v", e)
	}
	f.expectResponse(f.sendRequest(http.MethodGet, "timeline?queue=root.absent", nil), http.StatusNotFound, "There is no queue")
}

func TestUnknownEstimateListsUnboundedPods(t *testing.T) {
	e := newFixture(t).getJSON[apiv1.Why]("namespaces/survey/pods/pod-5/why").Estimate
	isUnknown := e != nil && e.Basis == model.BasisUnknown && e.StartTime.IsZero()
	if !isUnknown || len(e.UnboundedPods) == 0 || !strings.Contains(e.Message, fmt.Sprint(e.UnboundedPods[0])) {
		t.Errorf("the estimate is %+v", e)
	}
}
