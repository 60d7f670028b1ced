package ingest

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
)

func isFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// TranslateSucceededMember returns the record of a succeeded pod that declares or joins a gang, or nil for
// any other pod.
func (t *Translator) TranslateSucceededMember(pod *corev1.Pod) *model.SucceededMember {
	if pod.Status.Phase != corev1.PodSucceeded || pod.Spec.SchedulerName != wellknown.SchedulerName {
		return nil
	}
	if t.gangReader == nil || gangspec.IsPlaceholder(pod) {
		return nil
	}
	group, isExternal := t.findExternalGroup(pod)
	if !isExternal && !wellknown.HasGangAnnotations(pod.Annotations) {
		return nil
	}
	_, owner := resolveOwner(pod)
	s := &model.SucceededMember{
		UID: model.UID(pod.UID), Namespace: internString(pod.Namespace),
		App: internString(t.ReadIdentity(pod).App), Owner: model.UID(internString(string(owner))),
		TaskGroup: internString(gangspec.ResolveTaskGroup(pod, group.Source)),
		CreatedAt: pod.CreationTimestamp.Time, FinishedAt: pod.CreationTimestamp.Time,
	}
	for _, status := range pod.Status.ContainerStatuses {
		if end := status.State.Terminated; end != nil && end.FinishedAt.After(s.FinishedAt) {
			s.FinishedAt = end.FinishedAt.Time
		}
	}
	return s
}

// internString returns a canonical copy of text, so that the pods of a job, which arrive together,
// share it.
func internString(text string) string { return unique.Make(text).Value() }

// FinishedPods filters finished pods out of the watch before they reach an informer cache, and
// keeps a small record of those that a gang still depends on. Because one watch delivers both
// running and finished pods, a pod's success is recorded before the pod is removed from the cache.
// It is safe for concurrent use.
type FinishedPods struct {
	translator    *Translator
	completedRuns *completedRuns

	mu             sync.Mutex
	records        map[types.UID]finishedPodRecord
	podUIDsByGroup map[wellknown.ExternalGroup]sets.Set[types.UID]
	// listedUIDs contains the UIDs recorded since beginList. It is nil unless a list is in
	// progress.
	listedUIDs              sets.Set[types.UID]
	onSucceededMemberChange func(types.UID)
}

type finishedPodRecord struct {
	succeededMember *model.SucceededMember // nil if it does not count towards a gang
	group           *groupRecord           // nil unless a PodGroup's status depends on it
}

type groupRecord struct {
	wellknown.ExternalGroup
	creationTime time.Time
	hasFailed    bool
}

// NewFinishedPods returns an empty FinishedPods, to be passed to NewInformers.
func NewFinishedPods(settings config.Settings) *FinishedPods {
	return &FinishedPods{
		translator: NewTranslator(settings, constraints.APIFeatures{}), completedRuns: newCompletedRuns(),
		records: map[types.UID]finishedPodRecord{}, podUIDsByGroup: map[wellknown.ExternalGroup]sets.Set[types.UID]{},
	}
}

// CountGroupPods counts the finished pods of a Kubernetes or Volcano PodGroup that were created at
// or after since.
func (f *FinishedPods) CountGroupPods(group wellknown.ExternalGroup, since time.Time) (succeeded, failed int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for uid := range f.podUIDsByGroup[group] {
		switch g := f.records[uid].group; {
		case g.creationTime.Before(since):
		case g.hasFailed:
			failed++
		default:
			succeeded++
		}
	}
	return succeeded, failed
}

func (f *FinishedPods) findSucceededMember(uid types.UID) *model.SucceededMember {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.records[uid].succeededMember
}

// subscribeToSucceededMembers returns the succeeded members recorded so far, oldest first. Afterwards
// onChange is called, without f.mu held, whenever one is added or removed.
func (f *FinishedPods) subscribeToSucceededMembers(onChange func(types.UID)) (successes []*model.SucceededMember) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.onSucceededMemberChange = onChange
	for r := range maps.Values(f.records) {
		if r.succeededMember != nil {
			successes = append(successes, r.succeededMember)
		}
	}
	slices.SortFunc(successes, func(a, b *model.SucceededMember) int {
		if order := a.CreatedAt.Compare(b.CreatedAt); order != 0 {
			return order
		}
		return strings.Compare(string(a.UID), string(b.UID))
	})
	return successes
}

// recordIfFinished records pod if it is finished, and reports whether it is. A finished pod must
// not be cached.
func (f *FinishedPods) recordIfFinished(pod *corev1.Pod) bool {
	if !isFinished(pod) {
		return false
	}
	f.completedRuns.addPod(pod)
	r := finishedPodRecord{succeededMember: f.translator.TranslateSucceededMember(pod)}
	for _, source := range [...]wellknown.GangSource{wellknown.SourceVolcano, wellknown.SourceKubernetes} {
		g := wellknown.ReadExternalGroup(source, &pod.ObjectMeta, pod.Spec.SchedulingGroup)
		if g.Name != "" && pod.Spec.SchedulerName == wellknown.SchedulerName {
			g.Namespace, g.Name = internString(g.Namespace), internString(g.Name)
			r.group = &groupRecord{g, pod.CreationTimestamp.Time, pod.Status.Phase == corev1.PodFailed}
			break
		}
	}
	f.setRecord(pod.UID, r)
	return true
}

// setRecord stores newRecord for uid, or deletes the entry if newRecord is the zero value.
func (f *FinishedPods) setRecord(uid types.UID, newRecord finishedPodRecord) {
	f.mu.Lock()
	oldRecord, onChange := f.records[uid], f.onSucceededMemberChange
	if g := oldRecord.group; g != nil && f.podUIDsByGroup[g.ExternalGroup].Delete(uid).Len() == 0 {
		delete(f.podUIDsByGroup, g.ExternalGroup)
	}
	if g := newRecord.group; g != nil {
		if f.podUIDsByGroup[g.ExternalGroup] == nil {
			f.podUIDsByGroup[g.ExternalGroup] = sets.New[types.UID]()
		}
		f.podUIDsByGroup[g.ExternalGroup].Insert(uid)
	}
	if oldRecord.succeededMember != nil && newRecord.succeededMember != nil {
		newRecord.succeededMember = oldRecord.succeededMember // later label changes are ignored, as for a bound pod
	}
	if newRecord == (finishedPodRecord{}) {
		delete(f.records, uid)
	} else {
		f.records[uid] = newRecord
		if f.listedUIDs != nil {
			f.listedUIDs.Insert(uid)
		}
	}
	f.mu.Unlock()
	if onChange != nil && oldRecord.succeededMember != newRecord.succeededMember {
		onChange(uid)
	}
}

func (f *FinishedPods) beginList() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listedUIDs = sets.New[types.UID]()
}

// endList removes the records of pods that were deleted while no watch was running.
func (f *FinishedPods) endList() {
	var deletedUIDs []types.UID
	f.mu.Lock()
	for uid := range f.records {
		if f.listedUIDs != nil && !f.listedUIDs.Has(uid) {
			deletedUIDs = append(deletedUIDs, uid)
		}
	}
	f.listedUIDs = nil
	f.mu.Unlock()
	for _, uid := range deletedUIDs {
		f.setRecord(uid, finishedPodRecord{})
	}
}

// filterEvent emulates a field selector that excludes finished pods: it drops the Added event of a
// finished pod, and turns its Modified event into a Deleted event.
func (f *FinishedPods) filterEvent(event watch.Event) (_ watch.Event, keep bool) {
	pod, ok := event.Object.(*corev1.Pod)
	switch {
	case !ok:
	case event.Type == watch.Bookmark:
		if pod.Annotations[metav1.InitialEventsAnnotationKey] == "true" {
			f.endList()
		}
	case event.Type == watch.Deleted:
		f.completedRuns.addPod(pod)
		f.setRecord(pod.UID, finishedPodRecord{})
	case !f.recordIfFinished(pod):
	case event.Type == watch.Added:
		return event, false
	default:
		event.Type = watch.Deleted
	}
	return event, true
}

// filteredWatch is a watch without finished pods. Unlike watch.Filter, its goroutine exits on Stop
// even if the last event is never received.
type filteredWatch struct {
	events    chan watch.Event
	stopWatch func()
}

func (f *FinishedPods) filterWatch(source watch.Interface) watch.Interface {
	stopped := make(chan struct{})
	s := &filteredWatch{events: make(chan watch.Event), stopWatch: sync.OnceFunc(func() {
		close(stopped)
		source.Stop()
	})}
	go func() {
		defer close(s.events)
		for raw := range source.ResultChan() {
			if event, keep := f.filterEvent(raw); keep {
				select {
				case s.events <- event:
				case <-stopped:
					return
				}
			}
		}
	}()
	return s
}

func (s *filteredWatch) ResultChan() <-chan watch.Event { return s.events }
func (s *filteredWatch) Stop()                          { s.stopWatch() }
