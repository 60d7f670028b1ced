package ingest

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
)

// The last warningCacheSize warnings are not repeated within warningRepeatInterval.
const (
	warningRepeatInterval = 10 * time.Minute
	warningCacheSize      = 4096
)

// trackedPod is the state of one pod in the informer cache. It is guarded by EventHandlers.mu.
type trackedPod struct {
	object        *corev1.Pod       // nil once the pod is removed from the cache
	input         *model.Pod        // nil while the pod is not sent to the engine
	dependencies  []objectReference // read by the last translation
	firstSeenAt   time.Time
	exitStatus    model.ExitStatus // set once the pod is removed from the cache
	isDeferred    bool
	wasTranslated bool
	// wasCreatedBound is true if the pod was created after Start, and had a node when it was first
	// observed.
	wasCreatedBound bool
	// isResubmitted makes the next translation ignore the previous input and read the submission
	// again.
	isResubmitted bool
	// temporaryUID identifies the foreign pod that accounts for a bound pod's resources while it
	// is deferred.
	temporaryUID model.UID
}

func (h *EventHandlers) handlePodChange(oldObj, newObj *corev1.Pod) {
	if newObj == nil {
		if p := h.pods[oldObj.UID]; p != nil {
			delete(h.pods, oldObj.UID)
			p.object, p.exitStatus = nil, ReadExitStatus(oldObj)
			h.handlePodRemoval(p, oldObj)
			if p.input == nil && h.findSucceededMember(model.UID(oldObj.UID)) != nil {
				h.enqueuePodRemoval(model.UID(oldObj.UID), p.exitStatus) // the pod succeeded before it was sent to the engine
			}
			h.commitTranslation(p, nil, nil)
		}
		return
	}
	p := h.pods[newObj.UID]
	if p == nil {
		p = &trackedPod{firstSeenAt: time.Now(), wasCreatedBound: h.isStarted && newObj.Spec.NodeName != ""}
		h.pods[newObj.UID] = p
	}
	p.isResubmitted = p.input != nil && IsResubmitted(p.object, newObj)
	p.object = newObj
	h.updateGatedPod(newObj)
	h.reportEviction(p, newObj)
	h.refreshPod(p)
}

// refreshPod translates p and commits the result. A new pod is deferred instead if it requires a
// fetch, or if earlier pods with its ordering key are deferred.
func (h *EventHandlers) refreshPod(p *trackedPod) {
	if p.isDeferred || p.object == nil {
		return
	}
	lookups := &cachedLookups{handlers: h, pod: p}
	previous := p.input
	if p.isResubmitted {
		previous, p.isResubmitted = nil, false
	}
	input, events := h.translator.TranslatePod(p.object, previous, lookups)
	if p.input == nil && input != nil && !input.UsesOtherScheduler {
		// A pod's creator can suppress the managed fields from which the translator derives
		// IsPreBound.
		if p.wasCreatedBound && input.Attribution == nil {
			input.UncheckedUsage.IsPreBound = true
		}
		if app := computeOrderingKey(input); len(lookups.pendingFetches) > 0 || len(h.deferredPods[app]) > 0 {
			for _, fetch := range lookups.pendingFetches {
				fetch.blockedApps.Insert(app)
			}
			p.isDeferred, h.deferredPods[app] = true, append(h.deferredPods[app], p)
			h.addTemporaryPod(p)
			return
		}
	}
	if input != nil || !p.wasTranslated { // a gated pod gets its Event only once
		for _, event := range events {
			h.recordEvent(event, input)
		}
	}
	p.wasTranslated = true
	h.updateSignature(p, input, lookups.dependencies)
	h.addDeviceRequests(p, input, lookups.dependencies)
	h.commitTranslation(p, input, lookups.dependencies)
}

// computeOrderingKey returns a key shared by the pods that must reach the engine in order. Pods of
// different users that share only a generated application ID have different keys.
func computeOrderingKey(input *model.Pod) string {
	s := &input.Submission
	if s.HasGeneratedID {
		return s.App + " " + s.User.Name
	}
	return input.Namespace + "/" + s.App
}

// recordEvent records event. A warning about an ignored annotation is recorded at most once per
// warningRepeatInterval for each application or, for a namespace annotation, for each namespace.
func (h *EventHandlers) recordEvent(event model.RecordEvent, input *model.Pod) {
	if event.Reason == reasonAnnotationIgnored || event.Reason == reasonNamespaceAnnotationIgnored {
		key := struct{ namespace, app, message string }{namespace: input.Namespace, message: event.Message}
		if event.Reason == reasonAnnotationIgnored {
			key.app = input.Submission.App
		}
		if _, isRecent := h.recentWarnings.Get(key); isRecent {
			return
		}
		h.recentWarnings.Add(key, nil, warningRepeatInterval)
		if event.Reason == reasonNamespaceAnnotationIgnored {
			h.opts.Log.Warn("A namespace has an invalid annotation", "namespace", input.Namespace, "problem", event.Message)
		}
	}
	h.opts.RecordEvent(event)
}

// addTemporaryPod enqueues a deferred bound pod as a foreign pod, so that its node is not
// overcommitted during a slow group lookup.
func (h *EventHandlers) addTemporaryPod(p *trackedPod) {
	if p.object.Spec.NodeName == "" || p.temporaryUID != "" {
		return
	}
	input := translateForeignPod(p.object)
	input.UID += "/held"
	p.temporaryUID = input.UID
	h.opts.Updates.Enqueue(newPodKey(input.UID), func(e *engine.Engine) { e.SetPod(input) })
}

func (h *EventHandlers) hasDeferredBoundPod() bool {
	for _, deferred := range h.deferredPods {
		if slices.ContainsFunc(deferred, func(p *trackedPod) bool { return p.temporaryUID != "" }) {
			return true
		}
	}
	return false
}

// retryDeferredPods translates the deferred pods with the ordering key app again, in arrival
// order.
func (h *EventHandlers) retryDeferredPods(app string) {
	deferred := h.deferredPods[app]
	delete(h.deferredPods, app)
	for _, p := range deferred {
		p.isDeferred = false
		h.refreshPod(p)
	}
}

// commitTranslation stores input and dependencies in p, enqueues the update or removal of the pod,
// and reassigns the charges for shared claims. A nil input removes the pod.
func (h *EventHandlers) commitTranslation(p *trackedPod, input *model.Pod, dependencies []objectReference) {
	previous, oldDependencies := p.input, p.dependencies
	p.input, p.dependencies = input, dependencies
	// A claim's charge is added to the next pod before it is removed from this one, and added to
	// this pod before it is removed from the others, so that the claim is always charged.
	for _, ref := range oldDependencies {
		if slices.Contains(dependencies, ref) {
			continue
		}
		if h.dependentPods[ref].Delete(p).Len() == 0 {
			delete(h.dependentPods, ref)
		}
		if h.chargedPodByClaim[ref] == p {
			delete(h.chargedPodByClaim, ref)
			h.refreshDependentPods(ref)
		}
	}
	if input != nil {
		h.enqueuePodUpdate(p)
	} else if previous != nil {
		h.enqueuePodRemoval(previous.UID, p.exitStatus)
	}
	if uid := p.temporaryUID; uid != "" {
		p.temporaryUID = ""
		h.opts.Updates.Enqueue(newPodKey(uid), func(e *engine.Engine) { e.RemovePod(uid) })
	}
	for _, ref := range dependencies {
		if h.dependentPods[ref] == nil {
			h.dependentPods[ref] = sets.New[*trackedPod]()
		}
		h.dependentPods[ref].Insert(p)
	}
	for _, ref := range dependencies {
		isChargeable := ref.kind == resourceClaimKind || ref.kind == deviceChargeKind
		if isChargeable && input.Node != "" && !input.IsPlaceholder && h.chargedPodByClaim[ref] == nil {
			h.chargedPodByClaim[ref] = p
			h.refreshDependentPods(ref)
		} else if ref.kind == resourceClaimKind && len(h.dependentPods[ref]) == 2 && !slices.Contains(oldDependencies, ref) {
			h.refreshDependentPods(ref) // the first pod's claim is now shared
		}
	}
}

func (h *EventHandlers) enqueuePodUpdate(p *trackedPod) {
	if !h.isStarted {
		return
	}
	sink, object, input := h.opts.Constraints, p.object, p.input
	h.opts.Updates.Enqueue(newPodKey(input.UID), func(e *engine.Engine) {
		changed := sink.SetPod(object)
		e.SetPod(input)
		if changed {
			e.HandleConstraintsChange()
		}
	})
}

// enqueuePodRemoval enqueues the removal of a pod and its success record as one update, so that no
// other update is applied between them.
func (h *EventHandlers) enqueuePodRemoval(uid model.UID, exit model.ExitStatus) {
	if !h.isStarted {
		return
	}
	success := h.findSucceededMember(uid)
	h.opts.Updates.Enqueue(newPodKey(uid), func(e *engine.Engine) {
		if success != nil {
			e.SetSucceededMember(success)
		} else {
			e.RemoveSucceededMember(uid)
		}
		e.SetPodExitStatus(uid, exit)
		e.RemovePod(uid)
		h.opts.Constraints.RemovePod(uid)
	})
}

func newPodKey(uid model.UID) eventloop.ObjectKey {
	return eventloop.ObjectKey{Kind: "pod", Name: string(uid)}
}

// refreshDependentPods translates the pods that depend on ref again. Bound pods come first,
// because one of them may be charged for a claim that the others share.
func (h *EventHandlers) refreshDependentPods(ref objectReference) {
	dependents := h.dependentPods[ref].UnsortedList()
	slices.SortFunc(dependents, func(a, b *trackedPod) int {
		switch aIsPending, bIsPending := a.input.Node == "", b.input.Node == ""; {
		case aIsPending == bIsPending:
			return model.ComparePods(a.input, b.input)
		case aIsPending:
			return 1
		}
		return -1
	})
	for _, p := range dependents {
		h.refreshPod(p)
	}
}

// refreshMatchingPods translates Narwhal's pods for which matches is true again. It scans every
// pod, so use it only for rare changes.
func (h *EventHandlers) refreshMatchingPods(matches func(*corev1.Pod) bool) {
	for _, p := range h.pods {
		if p.input != nil && !p.input.UsesOtherScheduler && matches(p.object) {
			h.refreshPod(p)
		}
	}
}
