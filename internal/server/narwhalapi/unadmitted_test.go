package narwhalapi

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// addUnadmittedPods replaces the fixture's view with a static copy that also has two unadmitted
// pods: one is rejected, and the other is waiting for its group lookup.
func (f *fixture) addUnadmittedPods() {
	view := *f.engine.View()
	for name, reason := range map[string]*model.Reason{
		"web": {Cause: model.CauseRejected, Detail: "No queue takes user mira"},
		"etl": {Cause: model.CauseWaitingForGroups, Detail: "The directory does not answer."},
	} {
		pod := &model.Pod{UID: model.UID(name), Namespace: "survey", Name: name, Submission: model.Submission{App: "app/0"}}
		view.UnadmittedPods = append(view.UnadmittedPods, &model.PodView{Pod: pod, Reason: reason})
	}
	f.options.ReadView = func(context.Context) (*model.View, error) { return &view, nil }
	f.handler = New(f.options)
}

func TestUnadmittedPodsAreCountedListedAndExplained(t *testing.T) {
	f := newFixture(t)
	before := f.getJSON[apiv1.Overview]("overview")
	f.addUnadmittedPods()
	after := f.getJSON[apiv1.Overview]("overview")
	isRejectedPod := func(w apiv1.Waiting) bool { return w.Cause == model.CauseRejected && w.OldestPod.Name == "web" }
	if after.Pods.PendingCount != before.Pods.PendingCount+2 || !slices.ContainsFunc(after.PendingByCause, isRejectedPod) {
		t.Errorf("the overview has %+v and %+v", after.Pods, after.PendingByCause)
	}
	for filter, expected := range map[string]int{"": 2, "cause=WaitingForGroups": 1, "search=WEB": 1, "cause=QueueLimit": 0} {
		if actual := f.getJSON[apiv1.Page[apiv1.Pod]]("unadmitted?" + filter).TotalCount; actual != expected {
			t.Errorf("filter %q matches %d pods, expected %d", filter, actual, expected)
		}
	}
	for name, expected := range map[string][2]string{
		"web": {"user mira. The pod is in no queue.", "each reload"}, "etl": {"does not answer", "tried again"},
	} {
		w := f.getJSON[apiv1.Why]("namespaces/survey/pods/" + name + "/why")
		isUnadmitted := w.Pod.State == apiv1.PodPending && w.Pod.Application == ""
		if !isUnadmitted || !strings.Contains(w.Summary, expected[0]) || !strings.Contains(w.Remedies[0], expected[1]) {
			t.Errorf("%s: %+v", name, w)
		}
	}
}
