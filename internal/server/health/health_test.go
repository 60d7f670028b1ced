package health_test

import (
	"slices"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/server/health"
)

// newConsistentView returns a view of one pod on one node.
func newConsistentView() *model.View {
	cores := func(n int64) resource.List { return resource.List{resource.CPU: n} }
	pod := &model.PodView{Pod: &model.Pod{UID: "p"}, AssignedNode: "n"}
	return &model.View{
		Root:  &model.QueueView{Path: "root", MaxResources: cores(4), AllocatedResources: cores(1)},
		Nodes: []*model.NodeView{{Node: &model.Node{Name: "n", Capacity: cores(4)}, AllocatedResources: cores(1), Pods: []*model.PodView{pod}}},
		Apps:  []*model.AppView{{ID: "job", AllocatedResources: cores(1), Pods: []*model.PodView{pod}}},
	}
}

func TestEachFaultFailsMatchingCheck(t *testing.T) {
	minusOne := resource.List{resource.Memory: -1}
	for name, c := range map[string]struct {
		injectFault      func(*model.View)
		expectedFailures []int
	}{
		"no fault":     {func(*model.View) {}, nil},
		"deleted node": {func(v *model.View) { v.Nodes, v.Root.MaxResources = nil, nil }, nil},
		"duplicate node": {func(v *model.View) {
			v.Nodes = append(v.Nodes, &model.NodeView{Node: &model.Node{Name: "n"}})
		}, []int{1}},
		"negative queue amount":        {func(v *model.View) { v.Root.Children = []*model.QueueView{{PendingResources: minusOne}} }, []int{2}},
		"negative node amount":         {func(v *model.View) { v.Nodes[0].OtherSchedulerUsage = minusOne }, []int{3}},
		"capacity mismatch":            {func(v *model.View) { v.Root.MaxResources = nil }, []int{4}},
		"usage mismatch":               {func(v *model.View) { v.Apps[0].AllocatedResources = nil }, []int{4}},
		"missing reservation owner":    {func(v *model.View) { v.Nodes[0].ReservationOwners = []string{"gone"} }, []int{6}},
		"missing reserved node":        {func(v *model.View) { v.Apps[0].Pods[0].ReservedNode = "gone" }, []int{6}},
		"pod missing from application": {func(v *model.View) { v.Apps[0].Pods = nil }, []int{7}},
		"pod missing from node":        {func(v *model.View) { v.Nodes[0].Pods = nil }, []int{8}},
	} {
		view := newConsistentView()
		c.injectFault(view)
		report := health.RunChecks(view, nil, nil)
		var failed []int
		for i, check := range report.HealthChecks {
			if !check.Succeeded {
				failed = append(failed, i)
			}
		}
		if !slices.Equal(failed, c.expectedFailures) || report.Healthy != (failed == nil) {
			t.Errorf("%s: checks %v failed, expected %v: %+v", name, failed, c.expectedFailures, report)
		}
	}
}
