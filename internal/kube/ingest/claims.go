package ingest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// describeMissingVolumeClaim returns a message for the first PersistentVolumeClaim of pod that is
// missing or being deleted, or "". Claims of ephemeral volumes are always created shortly after
// their pod, so package constraints checks those.
func describeMissingVolumeClaim(pod *corev1.Pod, lookups Lookups) string {
	for i := range pod.Spec.Volumes {
		source := pod.Spec.Volumes[i].PersistentVolumeClaim
		if source == nil {
			continue
		}
		switch claim := lookups.VolumeClaim(pod.Namespace, source.ClaimName); {
		case claim == nil:
			return fmt.Sprintf("persistentvolumeclaim %q not found.", source.ClaimName)
		case claim.DeletionTimestamp != nil:
			return fmt.Sprintf("persistentvolumeclaim %q is being deleted.", source.ClaimName)
		}
	}
	return ""
}

// countClaimedDevices returns the devices that pod is charged for. If a claim does not exist yet,
// unreadyReason names it: the pod must stay pending, or it would bypass its limits.
func countClaimedDevices(pod *corev1.Pod, lookups Lookups) (devices resource.List, unreadyReason string) {
	var counted []string
	for i := range pod.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i])
		if err != nil {
			unreadyReason = fmt.Sprintf("The resourceclaim for %q has not been created yet.", pod.Spec.ResourceClaims[i].Name)
		}
		if name == nil || slices.Contains(counted, *name) {
			continue
		}
		counted = append(counted, *name)
		switch claim, charged := lookups.DeviceClaim(pod.Namespace, *name); {
		case claim == nil:
			unreadyReason = fmt.Sprintf("resourceclaim %q not found.", *name)
		case !charged:
			devices = addDevices(devices, lookups.DeviceCharge(claim))
		}
	}
	return devices, unreadyReason
}

// updateSignature recomputes the signature of a pending pod from its unshared claims, so that pods
// with equal claim specs are equivalent. A Translator cannot do this, because only EventHandlers
// tracks which claims are shared.
func (h *EventHandlers) updateSignature(p *trackedPod, input *model.Pod, dependencies []objectReference) {
	if input == nil || input.Node != "" {
		return
	}
	var unshared []*resourcev1.ResourceClaim
	for _, ref := range dependencies {
		if ref.kind != resourceClaimKind || !h.isUnsharedClaim(ref, p) {
			continue
		}
		if claim, err := h.resourceClaimLister.ResourceClaims(ref.namespace).Get(ref.name); err == nil {
			unshared = append(unshared, claim)
		}
	}
	if unshared != nil {
		input.Signature = constraints.ComputeSignature(p.object, unshared...)
	}
}

// isUnsharedClaim reports whether no pod other than p references claim.
func (h *EventHandlers) isUnsharedClaim(claim objectReference, p *trackedPod) bool {
	dependents := h.dependentPods[claim]
	return len(dependents) == 0 || len(dependents) == 1 && dependents.Has(p)
}

// addDeviceRequests adds to input.Request the minimum number of devices that the pod uses on its
// node. It also adds to input.Devices the device class charges for the pod's extended resources.
func (h *EventHandlers) addDeviceRequests(p *trackedPod, input *model.Pod, dependencies []objectReference) {
	if input == nil || input.UsesOtherScheduler || !h.opts.APIFeatures.HasDRA {
		return
	}
	requested, bound := input.Request, input.Node != ""
	var charged, nodeUsage resource.List
	addCount := func(to *resource.List, name resource.Name, count int64) {
		*to = cloneResourceList(*to)
		(*to)[name] = min((*to)[name]+count, quantity.MaxAmount)
	}
	allocatedCharge := h.computeExtendedClaimCharge(p.object)
	// A task group's minResource excludes claims, so a pending member must not exceed it because
	// of them.
	isDeclaredMember := input.TaskGroup != "" && (input.Submission.Gang == nil || !input.Submission.Gang.IsImplicit)
	for ref := range sets.New(dependencies...) {
		// A shared claim is added to the request of one pod only.
		if ref.kind != resourceClaimKind || input.IsPlaceholder || isDeclaredMember && !bound {
			continue
		}
		if !h.isUnsharedClaim(ref, p) && h.chargedPodByClaim[ref] != p {
			continue
		}
		claim, err := h.resourceClaimLister.ResourceClaims(ref.namespace).Get(ref.name)
		if err != nil || bound && claim.Status.Allocation == nil {
			continue
		}
		for name, count := range countMinimumDevices(claim) {
			if class := h.deviceCatalog.classes[name]; class.isCountable() {
				addCount(&nodeUsage, resource.NameForDeviceClass(name), count)
				if h.deviceCatalog.classByResource[class.extendedResourceName()] == class {
					addCount(&nodeUsage, class.extendedResourceName(), count)
				}
			}
		}
	}
	for name, count := range requested {
		class := h.registerBackingClass(name)
		if class == nil || count == 0 {
			continue
		}
		input.Signature.DependsOnOtherPods = true
		usesDevicePlugin := bound && p.object.Status.ExtendedResourceClaimStatus == nil
		if input.IsPlaceholder || usesDevicePlugin {
			continue
		}
		if bound && class.isCountable() {
			addCount(&nodeUsage, resource.NameForDeviceClass(class.Name), count)
		}
		if allocatedCharge == nil {
			charge := h.deviceCatalog.computeMaxCharge(class.Name, nil, count)
			delete(charge, name) // already counted in requested
			charged = addDevices(charged, charge)
		}
	}
	for name, count := range allocatedCharge {
		if count > requested[name] {
			addCount(&charged, name, count-requested[name])
		}
	}
	if len(charged) > 0 {
		input.Devices = addDevices(cloneResourceList(input.Devices), charged)
	}
	// An amount in Devices replaces a smaller one in Request, so it must include the requested
	// amount. A placeholder's Devices is copied from its previous input, and is not increased
	// again.
	for name := range input.Devices {
		if requested[name] > 0 && !input.IsPlaceholder {
			addCount(&input.Devices, name, requested[name])
		}
	}
	for name, count := range nodeUsage {
		addCount(&input.Request, name, count)
	}
}

// computeExtendedClaimCharge returns the charge of the claim that serves the
// extended resources of a bound pod, or nil if there is no such allocated claim.
func (h *EventHandlers) computeExtendedClaimCharge(pod *corev1.Pod) resource.List {
	status := pod.Status.ExtendedResourceClaimStatus
	if status == nil || pod.Spec.NodeName == "" {
		return nil
	}
	claim, err := h.resourceClaimLister.ResourceClaims(pod.Namespace).Get(status.ResourceClaimName)
	if err != nil || claim.Status.Allocation == nil {
		return nil
	}
	return h.deviceCatalog.computeCharge(claim)
}

// registerBackingClass returns the class that serves the extended resource name, or nil. The first
// request for a class's implicit extended resource adds that resource to the nodes' capacity.
func (h *EventHandlers) registerBackingClass(name resource.Name) *deviceClass {
	d := h.deviceCatalog
	if className, ok := parseImplicitClassName(name); ok && !d.implicitClasses.Has(className) {
		class := d.classes[className]
		if class != nil && (h.opts.APIFeatures.HasExtendedResources() || class.extendedResourceName() != "") {
			d.implicitClasses.Insert(className)
			h.refreshDeviceNodes()
		}
	}
	return d.findBackingClass(name)
}

func parseImplicitClassName(name resource.Name) (string, bool) {
	return strings.CutPrefix(string(name), resourcev1.ResourceDeviceClassPrefix)
}

// countMinimumDevices returns, by class, the minimum number of devices that claim makes
// unavailable to other claims, whichever devices the allocator selects.
func countMinimumDevices(claim *resourcev1.ResourceClaim) map[string]int64 {
	counts := map[string]int64{}
	if allocation := claim.Status.Allocation; allocation != nil {
		classes := mapRequestsToClasses(claim)
		for _, result := range allocation.Devices.Results {
			if !ptr.Deref(result.AdminAccess, false) {
				counts[classes[result.Request]]++
			}
		}
		return counts
	}
	for _, request := range claim.Spec.Devices.Requests {
		// A Count above the limit is skipped, so that the allocator reports the error.
		if r := request.Exactly; r != nil && !ptr.Deref(r.AdminAccess, false) && r.Count <= resourcev1.AllocationResultsMaxSize {
			counts[r.DeviceClassName] += max(r.Count, 1)
		}
	}
	return counts
}

// mapRequestsToClasses maps each request name of claim, in the form used by allocation results, to
// its device class.
func mapRequestsToClasses(claim *resourcev1.ResourceClaim) map[string]string {
	classes := map[string]string{}
	for _, request := range claim.Spec.Devices.Requests {
		if request.Exactly != nil {
			classes[request.Name] = request.Exactly.DeviceClassName
		}
		for _, choice := range request.FirstAvailable {
			classes[resourceclaim.CreateSubRequestRef(request.Name, choice.Name)] = choice.DeviceClassName
		}
	}
	return classes
}

// handleVolumeClaimChange refreshes the dependent pods when a claim is created or removed, or its
// deletion starts. Translation reads no other mutable field.
func (h *EventHandlers) handleVolumeClaimChange(oldObj, newObj *corev1.PersistentVolumeClaim) {
	if oldObj == nil || newObj == nil || isDeleting(oldObj) != isDeleting(newObj) {
		claim := cmp.Or(newObj, oldObj)
		h.refreshDependentPods(objectReference{volumeClaimKind, claim.Namespace, claim.Name})
	}
}

// handleResourceClaimChange refreshes the dependent pods in the same cases as
// handleVolumeClaimChange, and when a field that a pod's signature reads has changed.
func (h *EventHandlers) handleResourceClaimChange(oldObj, newObj *resourcev1.ResourceClaim) {
	if oldObj != nil && (newObj == nil || newObj.Status.Allocation == nil) {
		delete(h.deviceCatalog.chargedClasses, oldObj.UID)
	}
	hasChanged := oldObj == nil || newObj == nil || isDeleting(oldObj) != isDeleting(newObj) ||
		(oldObj.Status.Allocation == nil) != (newObj.Status.Allocation == nil) ||
		!equality.Semantic.DeepEqual(oldObj.OwnerReferences, newObj.OwnerReferences)
	if hasChanged {
		claim := cmp.Or(newObj, oldObj)
		h.refreshDependentPods(objectReference{resourceClaimKind, claim.Namespace, claim.Name})
	}
}

// addDevices adds charge to devices, which may be nil, and returns the sum.
func addDevices(devices, charge resource.List) resource.List {
	if devices == nil {
		devices = resource.List{}
	}
	for name, count := range charge {
		devices[name] = min(devices[name]+count, quantity.MaxAmount)
	}
	return devices
}

// listChargeKeys returns the keys under which a bound pod can be charged for the
// claim claimName. The pod itself is not charged if another pod is charged under
// one of the first lookupCount keys.
//
// Bound pods share a charge if they are in the same queue for the same user. The
// queue of a pending pod is not known here, so it shares the charge of a pod
// that requests the same queue as the same user, or that has its application id.
func (h *EventHandlers) listChargeKeys(pod *corev1.Pod, claimName string) (keys []string, lookupCount int) {
	if record := wellknown.ReadBinding(pod); record != nil {
		keys = append(keys, fmt.Sprintf("bound %q %q %q", claimName, record.Queue, record.User))
	}
	submission := h.translator.ReadIdentity(pod)
	keys = append(keys, fmt.Sprintf("requested %q %q %q", claimName, submission.Queue, submission.User.Name))
	if !submission.HasGeneratedID {
		keys = append(keys, fmt.Sprintf("application %q %q", claimName, submission.App))
	}
	if pod.Spec.NodeName != "" {
		return keys, 1 // with more keys, two pods could each rely on the other's charge
	}
	return keys, len(keys)
}
