package ingest

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podstatus"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

const (
	// minRunsBeforePruning is the number of runs that are kept regardless of their age.
	minRunsBeforePruning = 10_000
	// maxUnsavedAge is the age after which a leader is assumed to have saved a run's usage. It
	// spans several save intervals.
	maxUnsavedAge = 2 * time.Minute
)

// completedRuns collects the runs of Narwhal's pods that end before this process becomes the
// leader, because the previous leader may not have recorded their full usage. It is safe for
// concurrent use.
type completedRuns struct {
	mu   sync.Mutex
	runs map[types.UID]podstatus.CompletedRun // nil after TakeCompletedRuns
	// lastBindTime is the latest time at which a leader is known to have run.
	lastBindTime   time.Time
	pruneThreshold int // the value of len(runs) that triggers pruning
}

func newCompletedRuns() *completedRuns {
	return &completedRuns{runs: map[types.UID]podstatus.CompletedRun{}, pruneThreshold: minRunsBeforePruning}
}

// addPod records the run of a pod that has finished or has been deleted.
func (c *completedRuns) addPod(pod *corev1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.runs == nil || pod.Spec.SchedulerName != wellknown.SchedulerName {
		return
	}
	binding := wellknown.ReadBinding(pod)
	if _, found := c.runs[pod.UID]; found || binding == nil {
		return
	}
	input := &model.Pod{
		PodRef: newPodRef(pod), CreatedAt: pod.CreationTimestamp.Time,
		Request: quantity.ComputePodRequest(pod), IsPlaceholder: gangspec.IsPlaceholder(pod),
	}
	readTimingFields(input, pod)
	c.runs[pod.UID] = podstatus.CompletedRun{
		Pod: input, Queue: internString(binding.Queue), User: internString(binding.User), Node: internString(pod.Spec.NodeName),
		EndTime: findEndTime(pod), WasEvicted: podstatus.WasEvicted(pod),
	}
	if input.BoundAt.After(c.lastBindTime) {
		c.lastBindTime = input.BoundAt
	}
	if len(c.runs) >= c.pruneThreshold {
		savedUntil := c.lastBindTime.Add(-maxUnsavedAge)
		maps.DeleteFunc(c.runs, func(_ types.UID, run podstatus.CompletedRun) bool { return run.EndTime.Before(savedUntil) })
		c.pruneThreshold = max(2*len(c.runs), minRunsBeforePruning)
	}
}

// findEndTime returns the exit time of a finished pod's last container or, if no container has
// one, the last transition time of a condition. For an unfinished pod it returns the earlier of
// its deletion timestamp and the current time.
func findEndTime(pod *corev1.Pod) (end time.Time) {
	updateEnd := func(t time.Time) {
		if t.After(end) {
			end = t
		}
	}
	if !isFinished(pod) {
		if pod.DeletionTimestamp != nil && pod.DeletionTimestamp.Time.Before(time.Now()) {
			return pod.DeletionTimestamp.Time
		}
		return time.Now()
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.State.Terminated != nil {
			updateEnd(status.State.Terminated.FinishedAt.Time)
		}
	}
	if end.IsZero() {
		for _, condition := range pod.Status.Conditions {
			updateEnd(condition.LastTransitionTime.Time)
		}
	}
	return end
}

// TakeCompletedRuns returns the runs that have ended so far, and stops collecting them.
func (f *FinishedPods) TakeCompletedRuns() []podstatus.CompletedRun {
	f.completedRuns.mu.Lock()
	defer f.completedRuns.mu.Unlock()
	runs := slices.Collect(maps.Values(f.completedRuns.runs))
	f.completedRuns.runs = nil
	return runs
}
