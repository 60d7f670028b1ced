// Package dryrun predicts the effect of applying a file to the cluster. It builds a second engine
// from a snapshot of the scheduler's state, with separate plugin instances that cannot reach the
// API server, applies the file, and runs that engine in virtual time. Start at Planner.Plan.
package dryrun

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/input"
)

// Planner performs dry runs on the state of a running scheduler. Its function fields must be safe
// to call from any goroutine.
type Planner struct {
	// Namespace is the namespace of the scheduler's ConfigMaps.
	Namespace string
	// QueryEngine runs a read-only function on the engine's goroutine.
	QueryEngine func(context.Context, func(*engine.Engine)) error
	// Config returns the active configuration. StoredConfigMaps returns the ConfigMaps in the API
	// server, either of which may be nil.
	Config           func() *config.Config
	StoredConfigMaps func() (defaults, overrides *corev1.ConfigMap)
	// Informers is the scheduler's informer factory. Only its caches are read.
	Informers     informers.SharedInformerFactory
	PodGroups     *podgroup.Catalog // may be nil
	APIFeatures   constraints.APIFeatures
	GroupResolver ingest.GroupResolver
}

// ComputePlan performs a dry run of the file contents in text, and returns at most limit pods in each
// list. An invalid file is reported in the result's Valid and Diagnostics, not as an error.
func (p *Planner) ComputePlan(ctx context.Context, text []byte, limit int) (*apiv1.Plan, error) {
	file, currentConfig := input.ParseFile(text), p.Config()
	plan, queues := &apiv1.Plan{Diagnostics: file.Diagnostics}, currentConfig.Queues
	if file.HasConfig() {
		queues = p.resolveQueueConfig(file, currentConfig, plan)
	}
	var snapshot *engine.Snapshot
	if err := p.QueryEngine(ctx, func(e *engine.Engine) { snapshot = e.Snapshot() }); err != nil {
		return nil, err
	}
	plan.Time = snapshot.Time()
	workloads, err := p.expandWorkloads(file, plan)
	if err != nil {
		plan.Diagnostics = append(plan.Diagnostics, diagnostic.Diagnostic{Severity: diagnostic.SeverityError, Message: err.Error()})
	}
	if len(plan.Diagnostics.Errors()) > 0 {
		return render.NewInvalidPlan(plan.Time, plan.Diagnostics), nil
	}

	var changed *simulationResult
	err = p.runSimulation(ctx, snapshot, file, func(sim *simulation) error {
		if queues.Checksum != currentConfig.Queues.Checksum {
			before := sim.engine.View()
			reducedQueues := sim.engine.SetPolicy(queues.Partition)
			after := sim.engine.View()
			plan.Queues = compareQueues(before, after, reducedQueues)
			plan.Expirations = listReducedRunTimeLimits(before, after).toAPIMoves(nil, limit)
			plan.Notes = append(plan.Notes, comparePolicies(before.Policy, queues.Partition)...)
		}
		plan.Notes = append(plan.Notes, p.addNodes(sim, file)...)
		if file.HasConfig() || len(file.Nodes) > 0 {
			root, view := queues.Partition.Root, sim.engine.View()
			plan.Diagnostics = slices.Concat(
				plan.Diagnostics,
				sim.checkOvercommittedGuarantees(queues),
				checkMissingPools(root, view.Nodes),
				checkMisspelledResources(root, view.Root.MaxResources),
			)
		}
		sim.submitWorkloads(workloads)
		changed, err = sim.runUntilHorizon(sim.computeHorizon())
		plan.Workloads = sim.buildWorkloadReports(workloads, limit)
		return err
	})
	baseline := &simulationResult{}
	if err == nil && changed.affectsExistingPods() {
		err = p.runSimulation(ctx, snapshot, &input.File{}, func(sim *simulation) error {
			baseline, err = sim.runUntilHorizon(changed.horizon)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	plan.StartedPods = changed.startedPods.toAPIMoves(baseline.startedPods, limit)
	plan.Evictions = changed.evictions.toAPIMoves(baseline.evictions, limit)
	plan.Failures = changed.failures.toAPIMoves(baseline.failures, limit)
	plan.IsValid, plan.Summary = true, summarizePlan(plan, file.HasConfig(), len(file.Nodes) > 0)
	return plan, nil
}

// resolveQueueConfig returns the queue configuration that results from applying file, and adds
// notes and diagnostics to plan. It returns nil if the resulting queue file is invalid.
func (p *Planner) resolveQueueConfig(file *input.File, currentConfig *config.Config, plan *apiv1.Plan) *config.Queues {
	for _, name := range []string{config.DefaultsConfigMapName, config.OverridesConfigMapName} {
		if c := file.ConfigMap(name); c != nil && c.Namespace != "" && c.Namespace != p.Namespace {
			plan.Diagnostics = append(plan.Diagnostics, diagnostic.Diagnostic{
				Severity:     diagnostic.SeverityError,
				ConfigMap:    name,
				Message:      fmt.Sprintf("ConfigMap %s has no effect in namespace %.63q", name, c.Namespace),
				SuggestedFix: "set metadata.namespace to " + p.Namespace + ", where the scheduler runs",
			})
		}
	}
	defaults, overrides := p.StoredConfigMaps()
	next := file.MergeConfig(defaults, overrides)
	if next.Queues == nil {
		plan.Diagnostics = append(plan.Diagnostics, next.QueueDiagnostics()...)
		return nil
	}
	if next.IsQueueFileMissing() && next.UsesBuiltInQueues() && !currentConfig.UsesBuiltInQueues() {
		next = next.WithQueuesFrom(currentConfig)
		plan.Notes = append(plan.Notes, "No ConfigMap would hold a queue file, so the one in force would stay.")
	} else if file.ConfigMap(config.OverridesConfigMapName) == nil {
		if fileQueues := file.MergeConfig(nil, nil).Queues; fileQueues != nil && fileQueues.Checksum != next.Queues.Checksum {
			plan.Notes = append(
				plan.Notes,
				fmt.Sprintf("The file's queues do not count, because the stored ConfigMap %s has its own.",
					config.OverridesConfigMapName),
			)
		}
	}
	if !maps.Equal(next.NonQueueEntries, currentConfig.NonQueueEntries) {
		plan.Notes = append(plan.Notes, "Only the queues are tried; the file also changes settings.")
	}
	if !currentConfig.Settings.Service.IsHotRefreshEnabled {
		plan.Notes = append(plan.Notes, "The scheduler does not reload its configuration, so this would follow a restart.")
	}
	return next.Queues
}

func summarizePlan(plan *apiv1.Plan, hasConfig, hasNodes bool) string {
	var parts []string
	if hasConfig {
		parts = append(parts, formatCount(len(plan.Queues), "queue")+" would change")
	}
	if len(plan.Workloads) > 0 {
		startingCount, pods := 0, 0
		for _, w := range plan.Workloads {
			startingCount, pods = startingCount+w.StartedPods.TotalCount, pods+w.PodCount
		}
		parts = append(parts, fmt.Sprintf("%d of %s would start", startingCount, formatCount(pods, "new pod")))
	}
	if hasConfig || hasNodes || plan.StartedPods.TotalCount > 0 {
		parts = append(parts, formatCount(plan.StartedPods.TotalCount, "waiting pod")+" would start")
	}
	if plan.Expirations.TotalCount > 0 {
		parts = append(parts, formatCount(plan.Expirations.TotalCount, "running pod")+" would be ended by runtime.max")
	}
	if plan.Failures.TotalCount > 0 {
		parts = append(parts, formatCount(plan.Failures.TotalCount, "waiting pod")+" would be failed")
	}
	return strings.Join(append(parts, formatCount(plan.Evictions.TotalCount, "running pod")+" would be evicted"), ", ") + "."
}

func formatCount(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
