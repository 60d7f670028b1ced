// Package scenario runs the scheduler's engine on a synthetic workload in virtual time, and
// reports wait times and utilization for each queue. Start at Scenario.ReadInput and Scenario.SimulateSetups.
package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/google/btree"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/klog/v2"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/virtualtime"
)

// epoch is virtual time zero. It is not the zero time.Time, which the engine interprets as
// "never".
var epoch = time.Unix(0, 0)

// Setup is a named configuration to simulate.
type Setup struct {
	Name   string
	Config *config.Config
	// Namespaces holds the namespaces by name. Their annotations may set quotas and parent queues.
	Namespaces map[string]*corev1.Namespace
}

// Options holds the simulation settings that apply to every Setup.
type Options struct {
	// EndTime is the virtual time at which a run stops. If it is 0, the run stops when no further
	// event is scheduled, or at MaxVirtualTime.
	EndTime time.Duration
	// OnProgress, if not nil, is called after each scheduling pass.
	OnProgress func(Progress)
	// EstimateStartTimes enables a start estimate for each application on arrival, which WriteCSV
	// reports.
	EstimateStartTimes bool
}

// Progress reports the virtual time and the number of terminated pods during a run.
type Progress struct {
	SetupName                 string
	VirtualTime               time.Duration
	TerminatedCount, PodCount int
}

func (p Progress) String() string {
	return fmt.Sprintf("%s: at %s, %d of %d pods have ended",
		escapeNonPrintable(p.SetupName), formatDuration(p.VirtualTime), p.TerminatedCount, p.PodCount)
}

// SimulateSetups runs the scenario once for each of setups.
func (s *Scenario) SimulateSetups(ctx context.Context, options Options, setups ...Setup) (*Report, error) {
	if len(s.nodes) == 0 && s.swfCluster.nodeCount > 0 {
		nodeNames := make([]string, s.swfCluster.nodeCount)
		for i := range nodeNames {
			nodeNames[i] = generateNumberedName(s.nodeNameCounts, "node")
		}
		s.addNodes(nodeNames, s.swfCluster.nodeCapacity(), nil, nil)
	}
	switch {
	case len(s.nodes) == 0:
		return nil, errors.New("the scenario has no nodes: list them under nodes, in any of its files, or give a log the header MaxProcs")
	case len(s.arrivals) == 0 && s.config == nil: // an exported cluster may be idle
		return nil, errors.New("the scenario has no jobs: list them under jobs, in any of its files")
	}
	slices.SortStableFunc(s.arrivals, func(a, b jobArrival) int { return cmp.Compare(a.arrivalTime, b.arrivalTime) })
	report := &Report{Nodes: len(s.nodes), Seed: s.seed, capacity: s.capacity}
	for _, setup := range setups {
		run, err := s.runSetup(ctx, options, s.withNamespaces(setup))
		if err != nil {
			return nil, err
		}
		report.Runs = append(report.Runs, run)
	}
	return report, nil
}

type podPhase uint8

const (
	phasePending podPhase = iota
	phaseRunning
	phaseSucceeded
	phaseFailed
	phaseEvicted
	phaseExpired // terminated at its run time limit
)

// pod is the state of one simulated pod. The replacement of an evicted pod is a separate pod.
type pod struct {
	*jobArrival
	id       int // its index in simulatedCluster.pods, also used as its UID
	template *model.Pod
	queue    string
	node     string // set only if the pod is running at time zero
	phase    podPhase

	duration                     time.Duration
	createdAt, startedAt, endsAt time.Duration
	// replacedPod is the evicted pod that this pod replaces, or nil.
	replacedPod *pod
	// replacement is the pod that replaces this one. It is nil unless phase is phaseEvicted.
	replacement *pod
}

func (p *pod) uid() model.UID { return model.UID(strconv.Itoa(p.id)) }

// wasScheduled reports whether p was ever bound to a node.
func (p *pod) wasScheduled() bool { return p.phase != phasePending && p.phase != phaseFailed }

// simulatedCluster is a fake cluster that applies each engine decision immediately.
type simulatedCluster struct {
	ingest.EmptyLookups
	model.NoopConstraints
	ctx        context.Context
	setup      Setup
	engine     *engine.Engine
	plugins    *constraints.Checker
	translator *ingest.Translator
	templates  map[*job]*model.Pod
	// translatedPods caches the engine input for each distinct pod, keyed by its protobuf
	// encoding.
	translatedPods           map[string]*model.Pod
	shouldEstimateStartTimes bool

	// reportProgress is called after each scheduling pass.
	reportProgress func()
	futureArrivals []jobArrival
	apps           []*application
	// estimatedAppCount is the number of leading entries of apps that estimateStartTimes has
	// processed.
	estimatedAppCount int

	currentTime time.Duration
	// lastActivityAt is the last time at which a pod was created, bound or removed.
	lastActivityAt  time.Duration
	pods            []*pod
	boundPods       *btree.BTreeG[*pod] // ordered by endsAt
	pendingCount    int
	terminatedCount int
	blockedGroups   blockedPodGroups
	idleSamples     []idleReservedSample
	// gangTimeoutQueues has one queue path for each gang that timed out.
	gangTimeoutQueues []string
}

func (s *Scenario) runSetup(ctx context.Context, options Options, setup Setup) (*Run, error) {
	ctx, cancel := context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	defer cancel()
	// The informers are never started, because no job uses volumes or device claims.
	plugins, err := constraints.New(ctx, constraints.Options{
		Informers: informers.NewSharedInformerFactory(nil, 0), OnChange: func() {},
	})
	if err != nil {
		return nil, err
	}
	c := &simulatedCluster{
		ctx:            ctx,
		setup:          setup,
		plugins:        plugins,
		translator:     ingest.NewTranslator(setup.Config.Settings, constraints.APIFeatures{}),
		templates:      map[*job]*model.Pod{},
		translatedPods: map[string]*model.Pod{}, shouldEstimateStartTimes: options.EstimateStartTimes,

		blockedGroups: blockedPodGroups{groupsByKey: map[blockedGroupKey]*BlockedPodGroup{}},
		boundPods:     btree.NewG(16, func(a, b *pod) bool { return a.endsAt < b.endsAt || a.endsAt == b.endsAt && a.id < b.id }),
	}
	c.engine = engine.New(epoch, setup.Config.Queues.Partition, c.buildEngineOptions(true), c)
	for _, node := range s.nodes {
		plugins.SetNode(node)
		c.engine.SetNode(ingest.TranslateNode(node))
	}

	c.futureArrivals = s.arrivals
	c.reportProgress = func() {
		if options.OnProgress != nil {
			options.OnProgress(Progress{setup.Name, c.currentTime, c.terminatedCount, s.podCount})
		}
	}
	until := cmp.Or(options.EndTime, MaxVirtualTime)
	isIdle, err := virtualtime.Run(ctx, c.engine, c, epoch, epoch.Add(until))
	if err != nil {
		return nil, fmt.Errorf("stopped at %s of virtual time: %w", formatDuration(c.currentTime), err)
	}
	if isIdle {
		until = cmp.Or(options.EndTime, c.lastActivityAt, time.Second)
	}
	return c.summarizeRun(s, until, isIdle), nil
}

// AdvanceToTime implements virtualtime.Cluster.
func (c *simulatedCluster) AdvanceToTime(now time.Time) {
	c.currentTime = now.Sub(epoch)
	c.removeFinishedPods()
	for len(c.futureArrivals) > 0 && c.futureArrivals[0].arrivalTime == c.currentTime && c.ctx.Err() == nil {
		a := &application{jobArrival: &c.futureArrivals[0]}
		for i, duration := range a.durations {
			p := &pod{jobArrival: a.jobArrival, duration: duration}
			if i < len(a.initialNodes) {
				p.node = a.initialNodes[i]
			}
			c.createPod(p)
			a.pods = append(a.pods, p)
		}
		c.apps = append(c.apps, a)
		c.futureArrivals = c.futureArrivals[1:]
	}
}

// NextEventTime implements virtualtime.Cluster.
func (c *simulatedCluster) NextEventTime(engineDeadline time.Time) time.Time {
	next := infiniteDuration
	if p, found := c.boundPods.Min(); found {
		next = p.endsAt
	}
	if len(c.futureArrivals) > 0 {
		next = min(next, c.futureArrivals[0].arrivalTime)
	}
	// Ignore engineDeadline if no pods or arrivals remain, because the engine's timers then only
	// perform cleanup.
	if !engineDeadline.IsZero() && (next < infiniteDuration || c.pendingCount+c.boundPods.Len() > 0) {
		next = min(next, engineDeadline.Sub(epoch))
	}
	if next >= infiniteDuration {
		return time.Time{}
	}
	return epoch.Add(next)
}

func (c *simulatedCluster) buildEngineOptions(disableDiagnosis bool) model.Options {
	options := c.setup.Config.BuildEngineOptions()
	options.DisableDiagnosis = disableDiagnosis
	return options
}

func (c *simulatedCluster) removeFinishedPods() {
	for p, found := c.boundPods.Min(); found && p.endsAt <= c.currentTime; p, found = c.boundPods.Min() {
		c.boundPods.DeleteMin()
		c.engine.RemovePod(p.uid())
		c.lastActivityAt = c.currentTime
		if p.phase == phaseRunning {
			p.phase = phaseSucceeded
			c.terminatedCount++
		}
	}
}

func (c *simulatedCluster) createPod(p *pod) {
	p.id, p.template, p.createdAt = len(c.pods), c.getOrBuildTemplate(p.job), c.currentTime
	c.pods = append(c.pods, p)
	c.pendingCount++
	c.lastActivityAt = c.currentTime
	podInput := *p.template
	podInput.UID, podInput.Name, podInput.Submission.App = p.uid(), p.app, p.app
	podInput.CreatedAt = epoch.Add(c.currentTime.Truncate(time.Second)) // the API server's timestamps have a resolution of one second
	if p.node != "" {
		c.addBoundPod(p, &podInput)
	}
	c.engine.SetPod(&podInput)
}

// getOrBuildTemplate returns the engine input template for j's pods. Jobs that differ only in name
// and timing share one translation.
func (c *simulatedCluster) getOrBuildTemplate(j *job) *model.Pod {
	if podInput := c.templates[j]; podInput != nil {
		return podInput
	}
	object := j.buildPod()
	key, _ := object.Marshal() // marshaling a pod cannot fail
	shared := c.translatedPods[string(key)]
	if shared == nil {
		shared, _ = c.translator.TranslatePod(object, nil, c)
		object.UID = types.UID(shared.Signature.NodeConstraintsDigest[:])
		c.plugins.SetPod(object)
		c.translatedPods[string(key)] = shared
	}
	podInput := *shared
	podInput.MaxRunTime, podInput.GracePeriod = j.maxRunTime, j.gracePeriod
	podInput.RecurrenceKey = j.namespace + "/" + wellknown.TrimRunSuffix(j.name)
	c.templates[j] = &podInput
	return &podInput
}

func (c *simulatedCluster) findPod(uid model.UID) *pod {
	id, _ := strconv.Atoi(string(uid))
	return c.pods[id]
}

// ApplyDecisions implements virtualtime.Cluster. It receives no placeholder decisions, because all
// members of a gang arrive at the same time.
func (c *simulatedCluster) ApplyDecisions(out model.ScheduleOutput) {
	defer c.reportProgress()
	for i := range out.Changes {
		if change := &out.Changes[i]; change.Kind == model.PodQueued || change.Kind == model.PodFoundBound {
			c.findPod(change.Pod.UID).queue = change.Queue
		} else if change.NewState == model.AppResuming || change.NewState == model.AppFailing {
			c.gangTimeoutQueues = append(c.gangTimeoutQueues, change.Queue)
		}
	}
	model.DispatchDecisions(c, out.Decisions...)
	if out.HasMoreWork || len(out.Decisions) > 0 {
		return // another pass follows at the same virtual time
	}
	c.recordIdleReservedResources()
	if c.shouldEstimateStartTimes {
		c.estimateStartTimes()
	}
}

func (c *simulatedCluster) HandleBindPod(d model.BindPod) {
	p := c.findPod(d.Pod.UID)
	p.phase, p.startedAt, p.endsAt = phaseRunning, c.currentTime, c.currentTime+p.duration
	c.boundPods.ReplaceOrInsert(p)
	c.pendingCount--
	c.lastActivityAt = c.currentTime
}

func (c *simulatedCluster) HandleEvictPod(d model.EvictPod) {
	p := c.findPod(d.Pod.UID)
	if d.GracePeriod > 0 {
		c.boundPods.Delete(p)
		p.endsAt = min(p.endsAt, c.currentTime+d.GracePeriod)
	}
	c.terminatePod(p, phaseEvicted)
	// Jobs and ReplicaSets replace a pod as soon as it is terminating.
	p.replacement = &pod{jobArrival: p.jobArrival, duration: p.duration, replacedPod: p}
	c.createPod(p.replacement)
}

func (c *simulatedCluster) HandleExpirePod(d model.ExpirePod) {
	// A pod whose duration equals its limit has already succeeded.
	if p := c.findPod(d.Pod.UID); p.phase == phaseRunning {
		c.terminatePod(p, phaseExpired)
		c.terminatedCount++
		c.blockedGroups.addPod(p, wellknown.ReasonRunTimeExceeded, func() string { return d.Message })
	}
}

func (c *simulatedCluster) HandleDeleteExpiredPod(d model.DeleteExpiredPod) {
	if p := c.findPod(d.Pod.UID); p.phase == phaseExpired && p.endsAt > c.currentTime+d.GracePeriod {
		c.boundPods.Delete(p)
		p.endsAt = c.currentTime + d.GracePeriod
		c.boundPods.ReplaceOrInsert(p)
	}
}

func (c *simulatedCluster) HandleFailPod(d model.FailPod) {
	p := c.findPod(d.Pod.UID)
	p.phase, p.endsAt = phaseFailed, c.currentTime
	c.engine.RemovePod(d.Pod.UID)
	c.pendingCount--
	c.terminatedCount++
	c.lastActivityAt = c.currentTime
	c.blockedGroups.addPod(p, d.Reason, func() string { return d.Message })
}

// The remaining decisions have no effect on a simulated cluster, which has no
// API objects, restarts or placeholders.

func (*simulatedCluster) HandleSetPendingReason(model.SetPendingReason)     {}
func (*simulatedCluster) HandleRecordRunTimeLimit(model.RecordRunTimeLimit) {}
func (*simulatedCluster) HandleRecordBinding(model.RecordBinding)           {}
func (*simulatedCluster) HandleRevertResize(model.RevertResize)             {}
func (*simulatedCluster) HandleCreatePlaceholder(model.CreatePlaceholder)   {}
func (*simulatedCluster) HandleDeletePlaceholder(model.DeletePlaceholder)   {}
func (*simulatedCluster) HandleRecordEvent(model.RecordEvent)               {}

// terminatePod sets p.phase to finalPhase, and schedules the removal of p for the end of its grace
// period or of its duration, whichever is earlier.
func (c *simulatedCluster) terminatePod(p *pod, finalPhase podPhase) {
	c.boundPods.Delete(p)
	p.phase, p.endsAt = finalPhase, min(p.endsAt, c.currentTime+p.gracePeriod)
	c.boundPods.ReplaceOrInsert(p)
}

// recordPendingReasons adds the remaining pending pods and their reasons to c.blockedGroups. It enables
// diagnosis, which is disabled during the run because only the final reasons are reported.
func (c *simulatedCluster) recordPendingReasons() {
	c.engine.SetOptions(c.buildEngineOptions(false))
	for c.engine.Schedule(1).HasMoreWork {
		continue
	}
	views := map[model.UID]*model.PodView{}
	for _, app := range c.engine.View().Apps {
		for _, view := range app.Pods {
			views[view.UID] = view
		}
	}
	for _, p := range c.pods {
		if p.phase != phasePending {
			continue
		}
		// Only a nominated pod has no reason, because it is not in the scheduling queue.
		reason := cmp.Or(views[p.uid()].Reason, &model.Reason{
			Cause: model.CauseWaitingForVictims, Detail: "Room is kept for the pod until the pods that are making way have ended.",
		})
		c.blockedGroups.addPod(p, string(reason.Cause), reason.String)
	}
}

// Namespace implements ingest.Lookups.
func (c *simulatedCluster) Namespace(name string) *corev1.Namespace { return c.setup.Namespaces[name] }

// PreFilter implements model.Constraints. A job's constraints depend only on static node
// properties, so the plugins store one pod for each signature and do not track pod placements.
func (c *simulatedCluster) PreFilter(uid model.UID) (model.FilterCycle, *model.FilterFailure) {
	return c.plugins.PreFilter(model.UID(c.findPod(uid).template.Signature.NodeConstraintsDigest[:]))
}

// NodeFilter implements model.Constraints.
func (c *simulatedCluster) NodeFilter(uid model.UID) model.NodeFilter {
	return c.plugins.NodeFilter(model.UID(c.findPod(uid).template.Signature.NodeConstraintsDigest[:]))
}
