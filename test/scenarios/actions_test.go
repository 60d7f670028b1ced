package scenarios

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

const (
	scenarioNamespace = "scenario"
	podSetLabel       = "scenario.test/set"
	// placeholderPodSetName is the name of the set of pods that belong to no other set.
	placeholderPodSetName = "placeholders"
)

// trackedPod is a pod that the scenario created, directly or through a controller.
type trackedPod struct {
	pod              *corev1.Pod // as first created
	terminationDelay time.Duration
	// isRemoved means that the scenario deleted the pod, so it does not count as evicted.
	// isDisrupted means that it had the DisruptionTarget condition while terminating.
	isRemoved, isDisrupted bool
}

func decodeArgument[T any](r *scenarioRunner, node *yaml.Node) T {
	value, err := decodeNode[T](node)
	r.requireNoError(err)
	return value
}

func (r *scenarioRunner) runAction(action string, node *yaml.Node) {
	r.logf("# %s", action)
	switch action {
	case "config":
		r.setQueues(node)
	case "nodes":
		r.addNodes(decodeArgument[scalarOrList[nodeSet]](r, node))
	case "remove_nodes":
		r.removeNodes(decodeArgument[scalarOrList[string]](r, node))
	case "pods":
		for _, set := range decodeArgument[scalarOrList[podSet]](r, node) {
			r.addPods(set)
		}
	case "budgets":
		r.addBudgets(decodeArgument[orderedMap[int32]](r, node))
	case "crds":
		for _, kind := range decodeArgument[scalarOrList[string]](r, node) {
			r.requireLiveCluster().installCRD(kind)
		}
	case "objects":
		for _, object := range decodeArgument[scalarOrList[jsonDocument]](r, node) {
			r.addObject(object)
		}
	case "remove":
		for _, reference := range decodeArgument[scalarOrList[string]](r, node) {
			r.requireLiveCluster().removeObject(string(r.expandVariables([]byte(reference))))
		}
	case "patch", "status":
		for _, patch := range decodeArgument[orderedMap[jsonDocument]](r, node) {
			if action == "status" {
				patch.value = fmt.Appendf(nil, `{"status":%s}`, patch.value)
			}
			r.forEachPod(orderedMap[string]{{patch.key, "all"}}, func(pod *corev1.Pod) { r.patchPod(pod, r.expandVariables(patch.value)) })
		}
	case "finish":
		r.finishPods(decodeArgument[orderedMap[string]](r, node), corev1.PodSucceeded)
	case "fail":
		r.finishPods(decodeArgument[orderedMap[string]](r, node), corev1.PodFailed)
	case "delete":
		r.forEachPod(decodeArgument[orderedMap[string]](r, node), r.discardPod)
	case "terminate":
		r.forEachPod(decodeArgument[orderedMap[string]](r, node), r.deletePod)
	case "recreate":
		r.forEachPod(decodeArgument[orderedMap[string]](r, node), func(pod *corev1.Pod) {
			r.removePod(pod)
			r.advanceTime(r.actionInterval)
			r.createPod(r.trackedPods[pod.Name].pod)
		})
	case "restart":
		r.restartScheduler()
	case "wait":
		r.runForDuration(decodeArgument[seconds](r, node).toDuration())
	default:
		r.t.Fatalf("%s: unknown action %q", r.formatPosition(), action)
	}
}

func (r *scenarioRunner) finishPods(counts orderedMap[string], phase corev1.PodPhase) {
	r.forEachPod(counts, func(pod *corev1.Pod) {
		r.updatePod(pod, func(pod *corev1.Pod) { pod.Status.Phase = phase })
	})
}

func (r *scenarioRunner) setQueues(node *yaml.Node) {
	if isNull(node) {
		r.requireLiveCluster().deleteConfigMap()
	} else {
		text, err := buildQueueFile(node)
		r.requireNoError(err)
		r.setQueueFile(string(r.expandVariables([]byte(text))))
	}
	r.runForDuration(time.Second)
}

var (
	uidPattern         = regexp.MustCompile(`\$UID\((.*?)\)`)
	timeOffsetPattern  = regexp.MustCompile(`\$TIME\((.*?)\)`)
	podSetLabelPattern = regexp.MustCompile(`"` + podSetLabel + `":"(.*?)"`)
)

// expandVariables replaces $NS, $UID(name) and $TIME(seconds).
func (r *scenarioRunner) expandVariables(text []byte) jsonDocument {
	text = timeOffsetPattern.ReplaceAllFunc(text, func(match []byte) []byte {
		offset, err := strconv.Atoi(string(timeOffsetPattern.FindSubmatch(match)[1]))
		r.requireNoError(err)
		return r.currentTime().Add(time.Duration(offset)*time.Second).UTC().AppendFormat(nil, time.RFC3339)
	})
	return uidPattern.ReplaceAllFunc(bytes.ReplaceAll(text, []byte("$NS"), []byte(scenarioNamespace)), func(match []byte) []byte {
		uid, exists := r.uidByName[string(uidPattern.FindSubmatch(match)[1])]
		if !exists {
			r.t.Fatalf("%s: %s names no earlier object", r.formatPosition(), match)
		}
		return []byte(uid)
	})
}

func (r *scenarioRunner) addObject(object jsonDocument) {
	for _, match := range podSetLabelPattern.FindAllSubmatch(object, -1) {
		if set := string(match[1]); r.podSets[set] == nil {
			r.podSets[set] = []*trackedPod{}
		}
	}
	stored := r.requireLiveCluster().applyObject(r.expandVariables(object))
	r.uidByName[stored.GetName()] = stored.GetUID()
}

func (r *scenarioRunner) parseQuantities(quantities stringMap) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, text := range quantities {
		amount, err := resource.ParseQuantity(text)
		r.requireNoError(err)
		list[corev1.ResourceName(name)] = amount
	}
	return list
}

func mergeMaps(base, overrides stringMap) stringMap {
	maps.Copy(base, overrides)
	return base
}

func (r *scenarioRunner) addNodes(sets []nodeSet) {
	for _, set := range sets {
		for i := range cmp.Or(set.Count, 1) {
			node := &corev1.Node{}
			node.Name = fmt.Sprintf("%s-%d", set.Name, i)
			node.Labels = mergeMaps(stringMap{corev1.LabelHostname: node.Name}, set.Labels)
			resources := stringMap{"cpu": set.CPU, "memory": cmp.Or(set.Memory, "64Gi"), "pods": "110"}
			node.Status.Allocatable = r.parseQuantities(mergeMaps(resources, set.Resources))
			r.requireNoError(set.Spec.unmarshalIntoObject(&node.Spec))
			r.createNode(node)
			r.advanceTime(r.actionInterval)
		}
	}
}

func (r *scenarioRunner) removeNodes(nodes []string) {
	for _, name := range nodes {
		r.deleteNode(name)
		r.advanceTime(r.actionInterval)
	}
	for _, listed := range r.listPods() {
		if pod := r.findPod(listed.Name); pod != nil && slices.Contains(nodes, pod.Spec.NodeName) {
			r.discardPod(pod)
			r.advanceTime(r.actionInterval)
		}
	}
}

func (r *scenarioRunner) discardPod(pod *corev1.Pod) {
	if tracked := r.trackedPods[pod.Name]; tracked != nil {
		tracked.isRemoved = true
	}
	r.removePod(pod)
}

func (r *scenarioRunner) addPods(set podSet) {
	template := &corev1.Pod{}
	template.Namespace, template.Annotations = scenarioNamespace, set.Annotations
	if set.Namespace != "" {
		template.Namespace += "-" + set.Namespace
	}
	r.createNamespace(template.Namespace, nil)
	template.Labels = stringMap{podSetLabel: set.Name}
	if !isNull(&set.App) {
		template.Labels[wellknown.AppIDKey] = cmp.Or(set.App.Value, set.Name)
	}
	maps.Copy(template.Labels, set.Labels)
	template.OwnerReferences = make([]metav1.OwnerReference, len(set.Owner))
	for i, owner := range set.Owner {
		r.requireNoError(owner.unmarshalIntoObject(&template.OwnerReferences[i]))
	}
	metadata, err := json.Marshal(template.ObjectMeta)
	r.requireNoError(err)
	r.requireNoError(r.expandVariables(metadata).unmarshalIntoObject(&template.ObjectMeta))
	if set.Queue != "" {
		template.Labels[wellknown.QueueKey] = set.Queue
	}
	if set.Requests == nil {
		set.Requests = stringMap{"cpu": "1"}
	}
	resources := corev1.ResourceRequirements{Requests: r.parseQuantities(set.Requests), Limits: r.parseQuantities(set.Requests)}
	maps.DeleteFunc(resources.Limits, func(name corev1.ResourceName, _ resource.Quantity) bool {
		return !strings.Contains(string(name), "/")
	})
	template.Spec = corev1.PodSpec{
		SchedulerName: wellknown.SchedulerName, RestartPolicy: corev1.RestartPolicyNever,
		Containers: []corev1.Container{{Name: "main", Image: "none", Resources: resources}},
	}
	if set.Priority != 0 {
		template.Spec.PriorityClassName = r.ensurePriorityClass(set.Priority)
	}
	if set.Daemon != "" {
		setDaemonSetOwnerAndAffinity(template, set.Name, r.createDaemonSet(template.Namespace, set.Name), set.Daemon)
	}
	var specOverrides corev1.PodSpec
	r.requireNoError(set.Spec.unmarshalIntoObject(&specOverrides))
	if specOverrides.Containers != nil {
		template.Spec.Containers = nil // otherwise the first override would be merged into the default container
	}
	r.requireNoError(set.Spec.unmarshalIntoObject(&template.Spec))

	for range cmp.Or(set.Count, 1) {
		tracked := &trackedPod{pod: template.DeepCopy(), terminationDelay: set.Linger.toDuration()}
		tracked.pod.Name = fmt.Sprintf("%s-%d", set.Name, len(r.podSets[set.Name]))
		r.trackedPods[tracked.pod.Name], r.podSets[set.Name] = tracked, append(r.podSets[set.Name], tracked)
		r.createPod(tracked.pod)
		r.advanceTime(r.actionInterval)
	}
}

// setDaemonSetOwnerAndAffinity sets the owner reference and the affinity to node that the DaemonSet controller
// would set.
func setDaemonSetOwnerAndAffinity(pod *corev1.Pod, name string, uid types.UID, node string) {
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: name, UID: uid}}
	nodeRequirement := corev1.NodeSelectorRequirement{
		Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node},
	}
	required := &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{nodeRequirement}}},
	}
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
}

func (r *scenarioRunner) addBudgets(budgets orderedMap[int32]) {
	for _, budget := range budgets {
		r.createBudget(&policyv1.PodDisruptionBudget{
			Namespace: scenarioNamespace, Name: budget.key,
			Spec: policyv1.PodDisruptionBudgetSpec{
				MinAvailable: new(intstr.FromInt32(budget.value)),
				Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{podSetLabel: budget.key}},
			},
		})
	}
	r.runForDuration(time.Second)
}

// patchPod applies patch as a strategic merge patch, which differs from a merge patch only for
// lists.
func (r *scenarioRunner) patchPod(pod *corev1.Pod, patch jsonDocument) {
	r.updatePod(pod, func(pod *corev1.Pod) {
		text, err := json.Marshal(pod)
		r.requireNoError(err)
		text, err = strategicpatch.StrategicMergePatch(text, patch, pod)
		r.requireNoError(err)
		*pod = corev1.Pod{}
		r.requireNoError(jsonDocument(text).unmarshalIntoObject(pod))
	})
}

// listPodsInSet returns the pods of a set that are neither terminating nor deleted, oldest first.
func (r *scenarioRunner) listPodsInSet(set string) (pods []*corev1.Pod) {
	if set == placeholderPodSetName {
		return slices.DeleteFunc(slices.Clone(r.listPods()), func(pod *corev1.Pod) bool {
			return r.trackedPods[pod.Name] != nil || pod.DeletionTimestamp != nil
		})
	}
	for _, tracked := range r.podSets[set] {
		if pod := r.findActivePod(tracked.pod.Name); pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

// forEachPod calls callback for pods of each set in counts: for a number N, the N oldest bound
// pods; for "all", every pod.
func (r *scenarioRunner) forEachPod(counts orderedMap[string], callback func(*corev1.Pod)) {
	r.simulateKubelet()
	for _, count := range counts {
		var selectedPods []string
		for _, pod := range r.listPodsInSet(count.key) {
			if count.value == "all" || pod.Spec.NodeName != "" && !isFinished(pod) {
				selectedPods = append(selectedPods, pod.Name)
			}
		}
		if count.value != "all" {
			podCount, err := strconv.Atoi(count.value)
			r.requireNoError(err)
			if podCount > len(selectedPods) {
				r.t.Fatalf("%s: need %d bound pods of %s, but have [%s]",
					r.formatPosition(), podCount, count.key, strings.Join(selectedPods, " "))
			}
			selectedPods = selectedPods[:podCount]
		}
		for _, name := range selectedPods {
			if pod := r.findPod(name); pod != nil {
				callback(pod)
				r.advanceTime(r.actionInterval)
			}
		}
	}
}
