package constraints

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const (
	// Each node is first searched for quickSearchTimeout. Nodes that time out share
	// slowSearchBudget. Failed searches consume that budget, which is reset for each claim spec
	// every budgetPeriod.
	quickSearchTimeout = 20 * time.Millisecond
	slowSearchBudget   = 10 * time.Second
	budgetPeriod       = 5 * time.Minute
	// errorBackoff is the delay before a search that returned an error is retried.
	errorBackoff = time.Second
	// maxCachedResults bounds the results of one allocationCache.
	maxCachedResults = 20_000
)

// asyncAllocator runs, in the background, the device searches that exceed the Checker's
// searchBudget, and caches the results. Quick and slow searches have one goroutine each, so that
// quick searches never wait for slow ones.
type asyncAllocator struct {
	ctx              context.Context
	allocator        *deviceAllocator
	watcher          *objectWatcher
	slowSearchBudget time.Duration

	mu           sync.Mutex
	cachesBySpec map[model.Digest]*allocationCache
	queues       [2]searchQueue
}

// Indexes into asyncAllocator.queues and allocationCache.requests.
const (
	quickQueueIndex = iota
	slowQueueIndex
)

// searchQueue lists the caches that have requests for one worker, in round-robin order.
type searchQueue struct {
	pendingCaches []*allocationCache
	isRunning     bool
}

// allocationCache contains the requests and results for one claim spec, while pending pods use
// that spec.
type allocationCache struct {
	specHash model.Digest
	podCount int
	// isFast is set once a quick search has found devices. isSlow is set when a quick search times
	// out, and cleared when one succeeds.
	isFast, isSlow bool

	requests      [2][]allocationRequest // by queue index
	pendingHashes sets.Set[uint64]       // stateHash of the queued and running requests
	// results is nil until the first submitRequest.
	results           map[resultKey]allocationResult
	needsNotification bool // a result has not been notified yet
	// usedSearchBudget is the duration of the unsuccessful slow searches since budgetPeriodStart.
	usedSearchBudget  time.Duration
	budgetPeriodStart time.Time
}

// allocationRequest is a request to allocate a pod's claims from one node's devices.
type allocationRequest struct {
	pod        *corev1.Pod
	claimsHash model.Digest
	node       fwk.NodeInfo
	devices    nodeDevices
}

// resultKey is the key of a cached result. claimsHash is zero for a failure, which applies to all
// claims with the same spec.
type resultKey struct {
	stateHash  uint64
	claimsHash model.Digest
}

// allocationResult is either a failure status or the cycle state with the allocated devices.
type allocationResult struct {
	status     *fwk.Status
	cycleState fwk.CycleState
	// retryAt is set after an error or a timeout. Neither is a final result: it is reported, and a
	// lookup from retryAt onwards resubmits the request.
	retryAt time.Time
}

// attachPod attaches p to the allocationCache for specHash.
func (async *asyncAllocator) attachPod(p *podState, specHash model.Digest) {
	if p.allocationCache != nil && p.allocationCache.specHash == specHash {
		return
	}
	async.detachPod(p)
	async.mu.Lock()
	defer async.mu.Unlock()
	if async.cachesBySpec[specHash] == nil {
		async.cachesBySpec[specHash] = &allocationCache{specHash: specHash}
	}
	p.allocationCache = async.cachesBySpec[specHash]
	p.allocationCache.podCount++
}

// detachPod detaches a pod that is no longer pending, and deletes its allocationCache if no other
// pod uses it.
func (async *asyncAllocator) detachPod(p *podState) {
	specCache := p.allocationCache
	if specCache == nil {
		return
	}
	p.allocationCache = nil
	async.mu.Lock()
	defer async.mu.Unlock()
	specCache.podCount--
	if specCache.podCount == 0 {
		delete(async.cachesBySpec, specCache.specHash)
		specCache.cancelRequests(func(allocationRequest) bool { return true })
	}
}

// invalidateResults deletes the cached allocations for claimsHash, because binding modifies their
// cycle state.
func (async *asyncAllocator) invalidateResults(p *podState, claimsHash model.Digest) {
	if p.allocationCache == nil {
		return
	}
	async.mu.Lock()
	defer async.mu.Unlock()
	for key := range p.allocationCache.results {
		if key.claimsHash == claimsHash {
			delete(p.allocationCache.results, key)
		}
	}
}

// classifySearchCost reports whether searches for the claim spec have been fast, and whether they
// must run only in the background.
func (async *asyncAllocator) classifySearchCost(specCache *allocationCache) (isFast, isAsyncOnly bool) {
	async.mu.Lock()
	defer async.mu.Unlock()
	return specCache.isFast, specCache.isSlow || !specCache.isFast && len(specCache.pendingHashes) > 0
}

func (async *asyncAllocator) lookupResult(specCache *allocationCache, request allocationRequest) (allocationResult, bool) {
	async.mu.Lock()
	result, found := specCache.results[resultKey{request.devices.stateHash, request.claimsHash}]
	if !found {
		result, found = specCache.results[resultKey{stateHash: request.devices.stateHash}]
	}
	async.mu.Unlock()
	if !result.retryAt.IsZero() && !time.Now().Before(result.retryAt) {
		async.submitRequest(specCache, request)
	}
	return result, found
}

// recordResult records the result of a synchronous search.
func (async *asyncAllocator) recordResult(specCache *allocationCache, request allocationRequest, result allocationResult) {
	async.mu.Lock()
	defer async.mu.Unlock()
	if result.status.IsSuccess() {
		specCache.isFast = true
	} else if specCache.results != nil && result.status.IsRejected() {
		specCache.storeResult(resultKey{stateHash: request.devices.stateHash}, result)
	}
}

func (specCache *allocationCache) storeResult(key resultKey, result allocationResult) {
	if len(specCache.results) >= maxCachedResults {
		clear(specCache.results) // most entries are for outdated device states
	}
	specCache.results[key] = result
}

func (specCache *allocationCache) cancelRequests(shouldCancel func(allocationRequest) bool) {
	for i := range specCache.requests {
		specCache.requests[i] = slices.DeleteFunc(specCache.requests[i], func(request allocationRequest) bool {
			if !shouldCancel(request) {
				return false
			}
			specCache.pendingHashes.Delete(request.devices.stateHash)
			return true
		})
	}
}

// submitRequest queues request for a background search. Options.OnChange reports the result.
func (async *asyncAllocator) submitRequest(specCache *allocationCache, request allocationRequest) {
	async.mu.Lock()
	defer async.mu.Unlock()
	if specCache.results == nil {
		specCache.results, specCache.pendingHashes = map[resultKey]allocationResult{}, sets.New[uint64]()
	}
	if !specCache.pendingHashes.Has(request.devices.stateHash) {
		specCache.pendingHashes.Insert(request.devices.stateHash)
		async.enqueueRequest(quickQueueIndex, specCache, request)
	}
}

func (async *asyncAllocator) enqueueRequest(queueIndex int, specCache *allocationCache, request allocationRequest) {
	queue := &async.queues[queueIndex]
	specCache.requests[queueIndex] = append(specCache.requests[queueIndex], request)
	if len(specCache.requests[queueIndex]) == 1 && !slices.Contains(queue.pendingCaches, specCache) {
		queue.pendingCaches = append(queue.pendingCaches, specCache)
	}
	if !queue.isRunning {
		queue.isRunning = true
		go async.runWorker(queueIndex)
	}
}

func (async *asyncAllocator) runWorker(queueIndex int) {
	async.mu.Lock()
	defer async.mu.Unlock()
	queue := &async.queues[queueIndex]
	for len(queue.pendingCaches) > 0 && async.ctx.Err() == nil {
		// Process fast claim specs first and slow ones last.
		next := slices.IndexFunc(queue.pendingCaches, func(specCache *allocationCache) bool {
			return specCache.isFast && !specCache.isSlow
		})
		if next < 0 {
			next = max(slices.IndexFunc(queue.pendingCaches, func(specCache *allocationCache) bool { return !specCache.isSlow }), 0)
		}
		specCache := queue.pendingCaches[next]
		queue.pendingCaches = slices.Delete(queue.pendingCaches, next, next+1)
		if len(specCache.requests[queueIndex]) == 0 {
			continue // the requests were cancelled
		}
		request := specCache.requests[queueIndex][0]
		specCache.requests[queueIndex][0] = allocationRequest{}
		specCache.requests[queueIndex] = specCache.requests[queueIndex][1:]
		if len(specCache.requests[queueIndex]) > 0 {
			queue.pendingCaches = append(queue.pendingCaches, specCache)
		}
		if async.processRequest(queueIndex, specCache, request) {
			specCache.needsNotification = false
			async.mu.Unlock()
			async.watcher.claimNotifier.notifyChange()
			async.mu.Lock()
		}
	}
	queue.isRunning = false
}

// processRequest runs one search and reports whether to requeue the pending pods. The caller holds
// async.mu, which is released during the search.
func (async *asyncAllocator) processRequest(
	queueIndex int, specCache *allocationCache, request allocationRequest,
) (shouldNotify bool) {
	timeout, start := quickSearchTimeout, time.Now()
	if queueIndex == slowQueueIndex {
		if start.Sub(specCache.budgetPeriodStart) >= budgetPeriod {
			specCache.usedSearchBudget, specCache.budgetPeriodStart = 0, start
		}
		// Keep half of the remaining budget if other nodes are queued.
		timeout = (async.slowSearchBudget - specCache.usedSearchBudget) / time.Duration(min(len(specCache.pendingHashes), 2))
	}
	result, outcome := allocationResult{}, searchTimedOut
	if timeout >= quickSearchTimeout {
		async.mu.Unlock()
		result, outcome = async.searchDevices(async.ctx, request, timeout)
		async.mu.Lock()
	}
	duration, failureKey := time.Since(start), resultKey{stateHash: request.devices.stateHash}
	if queueIndex == slowQueueIndex && result.cycleState == nil {
		specCache.usedSearchBudget += duration
	}
	switch {
	case specCache.podCount == 0:
		return false
	case outcome == searchTimedOut && queueIndex == quickQueueIndex:
		specCache.isSlow = true
		async.enqueueRequest(slowQueueIndex, specCache, request)
		return false
	case outcome == searchTimedOut:
		result.status = fwk.NewStatus(fwk.Unschedulable, fmt.Sprintf(
			"node(s) could not be searched for the pod's devices within the limit of %s; simplify the claim",
			async.slowSearchBudget,
		))
		result.retryAt = specCache.budgetPeriodStart.Add(budgetPeriod)
	case outcome == searchCompleted && !result.status.IsSuccess() && !result.status.IsRejected():
		result.retryAt = time.Now().Add(errorBackoff)
	}

	specCache.pendingHashes.Delete(request.devices.stateHash)
	if result.status != nil {
		_, alreadyFailed := specCache.results[failureKey]
		specCache.storeResult(failureKey, result)
		specCache.needsNotification = specCache.needsNotification || !alreadyFailed || result.retryAt.IsZero()
		return specCache.needsNotification && len(specCache.pendingHashes) == 0
	}
	if outcome == searchCompleted {
		delete(specCache.results, failureKey)
		specCache.storeResult(resultKey{request.devices.stateHash, request.claimsHash}, result)
		if duration <= quickSearchTimeout {
			specCache.isFast, specCache.isSlow = true, false
		}
	}
	// Cancel the remaining requests: one feasible node is sufficient, and changed claims need new
	// requests.
	specCache.cancelRequests(func(other allocationRequest) bool { return other.claimsHash == request.claimsHash })
	return true
}
