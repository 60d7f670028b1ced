package ingest

import (
	"cmp"
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
)

// newPodGroupReference returns the reference to the PodGroup of g or, if g has no name, to its
// kind.
func newPodGroupReference(g wellknown.ExternalGroup) objectReference {
	return objectReference{objectKind(g.Source) + " PodGroup", g.Namespace, g.Name}
}

// PodGroup implements Lookups. For a new pending pod, it rechecks an ErrNotServed result that
// predates the pod: the CRD may have been installed together with the pod, which would otherwise
// start without its gang.
func (l *cachedLookups) PodGroup(group wellknown.ExternalGroup) (*podgroup.PodGroup, error) {
	catalog, kindReference := l.handlers.opts.PodGroups, newPodGroupReference(wellknown.ExternalGroup{Source: group.Source})
	if catalog == nil {
		return nil, podgroup.ErrNotServed
	}
	l.dependencies = append(l.dependencies, newPodGroupReference(group), kindReference)
	isFresh := catalog.WasRefreshedSince(group.Source, l.pod.firstSeenAt)
	object, err := catalog.Get(group)
	if errors.Is(err, podgroup.ErrNotServed) && !isFresh && l.pod.input == nil && l.pod.object.Spec.NodeName == "" {
		l.startFetch(kindReference, func(ctx context.Context) { catalog.RefreshKind(ctx, group.Source) })
	}
	return object, err
}

// podGroupListener refreshes the dependent pods when podgroup.Catalog reports a change.
type podGroupListener struct{ *EventHandlers }

func (h podGroupListener) OnGroupChange(oldObj, newObj *podgroup.PodGroup) {
	if oldObj == nil || newObj == nil || oldObj.Version != newObj.Version {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.refreshDependentPods(newPodGroupReference(cmp.Or(newObj, oldObj).Group()))
	}
}

func (h podGroupListener) OnKindChange(source wellknown.GangSource) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.refreshDependentPods(newPodGroupReference(wellknown.ExternalGroup{Source: source}))
}

// enqueueSucceededMembers enqueues the gang members that have succeeded, and subscribes to later changes.
// The caller must hold h.mu.
func (h *EventHandlers) enqueueSucceededMembers() {
	if h.opts.FinishedPods == nil {
		return
	}
	for _, success := range h.opts.FinishedPods.subscribeToSucceededMembers(h.handleSucceededMemberChange) {
		if h.pods[types.UID(success.UID)] == nil {
			h.opts.Updates.Enqueue(newPodKey(success.UID), func(e *engine.Engine) { e.SetSucceededMember(success) })
		}
	}
}

// handleSucceededMemberChange enqueues an added or removed success record. If the pod still has an input,
// the pod's Deleted event enqueues the record instead.
func (h *EventHandlers) handleSucceededMemberChange(uid types.UID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.pods[uid]; p == nil || p.input == nil {
		h.enqueuePodRemoval(model.UID(uid), model.ExitSucceeded)
	}
}

func (h *EventHandlers) findSucceededMember(uid model.UID) *model.SucceededMember {
	if h.opts.FinishedPods == nil {
		return nil
	}
	return h.opts.FinishedPods.findSucceededMember(types.UID(uid))
}
