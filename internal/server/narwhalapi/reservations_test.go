package narwhalapi

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func (f *fixture) newPodWithTimeLimit(name string, cores int64, limit time.Duration) *model.Pod {
	return &model.Pod{
		UID: model.UID(name), Namespace: "survey", Name: name, CreatedAt: f.engine.View().Time,
		Request: resource.List{resource.CPU: cores * 1000, resource.Pods: 1}, MaxRunTime: limit, GracePeriod: 5 * time.Minute,
		Submission: model.Submission{App: name, Queue: "root.a", User: policy.User{Name: name}},
	}
}

func (f *fixture) setPods(pods ...*model.Pod) {
	for _, pod := range pods {
		f.engine.SetPod(pod)
	}
	f.runScheduler()
	f.runScheduler()
}

// newGangPods returns the identical members of a gang that sets WaitsForAllMembers.
func (f *fixture) newGangPods(name string, members int, cores int64, limit time.Duration) (pods []*model.Pod) {
	for i := range members {
		pod := f.newPodWithTimeLimit(fmt.Sprint(name, "-", i), cores, limit)
		pod.TaskGroup, pod.Submission.App = "all", name
		pod.Submission.Gang = &model.Gang{
			Style: policy.GangStyleWait, WaitsForAllMembers: true, Timeout: 100 * time.Hour,
			Groups: []model.TaskGroup{{Name: "all", MinMember: members, Request: pod.Request}},
		}
		pods = append(pods, pod)
	}
	return pods
}

func TestExplanationNamesReservationOwnerAndBackfillTimeLimit(t *testing.T) {
	suggestedLimitPattern := regexp.MustCompile(`limit on run time of (\d+m) or less`)
	for name, c := range map[string]struct {
		queue                 string
		cores                 int64
		firstPodTimeLimit     time.Duration
		memberCount           int
		expectedBackfillLimit string
	}{
		"node reservation":      {"{name: a}", 500, time.Hour, 1, "59m"},
		"quota reservation":     {"{name: a, resources: {max: {vcore: 100}}}", 50, time.Hour, 1, "59m"},
		"blocked gang":          {"{name: a}", 500, time.Hour, 2, "59m"},
		"unknown planned start": {"{name: a}", 500, 0, 1, ""},
		"no backfill":           {"{name: a, properties: {backfill: disabled}}", 500, time.Hour, 1, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newEmptyFixture(t, loadConfig(newQueueFile(c.queue)))
			f.setPods(f.newPodWithTimeLimit("first", c.cores, c.firstPodTimeLimit), f.newPodWithTimeLimit("leaves", 1, time.Minute))
			f.setPods(f.newGangPods("wide", 2, c.cores, 0)...)
			f.engine.RemovePod("leaves") // quota is reserved only after some has been freed
			f.setPods()
			submit := func(name string, limit time.Duration) (w apiv1.Why) {
				if c.memberCount > 1 {
					f.setPods(f.newGangPods(name, c.memberCount, 1, limit)...)
				} else {
					f.setPods(f.newPodWithTimeLimit(name+"-0", 1, limit))
				}
				return f.getExplanation(name + "-0")
			}
			w, limit := submit("long", 2*time.Hour), ""
			if found := suggestedLimitPattern.FindStringSubmatch(strings.Join(w.Remedies, " ")); found != nil {
				limit = found[1]
			}
			if !strings.Contains(w.Summary, "held for application wide (queue root.a, ") || limit != c.expectedBackfillLimit {
				t.Fatalf("%s\n%q", w.Summary, w.Remedies)
			}
			if wide := f.getExplanation("wide-0"); strings.Contains(wide.Summary, "is held for") {
				t.Errorf("the reservation's owner is reported as blocked by a reservation: %s", wide.Summary)
			}
			if d, err := time.ParseDuration(limit); err == nil {
				if w := submit("over", d+2*time.Minute); w.Pod.State != apiv1.PodPending {
					t.Errorf("a pod above the suggested limit is not pending: %s", w.Summary)
				}
				if w := submit("short", d); w.Pod.State != apiv1.PodPlaced {
					t.Errorf("a pod with the suggested limit is not placed: %s", w.Summary)
				}
			}
		})
	}
}

func TestExplanationReportsBackfillAsTimeLimitSource(t *testing.T) {
	for queue, expected := range map[string]string{
		"{name: a}": "lent held room", "{name: a, properties: {runtime.max: 1h}}": "runtime.max",
	} {
		f := newEmptyFixture(t, loadConfig(newQueueFile(queue)))
		pod := f.newPodWithTimeLimit("backfilled", 1, time.Hour)
		pod.Node, pod.BoundAt, pod.HasBackfillTimeLimit = "large", pod.CreatedAt, true
		f.setPods(pod)
		if !strings.Contains(f.getExplanation("backfilled").Pod.RunTimeLimit.Source, expected) {
			t.Errorf("in %s the limit is %+v", queue, f.getExplanation("backfilled").Pod.RunTimeLimit)
		}
	}
}
