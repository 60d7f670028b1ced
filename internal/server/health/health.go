// Package health checks the scheduler's state for internal consistency. Start reading at
// RunChecks.
package health

import (
	"fmt"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

// Report is the result of all health checks.
type Report struct {
	Healthy      bool
	HealthChecks []Check
}

// Check is the result of one health check. Name is the one that YuniKorn uses, and is not unique.
type Check struct {
	Name             string
	Succeeded        bool
	Description      string
	DiagnosisMessage string
}

// RedactFindings returns a copy of r without the DiagnosisMessage of failed checks, which can
// identify applications and pods.
func (r Report) RedactFindings() Report {
	r.HealthChecks = append([]Check(nil), r.HealthChecks...)
	for i, check := range r.HealthChecks {
		if !check.Succeeded {
			r.HealthChecks[i].DiagnosisMessage = "Failed; the scheduler's log and a request with a token have the findings"
		}
	}
	return r
}

// RunChecks runs the consistency checks on view. The report also has one check each for errors,
// the scheduler's current errors, and auditFindings, the result of the engine's audit. These two
// fail if their list is not empty.
func RunChecks(view *model.View, errors, auditFindings []string) Report {
	idx := newViewIndex(view)
	report := Report{Healthy: true}
	addCheck := func(name, description string, problems []string) {
		report.Healthy = report.Healthy && len(problems) == 0
		report.HealthChecks = append(report.HealthChecks, Check{name, len(problems) == 0, description, formatDiagnosis(problems)})
	}
	addCheck("Scheduling errors", "The scheduler answers, and its binds do not keep failing", errors)
	addCheck("Failed nodes", "Every node is known once, with a usable capacity", idx.findInvalidNodes())
	addCheck("Negative resources", "No queue has a negative amount", idx.findNegativeQueueAmounts())
	addCheck("Negative resources", "No node has a negative amount", idx.findNegativeNodeAmounts())
	addCheck("Consistency of data", "The root queue's capacity and usage are the sums over nodes and applications", idx.checkResourceTotals())
	addCheck("Consistency of data", "Usage that is recomputed from the pods equals the running totals", auditFindings)
	addCheck("Reservation check", "Room is held only on nodes and for applications that exist", idx.checkReservations())
	addCheck("Orphan allocation on node check", "Every pod on a node is placed there by its application", idx.findOrphanedPodsOnNodes())
	addCheck("Orphan allocation on app check", "Every placed pod of an application is on its node", idx.findOrphanedPodsInApps())
	return report
}

func formatDiagnosis(problems []string) string {
	const maxProblems = 10
	switch {
	case len(problems) == 0:
		return "No problem found"
	case len(problems) > maxProblems:
		return fmt.Sprintf("%s; and %d more", strings.Join(problems[:maxProblems], "; "), len(problems)-maxProblems)
	}
	return strings.Join(problems, "; ")
}

// viewIndex is a view with lookup tables. placementsFromNodes and placementsFromApps map each pod
// to its node name, according to the view's nodes and its applications respectively.
type viewIndex struct {
	*model.View
	nodes                                   map[string]*model.NodeView
	apps                                    map[string]bool
	placementsFromNodes, placementsFromApps map[model.UID]string
}

func newViewIndex(view *model.View) viewIndex {
	idx := viewIndex{view, map[string]*model.NodeView{}, map[string]bool{}, map[model.UID]string{}, map[model.UID]string{}}
	for _, node := range view.Nodes {
		idx.nodes[node.Name] = node
		for _, pod := range node.Pods {
			idx.placementsFromNodes[pod.UID] = node.Name
		}
	}
	for _, app := range view.Apps {
		idx.apps[app.ID] = true
		for _, pod := range app.Pods {
			idx.placementsFromApps[pod.UID] = pod.AssignedNode
		}
	}
	return idx
}

func (idx viewIndex) findInvalidNodes() (problems []string) {
	for _, node := range idx.Nodes {
		if idx.nodes[node.Name] != node {
			problems = append(problems, "node "+node.Name+" is known twice")
		}
		problems = append(problems, findNegativeAmounts("node", node.Name, node.Capacity)...)
	}
	return problems
}

func (idx viewIndex) findNegativeQueueAmounts() (problems []string) {
	for queue := range aggregate.WalkQueues(idx.Root) {
		problems = append(problems, findNegativeAmounts("queue", queue.Path, queue.MaxResources, queue.AllocatedResources, queue.PendingResources, queue.ReleasingResources)...)
	}
	return problems
}

// findNegativeNodeAmounts reports negative usage. It does not report usage above capacity, which other
// schedulers can cause.
func (idx viewIndex) findNegativeNodeAmounts() (problems []string) {
	for _, node := range idx.Nodes {
		problems = append(problems, findNegativeAmounts("node", node.Name, node.AllocatedResources, node.OtherSchedulerUsage)...)
	}
	return problems
}

func findNegativeAmounts(kind, name string, lists ...resource.List) (problems []string) {
	for _, list := range lists {
		for resource, amount := range list {
			if amount < 0 {
				problems = append(problems, fmt.Sprintf("%s %s has %d of %s", kind, name, amount, resource))
			}
		}
	}
	return problems
}

func (idx viewIndex) checkResourceTotals() (problems []string) {
	var capacity, allocated resource.List
	for _, node := range idx.Nodes {
		capacity = aggregate.AddResources(capacity, node.Capacity)
	}
	for _, app := range idx.Apps {
		allocated = aggregate.AddResources(allocated, app.AllocatedResources)
	}
	if !equalResources(capacity, idx.Root.MaxResources) {
		problems = append(problems, fmt.Sprintf("the nodes have {%s} but root's maximum is {%s}", capacity, idx.Root.MaxResources))
	}
	if !equalResources(allocated, idx.Root.AllocatedResources) {
		problems = append(problems, fmt.Sprintf("the applications hold {%s} but root's usage is {%s}", allocated, idx.Root.AllocatedResources))
	}
	return problems
}

// equalResources reports whether a and b have the same amounts. A missing resource counts as zero.
func equalResources(a, b resource.List) bool {
	for _, name := range append(a.Names(), b.Names()...) {
		if a[name] != b[name] {
			return false
		}
	}
	return true
}

func (idx viewIndex) checkReservations() (problems []string) {
	for _, node := range idx.Nodes {
		for _, app := range node.ReservationOwners {
			if !idx.apps[app] {
				problems = append(problems, fmt.Sprintf("node %s is held for application %s, which is gone", node.Name, app))
			}
		}
	}
	for _, app := range idx.Apps {
		for _, pod := range app.Pods {
			if pod.ReservedNode != "" && idx.nodes[pod.ReservedNode] == nil {
				problems = append(problems, fmt.Sprintf("pod %s has reserved node %s, which is gone", pod.PodRef, pod.ReservedNode))
			}
		}
	}
	return problems
}

func (idx viewIndex) findOrphanedPodsOnNodes() (problems []string) {
	for _, node := range idx.Nodes {
		for _, pod := range node.Pods {
			if !pod.UsesOtherScheduler && idx.placementsFromApps[pod.UID] != node.Name {
				problems = append(problems, fmt.Sprintf("pod %s is on node %s, but no application has it there", pod.PodRef, node.Name))
			}
		}
	}
	return problems
}

// findOrphanedPodsInApps reports the applications' pods that their assigned node does not list. It
// skips pods whose node was deleted, which exist until Kubernetes garbage-collects them.
func (idx viewIndex) findOrphanedPodsInApps() (problems []string) {
	for _, app := range idx.Apps {
		for _, pod := range app.Pods {
			if idx.nodes[pod.AssignedNode] != nil && idx.placementsFromNodes[pod.UID] != pod.AssignedNode {
				problems = append(problems, fmt.Sprintf("application %s has pod %s on node %s, which does not list it",
					app.ID, pod.PodRef, pod.AssignedNode))
			}
		}
	}
	return problems
}
