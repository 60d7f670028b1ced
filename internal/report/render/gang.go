package render

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// NewGang converts gang to its API type. It returns nil if gang is nil.
func NewGang(gang *model.GangView) *apiv1.Gang {
	if gang == nil {
		return nil
	}
	g := &apiv1.Gang{
		Phase:                   gang.Phase,
		Source:                  gang.Source,
		Style:                   gang.Style,
		IsHard:                  gang.Style == policy.GangStyleHard,
		TimeoutSeconds:          int64(gang.Timeout / time.Second),
		Deadline:                gang.Deadline,
		WaitsForAllMembers:      gang.WaitsForAllMembers,
		InvalidReason:           gang.InvalidReason,
		FailureMessage:          gang.FailureMessage,
		Topology:                gang.TopologyLabel,
		IsTopologyRequired:      gang.IsTopologyRequired,
		PreferredTopologyLevels: gang.PreferredTopologyLevels,
		EvictsAllMembers:        gang.EvictsAllMembers,
		TaskGroups:              []apiv1.TaskGroup{},
	}
	for _, p := range gang.GroupProgress {
		g.TaskGroups = append(g.TaskGroups, apiv1.TaskGroup{
			Name:             p.Name,
			MinMember:        p.MinMember,
			Request:          p.Request,
			MemberCount:      p.MemberCount,
			SucceededCount:   p.SucceededCount,
			PlacedCount:      p.PlacedCount,
			PlaceholderCount: p.PlaceholderCount,
			ReplacedCount:    p.ReplacedCount,
			TimedOutCount:    p.TimedOutCount,
		})
	}
	g.Summary = strings.Join(slices.Concat(describePhase(g, gang.IsImplicit), describeConstraints(g)), " ")
	return g
}

var timeoutMessageByStyle = map[policy.GangStyle]string{
	policy.GangStyleSoft: "At its timeout its pods go one by one.",
	policy.GangStyleHard: "At its timeout its pods fail.",
	policy.GangStyleWait: "It waits until it can start whole.",
}

func describePhase(g *apiv1.Gang, implicit bool) (sentences []string) {
	switch {
	case g.InvalidReason != "" && g.Phase == model.GangDissolved:
		return []string{fmt.Sprintf("Its pods go one by one, because it is invalid: %s.", g.InvalidReason)}
	case g.InvalidReason != "":
		return []string{fmt.Sprintf("It holds nothing, because it is invalid: %s.", g.InvalidReason)}
	case g.Phase == model.GangFinished:
		return []string{"It has run, and needs no more members."}
	case g.Phase == model.GangDissolved && g.FailureMessage != "" && g.IsHard:
		return []string{fmt.Sprintf("Its pods were failed, because %s.", g.FailureMessage)}
	case g.Phase == model.GangDissolved && g.FailureMessage != "":
		return []string{fmt.Sprintf("Any pods that it has go one by one, because %s.", strings.TrimSuffix(g.FailureMessage, "."))}
	case g.Phase == model.GangDissolved && g.IsHard:
		return []string{"It is no longer a gang."}
	case g.Phase == model.GangDissolved:
		return []string{"It is no longer a gang, and any pods that it has go one by one."}
	case g.Phase == model.GangPreempting:
		return []string{"Its room is found, and the pods in it are leaving."}
	case g.Phase == model.GangStarted:
		sentences = []string{"It has started, and further members start one by one."}
		if slices.ContainsFunc(g.TaskGroups, func(t apiv1.TaskGroup) bool {
			return t.PlacedCount > t.MemberCount && t.PlaceholderCount > t.ReplacedCount+t.TimedOutCount
		}) {
			sentences = append(sentences, "Unused placeholders go at its timeout.")
		}
		return sentences
	}
	missingCount := 0
	for _, t := range g.TaskGroups {
		missingCount += max(t.MinMember-t.MemberCount-t.SucceededCount, 0)
	}
	if g.WaitsForAllMembers && missingCount > 0 {
		sentences = append(sentences, fmt.Sprintf("It holds nothing until enough members exist, and lacks %d.", missingCount))
	} else if implicit && missingCount > 0 {
		sentences = append(sentences,
			"Its missing members are taken to be like those that exist; if they differ, declare task groups.")
	}
	if timeoutMessage, ok := timeoutMessageByStyle[g.Style]; ok {
		sentences = append(sentences, timeoutMessage)
	}
	return sentences
}

func describeConstraints(g *apiv1.Gang) (sentences []string) {
	switch {
	case g.Phase == model.GangFinished || g.InvalidReason != "":
		return nil
	case g.IsTopologyRequired:
		sentences = append(sentences, fmt.Sprintf("Its members must share one value of the node label %s.", g.Topology))
	case g.Topology != "" && g.Phase != model.GangDissolved:
		sentences = append(sentences, fmt.Sprintf(
			"Its members share one value of the node label %s if there is room for that when it starts.", g.Topology))
	}
	if len(g.PreferredTopologyLevels) > 0 && g.Phase != model.GangDissolved {
		sentences = append(sentences,
			fmt.Sprintf("Within that, they prefer to share %s.", strings.Join(g.PreferredTopologyLevels, ", or else ")))
	}
	if g.EvictsAllMembers && g.Phase != model.GangDissolved {
		sentences = append(sentences, "If one member is evicted, all are.")
	}
	return sentences
}
