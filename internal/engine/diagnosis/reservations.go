package diagnosis

import (
	"cmp"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
)

// maxBackfillWindows bounds the number of passes over the nodes in one call of
// computeMaxBackfillRunTime.
const maxBackfillWindows = 4

// findBlockingReservations returns the owners of the reservations that prevent r from using free
// node resources or free quota, or nil if there are none. p is a pod of r.
func (x *Explainer) findBlockingReservations(p *cache.Pod, r *placement.Request) *model.BlockingReservations {
	info, set := r.RequestInfo(), x.placer.FindFeasibleNodes(p)
	nodes := slices.Clone(x.placer.ListNodesInScope(placement.ComputePodScope(p)))
	nodes = slices.DeleteFunc(nodes, func(n *cache.Node) bool { return !set.ContainsNode(n) || !n.HasFreeResources(p.NodeResources) })
	var reservations []*cache.Reservation
	seen := map[*cache.Reservation]bool{nil: true}
	addReservation := func(res *cache.Reservation) {
		if !seen[res] && res.Owner != nil && res.AppliesToRequest(info) {
			reservations = append(reservations, res)
		}
		seen[res] = true
	}
	if acc := r.App.FindFirstExceededAccount(r.Charge, info); acc != nil {
		// The reservations are not the cause if r exceeds a limit even without them.
		if r.App.FindFirstExceededAccount(r.Charge, nil) != nil {
			return nil
		}
		for _, res := range acc.Reservations {
			addReservation(res)
		}
	} else if countFittingPods(nodes, p, info) < int64(len(r.Pods)) {
		for _, n := range nodes {
			if n.CountFittingPods(p.NodeResources, info) == 0 || r.Gang != nil {
				addReservation(n.ExclusiveReservation)
				for _, blocking := range n.Reservations {
					addReservation(blocking.Reservation)
				}
			}
		}
	}
	if len(reservations) == 0 {
		return nil
	}
	slices.SortStableFunc(reservations, func(a, b *cache.Reservation) int {
		return cmp.Compare(cmp.Or(a.ExpectedStartTime, cache.InfiniteTime), cmp.Or(b.ExpectedStartTime, cache.InfiniteTime))
	})
	blocking := &model.BlockingReservations{
		MaxBackfillRunTime: x.computeMaxBackfillRunTime(p, r, nodes, reservations),
		FitsIfRestartable:  x.placer.WouldFitIfRestartable(r),
	}
	listed := map[*cache.App]bool{}
	for _, res := range reservations {
		if !listed[res.Owner] {
			listed[res.Owner] = true
			blocking.Owners = append(blocking.Owners, model.ReservationOwner{
				App: res.Owner.ID, Queue: res.Owner.Queue.Path, PlannedStartTime: cmp.Or(res.ExpectedStartTime, cache.InfiniteTime).Time(),
			})
		}
	}
	return blocking
}

func countFittingPods(nodes []*cache.Node, p *cache.Pod, info *cache.RequestInfo) (podCount int64) {
	for _, n := range nodes {
		podCount += n.CountFittingPods(p.NodeResources, info)
	}
	return podCount
}

// computeMaxBackfillRunTime returns the longest run time limit with which all of r could be
// backfilled now, or zero. It also returns zero for a gang with a required topology or with
// members of different sizes, because counting the pods that fit on each node is not sufficient
// for those. It overwrites the elements of nodes.
func (x *Explainer) computeMaxBackfillRunTime(
	p *cache.Pod, r *placement.Request, nodes []*cache.Node, reservations []*cache.Reservation,
) time.Duration {
	cycle, filterFailure := x.placer.PreFilter(p)
	if filterFailure != nil || r.Gang != nil && (r.Gang.IsTopologyRequired || findCommonSize(r.Pods) == nil) {
		return 0
	}
	nodes = slices.DeleteFunc(nodes, func(n *cache.Node) bool {
		return x.placer.FilterNode(p, cycle, n) != nil || !new(placement.SearchOptions).AllowsNodePool(p, n)
	})
	var windows []time.Duration
	for _, res := range reservations {
		if res.HasStartTime() {
			windows = append(windows, time.Duration(max(res.ExpectedStartTime, res.LatestStartTime)-cache.ToUnixNanos(x.cache.Now)))
		}
	}
	slices.Sort(windows)
	windows = slices.Compact(windows)
	// Keep the shortest window, which allows the most backfill, and the longest ones, up to
	// maxBackfillWindows in total.
	windows = slices.Delete(windows, min(1, len(windows)), max(len(windows)-maxBackfillWindows+1, min(1, len(windows))))
	for _, window := range slices.Backward(windows) {
		info := *r.RequestInfo()
		info.RunTime = cache.NewRunTimeEstimate(window)
		if window > p.GracePeriod && r.App.FindFirstExceededAccount(r.Charge, &info) == nil &&
			countFittingPods(nodes, p, &info) >= int64(len(r.Pods)) {
			return window - p.GracePeriod
		}
	}
	return 0
}
