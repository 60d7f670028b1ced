package engine

import (
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// DecayedUsage returns the exponentially decayed usage that affects the scheduling order, largest
// first.
func (e *Engine) DecayedUsage() []model.DecayedUsage { return e.cache.DecayedUsage() }

// RestoreDecayedUsage loads the result of DecayedUsage from an earlier engine.
func (e *Engine) RestoreDecayedUsage(usages []model.DecayedUsage) {
	e.cache.RestoreDecayedUsage(usages)
	e.dispatchEvents()
}
