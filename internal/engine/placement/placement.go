// Package placement selects nodes for pods and gangs. For a request that does not fit, it reserves
// resources and computes the conditions under which the request is requeued. Start reading at
// Placer.PlaceRequest, Placer.UpdateReservation and Placer.AddWaitConditions.
package placement

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Placer maintains the node sets and indexes, and searches them for placements and reservations.
type Placer struct {
	cache *cache.Cache

	allNodes         *NodeSet
	signatureFilters map[model.Digest]*signatureFilter
	pruneThreshold   int
	nodeSets         []*NodeSet // the sets of signatureFilters
	nodeStates       collections.PagedArray[nodeState]

	resourceWeights   []resourceWeight
	accelerators      map[resource.Name]bool
	requestHistograms collections.PagedArray[requestHistogram] // by resource ID
	candidateBuffer   []searchCandidate                        // reused by visitNodesByLeastFragmentation

	// freedNodes holds the nodes of the most recent calls to RecordFreedNode, oldest first.
	// freedNodeSequenceNumber counts all calls.
	freedNodes              []*cache.Node
	freedNodeSequenceNumber int
	// scoredNodeCount counts the nodes that the current attempt has collected for scoring; see
	// scoredNodeBudget.
	scoredNodeCount int
	releaseBuffer   []resourceRelease // reused by findEarliestNodeFitTime and findEarliestQuotaFitTime
	// reservationMoveCounts counts how often each request's reservation has changed since
	// ResetReservationMoves. The key is the request's first pod.
	reservationMoveCounts map[*cache.Pod]int
	// exclusiveReservations are the reservations of whole nodes. Entries may be Removed.
	exclusiveReservations []*cache.Reservation
	// NodeCheckCount counts the checks of single nodes. Tests use it to measure complexity.
	NodeCheckCount uint64
}

// New returns a Placer for c, which must have no nodes yet. Call ResetNodeOrder before use.
func New(c *cache.Cache) *Placer {
	return &Placer{cache: c, allNodes: &NodeSet{}, signatureFilters: map[model.Digest]*signatureFilter{}}
}

// Request is a single pod, or the members of a gang, which are placed together or not at all.
type Request struct {
	App *cache.App
	// Pods contains TaskGroup.MissingMember once for each member that does not exist yet.
	Pods               []*cache.Pod
	MissingMemberCount int
	// UnreadyMember is a member that exists but cannot be placed yet, or nil.
	UnreadyMember          *cache.Pod
	TotalResources, Charge resource.Amounts
	// Gang is nil unless the pods are the members of a gang that has not started.
	Gang *cache.Gang
	// Pool is set by WithPool.
	Pool *cache.Pool
	// EquivalentPods, if set, is the equivalence class of a single pod.
	EquivalentPods interface{ OldestPod() *cache.Pod }

	// podSets groups Pods by HaveSameRequirements, largest request first.
	podSets []podSet
	gangReservationState
}

// podSet stands for count members with the same requirements as Pod.
type podSet struct {
	*cache.Pod
	count int
}

// NewPodRequest returns the request for the single pod p, with one allocation.
func NewPodRequest(p *cache.Pod) *Request {
	storage := &struct {
		Request
		podArray    [1]*cache.Pod
		podSetArray [1]podSet
	}{Request{App: p.App, TotalResources: p.NodeResources, Charge: p.BaseCharge()}, [1]*cache.Pod{p}, [1]podSet{{p, 1}}}
	storage.Pods, storage.podSets = storage.podArray[:], storage.podSetArray[:]
	return &storage.Request
}

// NewGangRequest returns the request for the given members of g. It also updates g.RunTime.
func (pl *Placer) NewGangRequest(g *cache.Gang, members []*cache.Pod) *Request {
	r := &Request{App: g.App, Gang: g, Pods: members}
	var size, baseCharge resource.Vector
	g.UpdateRunTime(members)
	for _, p := range pl.SortByLargestRequest(members) {
		baseCharge.Add(p.BaseCharge(), 1)
		size.Add(p.NodeResources, 1)
		if p.IsMissingMember() {
			r.MissingMemberCount++
		} else if p.State == cache.PodStateUnready {
			r.UnreadyMember = p
		}
		if last := len(r.podSets) - 1; last >= 0 && HaveSameRequirements(r.podSets[last].Pod, p) {
			r.podSets[last].count++
		} else {
			r.podSets = append(r.podSets, podSet{p, 1})
		}
	}
	r.TotalResources, r.Charge = size.Amounts(), baseCharge.Amounts()
	if len(g.MinResources) > 0 {
		var charge resource.Vector
		charge.Add(r.Charge, 1)
		charge.RaiseToAmounts(pl.cache.ResourceTable.InternRequest(g.MinResources))
		r.Charge = charge.Amounts()
	}
	pl.cache.AddWorkUnits(len(members))
	return r
}

// IsComplete reports whether all pods of r exist and are ready to be placed.
func (r *Request) IsComplete() bool { return r.MissingMemberCount == 0 && r.UnreadyMember == nil }

// RequestInfo returns the RequestInfo of the first pod, which represents the whole request.
func (r *Request) RequestInfo() *cache.RequestInfo { return new(r.Pods[0].RequestInfo()) }

func (r *Request) reservation() *cache.Reservation {
	if r.Gang != nil {
		return r.Gang.Reservation
	}
	return r.Pods[0].Reservation
}

// PendingSince returns the submission time of a gang, or the creation time of a single pod.
func (r *Request) PendingSince() time.Time {
	if r.Gang != nil {
		return r.App.SubmittedAt
	}
	return r.Pods[0].CreatedAt
}

// FindRequestWithMinAge returns r if it has been pending for at least age, or else the request of its
// oldest equivalent pod if that has. Otherwise it returns nil. It lowers failure.RetryAt to the
// time at which each request that it skipped reaches age.
func (r *Request) FindRequestWithMinAge(now time.Time, age time.Duration, failure *AttemptFailure) *Request {
	due := r.PendingSince().Add(age)
	if !due.After(now) {
		return r
	}
	failure.LowerRetryTime(due)
	if r.EquivalentPods == nil {
		return nil
	}
	return NewPodRequest(r.EquivalentPods.OldestPod()).FindRequestWithMinAge(now, age, failure)
}

// PlaceRequest assigns all pods of r to nodes in tx, within their quota, and reports whether it
// succeeded. If not, it assigns none and records the cause in failure.
func (pl *Placer) PlaceRequest(tx *cache.Tx, r *Request, failure *AttemptFailure) bool {
	pl.scoredNodeCount = 0
	failure.ExceededAccount = r.App.FindFirstExceededAccount(r.Charge, r.RequestInfo())
	if failure.ExceededAccount != nil {
		return false
	}
	if r.Gang != nil {
		return pl.placeGang(tx, r, failure)
	}
	p := r.Pods[0]
	// A pod may use its exclusively reserved node regardless of the queue-order reservations on
	// that node.
	n := p.ExclusiveNode()
	if n != nil && n.CountFittingPods(p.NodeResources, &cache.RequestInfo{Pod: p, Priority: p.Priority, IgnoresNodeReservations: true}) > 0 {
		if new(SearchOptions).AllowsNodePool(p, n) && pl.AssignPodIfFiltersPass(tx, p, n) {
			return true
		}
		p.Reservation.MarkStale()
	}
	options := SearchOptions{NodeScope: ComputePodScope(p)}
	if g := p.App.Gang; p.IsInRunningGang() && options.Node == "" {
		for _, level := range g.TopologyLevels() {
			assigned := findAssignedDomain(g, level)
			if assigned != options.NodeScope && pl.PlacePod(tx, p, SearchOptions{NodeScope: assigned}, failure) {
				return true
			}
		}
	}
	return pl.PlacePod(tx, p, options, failure)
}

// longRunningWaitTimeout is how long a pending request may keep a reservation that can only be
// satisfied if a long-running pod terminates.
const longRunningWaitTimeout = 15 * time.Minute

// waitsForLongRunningPods reports whether the reservation of r may still assume that long-running pods
// terminate. It records the result in failure, and schedules a retry at the timeout.
func (pl *Placer) waitsForLongRunningPods(r *Request, failure *AttemptFailure) bool {
	end := r.PendingSince().Add(longRunningWaitTimeout)
	if g := r.Gang; g != nil && g.Style == policy.GangStyleWait {
		end = r.PendingSince().Add(g.Timeout)
	}
	failure.waitsForLongRunningPods = end.After(pl.cache.Now)
	if failure.waitsForLongRunningPods && pl.cache.LongRunningGeneration > 0 {
		failure.LowerRetryTime(end)
	}
	return failure.waitsForLongRunningPods
}

// selectUnreleasableUsage returns the usage on n that a reservation must assume is never released.
func selectUnreleasableUsage(n *cache.Node, waitsForLongRunning bool) *resource.Vector {
	if waitsForLongRunning {
		return &n.PermanentUsage
	}
	return &n.LongRunningUsage
}
