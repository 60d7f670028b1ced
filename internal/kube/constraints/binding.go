package constraints

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// ClaimBinding contains the volumes and devices reserved for a pod on a node. After CommitClaims
// it may be used from any single goroutine.
type ClaimBinding struct {
	podName       string
	node          *corev1.Node
	reservations  []pluginReservation
	sharedClaims  *claimsReservedByOthers // nil for most pods
	plugins       []claimPlugin
	claimNotifier *changeNotifier
	transactionID uint64
	claimsHash    model.Digest // see claimRequirements
	// includesVictimDevices is true if the reserved devices may still be allocated to a victim.
	includesVictimDevices bool
	// releaseDevices deallocates the devices that have no consumer after an aborted bind.
	releaseDevices func(context.Context)
	// reserveErr is set if restoreClaimReservation failed.
	reserveErr error

	// doneCtx is cancelled once the claims are prepared or unreserved. Pods that share the claims
	// wait for it, and then acquire sharedClaimsLock one at a time.
	doneCtx          context.Context
	markDone         context.CancelCauseFunc
	sharedClaimsLock chan struct{}
}

// errClaimsPrepared is the cancellation cause of ClaimBinding.doneCtx on success.
var errClaimsPrepared = errors.New("prepared")

// pluginReservation contains the arguments of one plugin's Reserve call.
type pluginReservation struct {
	claimPlugin
	cycleState fwk.CycleState
	pod        *corev1.Pod // has spec.nodeName set if it has volumes
}

// ReserveClaims implements model.FilterCycle.
func (p *filterCycle) ReserveClaims(node string) *model.FilterFailure {
	if !p.pod.features.hasVolumes && !p.pod.features.hasResourceClaims && p.deviceSearch == nil {
		return nil
	}
	// The plugins choose volumes and devices in Filter, so it must have run for this node last.
	if p.lastFeasibleNode != node {
		if failure := p.FilterNode(node); failure != nil {
			return failure
		}
	}
	if failure := p.pod.cancelDeallocation(); failure != nil {
		return failure
	}

	assumed := p.podWithOwnClaims
	if p.pod.features.hasVolumes { // the copy is large, and the device plugin does not need it
		assumed = new(*assumed)
		assumed.Spec.NodeName = node
	}
	b := &ClaimBinding{
		podName:          assumed.Name,
		node:             p.nodes[node].infoWithoutPods.Node(),
		sharedClaims:     p.sharedClaims,
		plugins:          p.plugins.claimPlugins,
		claimNotifier:    &p.watcher.claimNotifier,
		transactionID:    p.transactionID,
		sharedClaimsLock: make(chan struct{}, 1),
	}
	b.doneCtx, b.markDone = context.WithCancelCause(context.Background())
	var reservations []pluginReservation
	for _, s := range p.occupancyFilters {
		if plugin, ok := s.filterPlugin.(claimPlugin); ok {
			reservations = append(reservations, pluginReservation{plugin, s.cycleState, assumed})
		}
	}
	if p.deviceSearch != nil && p.deviceSearch.findNodeState(node) != nil {
		b.includesVictimDevices = p.deviceSearch.includesVictimDevices
		b.claimsHash = p.deviceSearch.claimsHash
		reservations = append(reservations, pluginReservation{p.plugins.deviceAllocator, p.deviceSearch.findNodeState(node), assumed})
	}
	for i, reservation := range reservations {
		b.reservations = reservations[:i+1]
		if status := reservation.Reserve(p.ctx, reservation.cycleState, assumed, node); !status.IsSuccess() {
			b.unreservePlugins(cancelledContext)
			return p.internFailure(status, model.ClaimFailure)
		}
	}
	p.pod.claimBinding, p.pod.wasUnreserved = b, false
	p.firstClaimBindings.addBinding(b, assumed)
	return nil
}

// cancelledContext makes a plugin's API calls fail immediately and without logging. Reserve makes
// no API writes, so its rollback must make none either, especially on the engine's goroutine.
var cancelledContext = func() context.Context {
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	cancel()
	return ctx
}()

func (c *Checker) unreserveClaims(p *podState) {
	b := p.claimBinding
	if b == nil {
		return
	}
	p.claimBinding, p.wasUnreserved = nil, true
	b.unreservePlugins(cancelledContext)
	// A reservation that is made and rolled back within one transaction changes nothing. Notifying
	// in that case would retry the transaction forever.
	if b.transactionID != c.transactionID {
		b.claimNotifier.notifyChange()
	}
}

func (b *ClaimBinding) unreservePlugins(ctx context.Context) {
	b.markDone(nil)
	for _, reservation := range slices.Backward(b.reservations) {
		reservation.Unreserve(ctx, reservation.cycleState, reservation.pod, b.node.Name)
	}
}

// CommitClaims transfers the ClaimBinding of a pod that is about to be bound to the caller. It
// returns nil if no PreBind step is needed.
func (c *Checker) CommitClaims(uid model.UID) *ClaimBinding {
	c.transactionID++
	p := c.pods[uid]
	if p != nil && p.claimBinding != nil && p.claimBinding.includesVictimDevices {
		c.unreserveClaims(p)
	}
	if p != nil && p.wasUnreserved && p.nodeName != "" {
		if failure := c.restoreClaimReservation(p); failure != nil {
			return &ClaimBinding{
				claimNotifier: &c.watcher.claimNotifier,
				markDone:      func(error) {},
				reserveErr:    errors.New(failure.Reason),
			}
		}
		c.transactionID++
	}
	if p == nil || p.claimBinding == nil {
		return nil
	}
	b := p.claimBinding
	p.claimBinding = nil
	client, object := c.client, p.object
	b.releaseDevices = func(ctx context.Context) { releaseUnusedDevices(ctx, client, object) }
	c.asyncAllocator.invalidateResults(p, b.claimsHash)
	b.reservations = slices.DeleteFunc(b.reservations, func(reservation pluginReservation) bool {
		_, status := reservation.PreBindPreFlight(c.ctx, reservation.cycleState, reservation.pod, b.node.Name)
		return status.IsSkip()
	})
	if len(b.reservations) == 0 && b.sharedClaims == nil {
		b.markDone(errClaimsPrepared)
		return nil
	}
	return b
}

// restoreClaimReservation reserves claims again for a pod that a transaction unassigned and then
// reassigned. The pod must not be bound without its volumes and devices.
func (c *Checker) restoreClaimReservation(p *podState) *model.FilterFailure {
	defer c.addToNode(p, p.nodeName)
	node, removedVictims := p.nodeName, c.removedVictims
	c.removedVictims = nil // allocate only devices that are already free
	defer func() { c.removedVictims = removedVictims }()
	c.removeFromNode(p)
	cycle, failure := c.PreFilter(model.UID(p.object.UID))
	if failure != nil {
		return failure
	}
	return cycle.ReserveClaims(node)
}

// PreBind writes the choice of volumes and devices to the API server and waits
// until they are ready, which may take minutes.
func (b *ClaimBinding) PreBind(ctx context.Context) error {
	if b.reserveErr != nil {
		return b.reserveErr
	}
	for _, reservation := range b.reservations {
		if status := reservation.PreBind(ctx, reservation.cycleState, reservation.pod, b.node.Name); !status.IsSuccess() {
			b.markDone(nil)
			return errors.New(status.Message())
		}
	}
	b.markDone(errClaimsPrepared)
	if b.sharedClaims != nil {
		return b.preBindSharedClaims(ctx)
	}
	return nil
}

// Abort releases the volumes and devices after PreBind or the bind has failed.
func (b *ClaimBinding) Abort(ctx context.Context) {
	b.unreservePlugins(ctx)
	if b.releaseDevices != nil {
		b.releaseDevices(ctx)
	}
	b.claimNotifier.notifyChange()
}
