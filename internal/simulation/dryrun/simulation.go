package dryrun

import (
	"context"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/klog/v2"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/input"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/virtualtime"
)

const (
	// horizonMargin is simulated after the longest preemption delay. It allows a few more victim
	// searches, which are 15 s apart.
	horizonMargin = time.Minute
)

// simulation is a copy of the engine with a fake cluster that applies each decision immediately.
type simulation struct {
	ctx        context.Context
	engine     *engine.Engine
	plugins    *constraints.Checker
	translator *ingest.Translator
	lookups    ingest.Lookups
	gangReader *gangspec.Reader
	settings   config.Settings

	startTime, currentTime time.Time
	podsByUID              map[model.UID]*corev1.Pod
	// workloadByPod maps each pod that the simulation created to its workload. The value is nil
	// for a placeholder.
	workloadByPod map[model.UID]*simulatedWorkload
	result        *simulationResult
}

// simulationResult records the transitions of the pods that existed before the simulation.
type simulationResult struct {
	horizon                          time.Duration
	startedPods, evictions, failures podTransitions
}

func (o *simulationResult) affectsExistingPods() bool {
	return len(o.startedPods)+len(o.evictions)+len(o.failures) > 0
}

type podTransitions []apiv1.Move

// toAPIMoves returns the first limit transitions, and sets OccursWithoutChange for those whose pod
// is also in baseline.
func (m podTransitions) toAPIMoves(baseline podTransitions, limit int) apiv1.Moves {
	inBaseline := make(map[apiv1.PodRef]bool, len(baseline))
	for _, move := range baseline {
		inBaseline[move.Pod] = true
	}
	listed := apiv1.Moves{Items: m[:min(len(m), limit)], TotalCount: len(m)}
	for i, move := range listed.Items {
		listed.Items[i].OccursWithoutChange = inBaseline[move.Pod]
	}
	return listed
}

// runSimulation calls run with a simulation built from snapshot, and stops the simulation's
// goroutines when it returns.
func (p *Planner) runSimulation(ctx context.Context, snapshot *engine.Snapshot, file *input.File, run func(*simulation) error) error {
	ctx, cancel := context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	defer cancel()
	plugins, err := p.newSnapshotPlugins(ctx)
	if err != nil {
		return err
	}
	settings := p.Config().Settings
	sim := &simulation{
		ctx: ctx, plugins: plugins, translator: ingest.NewTranslator(settings, p.APIFeatures), lookups: &lookups{p, ctx, file},
		gangReader: gangspec.NewReader(), settings: settings, startTime: snapshot.Time(), currentTime: snapshot.Time(),
		podsByUID: map[model.UID]*corev1.Pod{}, workloadByPod: map[model.UID]*simulatedWorkload{},
	}
	for _, node := range p.listNodes() {
		plugins.SetNode(node)
	}
	pods := p.Informers.Core().V1().Pods().Lister()
	sim.engine = snapshot.BuildEngine(plugins, len(file.Workloads) == 0, func(podInput *model.Pod) {
		// A pod that was deleted after the snapshot is not added to the plugins. It keeps its
		// resources if it is bound, and is never placed otherwise.
		if pod, err := pods.Pods(podInput.Namespace).Get(podInput.Name); err == nil && model.UID(pod.UID) == podInput.UID {
			sim.podsByUID[podInput.UID] = pod
			plugins.SetPod(pod)
		}
	})
	// Run the engine without advancing time, to rebuild the reservations of pods and gangs and to
	// complete the operations that were in progress.
	if _, err := sim.runUntilHorizon(0); err != nil {
		return err
	}
	return run(sim)
}

func (p *Planner) listNodes() []*corev1.Node {
	nodes, _ := p.Informers.Core().V1().Nodes().Lister().List(labels.Everything()) // listing a cache cannot fail
	return nodes
}

// computeHorizon returns the virtual time to simulate: the longest preemption delay of the queues
// that have pending pods or exceed their maximum, plus horizonMargin.
func (sim *simulation) computeHorizon() time.Duration {
	var quotaDelay, preemptionDelay time.Duration
	for q := range aggregate.WalkQueues(sim.engine.View().Root) {
		if q.IsLeaf && q.PendingPodCount > 0 {
			preemptionDelay = max(preemptionDelay, q.Properties.PreemptionDelay)
		}
		for name, limit := range q.MaxResources {
			if q.AllocatedResources[name] > limit {
				quotaDelay = max(quotaDelay, q.Properties.QuotaPreemptionDelay)
			}
		}
	}
	const maxDelay = 100 * 365 * 24 * time.Hour
	return min(max(quotaDelay, preemptionDelay), maxDelay) + horizonMargin
}

// runUntilHorizon runs the engine until it is idle or the virtual time exceeds sim.startTime plus horizon.
func (sim *simulation) runUntilHorizon(horizon time.Duration) (*simulationResult, error) {
	sim.result = &simulationResult{horizon: horizon}
	end := slices.MaxFunc([]time.Time{sim.currentTime, sim.startTime.Add(horizon)}, time.Time.Compare)
	_, err := virtualtime.Run(sim.ctx, sim.engine, sim, sim.currentTime, end)
	if err == nil && horizon > 0 {
		sim.recordFutureGangTimeouts()
	}
	return sim.result, err
}

// AdvanceToTime implements virtualtime.Cluster. In a dry run, no pod arrives or finishes as time
// passes.
func (sim *simulation) AdvanceToTime(now time.Time) { sim.currentTime = now }

// NextEventTime implements virtualtime.Cluster.
func (sim *simulation) NextEventTime(engineDeadline time.Time) time.Time { return engineDeadline }

// ApplyDecisions implements virtualtime.Cluster.
func (sim *simulation) ApplyDecisions(out model.ScheduleOutput) {
	model.DispatchDecisions(sim, out.Decisions...)
}

func (sim *simulation) HandleBindPod(d model.BindPod) {
	sim.plugins.CommitClaims(d.Pod.UID)
	sim.recordTransition(
		&sim.result.startedPods, d.Pod, apiv1.Move{Queue: d.Queue, Node: d.Node},
		func(w *simulatedWorkload, m apiv1.Move) { w.startedPods = append(w.startedPods, m) },
	)
}

func (sim *simulation) HandleEvictPod(d model.EvictPod) {
	move := apiv1.Move{Queue: d.Queue, Message: d.Message}
	if pod := sim.podsByUID[d.Pod.UID]; pod != nil {
		move.Node = pod.Spec.NodeName
	}
	sim.recordTransition(&sim.result.evictions, d.Pod, move, func(w *simulatedWorkload, _ apiv1.Move) { w.evictedCount++ })
	sim.removePod(d.Pod.UID)
}

func (sim *simulation) HandleFailPod(d model.FailPod) {
	sim.recordTransition(
		&sim.result.failures, d.Pod, apiv1.Move{Message: d.Message},
		func(w *simulatedWorkload, m apiv1.Move) { w.rejectionMessage = m.Message },
	)
	sim.removePod(d.Pod.UID)
}

func (sim *simulation) HandleExpirePod(d model.ExpirePod) {
	sim.removePod(d.Pod.UID)
}

func (sim *simulation) HandleDeleteExpiredPod(d model.DeleteExpiredPod) {
	sim.removePod(d.Pod.UID)
}

func (sim *simulation) HandleDeletePlaceholder(d model.DeletePlaceholder) {
	sim.removePod(d.Pod.UID)
}

func (sim *simulation) HandleCreatePlaceholder(d model.CreatePlaceholder) {
	owner := sim.podsByUID[d.Owner.UID]
	pod, err := sim.gangReader.BuildPlaceholder(
		d, func(ref model.PodRef) *corev1.Pod { return sim.podsByUID[ref.UID] }, sim.settings.Service,
	)
	if err != nil {
		sim.engine.HandlePlaceholderRejection(d.UniqueAppID, err.Error())
		return
	}
	if owner != nil {
		pod.Spec.Priority, pod.Spec.PreemptionPolicy = owner.Spec.Priority, owner.Spec.PreemptionPolicy
	}
	sim.createPod(pod, nil)
}

// The remaining decisions have no effect on the result of a dry run.

func (*simulation) HandleSetPendingReason(model.SetPendingReason)     {}
func (*simulation) HandleRecordRunTimeLimit(model.RecordRunTimeLimit) {}
func (*simulation) HandleRecordBinding(model.RecordBinding)           {}
func (*simulation) HandleRevertResize(model.RevertResize)             {}
func (*simulation) HandleRecordEvent(model.RecordEvent)               {}

// recordTransition appends move to list if pod existed before the simulation. For a pod of a
// simulated workload it calls recordForWorkload instead, and it ignores a new placeholder.
func (sim *simulation) recordTransition(
	list *podTransitions, pod model.PodRef, move apiv1.Move, recordForWorkload func(*simulatedWorkload, apiv1.Move),
) {
	// AfterSeconds is rounded up, so that only a transition without any delay is reported as
	// "now".
	move.Pod, move.AfterSeconds = render.NewPodRef(pod), int64(math.Ceil(sim.currentTime.Sub(sim.startTime).Seconds()))
	if w, isNew := sim.workloadByPod[pod.UID]; !isNew {
		*list = append(*list, move)
	} else if w != nil {
		recordForWorkload(w, move)
	}
}

// createPod adds pod to the simulation and returns its engine input, or nil if the engine does not
// track the pod. workload is nil for a placeholder.
func (sim *simulation) createPod(pod *corev1.Pod, workload *simulatedWorkload) *model.Pod {
	pod.UID, pod.CreationTimestamp = uuid.NewUUID(), metav1.NewTime(sim.currentTime.Truncate(time.Second))
	podInput, events := sim.translator.TranslatePod(pod, nil, sim.lookups)
	if workload != nil && len(events) > 0 {
		workload.eventMessage = events[0].Message
	}
	if podInput != nil {
		sim.podsByUID[podInput.UID], sim.workloadByPod[podInput.UID] = pod, workload
		sim.plugins.SetPod(pod)
		sim.engine.SetPod(podInput)
	}
	return podInput
}

func (sim *simulation) removePod(uid model.UID) {
	sim.engine.RemovePod(uid)
	sim.plugins.RemovePod(uid)
}
