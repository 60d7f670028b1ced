package diagnosis

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// maxSimulatedRequests and maxSimulationSteps bound the pending requests and the work of one
	// backfillSimulation.
	maxSimulatedRequests = 2000
	maxSimulationSteps   = 5_000_000
	// maxReportedPods bounds the length of Estimate.UnboundedPods.
	maxReportedPods = 5
)

// backfillSimulation simulates EASY backfilling of the pending requests. It treats the nodes as
// one aggregate of resources and assumes that no new pods arrive.
type backfillSimulation struct {
	now        cache.UnixNanos
	dimensions []capacityDimension
	// freeAmounts is indexed like dimensions, as are isDimensionInsufficient and simulatedJob.usage.
	freeAmounts   []int64
	runningJobs   []*simulatedJob // sorted by end
	pendingJobs   []*simulatedJob // in scheduling order
	estimateBasis model.EstimateBasis
	// podsWithoutEndTime is a sample of the pods without an expected end that may delay the request:
	// running pods for which isBlockingPod is true, and pods that the simulation started.
	podsWithoutEndTime []model.PodRef
	// isDimensionInsufficient is true for each dimension in which the request does not fit at the start of
	// the simulation.
	isDimensionInsufficient []bool
}

// capacityDimension is a quantity that a job consumes while it runs: resource id on the nodes if account
// is nil, the account's maxapplications if countsApps is true, and otherwise the account's quota
// of resource id.
type capacityDimension struct {
	account    *cache.Account
	resourceID resource.ID
	countsApps bool
}

// simulatedJob is a pending request or, if request is nil, all running pods with the same expected
// end. The start of a pending request is cache.InfiniteTime until it has started.
type simulatedJob struct {
	request            *placement.Request
	usage              []int64
	runTime            time.Duration
	startTime, endTime cache.UnixNanos
	// usesPrediction is true if the job's run time is predicted from history. basis is the basis
	// of start.
	usesPrediction bool
	estimateBasis  model.EstimateBasis
	// backfillDeniedAt is a time at which the real scheduler is known to deny backfill to the job,
	// so the simulation does not backfill it then either.
	backfillDeniedAt cache.UnixNanos
}

// computeGeometricMeanRunTime returns the geometric mean of predicted and limit, because pods often run far
// shorter than their limit and often longer than their prediction. It returns the smaller value if
// limit is infinite or not above predicted.
func computeGeometricMeanRunTime(predicted, limit time.Duration) time.Duration {
	if predicted >= limit || limit == cache.InfiniteDuration {
		return min(predicted, limit)
	}
	return time.Duration(math.Sqrt(float64(max(predicted, time.Second)) * float64(limit)))
}

// newBackfillSimulation returns a simulation with a dimension for each resource of size on the
// nodes of set, for each limit of accounts on a resource of charge, and for each maxapplications
// of accounts. The free resources exclude the remainder that is unusable when a node is filled
// with pods of podSize, which may be nil. The borrowers of lender, which may be empty, end when it
// may evict them.
func (x *Explainer) newBackfillSimulation(
	set *placement.NodeSet, size, podSize resource.Amounts, accounts []*cache.Account, charge resource.Amounts, lender model.LenderID,
) *backfillSimulation {
	sim := &backfillSimulation{now: cache.ToUnixNanos(x.cache.Now), estimateBasis: model.BasisRunTimeLimits}
	for _, a := range size {
		free := int64(0)
		for _, n := range set.Nodes {
			free = resource.SaturatingAdd(free, max(n.FreeAmount(a.ID)-n.Capacity.At(a.ID)%max(podSize.At(a.ID), 1), 0))
		}
		sim.dimensions, sim.freeAmounts = append(sim.dimensions, capacityDimension{resourceID: a.ID}), append(sim.freeAmounts, free)
	}
	for _, acc := range accounts {
		for _, limit := range acc.MaxResources {
			if charge.At(limit.ID) > 0 {
				sim.dimensions = append(sim.dimensions, capacityDimension{account: acc, resourceID: limit.ID})
				sim.freeAmounts = append(sim.freeAmounts, limit.Value-acc.UsedResources.At(limit.ID))
			}
		}
		if acc.MaxApps > 0 {
			sim.dimensions = append(sim.dimensions, capacityDimension{account: acc, countsApps: true})
			sim.freeAmounts = append(sim.freeAmounts, int64(min(acc.MaxApps, math.MaxInt32))-int64(acc.RunningAppCount))
		}
	}
	for i, dim := range sim.dimensions {
		required := size.At(dim.resourceID)
		if dim.countsApps {
			required = 1
		} else if dim.account != nil {
			required = charge.At(dim.resourceID)
		}
		sim.isDimensionInsufficient = append(sim.isDimensionInsufficient, sim.freeAmounts[i] < required)
	}
	x.addRunningJobs(sim, set, lender)
	x.addPendingJobs(sim, set)
	return sim
}

// addJobUsage adds size to the node dimensions of j.usage, charge to the quota dimensions of a's
// accounts and, if countsApp is true, 1 to their maxapplications dimensions. a may be nil. It
// reports whether j uses any dimension.
func (sim *backfillSimulation) addJobUsage(
	j *simulatedJob, a *cache.App, size, charge resource.Amounts, countsApp bool,
) (hasUsage bool) {
	for i, dim := range sim.dimensions {
		switch {
		case dim.account == nil:
			j.usage[i] += size.At(dim.resourceID)
		case a == nil || !slices.Contains(a.Accounts, dim.account):
		case !dim.countsApps:
			j.usage[i] += charge.At(dim.resourceID)
		case countsApp:
			j.usage[i]++
		}
		hasUsage = hasUsage || j.usage[i] > 0
	}
	return hasUsage
}

// isBlockingPod reports whether p uses a dimension that is insufficient or, if none is insufficient,
// any dimension.
func (sim *backfillSimulation) isBlockingPod(p *cache.Pod, size resource.Amounts) bool {
	j := &simulatedJob{usage: make([]int64, len(sim.dimensions))}
	hasUsage := sim.addJobUsage(j, p.App, size, p.Charge, true)
	for i, isInsufficient := range sim.isDimensionInsufficient {
		if isInsufficient && j.usage[i] > 0 {
			return true
		}
	}
	return hasUsage && !slices.Contains(sim.isDimensionInsufficient, true)
}

func (x *Explainer) addRunningJobs(sim *backfillSimulation, set *placement.NodeSet, lender model.LenderID) {
	byEnd, lastEndByApp := map[cache.UnixNanos]*simulatedJob{}, map[*cache.App]cache.UnixNanos{}
	getOrCreateJob := func(end cache.UnixNanos) *simulatedJob {
		if byEnd[end] == nil {
			byEnd[end] = &simulatedJob{usage: make([]int64, len(sim.dimensions)), endTime: end}
			sim.runningJobs = append(sim.runningJobs, byEnd[end])
		}
		return byEnd[end]
	}
	nodes := set.Nodes
	hasAppLimit := slices.ContainsFunc(sim.dimensions, func(dim capacityDimension) bool { return dim.countsApps })
	if sim.dimensions[len(sim.dimensions)-1].account != nil {
		nodes = x.cache.Nodes.Items
	}
	for _, n := range nodes {
		for _, p := range n.Pods {
			size, end := p.NodeResources, p.LimitEndByRecall(lender, x.cache.EstimateMeanEndTime(p), sim.now)
			if !set.ContainsNode(n) {
				size = nil
			}
			if hasAppLimit && p.App != nil {
				lastEndByApp[p.App] = max(lastEndByApp[p.App], end)
			}
			j := getOrCreateJob(end)
			j.usesPrediction = j.usesPrediction || p.RunTime.HasPrediction()
			sim.addJobUsage(j, p.App, size, p.Charge, false)
			isUnbounded := end == cache.InfiniteTime && !p.IsPermanent
			if isUnbounded && len(sim.podsWithoutEndTime) < maxReportedPods && sim.isBlockingPod(p, size) {
				sim.podsWithoutEndTime = append(sim.podsWithoutEndTime, p.PodRef)
			}
		}
	}
	for a, end := range lastEndByApp {
		sim.addJobUsage(getOrCreateJob(end), a, nil, nil, a.CountsAsRunning)
	}
	slices.SortFunc(sim.runningJobs, func(a, b *simulatedJob) int { return cmp.Compare(a.endTime, b.endTime) })
}

// addPendingJobs adds the first maxSimulatedRequests pending requests in scheduling order. It
// skips those for which cannotStart is true and those that use no dimension.
func (x *Explainer) addPendingJobs(sim *backfillSimulation, set *placement.NodeSet) {
	ordered := collections.Heap[*cache.Pod]{Less: (*cache.Pod).Precedes}
	for _, c := range x.schedulingQueue.Classes.Items {
		switch {
		case x.cannotStart(c.FirstPod()):
		case c.Gang != nil:
			ordered.Items = append(ordered.Items, c.FirstPod())
		default:
			ordered.Items = slices.AppendSeq(ordered.Items, c.Pods())
		}
	}
	startingApps, pools := map[*cache.App]bool{}, singleFeasiblePoolCache{}
	ordered.Init()
	for !ordered.IsEmpty() && len(sim.pendingJobs) < maxSimulatedRequests {
		next := ordered.Pop()
		request := x.buildRequest(next)
		p, a := request.Pods[0], request.App
		j := &simulatedJob{
			request: request, usage: make([]int64, len(sim.dimensions)), startTime: cache.InfiniteTime, estimateBasis: model.BasisUnknown,
		}
		size, runTime := request.TotalResources, request.RequestInfo().RunTime
		feasible := x.placer.FindFeasibleNodes(p)
		sharesNodes := feasible == set ||
			len(feasible.Nodes) > 0 && (set.ContainsNode(feasible.Nodes[0]) || slices.ContainsFunc(set.Nodes, feasible.ContainsNode))
		if !sharesNodes {
			size = nil
		}
		j.usesPrediction, j.runTime = runTime.HasPrediction(), runTime.PredictedDuration
		if runTime.MaxDuration != cache.InfiniteDuration {
			j.runTime = computeGeometricMeanRunTime(runTime.PredictedDuration, runTime.MaxDuration-p.GracePeriod)
		}
		if x.schedulingQueue.FindClass(next).BlockedSequenceNumber != 0 && x.placer.IsBackfillCandidate(next) {
			j.backfillDeniedAt = sim.now
		}
		charge := x.addSingleFeasiblePoolCharge(pools, p, request.Charge)
		hasUsage := sim.addJobUsage(j, a, size, charge, !a.CountsAsRunning && !startingApps[a])
		if hasUsage {
			sim.pendingJobs, startingApps[a] = append(sim.pendingJobs, j), true
		}
	}
}

// cannotStart reports whether p is pending for a reason that the termination of other pods cannot
// resolve.
func (x *Explainer) cannotStart(p *cache.Pod) bool {
	g := p.App.Gang
	return p.Reason != nil && p.Reason.NeverFits || g.IsPending() && x.gangManager.BlockedReason(x.gangManager.RefreshRequest(g)) != ""
}

// buildRequest returns the request that contains the pending pod p: that of its pending gang, or
// one for p alone.
func (x *Explainer) buildRequest(p *cache.Pod) *placement.Request {
	if g := p.App.Gang; g.IsPending() && len(x.gangManager.RefreshRequest(g).Pods) > 0 {
		return x.gangManager.RefreshRequest(g)
	}
	return placement.NewPodRequest(p)
}

func fitsFreeAmounts(usage, free []int64) bool {
	for i, amount := range usage {
		if amount > 0 && amount > free[i] {
			return false
		}
	}
	return true
}

func addAmounts(free, usage []int64, sign int64) {
	for i, amount := range usage {
		free[i] += sign * amount
	}
}

// runUntilJobStarts advances the simulation until target has started or no more jobs can start. target may
// be nil. It returns false if it exceeds maxSimulationSteps.
func (sim *backfillSimulation) runUntilJobStarts(target *simulatedJob) bool {
	byRunTime := slices.SortedStableFunc(slices.Values(sim.pendingJobs), func(a, b *simulatedJob) int {
		return cmp.Compare(a.runTime, b.runTime)
	})
	for steps := 0; steps < maxSimulationSteps; steps += len(byRunTime) + len(sim.runningJobs) {
		shadowTime, surplus := sim.startJobsInOrder()
		byRunTime = slices.DeleteFunc(byRunTime, func(j *simulatedJob) bool {
			if j.startTime == cache.InfiniteTime && j.backfillDeniedAt != sim.now && fitsFreeAmounts(j.usage, sim.freeAmounts) {
				if sim.now.Add(j.runTime) <= shadowTime {
					sim.startJob(j)
				} else if fitsFreeAmounts(j.usage, surplus) {
					addAmounts(surplus, j.usage, -1)
					sim.startJob(j)
				}
			}
			return j.startTime != cache.InfiniteTime
		})
		hasTargetStarted := target != nil && target.startTime != cache.InfiniteTime
		canAdvance := len(sim.runningJobs) > 0 && sim.runningJobs[0].endTime != cache.InfiniteTime
		if len(byRunTime) == 0 || hasTargetStarted || !canAdvance {
			return true
		}
		ended := sim.runningJobs[0]
		sim.now, sim.runningJobs = max(sim.now, ended.endTime), sim.runningJobs[1:]
		if ended.usesPrediction {
			sim.estimateBasis = model.BasisHistory
		}
		addAmounts(sim.freeAmounts, ended.usage, 1)
	}
	return false
}

// startJobsInOrder starts pending jobs in scheduling order until one does not fit. It returns
// shadowTime, the earliest start of that job, and surplus, the amounts that remain free once that
// job has started. A backfilled job must end by shadowTime or fit within surplus.
func (sim *backfillSimulation) startJobsInOrder() (shadowTime cache.UnixNanos, surplus []int64) {
	for ; len(sim.pendingJobs) > 0; sim.pendingJobs = sim.pendingJobs[1:] {
		first := sim.pendingJobs[0]
		if first.startTime != cache.InfiniteTime {
			continue
		}
		if fitsFreeAmounts(first.usage, sim.freeAmounts) {
			sim.startJob(first)
			continue
		}
		shadowTime, surplus = sim.now, slices.Clone(sim.freeAmounts)
		for _, j := range sim.runningJobs {
			if j.endTime > shadowTime && fitsFreeAmounts(first.usage, surplus) {
				break
			}
			shadowTime = j.endTime
			addAmounts(surplus, j.usage, 1)
		}
		// A job that can never fit gets no reservation.
		if !fitsFreeAmounts(first.usage, surplus) {
			continue
		}
		addAmounts(surplus, first.usage, -1)
		if shadowTime == cache.InfiniteTime {
			// No job is backfilled while the start of first is unknown.
			return 0, make([]int64, len(surplus))
		}
		return shadowTime, surplus
	}
	return cache.InfiniteTime, nil
}

func (sim *backfillSimulation) startJob(j *simulatedJob) {
	j.startTime, j.endTime, j.estimateBasis = sim.now, sim.now.Add(j.runTime), sim.estimateBasis
	addAmounts(sim.freeAmounts, j.usage, -1)
	if j.endTime == cache.InfiniteTime && len(sim.podsWithoutEndTime) < maxReportedPods {
		sim.podsWithoutEndTime = append(sim.podsWithoutEndTime, j.request.Pods[0].PodRef)
	}
	i, _ := slices.BinarySearchFunc(sim.runningJobs, j.endTime, func(other *simulatedJob, end cache.UnixNanos) int {
		return cmp.Compare(other.endTime, end)
	})
	sim.runningJobs = slices.Insert(sim.runningJobs, i, j)
}

// findCommonSize returns the size of pods if all have the same size. Otherwise it returns nil,
// since pods of mixed sizes may fill a node without a remainder.
func findCommonSize(pods []*cache.Pod) resource.Amounts {
	if slices.ContainsFunc(pods, func(p *cache.Pod) bool { return !slices.Equal(p.NodeResources, pods[0].NodeResources) }) {
		return nil
	}
	return pods[0].NodeResources
}

// EstimateStart estimates when p will start. p must be in state cache.Pending.
func (x *Explainer) EstimateStart(p *cache.Pod) *model.StartTimeEstimate {
	if x.cannotStart(p) {
		return &model.StartTimeEstimate{Basis: model.BasisUnknown}
	}
	request := x.buildRequest(p)
	e := x.simulateStart(p, request)
	e.MayPreempt = computePreemptionTime(request).After(x.cache.Now) &&
		x.preemptionEvaluator.PreemptionEligibility(request) == model.InsufficientVictims
	return e
}

func (x *Explainer) simulateStart(p *cache.Pod, request *placement.Request) *model.StartTimeEstimate {
	set, podSize := x.placer.FindRequestNodeSet(request), findCommonSize(request.Pods)
	charge := x.addSingleFeasiblePoolCharge(singleFeasiblePoolCache{}, p, request.Charge)
	lender := x.placer.FindLenderID(request)
	sim := x.newBackfillSimulation(set, request.TotalResources, podSize, p.App.Accounts, charge, lender)
	i := slices.IndexFunc(sim.pendingJobs, func(j *simulatedJob) bool { return j.request.Pods[0] == request.Pods[0] })
	if i < 0 {
		return &model.StartTimeEstimate{Basis: model.BasisUnknown, ExceedsSimulationBudget: len(sim.pendingJobs) == maxSimulatedRequests}
	}
	j, now := sim.pendingJobs[i], sim.now
	if !sim.runUntilJobStarts(j) {
		return &model.StartTimeEstimate{Basis: model.BasisUnknown, ExceedsSimulationBudget: true}
	}
	// The simulation ignores how the free resources are fragmented across nodes, so also compute
	// when the request fits on individual nodes.
	usesPrediction := false
	nodeFitTime := x.placer.EstimateNodeFitTime(request, func(p *cache.Pod) cache.UnixNanos {
		usesPrediction = usesPrediction || p.RunTime.HasPrediction()
		return p.LimitEndByRecall(lender, x.cache.EstimateMeanEndTime(p), now)
	})
	if nodeFitTime > j.startTime && usesPrediction {
		j.estimateBasis = model.BasisHistory
	}
	// If the request fits now but its class is unschedulable, it is blocked by a constraint that
	// the simulation does not model, and its start is unknown.
	start := max(j.startTime, nodeFitTime)
	if start != cache.InfiniteTime && (start > now || x.schedulingQueue.FindClass(p).BlockedSequenceNumber == 0) {
		return &model.StartTimeEstimate{StartTime: start.Time(), Basis: j.estimateBasis}
	}
	return &model.StartTimeEstimate{Basis: model.BasisUnknown, PodsWithoutEndTime: sim.podsWithoutEndTime}
}
