package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
)

// renderPlan renders plan as text. The summary comes last, so that it stays visible after long
// output.
func renderPlan(p *terminal.Page, file string, plan *apiv1.Plan) {
	for _, d := range plan.Diagnostics {
		renderDiagnostic(p, file, d)
	}
	if !plan.IsValid {
		return
	}
	if len(plan.Queues) > 0 {
		p.AddBlankLine()
		p.AddLine(boldStyle.Text("Queues"))
		renderChanges(p, plan.Queues)
	}
	for _, w := range plan.Workloads {
		renderWorkload(p, &w)
	}
	for _, list := range []struct {
		heading     terminal.Text
		transitions apiv1.Moves
	}{
		{greenStyle.Text("Waiting pods that would start"), plan.StartedPods},
		{redStyle.Text("Running pods that would be evicted"), plan.Evictions},
		{redStyle.Text("Running pods that runtime.max would end"), plan.Expirations},
		{redStyle.Text("Waiting pods that would be failed"), plan.Failures},
	} {
		if list.transitions.TotalCount > 0 {
			p.AddBlankLine()
			p.AddLine(list.heading)
			renderPodTransitions(p, list.transitions)
		}
	}
	if len(plan.Notes) > 0 {
		p.AddBlankLine()
	}
	for _, note := range plan.Notes {
		p.AddLabeledText(len("Note: "), faintStyle.Text("Note:"), plainStyle.Text(note))
	}
	p.AddBlankLine()
	p.AddLabeledText(0, plainStyle.Text(""), boldStyle.Text(plan.Summary))
}

// renderDiagnostic renders d in the file:line:column format of narwhal validate, which editors can
// parse.
func renderDiagnostic(p *terminal.Page, location string, d diagnostic.Diagnostic) {
	if d.Line > 0 {
		location += fmt.Sprintf(":%d:%d", d.Line, max(d.Column, 1))
	}
	style := yellowStyle
	if d.Severity == diagnostic.SeverityError {
		style = redStyle
	}
	p.AddLine(
		plainStyle.Textf("%s:", location),
		style.Textf("%s:", d.Severity),
		plainStyle.Text(diagnostic.Diagnostic{Key: d.Key, Path: d.Path, Message: d.Message}.String()),
	)
	if d.SuggestedFix != "" {
		p.AddLine(plainStyle.Textf("    fix: %s", d.SuggestedFix))
	}
}

func renderChanges(p *terminal.Page, changes []apiv1.QueueChange) {
	width := 0
	for _, c := range changes {
		width = max(width, len(c.Path))
	}
	for _, c := range changes {
		label, first := yellowStyle.Textf("  ~ %s", c.Path), ""
		switch c.Change {
		case apiv1.ChangeAdded:
			label, first = greenStyle.Textf("  + %s", c.Path), "added"
		case apiv1.ChangeRemoved:
			label, first = redStyle.Textf("  - %s", c.Path), "removed"
		case apiv1.ChangeDraining:
			label, first = redStyle.Textf("  - %s", c.Path), "drains"
		}
		var lines []terminal.Text
		for _, detail := range slices.Concat([]string{first}, c.Details) {
			if detail != "" {
				lines = append(lines, plainStyle.Text(detail))
			}
		}
		if len(c.ExcessResources) > 0 {
			lines = append(lines, redStyle.Textf("over its maximum by %s", c.ExcessResources))
		}
		for _, line := range lines {
			p.AddLabeledText(width+len("  ~   "), label, line)
			label = plainStyle.Text("")
		}
	}
}

func renderWorkload(p *terminal.Page, w *apiv1.Workload) {
	style := yellowStyle
	if w.RejectionMessage != "" {
		style = redStyle
	} else if w.StartedPods.TotalCount == w.PodCount {
		style = greenStyle
	}
	p.AddBlankLine()
	p.AddLine(boldStyle.Textf("%s %s/%s", w.Kind, w.Namespace, w.Name))
	p.AddLabeledText(2, plainStyle.Text(""), style.Text(w.Summary))
	if w.Queue != "" {
		p.AddLabeledText(2, plainStyle.Text(""), plainStyle.Textf("Queue %s, for user %s.", formatQueueAndRule(w.Queue, w.PlacementRule), w.User))
	}
	for i := range w.StartedPods.Items {
		w.StartedPods.Items[i].Queue = "" // the preceding line already names the queue
	}
	renderPodTransitions(p, w.StartedPods)
}

func renderPodTransitions(p *terminal.Page, transitions apiv1.Moves) {
	var rows [][]terminal.Text
	for _, m := range transitions.Items {
		when := "now"
		if m.AfterSeconds > 0 {
			when = fmt.Sprint("in ", time.Duration(m.AfterSeconds)*time.Second)
		}
		if m.OccursWithoutChange {
			when += ", without the file too"
		}
		rows = append(rows, []terminal.Text{
			plainStyle.Text(m.Pod.String()),
			plainStyle.Text(m.Queue),
			plainStyle.Text(m.Node),
			plainStyle.Text(when),
			plainStyle.Text(m.Message),
		})
	}
	if len(rows) > 0 {
		p.AddTable(2, []string{"POD", "QUEUE", "NODE", "WHEN", "WHY"}, rows)
	}
	if omittedCount := transitions.TotalCount - len(rows); omittedCount > 0 {
		p.AddLabeledText(2, plainStyle.Text(""), faintStyle.Textf("and %d more; --limit names them", omittedCount))
	}
}
