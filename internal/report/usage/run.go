package usage

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podstatus"
)

// RecordFirstPass replaces RecordChanges for the engine's first pass. It also records the part of each
// completed run that lies between the meter's start time and now.
func (m *Meter) RecordFirstPass(changes []model.Change, runs []podstatus.CompletedRun, now time.Time) {
	inEngine := map[model.UID]bool{}
	for i := range changes {
		if pod := changes[i].Pod; pod != nil {
			inEngine[pod.UID] = true
		}
	}
	changes = slices.Clip(changes)
	for _, run := range runs {
		end := run.EndTime
		if end.Before(run.Pod.BoundAt) { // BoundAt is rounded up, and End is rounded down
			end = run.Pod.BoundAt
		}
		if end.After(now) { // End comes from the kubelet's clock, which may be ahead
			end = now
		}
		if !end.After(m.currentPeriod.StartTime) || inEngine[run.Pod.UID] {
			continue
		}
		pod := *run.Pod
		if pod.BoundAt.After(end) {
			pod.BoundAt = end
		}
		bindChange := model.Change{
			Kind: model.PodFoundBound, Time: pod.BoundAt, Queue: run.Queue, User: run.User, Pool: run.Pool, Pod: &pod,
		}
		endChange := model.Change{Kind: model.PodReleased, Time: end, Pod: &pod}
		if run.WasEvicted {
			endChange.Kind = model.PodPreempted
		}
		changes = append(changes, bindChange, endChange)
	}
	m.RecordChanges(changes)
}
