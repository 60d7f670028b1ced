package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// labelWidth is the column at which the text after a field label starts.
const labelWidth = 13

func renderExplanation(p *terminal.Page, w *podExplanation) {
	addField := func(label, text string) {
		if text != "" {
			p.AddLabeledText(labelWidth, boldStyle.Text(label), plainStyle.Text(text))
		}
	}
	p.AddLine(boldStyle.Text(w.Pod.String()), formatHeadline(&w.Pod, w.Gang))
	p.AddLabeledText(0, plainStyle.Text(""), plainStyle.Text(w.Summary))
	renderWarnings(p, w.Warnings)

	if w.Queue+w.Pod.Application != "" || len(w.Pod.Request) > 0 {
		p.AddBlankLine()
	}
	addField("Queue", formatQueueAndRule(w.Queue, w.PlacementRule))
	addField("Application", formatApplicationAndUser(w.Pod.Application, w.User))
	if request := formatAmounts(w.Pod.Request); w.Pod.Priority != 0 {
		addField("Request", fmt.Sprintf("%s, at priority %d", cmp.Or(request, "nothing"), w.Pod.Priority))
	} else {
		addField("Request", request)
	}
	addField("Run time", formatRunTimeLimit(w.Pod.RunTimeLimit))
	for _, reason := range w.OtherReasons {
		addField("And then", reason.Message)
	}
	if w.QueuePosition != nil {
		addField("In line", w.QueuePosition.Message)
	}
	addField("Start", formatExpectedStart(w.Estimate))
	if w.Preemption != nil {
		addField("Preemption", w.Preemption.Message)
	}
	if w.Gang != nil {
		p.AddBlankLine()
		addField("Gang", formatGangState(w.Gang))
		renderTaskGroups(p, w.Gang.TaskGroups, w.Pod.TaskGroup)
	}
	if w.ResourceUsage != nil {
		p.AddBlankLine()
		addField("Room", w.ResourceUsage.Message)
		renderConsumers(p, w.ResourceUsage)
	}
	if len(w.Remedies) > 0 {
		p.AddBlankLine()
	}
	label := "To start it"
	for _, remedy := range w.Remedies {
		addField(label, remedy)
		label = "  or"
	}
}

func renderWarnings(p *terminal.Page, warnings []string) {
	for _, warning := range warnings {
		p.AddLabeledText(0, plainStyle.Text(""), yellowStyle.Text("Warning: "+warning))
	}
}

func formatHeadline(pod *apiv1.Pod, gang *apiv1.Gang) terminal.Text {
	dissolvesOnTimeout := gang != nil && gang.Phase == model.GangWaiting && gang.Style != policy.GangStyleWait &&
		!gang.IsHard && !gang.Deadline.IsZero()
	switch waitTime := formatAge(pod.CreatedAt); pod.State {
	case apiv1.PodPending:
		if pod.Reason == nil {
			return yellowStyle.Textf("has waited %s", waitTime)
		}
		if pod.Reason.NeverFits && !dissolvesOnTimeout {
			return redStyle.Textf("has waited %s, and waiting will not help (%s)", waitTime, pod.Reason.Cause)
		}
		return yellowStyle.Textf("has waited %s (%s)", waitTime, pod.Reason.Cause)
	case apiv1.PodPlaced:
		return greenStyle.Text("has a node")
	case apiv1.PodReleasing:
		if pod.IsEvicted {
			return redStyle.Text("was evicted, and is leaving")
		}
		return yellowStyle.Text("is leaving")
	case apiv1.PodRejected:
		if pod.Termination != nil && pod.Termination.Outcome == apiv1.OutcomeTimedOut {
			return redStyle.Text("timed out with its gang")
		}
		return redStyle.Text("was rejected")
	case apiv1.PodTerminated:
		if pod.IsEvicted {
			return redStyle.Text("was evicted")
		}
		return plainStyle.Text("has ended")
	}
	return yellowStyle.Text("is in no queue")
}

func formatGangState(g *apiv1.Gang) string {
	head := string(g.Phase)
	if g.Source != "" {
		head += fmt.Sprintf(" (%s, style %s)", g.Source, g.Style)
	}
	text := head + ". " + g.Summary
	if remaining := time.Until(g.Deadline); remaining > 0 && g.Phase == model.GangWaiting && g.Style != policy.GangStyleWait {
		text += fmt.Sprintf(" The timeout is in %s.", remaining.Round(time.Second))
	}
	return text
}

func renderTaskGroups(p *terminal.Page, groups []apiv1.TaskGroup, podGroupName string) {
	var rows [][]terminal.Text
	for _, g := range groups {
		name := g.Name
		if name == podGroupName && name != "" && len(groups) > 1 {
			name += " (this pod's)"
		}
		rows = append(rows, []terminal.Text{
			plainStyle.Text(name),
			plainStyle.Textf("%d", g.MinMember),
			plainStyle.Textf("%d", g.MemberCount),
			plainStyle.Textf("%d", g.PlacedCount),
			plainStyle.Textf("%d", g.SucceededCount),
			plainStyle.Text(formatAmounts(g.Request)),
		})
	}
	if len(rows) > 0 {
		p.AddTable(labelWidth, []string{"GROUP", "NEEDS", "CREATED", "HAVE ROOM", "SUCCEEDED", "EACH"}, rows)
	}
}

func renderConsumers(p *terminal.Page, consumers *apiv1.Room) {
	var rows [][]terminal.Text
	for _, c := range consumers.Consumers {
		rows = append(rows, []terminal.Text{
			plainStyle.Text(formatAmount(consumers.Resource, c.Amount)),
			plainStyle.Textf("%d", c.PodCount),
			plainStyle.Text(cmp.Or(c.Application, "(other schedulers)")),
			plainStyle.Text(c.Queue),
			plainStyle.Text(c.User),
		})
	}
	p.AddTable(labelWidth, []string{"HOLDS", "PODS", "APPLICATION", "QUEUE", "USER"}, rows)
	if omittedCount := consumers.ConsumerCount - len(rows); omittedCount > 0 {
		p.AddLabeledText(labelWidth, plainStyle.Text(""), faintStyle.Textf("and %d more", omittedCount))
	}
}
