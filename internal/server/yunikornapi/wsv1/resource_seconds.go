package wsv1

import (
	"maps"
	"math"
	"sync"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

// ResourceHistory is the cumulative usage of an application's terminated pods, separated into
// ordinary pods, preempted pods and placeholders.
type ResourceHistory struct {
	UsedResources              ResourceSeconds `json:"resourceUsage,omitzero"`
	PreemptedResourceSeconds   ResourceSeconds `json:"preemptedResource,omitzero"`
	PlaceholderResourceSeconds ResourceSeconds `json:"placeholderResource,omitzero"`
}

// ResourceSeconds holds amounts multiplied by whole seconds. YuniKorn keys them by instance type,
// which it always reports as UNKNOWN.
type ResourceSeconds struct {
	Amounts resource.List `json:"UNKNOWN"`
}

// ResourceTracker maintains the ResourceHistory of active applications. The zero value is empty
// and safe for concurrent use.
type ResourceTracker struct {
	mu   sync.Mutex
	apps map[string]ResourceHistory
}

// RecordChanges adds the usage of each pod that terminates in changes, and deletes the history of each
// application that terminates.
func (t *ResourceTracker) RecordChanges(changes []model.Change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.apps == nil {
		t.apps = map[string]ResourceHistory{}
	}
	for i := range changes {
		if c := &changes[i]; c.Kind == model.AppChanged && aggregate.IsTerminalState(c.NewState) {
			delete(t.apps, c.App)
		} else if aggregate.TerminatesPlacedPod(c.Kind) && !c.Pod.UsesOtherScheduler {
			t.addResourceSeconds(c, int64(c.Time.Sub(c.PodStateChangedAt)/time.Second))
		}
	}
}

func (t *ResourceTracker) addResourceSeconds(c *model.Change, seconds int64) {
	if seconds <= 0 {
		return
	}
	history := t.apps[c.App]
	total := &history.UsedResources
	if c.Kind == model.PodPreempted {
		total = &history.PreemptedResourceSeconds
	} else if c.Pod.IsPlaceholder {
		total = &history.PlaceholderResourceSeconds
	}
	if total.Amounts == nil {
		total.Amounts = resource.List{}
	}
	for name, amount := range c.Pod.Charge() {
		total.Amounts[name] = resource.SaturatingAdd(total.Amounts[name], min(amount, math.MaxInt64/seconds)*seconds)
	}
	t.apps[c.App] = history
}

func (t *ResourceTracker) getHistory(app string) ResourceHistory {
	t.mu.Lock()
	defer t.mu.Unlock()
	history := t.apps[app]
	for _, total := range []*ResourceSeconds{&history.UsedResources, &history.PreemptedResourceSeconds, &history.PlaceholderResourceSeconds} {
		total.Amounts = maps.Clone(total.Amounts)
	}
	return history
}
