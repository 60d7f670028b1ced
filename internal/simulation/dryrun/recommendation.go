package dryrun

import (
	"context"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/report/recommendation"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/input"
)

// placeholderCreationTimeout is the virtual time that DryRun simulates. It is long enough for a
// gang's placeholders to be created.
const placeholderCreationTimeout = 5 * time.Second

// DryRun implements recommendation.DryRunFunc.
func (p *Planner) DryRun(ctx context.Context, partition *policy.Partition, pod model.PodRef) (*recommendation.DryRunResult, error) {
	var snapshot *engine.Snapshot
	if err := p.QueryEngine(ctx, func(e *engine.Engine) { snapshot = e.Snapshot() }); err != nil {
		return nil, err
	}
	result := &recommendation.DryRunResult{}
	return result, p.runSimulation(ctx, snapshot, &input.File{}, func(sim *simulation) error {
		sim.engine.SetPolicy(partition)
		simulated, err := sim.runUntilHorizon(placeholderCreationTimeout)
		result.PendingStatus, result.EvictionCount = sim.engine.PendingStatus(pod.UID), len(simulated.evictions)
		for _, start := range simulated.startedPods {
			if start.Pod == render.NewPodRef(pod) {
				break
			}
			result.PodsStartedEarlier = append(result.PodsStartedEarlier, start.Pod)
		}
		return err
	})
}
