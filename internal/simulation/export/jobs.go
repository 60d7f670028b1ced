package export

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/scenario"
)

// jobEntry is a scenario job: the equivalent pods of one application.
type jobEntry struct {
	Name         string            `yaml:"name"`
	Application  string            `yaml:"application"`
	Namespace    string            `yaml:"namespace"`
	Queue        string            `yaml:"queue,omitempty"`
	User         string            `yaml:"user,omitempty"`
	Groups       []string          `yaml:"groups,flow,omitempty"`
	Priority     int32             `yaml:"priority,omitempty"`
	Requests     map[string]string `yaml:"requests,flow,omitempty"`
	NodeSelector map[string]string `yaml:"nodeSelector,flow,omitempty"`
	Tolerations  []string          `yaml:"tolerations,flow,omitempty"`
	Duration     string            `yaml:"duration"`
	MaxRunTime   string            `yaml:"maxRunTime,omitempty"`
	GracePeriod  string            `yaml:"gracePeriod,omitempty"`
	Gang         gangEntry         `yaml:"gang,flow,omitempty"`
	PodCount     int               `yaml:"pods"`
	RunningNodes []string          `yaml:"running,flow,omitempty"`
}

type gangEntry struct {
	MinMembers        int              `yaml:"minMembers"`
	Style             policy.GangStyle `yaml:"style,omitempty"`
	Timeout           string           `yaml:"timeout,omitempty"`
	Disruption        string           `yaml:"disruption,omitempty"`
	RequiredTopology  string           `yaml:"requiredTopology,omitempty"`
	PreferredTopology string           `yaml:"preferredTopology,omitempty"`
}

// gangMember holds the application ID and gang settings that the scheduler reports for a gang's
// pod.
type gangMember struct {
	application string
	gang        gangEntry
}

// buildJobEntries groups e.Pods into jobs: bound pods first, then pending pods, each in creation
// order.
func (e *exporter) buildJobEntries() (entries []*jobEntry) {
	slices.SortFunc(e.Pods, func(a, b *corev1.Pod) int {
		return cmp.Or(
			min(len(b.Spec.NodeName), 1)-min(len(a.Spec.NodeName), 1),
			a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(a.Name, b.Name),
		)
	})
	nodes := map[string]*corev1.Node{}
	for _, node := range e.Nodes {
		nodes[node.Name] = node
	}
	translator, members := ingest.NewTranslator(e.config.Settings, constraints.APIFeatures{}), e.collectGangMembers()
	entryByKey, ids := map[string]*jobEntry{}, applicationIDAllocator{assignedIDs: map[string]string{}, usedIDs: map[string]bool{}}
	for _, pod := range e.Pods {
		podInput, _ := translator.TranslatePod(pod, nil, ingest.EmptyLookups{})
		switch {
		case pod.Spec.SchedulerName == wellknown.SchedulerName && pod.Spec.NodeName == "" && len(pod.Spec.SchedulingGates) > 0:
			e.simplificationCounts["left out, since they have scheduling gates"]++
			continue
		case podInput == nil || pod.DeletionTimestamp != nil || podInput.Node != "" && nodes[podInput.Node] == nil:
			continue
		case podInput.UsesOtherScheduler:
			if podInput.Node != "" {
				e.otherSchedulerUsage[podInput.Node] = aggregate.AddResources(e.otherSchedulerUsage[podInput.Node], podInput.Request)
				e.simplificationCounts["of other schedulers, whose requests are taken off their nodes' capacity"]++
			}
			continue
		}
		entry := e.buildJobEntry(pod, podInput, nodes[podInput.RequiredNode])
		if m, ok := members[string(pod.UID)]; ok {
			entry.Application, entry.Gang = ids.assignUniqueID(m.application, "gang"), m.gang
		} else if podInput.Submission.HasGeneratedID {
			entry.Application = ids.assignUniqueID(podInput.Submission.App, entry.Namespace, entry.Queue, entry.User)
		} else {
			entry.Application = ids.assignUniqueID(podInput.Submission.App, entry.Namespace)
		}
		key := fmt.Sprint(entry)
		if entryByKey[key] == nil {
			entryByKey[key], entries = entry, append(entries, entry)
		}
		entryByKey[key].PodCount++
		if podInput.Node != "" {
			entryByKey[key].RunningNodes = append(entryByKey[key].RunningNodes, podInput.Node)
		}
	}
	return entries
}

func (e *exporter) buildJobEntry(pod *corev1.Pod, podInput *model.Pod, requiredNode *corev1.Node) *jobEntry {
	owner, _ := wellknown.ResolveWorkload(&pod.ObjectMeta)
	entry := &jobEntry{
		Name:         cmp.Or(owner, pod.Name),
		Namespace:    pod.Namespace,
		Queue:        truncateName(podInput.Submission.Queue),
		User:         truncateName(podInput.Submission.User.Name),
		Priority:     podInput.Priority,
		Requests:     formatQuantities(podInput.Request),
		NodeSelector: e.buildNodeSelector(pod, requiredNode),
		Tolerations:  e.listToleratedTaints(pod),
	}
	groups := podInput.Submission.User.Groups
	if len(groups) > scenario.MaxCollectionEntries {
		e.simplificationCounts[fmt.Sprintf("whose user keeps only the first %d groups", scenario.MaxCollectionEntries)]++
	}
	for _, group := range groups[:min(len(groups), scenario.MaxCollectionEntries)] {
		entry.Groups = append(entry.Groups, truncateName(group))
	}
	delete(entry.Requests, string(resource.Pods))
	for name := range podInput.Request {
		e.relevantResources[name] = true
	}
	if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil && *grace != corev1.DefaultTerminationGracePeriodSeconds {
		entry.GracePeriod = formatDuration(time.Duration(min(max(*grace, 0), int64(scenario.MaxVirtualTime.Seconds()))) * time.Second)
	}
	switch limit := min(cmp.Or(podInput.MaxRunTime, podInput.ActiveDeadline), cmp.Or(podInput.ActiveDeadline, podInput.MaxRunTime)); {
	case limit > 0:
		if podInput.Node != "" { // truncate to minutes, so that pods that started together remain in one entry
			limit -= e.Time.Sub(podInput.BoundAt).Truncate(time.Minute)
		}
		entry.Duration = formatDuration(min(max(limit, time.Second), scenario.MaxVirtualTime))
		entry.MaxRunTime = entry.Duration
	case podInput.IsLongRunning && !podInput.IsPlaceholder:
		entry.Duration = "forever"
	default:
		entry.Duration = formatDuration(e.DefaultDuration)
		e.simplificationCounts["with no limit on run time, which are taken to run for "+entry.Duration]++
	}
	spec := &pod.Spec
	hasInterPodAffinity := spec.Affinity != nil && (spec.Affinity.PodAffinity != nil || spec.Affinity.PodAntiAffinity != nil)
	if len(spec.TopologySpreadConstraints) > 0 || hasInterPodAffinity {
		e.simplificationCounts["whose spread or affinity to other pods is left out"]++
	}
	usesClaim := func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }
	if len(spec.ResourceClaims) > 0 || slices.ContainsFunc(spec.Volumes, usesClaim) {
		e.simplificationCounts["whose volume or device claims are left out"]++
	}
	return entry
}

// collectGangMembers returns, by pod UID, the members of the gangs that are neither dissolved nor
// finished. A placeholder represents its member. MinMembers is capped at the number of existing
// pods, because the simulation creates no further members.
func (e *exporter) collectGangMembers() map[string]gangMember {
	members := map[string]gangMember{}
	for _, app := range e.Gangs {
		g := app.Gang
		if g == nil || g.Phase == model.GangDissolved || g.Phase == model.GangFinished {
			continue
		}
		pods := slices.DeleteFunc(app.Pods.Items, func(pod apiv1.Pod) bool { return pod.State == apiv1.PodReleasing })
		if slices.ContainsFunc(pods, func(pod apiv1.Pod) bool { return pod.TaskGroup != "" }) {
			pods = slices.DeleteFunc(pods, func(pod apiv1.Pod) bool { return pod.TaskGroup == "" })
		}
		if len(pods) == 0 {
			continue
		}
		entry, requiredCount := gangEntry{Style: g.Style}, 0
		for _, group := range g.TaskGroups {
			requiredCount += max(group.MinMember-group.SucceededCount, 0)
		}
		entry.MinMembers = max(min(requiredCount, len(pods)), 1)
		if requiredCount > len(pods) && g.Phase != model.GangStarted {
			e.simplificationCounts["whose gang starts without the members that do not exist yet"] += len(pods)
		}
		if g.TimeoutSeconds > 0 {
			entry.Timeout = formatDuration(time.Duration(min(g.TimeoutSeconds, int64(scenario.MaxVirtualTime.Seconds()))) * time.Second)
		}
		if g.EvictsAllMembers {
			entry.Disruption = wellknown.DisruptAll
		}
		levels := strings.Join(append(slices.Clone(g.PreferredTopologyLevels), g.Topology), ",")
		for label := range strings.SplitSeq(levels, ",") {
			e.relevantLabels[strings.TrimSpace(label)] = true
		}
		entry.PreferredTopology = levels
		if g.IsTopologyRequired {
			entry.RequiredTopology, entry.PreferredTopology = g.Topology, strings.Join(g.PreferredTopologyLevels, ",")
		}
		for _, pod := range pods {
			members[pod.UID] = gangMember{app.Application.ID, entry}
		}
	}
	return members
}

// applicationIDAllocator assigns unique IDs to distinct applications that were submitted with the same ID.
type applicationIDAllocator struct {
	assignedIDs map[string]string
	usedIDs     map[string]bool
}

func (ids applicationIDAllocator) assignUniqueID(id string, qualifiers ...string) string {
	key := fmt.Sprintf("%q%q", id, qualifiers)
	if ids.assignedIDs[key] == "" {
		unique := truncateName(id)
		for n := len(ids.usedIDs); ids.usedIDs[unique]; n++ {
			unique = fmt.Sprintf("%.50s-%d", id, n)
		}
		ids.assignedIDs[key], ids.usedIDs[unique] = unique, true
	}
	return ids.assignedIDs[key]
}

// truncateName truncates text to 60 characters if it exceeds scenario.MaxTextLength.
func truncateName(text string) string {
	if len(text) > scenario.MaxTextLength {
		return fmt.Sprintf("%.60s", text)
	}
	return text
}
