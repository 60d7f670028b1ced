package dryrun

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/input"
	"github.com/narwhal-scheduler/narwhal/internal/usergroups"
)

// lookups implements ingest.Lookups. Objects in file take precedence over those in the informer
// caches. Lister errors are ignored, because a lister fails only if the object is not found.
type lookups struct {
	*Planner
	ctx  context.Context
	file *input.File
}

func (l *lookups) Namespace(name string) *corev1.Namespace {
	namespace, _ := l.Informers.Core().V1().Namespaces().Lister().Get(name)
	return cmp.Or(l.file.Namespaces[name], namespace)
}

func (l *lookups) Pod(namespace, name string) *corev1.Pod {
	pod, _ := l.Informers.Core().V1().Pods().Lister().Pods(namespace).Get(name)
	return pod
}

func (l *lookups) PriorityClass(name string) *schedulingv1.PriorityClass {
	class, _ := l.Informers.Scheduling().V1().PriorityClasses().Lister().Get(name)
	return cmp.Or(l.file.PriorityClasses[name], class)
}

func (l *lookups) VolumeClaim(namespace, name string) *corev1.PersistentVolumeClaim {
	claim, _ := l.Informers.Core().V1().PersistentVolumeClaims().Lister().PersistentVolumeClaims(namespace).Get(name)
	return claim
}

func (l *lookups) DeviceClaim(namespace, name string) (*resourcev1.ResourceClaim, bool) {
	claim, _ := l.Informers.Resource().V1().ResourceClaims().Lister().ResourceClaims(namespace).Get(name)
	return claim, claim != nil && len(claim.Status.ReservedFor) > 0
}

func (*lookups) DeviceCharge(claim *resourcev1.ResourceClaim) resource.List {
	return ingest.EmptyLookups{}.DeviceCharge(claim)
}

func (l *lookups) PodGroup(group wellknown.ExternalGroup) (*podgroup.PodGroup, error) {
	if object := l.file.PodGroups[group]; object != nil {
		return object, nil
	}
	if l.PodGroups == nil {
		return nil, podgroup.ErrNotServed
	}
	return l.PodGroups.Get(group)
}

func (l *lookups) Budgets(namespace string) (budgets []ingest.DisruptionBudget) {
	pdbs, _ := l.Informers.Policy().V1().PodDisruptionBudgets().Lister().PodDisruptionBudgets(namespace).List(labels.Everything())
	for _, pdb := range pdbs {
		budgets = append(budgets, ingest.TranslateBudget(pdb))
	}
	return budgets
}

func (l *lookups) Groups(user string) usergroups.LookupResult {
	return l.GroupResolver.Lookup(l.ctx, user)
}
