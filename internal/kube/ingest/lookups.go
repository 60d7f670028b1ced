package ingest

import (
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
	"github.com/narwhal-scheduler/narwhal/internal/usergroups"
)

// Lookups provides the objects that a pod refers to. Its methods return nil for a missing object.
type Lookups interface {
	Namespace(name string) *corev1.Namespace
	Pod(namespace, name string) *corev1.Pod
	PriorityClass(name string) *schedulingv1.PriorityClass
	VolumeClaim(namespace, name string) *corev1.PersistentVolumeClaim
	// DeviceClaim also reports whether another pod is charged for the claim.
	DeviceClaim(namespace, name string) (claim *resourcev1.ResourceClaim, charged bool)
	// DeviceCharge returns the amounts that a claim counts towards limits, by resource name.
	DeviceCharge(*resourcev1.ResourceClaim) resource.List
	// PodGroup returns the same errors as podgroup.Catalog.Get.
	PodGroup(wellknown.ExternalGroup) (*podgroup.PodGroup, error)
	Budgets(namespace string) []DisruptionBudget
	Groups(user string) usergroups.LookupResult
}

// EmptyLookups implements Lookups for a cluster without other objects, in which each user's only
// group has the user's name. Embed it to override only some methods.
type EmptyLookups struct{}

// Namespace implements Lookups.
func (EmptyLookups) Namespace(string) *corev1.Namespace { return nil }

// Pod implements Lookups.
func (EmptyLookups) Pod(_, _ string) *corev1.Pod { return nil }

// PriorityClass implements Lookups.
func (EmptyLookups) PriorityClass(string) *schedulingv1.PriorityClass { return nil }

// VolumeClaim implements Lookups.
func (EmptyLookups) VolumeClaim(_, _ string) *corev1.PersistentVolumeClaim { return nil }

// DeviceClaim implements Lookups.
func (EmptyLookups) DeviceClaim(_, _ string) (*resourcev1.ResourceClaim, bool) { return nil, false }

// DeviceCharge implements Lookups. It charges only the classes that the claim names.
func (EmptyLookups) DeviceCharge(claim *resourcev1.ResourceClaim) resource.List {
	return newDeviceCatalog().computeCharge(claim)
}

// PodGroup implements Lookups.
func (EmptyLookups) PodGroup(wellknown.ExternalGroup) (*podgroup.PodGroup, error) {
	return nil, podgroup.ErrNotServed
}

// Budgets implements Lookups.
func (EmptyLookups) Budgets(string) []DisruptionBudget { return nil }

// Groups implements Lookups.
func (EmptyLookups) Groups(user string) usergroups.LookupResult {
	return usergroups.LookupResult{Groups: []string{user}}
}

// DisruptionBudget holds the fields of a PodDisruptionBudget that scheduling reads.
type DisruptionBudget struct {
	Name               string // namespace/name
	Selector           labels.Selector
	DisruptionsAllowed int
}

// TranslateBudget translates a PodDisruptionBudget. As for the Eviction API, an empty
// selector covers every pod, and a missing or invalid one covers none.
func TranslateBudget(pdb *policyv1.PodDisruptionBudget) DisruptionBudget {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	if err != nil {
		selector = labels.Nothing()
	}
	return DisruptionBudget{
		Name: pdb.Namespace + "/" + pdb.Name, Selector: selector, DisruptionsAllowed: int(pdb.Status.DisruptionsAllowed),
	}
}
