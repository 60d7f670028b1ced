package constraints

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// The plugins allow only one pod at a time to use a claim that has no volume or devices yet, so
// the members of a gang that share such a claim could never start together. Therefore only the
// first member in a transaction reserves the claim. The other members are filtered without it, and
// are checked with it before their bind.

// claimRef names a PersistentVolumeClaim or a ResourceClaim.
type claimRef struct {
	isResourceClaim bool
	namespace, name string
}

// firstClaimBindings records the first ClaimBinding that reserved each claim in one transaction.
type firstClaimBindings struct {
	transactionID   uint64
	bindingsByClaim map[claimRef]*ClaimBinding
}

func (r *firstClaimBindings) addBinding(b *ClaimBinding, pod *corev1.Pod) {
	if r.transactionID != b.transactionID || r.bindingsByClaim == nil {
		*r = firstClaimBindings{transactionID: b.transactionID, bindingsByClaim: map[claimRef]*ClaimBinding{}}
	}
	registerClaim := func(claim claimRef) {
		if r.findBinding(claim) == nil {
			r.bindingsByClaim[claim] = b
		}
	}
	for i := range pod.Spec.Volumes {
		if source := pod.Spec.Volumes[i].PersistentVolumeClaim; source != nil {
			registerClaim(claimRef{false, pod.Namespace, source.ClaimName})
		}
	}
	for _, claim := range pod.Spec.ResourceClaims {
		if claim.ResourceClaimName != nil {
			registerClaim(claimRef{true, pod.Namespace, *claim.ResourceClaimName})
		}
	}
}

func (r *firstClaimBindings) findBinding(claim claimRef) *ClaimBinding {
	if b := r.bindingsByClaim[claim]; b != nil && b.doneCtx.Err() == nil {
		return b
	}
	return nil
}

// claimsReservedByOthers contains the claims of a pod that other pods reserved first.
type claimsReservedByOthers struct {
	pod                corev1.Pod // with only those claims
	firstClaimBindings []*ClaimBinding
	// nodeSelectors select the nodes that can access the allocated devices.
	nodeSelectors []*nodeaffinity.LazyErrorNodeSelector
}

var failureClaimUnavailable = &model.FilterFailure{Reason: reasonClaimUnavailable, Kind: model.ClaimFailure}

// splitSharedClaims returns pod without the claims that other pods have reserved in this
// transaction, and those claims, or nil if there are none.
func (c *Checker) splitSharedClaims(pod *corev1.Pod) (*corev1.Pod, *claimsReservedByOthers) {
	if c.firstClaimBindings.transactionID != c.transactionID {
		return pod, nil
	}
	own, shared := *pod, &claimsReservedByOthers{pod: *pod}
	own.Spec.Volumes, own.Spec.ResourceClaims, shared.pod.Spec.Volumes, shared.pod.Spec.ResourceClaims = nil, nil, nil, nil
	shared.pod.Spec.InitContainers, shared.pod.Spec.Containers = nil, nil // extended resources are never shared
	for _, volume := range pod.Spec.Volumes {
		target := &own
		source := volume.PersistentVolumeClaim
		if source != nil && c.addSharedVolumeClaim(shared, claimRef{false, pod.Namespace, source.ClaimName}) {
			target = &shared.pod
		}
		target.Spec.Volumes = append(target.Spec.Volumes, volume)
	}
	for _, claim := range pod.Spec.ResourceClaims {
		target := &own
		name := claim.ResourceClaimName
		if name != nil && c.addSharedResourceClaim(shared, claimRef{true, pod.Namespace, *name}) {
			target = &shared.pod
		}
		target.Spec.ResourceClaims = append(target.Spec.ResourceClaims, claim)
	}
	if shared.firstClaimBindings == nil {
		return pod, nil
	}
	return &own, shared
}

// addSharedVolumeClaim adds ref to shared if it is unbound and another pod has reserved it. It
// returns false for a single-node access mode, where the plugin correctly restricts the other pods
// to the same node.
func (c *Checker) addSharedVolumeClaim(shared *claimsReservedByOthers, ref claimRef) bool {
	reserver := c.firstClaimBindings.findBinding(ref)
	claim, err := c.watcher.volumeClaimLister.PersistentVolumeClaims(ref.namespace).Get(ref.name)
	if reserver == nil || err != nil || claim.Spec.VolumeName != "" {
		return false
	}
	modes := claim.Spec.AccessModes
	if !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany) {
		return false
	}
	shared.firstClaimBindings = append(shared.firstClaimBindings, reserver)
	return true
}

func (c *Checker) addSharedResourceClaim(shared *claimsReservedByOthers, ref claimRef) bool {
	reserver, claims := c.firstClaimBindings.findBinding(ref), c.watcher.draManager.ResourceClaims()
	claim, err := claims.Get(ref.namespace, ref.name)
	if reserver == nil || err != nil {
		return false
	}
	allocation := claims.GetPendingAllocation(claim.UID)
	if allocation == nil {
		return false
	}
	if allocation.NodeSelector != nil {
		shared.nodeSelectors = append(shared.nodeSelectors, nodeaffinity.NewLazyErrorNodeSelector(allocation.NodeSelector))
	}
	shared.firstClaimBindings = append(shared.firstClaimBindings, reserver)
	return true
}

func (shared *claimsReservedByOthers) matchesNode(node *corev1.Node) bool {
	return !slices.ContainsFunc(shared.nodeSelectors, func(selector *nodeaffinity.LazyErrorNodeSelector) bool {
		matches, _ := selector.Match(node) // an invalid selector matches no node
		return !matches
	})
}

// sharedClaimTimeout bounds the wait for a first reserver. It frees the bind worker if the first
// reserver's bind is queued behind the waiting pod.
const sharedClaimTimeout = 2 * time.Minute

// preBindSharedClaims waits for the first reservers, then runs PreFilter, Filter, Reserve and
// PreBind on the current state of the shared claims.
func (b *ClaimBinding) preBindSharedClaims(ctx context.Context) error {
	for _, reserver := range b.sharedClaims.firstClaimBindings {
		select {
		case <-reserver.doneCtx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(sharedClaimTimeout):
			return fmt.Errorf("a claim shared with pod %s is still not ready", reserver.podName)
		}
		if !errors.Is(context.Cause(reserver.doneCtx), errClaimsPrepared) {
			return fmt.Errorf("a claim shared with pod %s could not be prepared", reserver.podName)
		}
	}
	// Serialize the pods, because concurrent writes to a claim would conflict.
	first := b.sharedClaims.firstClaimBindings[0]
	select {
	case first.sharedClaimsLock <- struct{}{}:
		defer func() { <-first.sharedClaimsLock }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	pod, state, node := &b.sharedClaims.pod, framework.NewCycleState(), framework.NewNodeInfo()
	pod.Spec.NodeName = b.node.Name
	node.SetNode(b.node)
	for _, plugin := range b.plugins {
		_, status := plugin.PreFilter(ctx, state, pod, nil)
		if status.IsSkip() {
			continue
		}
		if status.IsSuccess() {
			status = plugin.Filter(ctx, state, pod, node)
		}
		if status.IsSuccess() {
			b.reservations = append(b.reservations, pluginReservation{plugin, state, pod})
			status = plugin.Reserve(ctx, state, pod, b.node.Name)
		}
		if status.IsSuccess() {
			status = plugin.PreBind(ctx, state, pod, b.node.Name)
		}
		if !status.IsSuccess() {
			return errors.New(status.Message())
		}
	}
	return nil
}
