package constraints

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// TestMain sets defaults for rapid, which the command line overrides.
func TestMain(m *testing.M) {
	defaults := map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true", "rapid.shrinktime": "0s"}
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

func TestOptimizedChecksMatchFullPluginSet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := newPropertyFixture(t, rapid.Uint64().Draw(t, "seed"))
		for range rapid.IntRange(100, 150).Draw(t, "steps") {
			f.runRandomStep()
			f.checkUnschedulablePod()
		}
	})
}

// propertyFixture applies the same random operations to a Checker and to the reference model's
// nodes and pods.
type propertyFixture struct {
	objectGenerator
	t                  *rapid.T
	checker            *Checker
	informerFactory    informers.SharedInformerFactory
	referenceFramework referenceFramework
	podTemplates       []*corev1.Pod
	nodes              map[string]*corev1.Node
	pods               []*corev1.Pod // spec.nodeName is the assigned node
	createdPodCount    int
	// nodeOnlyResults caches node-only filter results under the same key as the engine.
	nodeOnlyResults  map[nodeOnlyKey]bool
	unschedulablePod *unschedulablePod
}

// unschedulablePod is a pending pod that, as in the engine, is retried only after an event that
// may resolve a filter failure.
type unschedulablePod struct {
	pod           *corev1.Pod
	feasibleNodes []string
	requeueKeys   []model.EventKey
}

type nodeOnlyKey struct {
	signature, constraintsHash model.Digest
	node                       string
}

func newPropertyFixture(t *rapid.T, seed uint64) *propertyFixture {
	f := &propertyFixture{
		objectGenerator: objectGenerator{rand.New(rand.NewPCG(seed, 0))},
		t:               t,
		nodes:           map[string]*corev1.Node{},
		nodeOnlyResults: map[nodeOnlyKey]bool{},
	}
	f.checker, f.informerFactory = newCheckerWithoutInformers(t)
	f.referenceFramework = newReferenceFramework(t, f.informerFactory)
	addStorage(t, f.informerFactory)
	addOwners(t, f.informerFactory)
	f.checker.SetReplicaSpreading(true)
	for _, name := range nodeNames[1:] {
		f.setNode(name)
	}
	for range 1 + f.IntN(5) {
		f.podTemplates = append(f.podTemplates, f.generatePodTemplate())
	}
	return f
}

func (f *propertyFixture) runRandomStep() {
	if len(f.pods) == 0 {
		f.createPod()
	}
	pod := f.pickRandomValue(f.pods...)
	switch percentile := f.IntN(100); {
	case percentile < 5:
		f.compareEquivalentPods()
	case percentile < 50:
		f.schedulePod(f.createPod())
	case percentile < 60:
		f.movePod(pod, "")
		f.schedulePod(pod)
	case percentile < 70:
		f.movePod(pod, f.pickRandomValue(nodeNames...)) // as another scheduler might, even to a missing node
	case percentile < 85:
		f.pods = slices.DeleteFunc(f.pods, func(p *corev1.Pod) bool { return p == pod })
		f.requeueIfAffected(pod)
		f.checker.RemovePod(model.UID(pod.UID))
	case percentile < 89:
		f.relabelPod(pod)
		f.syncPod(pod)
	case percentile < 93:
		pod.DeletionTimestamp = &metav1.Time{}
		f.syncPod(pod)
	case percentile < 95:
		f.setNode(f.pickRandomValue(nodeNames...))
	case percentile < 97:
		name := f.pickRandomValue(nodeNames...)
		delete(f.nodes, name)
		f.checker.RemoveNode(name)
		f.unschedulablePod = nil
		if f.isOneIn(2) {
			f.setNode(name)
		}
	case percentile < 99:
		namespace := &corev1.Namespace{
			Name: f.pickRandomValue(namespaces...), Labels: map[string]string{"team": f.pickRandomValue("a", "b")},
		}
		if err := f.informerFactory.Core().V1().Namespaces().Informer().GetStore().Update(namespace); err != nil {
			f.t.Fatal(err)
		}
		f.checker.watcher.namespaceVersion.Add(1)
		f.unschedulablePod = nil
	default:
		for range f.IntN(2 * baseMaxUpdatesSinceLastUse) { // sometimes enough to evict cached PreFilter states
			f.movePod(pod, f.pickRandomValue(nodeNames...))
		}
	}
}

func (f *propertyFixture) setNode(name string) {
	f.nodes[name] = f.generateNode(name)
	trimmed := f.nodes[name].DeepCopy()
	TrimNode(trimmed)
	f.checker.SetNode(trimmed)
	f.unschedulablePod = nil
}

func (f *propertyFixture) relabelPod(pod *corev1.Pod) {
	owner, owned := pod.Labels[ownerLabel]
	pod.Labels = f.generateLabels()
	if owned {
		pod.Labels[ownerLabel] = owner
	}
}

func (f *propertyFixture) newPodFromTemplate(template *corev1.Pod) *corev1.Pod {
	pod := template.DeepCopy()
	f.createdPodCount++
	pod.Name = fmt.Sprint("p", f.createdPodCount)
	pod.UID = types.UID(pod.Name)
	pod.Labels["index"] = f.pickRandomValue("a", "b", pod.Name)
	return pod
}

func (f *propertyFixture) createPod() *corev1.Pod {
	pod := f.newPodFromTemplate(f.pickRandomValue(f.podTemplates...))
	f.pods = append(f.pods, pod)
	f.syncPod(pod)
	return pod
}

// compareEquivalentPods checks that pods in the same equivalence class have the same feasible
// nodes.
func (f *propertyFixture) compareEquivalentPods() {
	type equivalenceKey struct{ exactHash, antiAffinityHash model.Digest }
	feasibleByKey, template := map[equivalenceKey][]string{}, f.pickRandomValue(f.podTemplates...)
	for range 6 {
		pod := f.newPodFromTemplate(template)
		if f.isOneIn(2) {
			f.relabelPod(pod)
		}
		if f.isOneIn(4) {
			pod.Namespace = f.pickRandomValue(namespaces...)
		}
		f.syncPod(pod)
		key := equivalenceKey{ComputeSignature(pod).AllConstraintsDigest, f.checker.AntiAffinityHash(model.UID(pod.UID))}
		nodes := f.evaluateWithReference(pod).feasibleNodes
		if before, found := feasibleByKey[key]; found && !slices.Equal(before, nodes) {
			f.t.Fatalf("feasible nodes are %v, but %v for an equivalent pod: %s", nodes, before, must(json.Marshal(pod)))
		}
		feasibleByKey[key] = nodes
		f.checker.RemovePod(model.UID(pod.UID))
	}
}

// requeueIfAffected requeues f.unschedulablePod if one of pod's event keys is among its requeueKeys.
func (f *propertyFixture) requeueIfAffected(pod *corev1.Pod) {
	isRequeueKey := func(eventKey model.EventKey) bool { return slices.Contains(f.unschedulablePod.requeueKeys, eventKey) }
	if f.unschedulablePod != nil && slices.ContainsFunc(f.checker.EventKeys(model.UID(pod.UID)), isRequeueKey) {
		f.unschedulablePod = nil
	}
}

// checkUnschedulablePod fails if a node has become feasible for a pod that was not requeued.
func (f *propertyFixture) checkUnschedulablePod() {
	if f.unschedulablePod == nil {
		pod := f.newPodFromTemplate(f.pickRandomValue(f.podTemplates...))
		f.syncPod(pod)
		f.checker.PreFilter(model.UID(pod.UID))
		f.unschedulablePod = &unschedulablePod{pod, f.evaluateWithReference(pod).feasibleNodes, f.checker.RequeueKeys(model.UID(pod.UID))}
		f.checker.RemovePod(model.UID(pod.UID))
		return
	}
	for _, node := range f.evaluateWithReference(f.unschedulablePod.pod).feasibleNodes {
		if !slices.Contains(f.unschedulablePod.feasibleNodes, node) {
			f.t.Fatalf("%s became feasible for a pod that was not requeued: %s", node, must(json.Marshal(f.unschedulablePod.pod)))
		}
	}
}

func (f *propertyFixture) syncPod(pod *corev1.Pod) {
	trimmed := pod.DeepCopy()
	TrimPod(trimmed)
	if trimmed.Spec.NodeName != "" {
		trimmed.Spec.NodeName = f.pickRandomValue("", "n0", pod.Spec.NodeName) // only AssignPod determines the node
	}
	if f.checker.SetPod(trimmed) {
		f.unschedulablePod = nil
	}
}

func (f *propertyFixture) movePod(pod *corev1.Pod, node string) {
	f.requeueIfAffected(pod)
	pod.Spec.NodeName = node
	f.checker.UnassignPod(model.UID(pod.UID))
	if node != "" {
		f.checker.AssignPod(model.UID(pod.UID), node)
	}
}

func (f *propertyFixture) evaluateWithReference(pod *corev1.Pod) referenceResult {
	placed := slices.DeleteFunc(slices.Clone(f.pods), func(p *corev1.Pod) bool { return f.nodes[p.Spec.NodeName] == nil })
	var nodes []*corev1.Node
	for _, name := range slices.Sorted(maps.Keys(f.nodes)) {
		nodes = append(nodes, f.nodes[name])
	}
	return f.referenceFramework.evaluatePod(newSilentContext(f.t), pod, placed, nodes)
}

// schedulePod compares all filter and score results for pod with the reference, then assigns pod
// to a feasible node.
func (f *propertyFixture) schedulePod(pod *corev1.Pod) {
	expected, signature := f.evaluateWithReference(pod), ComputeSignature(pod)
	fail := func(format string, args ...any) {
		f.t.Fatalf("%s\npod: %s", fmt.Sprintf(format, args...), must(json.Marshal(pod)))
	}
	cycle, failure := f.checker.PreFilter(model.UID(pod.UID))
	if (failure != nil) != expected.hasPreFilterFailed {
		fail("PreFilter returned %v, but preFilterFailed is %v", failure, expected.hasPreFilterFailed)
	}
	if failure != nil {
		return
	}
	for name, node := range f.nodes {
		failure, status := cycle.FilterNode(name), expected.statuses[name]
		if (failure == nil) != status.IsSuccess() {
			fail("FilterNode(%s) returned %v, expected %v", name, failure, status)
		}
		nodeOnly := failure != nil && failure.Kind == model.NodeFailure
		key := nodeOnlyKey{signature.NodeConstraintsDigest, ComputeConstraintsHash(node), name}
		if before, found := f.nodeOnlyResults[key]; found && before != nodeOnly {
			fail("FilterNode(%s) returned %v, unlike for an earlier pod with the same NodeConstraints", name, failure)
		}
		f.nodeOnlyResults[key] = nodeOnly
		if failure == nil {
			continue
		}
		if !nodeOnly && slices.Contains([]string{names.TaintToleration, names.NodeAffinity, names.NodeDeclaredFeatures}, status.Plugin()) {
			fail("FilterNode(%s) returned %v, though there is a node-only reason: %v", name, failure, status)
		}
		if !nodeOnly && !signature.DependsOnOtherPods && failure.Reason != interpodaffinity.ErrReasonExistingAntiAffinityRulesNotMatch {
			fail("FilterNode(%s) returned %v for a pod that does not depend on others", name, failure)
		}
	}
	if len(expected.feasibleNodes) == 0 {
		return
	}
	// The engine may pass only a subset of the feasible nodes.
	best := cycle.SelectBestNode(expected.feasibleNodes)
	subset := slices.DeleteFunc(slices.Clone(expected.feasibleNodes), func(string) bool { return f.isOneIn(3) })
	scores := f.referenceFramework.scoreNodes(newSilentContext(f.t), pod, subset)
	if scores != nil && cycle.SelectBestNode(subset) != slices.Index(scores, slices.Max(scores)) {
		fail("SelectBestNode(%v) is %d, but the scores are %v", subset, cycle.SelectBestNode(subset), scores)
	}
	for i, score := range expected.scores {
		if maxScore := slices.Max(expected.scores); best != slices.Index(expected.scores, maxScore) {
			fail("SelectBestNode(%v) is %d, but the scores are %v", expected.feasibleNodes, best, expected.scores)
		} else if score != maxScore && cycle.HasMaxScore(expected.feasibleNodes[i]) {
			fail("HasMaxScore(%s) is true, but the scores of %v are %v", expected.feasibleNodes[i], expected.feasibleNodes, expected.scores)
		}
	}
	node := f.pickRandomValue(expected.feasibleNodes...)
	if failure := cycle.ReserveClaims(node); failure != nil {
		fail("ReserveClaims(%s) returned %v", node, failure)
	}
	f.requeueIfAffected(pod)
	pod.Spec.NodeName = node
	f.checker.AssignPod(model.UID(pod.UID), node)
}
