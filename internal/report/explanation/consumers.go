package explanation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

// listQuotaConsumers returns the applications that are charged to ex.reason.Limit, or nil if the
// pod can never fit within that limit.
func (ex *explainer) listQuotaConsumers() *apiv1.Room {
	limit := ex.reason.Limit
	if ex.reason.NeverFits {
		return nil
	}
	name := cmp.Or(limit.Resource, resource.Pods)
	var consumers []apiv1.Holder
	for _, app := range ex.view.Apps {
		hasUsage := app.AllocatedResources[name] > 0 && limit.Resource != "" || app.CountsAsRunning && limit.Resource == ""
		if app.IsChargedTo(ex.reason) && hasUsage {
			consumers = append(consumers, apiv1.Holder{
				Application: app.ID,
				Queue:       app.Queue,
				User:        app.User.Name,
				PodCount:    int(app.AllocatedResources[resource.Pods]),
				Amount:      app.AllocatedResources[name],
			})
		}
	}
	if limit.Resource == "" {
		return newConsumerList("The applications that count towards the limit:", name, consumers)
	}
	return newConsumerList(fmt.Sprintf("The %s under that limit is held by:", name.KubernetesName()), name, consumers)
}

// newConsumerList returns the maxListItems largest consumers of the resource name, or nil if
// consumers is empty.
func newConsumerList(message string, name resource.Name, consumers []apiv1.Holder) *apiv1.Room {
	if len(consumers) == 0 {
		return nil
	}
	slices.SortFunc(consumers, func(a, b apiv1.Holder) int {
		return cmp.Or(cmp.Compare(b.Amount, a.Amount), cmp.Compare(a.Application, b.Application))
	})
	return &apiv1.Room{
		Message:       message,
		Resource:      name,
		Consumers:     consumers[:min(len(consumers), maxListItems)],
		ConsumerCount: len(consumers),
	}
}

// analyzeFeasibleNodes examines the nodes that satisfy the pod's constraints, regardless of their
// free resources. It returns the consumers of their scarcest resource, or nil if waiting cannot
// help, and the remedies.
func (ex *explainer) analyzeFeasibleNodes() (*apiv1.Room, []string) {
	request, names := ex.pod.Request, sets.New(ex.status.FeasibleNodes...)
	var nodes []*model.NodeView
	largest, hasLargeInfeasibleNode := resource.List{}, false
	for _, node := range ex.view.Nodes {
		if !names.Has(node.Name) {
			hasLargeInfeasibleNode = hasLargeInfeasibleNode || len(computeDeficit(request, node.Capacity)) == 0
			continue
		}
		for name := range request {
			largest[name] = max(largest[name], node.Capacity[name])
		}
		if len(computeDeficit(request, node.Capacity)) == 0 {
			nodes = append(nodes, node)
		}
	}
	nodesToAdd := fmt.Sprintf("a node that suits the pod and has %s free", withoutPodCount(request))
	if ex.reason.GangSize > 0 {
		nodesToAdd = fmt.Sprintf("nodes that suit the gang, which needs %s in all%s",
			withoutPodCount(ex.status.RequiredQuota), ex.describeGangDeficit(nodes))
	}
	switch deficit := computeDeficit(request, largest); {
	case ex.reason.Cause == model.CauseRequiredNodeUnavailable && len(nodes) == 0:
		return nil, []string{
			fmt.Sprintf("Nothing will start it until node %s exists, accepts the pod and has %s.",
				ex.pod.RequiredNode, withoutPodCount(request)),
		}
	case len(names) == 0, len(nodes) == 0 && hasLargeInfeasibleNode:
		return nil, []string{
			ex.formatRequiredAction("adding or uncordoning %s, or changing its selectors, affinity or tolerations",
				nodesToAdd),
		}
	case len(deficit) > 0:
		maps.DeleteFunc(largest, func(name resource.Name, _ int64) bool { return deficit[name] == 0 })
		return nil, []string{
			ex.formatRequiredAction("adding %s, or requesting no more than %s, the most that such a node has",
				nodesToAdd, largest),
		}
	case ex.reason.NeverFits || len(nodes) == 0:
		return nil, []string{ex.formatRequiredAction("adding %s, or asking for less", nodesToAdd)}
	}

	closest, scarcestResource := ex.findClosestNode(nodes)
	remedies := []string{"Wait for pods to end or move."}
	if deficit := computeDeficit(request, aggregate.ComputeFreeResources(closest)); len(deficit) > 0 && ex.reason.GangSize == 0 {
		remedies[0] = fmt.Sprintf("Wait for pods to end. Node %s is closest: it lacks %s.", closest.Name, deficit)
	}
	if ex.pod.ReservedNode != "" {
		remedies[0] += fmt.Sprintf(" Node %s is reserved for the pod, so what is freed there is kept for it.", ex.pod.ReservedNode)
	}
	if ex.reason.Cause != model.CauseRequiredNodeUnavailable {
		remedies = append(remedies, "Add "+nodesToAdd+".")
	}
	return ex.listNodeConsumers(nodes, scarcestResource), remedies
}

// findClosestNode returns the node with the smallest deficit relative to the pod's request. It
// also returns the resource that is insufficient on the most nodes; ties go to the resource with
// the highest ratio of required to free amount.
func (ex *explainer) findClosestNode(nodes []*model.NodeView) (closest *model.NodeView, scarcestResource resource.Name) {
	request := ex.pod.Request
	deficitNodeCounts, total, minDeficitRatio := map[resource.Name]int{}, resource.List{}, 0.0
	for _, node := range nodes {
		available, deficitRatio := aggregate.ComputeFreeResources(node), 0.0
		total = aggregate.AddResources(total, available)
		for name, amount := range computeDeficit(request, available) {
			deficitNodeCounts[name]++
			deficitRatio = max(deficitRatio, float64(amount)/float64(request[name]))
		}
		if closest == nil || deficitRatio < minDeficitRatio || deficitRatio == minDeficitRatio && node.Name < closest.Name {
			closest, minDeficitRatio = node, deficitRatio
		}
	}
	computeDemandRatio := func(name resource.Name) float64 {
		return float64(ex.status.RequiredQuota[name]) / float64(max(total[name], 1))
	}
	return closest, slices.MaxFunc(request.Names(), func(a, b resource.Name) int {
		return cmp.Or(
			cmp.Compare(deficitNodeCounts[a], deficitNodeCounts[b]),
			cmp.Compare(computeDemandRatio(a), computeDemandRatio(b)),
		)
	})
}

// listNodeConsumers returns the applications whose pods on nodes request the resource name.
func (ex *explainer) listNodeConsumers(nodes []*model.NodeView, name resource.Name) *apiv1.Room {
	byApp := map[string]apiv1.Holder{}
	for _, node := range nodes {
		for _, pod := range node.Pods {
			if amount := pod.Request[name]; amount > 0 {
				consumer := byApp[pod.App]
				byApp[pod.App] = apiv1.Holder{
					Application: pod.App,
					PodCount:    consumer.PodCount + 1,
					Amount:      resource.SaturatingAdd(consumer.Amount, amount),
				}
			}
		}
	}
	for _, app := range ex.view.Apps {
		if consumer, ok := byApp[app.ID]; ok {
			consumer.Queue, consumer.User = app.Queue, app.User.Name
			byApp[app.ID] = consumer
		}
	}
	message := fmt.Sprintf("The %s of the nodes that suit the pod (%d) is held by:", name.KubernetesName(), len(nodes))
	return newConsumerList(message, name, slices.Collect(maps.Values(byApp)))
}

// computeDeficit returns, for each resource, the amount by which request exceeds available.
func computeDeficit(request, available resource.List) resource.List {
	deficit := resource.List{}
	for name, amount := range request {
		if amount > available[name] {
			deficit[name] = amount - available[name]
		}
	}
	return deficit
}

// withoutPodCount returns request without the resource "pods", unless that is its only entry.
func withoutPodCount(request resource.List) resource.List {
	if len(request) > 1 {
		request = maps.Clone(request)
		delete(request, resource.Pods)
	}
	return request
}
