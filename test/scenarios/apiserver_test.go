package scenarios

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
)

// systemPriorities are the values of the built-in PriorityClasses.
var systemPriorities = map[string]int32{"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

// fakeAPIServer stores the cluster's objects. Pods and nodes are replaced, never modified in
// place. Pod names are unique across namespaces.
type fakeAPIServer struct {
	*fakeClock
	ingest.EmptyLookups
	namespaces      map[string]*corev1.Namespace
	nodes           []*corev1.Node
	pods            []*corev1.Pod // oldest first
	budgets         []*policyv1.PodDisruptionBudget
	lastUID         int
	activeScheduler *simulatedScheduler // nil while no scheduler is running
}

func (a *fakeAPIServer) findPod(name string) *corev1.Pod {
	if i := slices.IndexFunc(a.pods, func(p *corev1.Pod) bool { return p.Name == name }); i >= 0 {
		return a.pods[i]
	}
	return nil
}

func (a *fakeAPIServer) createPod(pod *corev1.Pod) {
	pod = pod.DeepCopy()
	a.lastUID++
	pod.UID = types.UID(fmt.Sprintf("uid-%d", a.lastUID))
	pod.CreationTimestamp = metav1.NewTime(a.now.Truncate(time.Second))
	pod.Status.Phase = corev1.PodPending
	if pod.Spec.NodeName != "" {
		pod.ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}
	}
	// Any other priority class is named after its value.
	priority := systemPriorities[pod.Spec.PriorityClassName]
	_, _ = fmt.Sscan(pod.Spec.PriorityClassName, &priority)
	pod.Spec.Priority = &priority
	a.pods = append(a.pods, pod)
	a.notifyPodChange(pod, false)
}

func (a *fakeAPIServer) updatePod(pod *corev1.Pod, change func(*corev1.Pod)) {
	updated := pod.DeepCopy()
	change(updated)
	a.pods[slices.Index(a.pods, pod)] = updated
	a.notifyPodChange(updated, false)
}

// deletePod marks a running pod as terminating, for simulateKubelet to remove. A pod that is
// unbound, finished or has a grace period of zero is removed immediately.
func (a *fakeAPIServer) deletePod(pod *corev1.Pod) {
	switch {
	case pod.Spec.NodeName == "" || isFinished(pod) || ptr.Equal(pod.Spec.TerminationGracePeriodSeconds, new(int64(0))):
		a.removePod(pod)
	case pod.DeletionTimestamp == nil:
		grace := time.Duration(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)) * time.Second
		a.updatePod(pod, func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: a.now.Add(grace)} })
	}
}

func (a *fakeAPIServer) removePod(pod *corev1.Pod) {
	a.pods = slices.DeleteFunc(slices.Clone(a.pods), func(p *corev1.Pod) bool { return p == pod })
	a.notifyPodChange(pod, true)
}

func (a *fakeAPIServer) notifyPodChange(pod *corev1.Pod, isDeleted bool) {
	a.activeScheduler.deliverEvent(func(s *simulatedScheduler) { s.handlePodChange(pod, isDeleted) })
	a.updateBudgetStatuses()
}

func (a *fakeAPIServer) createNode(node *corev1.Node) {
	a.nodes = append(a.nodes, node)
	a.activeScheduler.deliverEvent(func(s *simulatedScheduler) { s.setNode(node) })
}

func (a *fakeAPIServer) deleteNode(name string) {
	a.nodes = slices.DeleteFunc(a.nodes, func(n *corev1.Node) bool { return n.Name == name })
	a.activeScheduler.deliverEvent(func(s *simulatedScheduler) { s.removeNode(name) })
}

func (a *fakeAPIServer) createBudget(pdb *policyv1.PodDisruptionBudget) {
	a.budgets = append(a.budgets, pdb)
	budget := ingest.TranslateBudget(pdb)
	a.activeScheduler.deliverEvent(func(s *simulatedScheduler) { s.addBudget(budget) })
	a.updateBudgetStatuses()
}

// updateBudgetStatuses simulates the disruption controller.
func (a *fakeAPIServer) updateBudgetStatuses() {
	for _, pdb := range a.budgets {
		healthy := 0
		for _, pod := range a.pods {
			healthy += convertBoolToInt(pod.Labels[podSetLabel] == pdb.Name && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil)
		}
		if allowed := int32(max(healthy-pdb.Spec.MinAvailable.IntValue(), 0)); allowed != pdb.Status.DisruptionsAllowed {
			pdb.Status.DisruptionsAllowed = allowed
			budget := ingest.TranslateBudget(pdb)
			a.activeScheduler.deliverEvent(func(s *simulatedScheduler) { s.engine.SetDisruptionBudget(budget.Name, budget.DisruptionsAllowed) })
		}
	}
}

// Namespace implements ingest.Lookups.
func (a *fakeAPIServer) Namespace(name string) *corev1.Namespace {
	return cmp.Or(a.namespaces[name], &corev1.Namespace{})
}

// Pod implements ingest.Lookups.
func (a *fakeAPIServer) Pod(_, name string) *corev1.Pod { return a.findPod(name) }

// Budgets implements ingest.Lookups.
func (a *fakeAPIServer) Budgets(namespace string) (budgets []ingest.DisruptionBudget) {
	for _, pdb := range a.budgets {
		if pdb.Namespace == namespace {
			budgets = append(budgets, ingest.TranslateBudget(pdb))
		}
	}
	return budgets
}

func isFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// findCondition returns the pod's condition of the given type, or the zero value.
func findCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

func setCondition(pod *corev1.Pod, condition corev1.PodCondition) {
	others := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition.Type })
	pod.Status.Conditions = slices.Concat(others, []corev1.PodCondition{condition})
}
