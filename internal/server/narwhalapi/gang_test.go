package narwhalapi

import (
	"fmt"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
)

func TestExplanationIncludesGangOnlyForMembers(t *testing.T) {
	f, request := newFixture(t), resource.List{resource.CPU: 1000, resource.Pods: 1}
	f.engine.SetPod(&model.Pod{
		UID: "member", Namespace: "survey", Name: "member", Request: request, TaskGroup: "w",
		Submission: model.Submission{App: "both", Queue: "root.lab-b", Gang: &model.Gang{
			Style: policy.GangStyleHard, Groups: []model.TaskGroup{{Name: "w", MinMember: 1, Request: request}},
		}},
	})
	f.addPod("non-member", "both", "root.lab-b", 0)
	if gang := f.getJSON[apiv1.Why]("namespaces/survey/pods/non-member/why").Gang; gang != nil {
		t.Errorf("the explanation of a non-member has the gang %+v, expected none", gang)
	}
	gang := f.getJSON[apiv1.Why]("namespaces/survey/pods/member/why").Gang
	if gang == nil || !gang.IsHard || gang.Phase != model.GangStarted {
		t.Errorf("the explanation of the member has the gang %+v, expected a started Hard gang", gang)
	}
}

func TestExplanationMentionsTimeoutOnlyForSoftGang(t *testing.T) {
	for _, style := range []policy.GangStyle{policy.GangStyleSoft, policy.GangStyleHard, policy.GangStyleWait} {
		f, request := newFixture(t), resource.List{resource.CPU: 7000, resource.Pods: 1}
		f.addNode("node-3")
		f.addPod("filler", "filler", "root.lab-b", 0)
		gang := &model.Gang{Style: style, Groups: []model.TaskGroup{{Name: "w", MinMember: 4, Request: request}}}
		for _, name := range []string{"a", "b", "c", "d"} {
			f.engine.SetPod(&model.Pod{
				UID: model.UID(name), Namespace: "survey", Name: name, Request: request, TaskGroup: "w",
				Submission: model.Submission{App: "ring", Queue: "root.lab-b", Gang: gang},
			})
		}
		f.runScheduler()
		f.runScheduler()
		remedies := strings.Join(f.getJSON[apiv1.Why]("namespaces/survey/pods/a/why").Remedies, " ")
		if remedies == "" || strings.Contains(remedies, "times out") != (style == policy.GangStyleSoft) {
			t.Errorf("%s: %q", style, remedies)
		}
	}
}

func TestGangSummaryReflectsPhase(t *testing.T) {
	for _, c := range []struct {
		gang                 model.Gang
		phase                model.GangPhase
		expected, unexpected string
	}{
		{model.Gang{Style: policy.GangStyleHard}, model.GangWaiting, "its pods fail", "started"},
		{model.Gang{Style: policy.GangStyleHard}, model.GangStarted, "It has started", "fail"},
		{model.Gang{Style: policy.GangStyleWait, WaitsForAllMembers: true}, model.GangWaiting, "lacks 2", "timeout"},
		{model.Gang{Style: policy.GangStyleWait, InvalidReason: "spec.minMember"}, model.GangWaiting, "spec.minMember", "one by one"},
		{model.Gang{Style: policy.GangStyleSoft, TopologyLabel: "rack"}, model.GangWaiting, "rack if there is room", "must"},
		{model.Gang{Style: policy.GangStyleSoft, TopologyLabel: "rack", IsTopologyRequired: true}, model.GangDissolved, "must share", "timeout"},
		{model.Gang{Style: policy.GangStyleSoft, EvictsAllMembers: true}, model.GangFinished, "has run", "evicted"},
	} {
		progress := []model.GroupProgress{{MinMember: 4, MemberCount: 1, SucceededCount: 1}}
		summary := render.NewGang(&model.GangView{Gang: &c.gang, Phase: c.phase, GroupProgress: progress}).Summary
		if !strings.Contains(summary, c.expected) || strings.Contains(summary, c.unexpected) {
			t.Errorf("%s %+v: %q, expected %q and not %q", c.phase, c.gang, summary, c.expected, c.unexpected)
		}
	}
}

// The fixture's nodes have 4, 8 and 8 free cores.
func TestNodeRecommendationReportsGangDeficit(t *testing.T) {
	newGroup := func(name string, members int, cores int64) model.TaskGroup {
		return model.TaskGroup{Name: name, MinMember: members, Request: resource.List{resource.CPU: cores * 1000, resource.Pods: 1}}
	}
	for expected, groups := range map[string][]model.TaskGroup{
		"needs cpu=24 in all and now lacks cpu=4 (room for 1 more of its 6 members, at cpu=4 each)": {newGroup("w", 6, 4)},
		"needs cpu=18 in all and now lacks room for 1 more of its 3 members, at cpu=6 each":         {newGroup("w", 3, 6)},
		"needs cpu=22 in all and now lacks at least cpu=2": {
			newGroup("w", 5, 4), newGroup("head", 1, 2),
		},
	} {
		f := newFixture(t)
		gang := &model.Gang{Style: policy.GangStyleWait, Groups: groups}
		for _, g := range groups {
			for i := range g.MinMember {
				name := fmt.Sprint(g.Name, i)
				f.engine.SetPod(&model.Pod{
					UID: model.UID(name), Namespace: "survey", Name: name, Request: g.Request, TaskGroup: g.Name,
					Submission: model.Submission{App: "ring", Queue: "root.lab-b", Gang: gang},
				})
			}
		}
		f.runScheduler()
		f.runScheduler()
		remedies := strings.Join(f.getJSON[apiv1.Why]("namespaces/survey/pods/w0/why").Remedies, " ")
		if !strings.Contains(remedies, expected) {
			t.Errorf("got %q, expected %q", remedies, expected)
		}
	}
}
