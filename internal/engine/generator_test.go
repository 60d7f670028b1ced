package engine

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// TestMain sets a fixed seed for the property tests. Pass -rapid.seed=0 for a random seed, and
// -rapid.checks to set the number of event sequences.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// generatorFeatures selects what a generated event sequence may contain.
type generatorFeatures struct {
	hasGangs, hasPreemption, hasReservations, hasReloads, hasFaults, hasAffinity bool
	// hasEdgeCasePods adds pods that are already bound, have no application ID, or request a
	// queue that does not exist.
	hasEdgeCasePods bool
	// hasFairShare adds node pools, queue weights, decayed usage and the optional preemption
	// rules.
	hasFairShare bool
	// omitsDeviceClaims disables device claims, which referenceModel does not include in fair
	// shares.
	omitsDeviceClaims bool
	// hasRunTimeLimits adds pods with run time limits.
	hasRunTimeLimits bool
	// hasRestartablePods adds the restartable annotation and queue property. The transcripts do
	// not set it.
	hasRestartablePods bool
}

var allFeatures = generatorFeatures{
	hasGangs: true, hasPreemption: true, hasReservations: true, hasReloads: true, hasFaults: true, hasAffinity: true,
	hasEdgeCasePods: true, hasRunTimeLimits: true,
}

var leafQueuePaths = []string{"root.a.x", "root.a.y", "root.b.x", "root.b.y", "root.c"}

// eventGenerator applies random events to a fakeCluster.
type eventGenerator struct {
	*fakeCluster
	generatorFeatures
	// drawInt returns a random value from low to high, inclusive.
	drawInt  func(low, high int) int
	appCount int
}

func newEventGenerator(t *rapid.T, f generatorFeatures) *eventGenerator {
	return newGeneratorFromSource(t, f, newRapidSource(t))
}

func newRapidSource(t *rapid.T) func(low, high int) int {
	return func(low, high int) int { return rapid.IntRange(low, high).Draw(t, "n") }
}

func newGeneratorFromSource(t testingT, f generatorFeatures, drawInt func(low, high int) int) *eventGenerator {
	gen := &eventGenerator{generatorFeatures: f, drawInt: drawInt}
	gen.fakeCluster = newFakeCluster(t, gen.drawPolicy())
	gen.options.DisableReservations = !f.hasReservations
	gen.defersBinds = gen.drawBoolWithChanceOneIn(2)
	gen.restartEngine()
	for range gen.drawInt(1, 4) {
		gen.setRandomNode()
	}
	return gen
}

// drawBoolWithChanceOneIn returns true with probability 1/n.
func (gen *eventGenerator) drawBoolWithChanceOneIn(n int) bool { return gen.drawInt(1, n) == n }

func drawElement[T any](gen *eventGenerator, items ...T) T {
	return items[gen.drawInt(0, len(items)-1)]
}

func (gen *eventGenerator) drawPolicy() *policy.Partition {
	withRandomSettings := func(q *policy.Queue) {
		if gen.drawBoolWithChanceOneIn(3) {
			q.MaxResources = newCPUList(int64(gen.drawInt(2, 10)))
		}
		if gen.drawBoolWithChanceOneIn(2) {
			q.GuaranteedResources = newCPUList(int64(gen.drawInt(1, 6)))
		}
		if gen.drawBoolWithChanceOneIn(6) {
			q.MaxApplications = uint64(gen.drawInt(1, 3))
		}
		if gen.drawBoolWithChanceOneIn(5) {
			q.Limits = []policy.Limit{
				{
					Users: []string{drawElement(gen, "ada", "*")}, MaxResources: newCPUList(int64(gen.drawInt(2, 6))),
					MaxApplications: uint64(gen.drawInt(0, 2)),
				},
				{Groups: []string{"lab"}, MaxResources: newCPUList(int64(gen.drawInt(2, 8)))},
			}
		}
		p := &q.Properties
		p.SortsAppsByFairShare, p.IgnoresPriority = gen.drawBoolWithChanceOneIn(5), gen.drawBoolWithChanceOneIn(6)
		p.HasPriorityFence, p.HasPreemptionFence = gen.drawBoolWithChanceOneIn(8), gen.drawBoolWithChanceOneIn(10)
		p.PriorityOffset, p.PreemptionDelay = drawElement[int32](gen, 0, 0, 0, 5, -5), time.Second
		if gen.hasReloads && gen.drawBoolWithChanceOneIn(4) {
			p.QuotaPreemptionDelay = 2 * time.Second
		}
		if gen.hasRestartablePods {
			p.Restartable = gen.drawBoolWithChanceOneIn(2)
		}
	}
	partition := newPartition(
		newQueue("a", withRandomSettings, withChildren(newQueue("x", withRandomSettings), newQueue("y", withRandomSettings))),
		newQueue("b", withRandomSettings, withChildren(newQueue("x", withRandomSettings), newQueue("y", withRandomSettings))),
		newQueue("c", withRandomSettings))
	if gen.hasEdgeCasePods && gen.drawBoolWithChanceOneIn(2) {
		partition.Root.Children = append(partition.Root.Children, newQueue("default", withRandomSettings))
	}
	if gen.hasReloads && gen.drawBoolWithChanceOneIn(6) {
		partition.Root.Children = partition.Root.Children[1:]
	}
	partition.IsPreemptionEnabled, partition.IsQuotaPreemptionEnabled = gen.hasPreemption, gen.hasPreemption
	partition.NodeOrder = drawElement(gen, policy.NodeOrderLeastLoaded, policy.NodeOrderMostLoaded)
	if gen.hasFairShare {
		gen.addFairShareSettings(partition.Root)
	}
	return partition
}

func (gen *eventGenerator) setRandomNode() {
	name := fmt.Sprint("n", gen.drawInt(0, 5))
	if gen.nodes[name] != nil && !gen.hasFaults {
		return
	}
	n := &model.Node{
		Name: name,
		Labels: map[string]string{
			"pool": drawElement(gen, "p", "q"), "zone": drawElement(gen, "east", "west"),
			"devices": drawElement(gen, "", "x", "xxx"),
		},
		Capacity:   resource.List{resource.CPU: int64(gen.drawInt(2, 8)) * 1000, resource.Memory: 16, resource.Pods: 110},
		IsCordoned: gen.drawBoolWithChanceOneIn(10),
	}
	if gen.drawBoolWithChanceOneIn(4) {
		n.Capacity[gpuResource] = 4
	}
	gen.setNode(n)
}

func (gen *eventGenerator) drawPodOptions() []podOption {
	options := []podOption{
		withCPU(drawElement[int64](gen, 1, 1, 2, 3)), withPriority(drawElement[int32](gen, 0, 0, 0, 10)),
		withUser(drawElement(gen, "ada", "ben", "nobody"), drawElement(gen, "lab", "ops")),
	}
	if gen.drawBoolWithChanceOneIn(5) {
		name, amount := drawElement(gen, resource.Memory, gpuResource), int64(gen.drawInt(1, 4))
		options = append(options, func(p *model.Pod) { p.Request[name] = amount })
	}
	if gen.drawBoolWithChanceOneIn(5) {
		options = append(options, withLabel("pool", drawElement(gen, "p", "q")))
	}
	if gen.hasAffinity && gen.drawBoolWithChanceOneIn(3) {
		options = append(
			options, withLabel("role", drawElement(gen, "r", "s")),
			withLabel(drawElement(gen, "avoid", "avoid", "near", "none"), drawElement(gen, "r", "s")),
		)
	}
	if gen.hasRunTimeLimits && gen.drawBoolWithChanceOneIn(2) {
		options = append(options, withMaxRunTime(drawElement(gen, 10*time.Second, 2*time.Minute, time.Hour)))
	}
	if gen.drawBoolWithChanceOneIn(8) && !gen.omitsDeviceClaims {
		options = append(options, withDeviceClaim(int64(gen.drawInt(1, 2))))
	}
	if gen.drawBoolWithChanceOneIn(8) {
		options = append(options, drawElement[podOption](gen, withRecreatingController, func(p *model.Pod) { p.ToleratesCordon = true }))
	}
	if gen.hasPreemption && gen.drawBoolWithChanceOneIn(8) {
		options = append(options, drawElement[podOption](gen, withPreemptionOptOut, withPriority(systemPriority)))
	}
	if gen.hasRestartablePods && gen.drawBoolWithChanceOneIn(2) {
		options = append(options, withRestartability(drawElement(gen, model.Restartable, model.Restartable, model.NotRestartable)))
	}
	return options
}

// applyRandomEvent makes one random change to the cluster. It leaves scheduling to the caller,
// except in resubmitGang.
func (gen *eventGenerator) applyRandomEvent() {
	var pods []*model.Pod
	gen.completeBinds(gen.drawInt(0, len(gen.inFlightBinds)))
	pods = gen.listPods()
	switch gen.drawInt(0, 13) {
	case 0, 1, 2:
		gen.appCount++
		gen.submitPods(fmt.Sprint("app", gen.appCount), drawElement(gen, leafQueuePaths...), gen.drawInt(1, 5), gen.drawPodOptions()...)
	case 3:
		gen.submitRandomGang()
	case 4:
		if len(pods) > 0 {
			if template := drawElement(gen, pods...); !template.UsesOtherScheduler && template.RequiredNode == "" {
				gen.recreatePod(template)
			}
		}
	case 5, 6:
		if len(pods) > 0 {
			if p := drawElement(gen, pods...); p.Node != "" && p.TaskGroup != "" && !p.IsPlaceholder && gen.drawBoolWithChanceOneIn(2) {
				gen.markPodSucceeded(p)
			} else {
				gen.removePod(p.UID)
			}
		}
	case 7:
		gen.setRandomNode()
	case 8:
		if gen.hasReloads {
			gen.reloadPolicy(gen.drawPolicy())
		}
	case 9:
		if gen.hasFaults {
			gen.injectFault(pods)
		}
	case 10:
		if gen.hasEdgeCasePods {
			gen.submitEdgeCasePods(pods)
		}
	case 11:
		if gen.hasGangs && len(pods) > 0 {
			gen.resubmitGang(drawElement(gen, pods...).Submission.App, pods)
		}
	default:
		for _, p := range pods {
			if p.IsTerminating && gen.drawBoolWithChanceOneIn(2) {
				gen.removePod(p.UID)
			}
		}
	}
}

// recreatePod submits a pending, non-placeholder copy of template, which may already be deleted.
func (gen *eventGenerator) recreatePod(template *model.Pod) {
	p := *template
	p.PodRef, p.Node, p.NominatedNodeName, p.IsTerminating, p.IsPlaceholder = model.PodRef{}, "", "", false, false
	p.Namespace, p.OriginatorUID, p.DeletionTimestamp = template.Namespace, "", time.Time{}
	p.BoundAt, p.RecordedLenders = time.Time{}, nil
	gen.createPod(p.Submission.App, &p)
}

// resubmitGang deletes the gang pods of app and recreates them, as a suspended and resumed Job
// does.
func (gen *eventGenerator) resubmitGang(app string, pods []*model.Pod) {
	pods = slices.DeleteFunc(pods, func(p *model.Pod) bool {
		return p.Submission.App != app || p.Submission.Gang == nil || p.IsPlaceholder || p.IsTerminating
	})
	for _, p := range pods {
		gen.terminatePod(p.UID)
	}
	if gen.drawBoolWithChanceOneIn(2) {
		gen.advanceTime(time.Second)
	}
	queue := drawElement(gen, leafQueuePaths...)
	for _, p := range pods {
		resubmitted := *p
		if gen.hasEdgeCasePods {
			resubmitted.Submission.Queue = queue
		}
		gen.recreatePod(&resubmitted)
	}
}

func (gen *eventGenerator) submitEdgeCasePods(pods []*model.Pod) {
	options := append(gen.drawPodOptions(), withRequestedQueue(drawElement(gen, append([]string{"", "root.absent"}, leafQueuePaths...)...)))
	gen.appCount++
	switch id := fmt.Sprint("app", gen.appCount); gen.drawInt(0, 3) {
	case 0:
		gen.submitPods(id, "", gen.drawInt(1, 3), append(options, withGeneratedAppID)...)
	case 1:
		gen.submitPods(id, "", 1, append(options, onNode(fmt.Sprint("n", gen.drawInt(0, 5))))...)
	case 2:
		if len(pods) > 0 {
			if template := drawElement(gen, pods...); !template.UsesOtherScheduler && template.Submission.Gang == nil {
				withSameIDKind := func(p *model.Pod) { p.Submission.HasGeneratedID = template.Submission.HasGeneratedID }
				gen.submitPods(id, "", 1, append(options, withAppID(template.Submission.App), withSameIDKind)...)
			}
		}
	default:
		gen.submitPods(id, "", 1, options...)
	}
}

func (gen *eventGenerator) submitRandomGang() {
	if !gen.hasGangs {
		return
	}
	gen.appCount++
	app, queue := fmt.Sprint("gang", gen.appCount), drawElement(gen, leafQueuePaths...)
	g := &model.Gang{
		Timeout:          drawElement(gen, 5*time.Second, time.Hour),
		Style:            drawElement(gen, policy.GangStyleSoft, policy.GangStyleHard, policy.GangStyleWait),
		EvictsAllMembers: gen.drawBoolWithChanceOneIn(4), WaitsForAllMembers: gen.drawBoolWithChanceOneIn(4),
	}
	owner := drawElement(gen, "", model.UID(app))
	if gen.drawBoolWithChanceOneIn(4) {
		g.TopologyLabel, g.IsTopologyRequired = "zone", gen.drawBoolWithChanceOneIn(2)
		g.PreferredTopologyLevels = drawElement(gen, nil, []string{"pool"}, []string{"rack", "pool"})
	}
	options := map[string][]podOption{}
	for _, name := range []string{"head", "worker"}[:gen.drawInt(1, 2)] {
		samplePod := &model.Pod{Labels: map[string]string{}}
		options[name] = gen.drawPodOptions()
		for _, option := range options[name] {
			option(samplePod)
		}
		g.Groups = append(g.Groups, model.TaskGroup{Name: name, MinMember: gen.drawInt(1, 3), Request: samplePod.Request})
	}
	for _, group := range g.Groups {
		count := group.MinMember + gen.drawInt(-1, 1)
		gen.submitPods(app, queue, count, append(options[group.Name], withGangMembership(g, group.Name), withUser("ada", "lab"),
			func(p *model.Pod) { p.Owner = owner })...)
	}
}

func (gen *eventGenerator) injectFault(pods []*model.Pod) {
	node := drawElement(gen, append(slices.Sorted(maps.Keys(gen.nodes)), "unknown")...)
	switch gen.drawInt(0, 7) {
	case 7:
		gen.submitPods("nominee", "", 1, withCPU(2), withOtherScheduler(""), func(p *model.Pod) { p.NominatedNodeName = node })
	case 0:
		gen.removeNode(node)
	case 1:
		gen.submitPods(
			"foreign", "", 1, withCPU(int64(gen.drawInt(1, 3))), withOtherScheduler(node),
			drawElement(gen, withNodeLifetime, withRecreatingController, withPriority(0)),
		)
	case 2:
		gen.submitPods(
			"daemon", drawElement(gen, leafQueuePaths...), 1, withDaemonSetNode(node), withPriority(10),
			withNodeLifetime, withAppID(fmt.Sprint("daemon", gen.createdPodCount)),
		)
	case 3:
		gen.restartEngine()
	case 4:
		if len(pods) > 0 {
			size := int64(gen.drawInt(1, 4))
			gen.updatePod(drawElement(gen, pods...).UID, func(p *model.Pod) { p.Request = newPodRequests(size) })
		}
	case 5:
		if len(pods) > 0 {
			gen.terminatePod(drawElement(gen, pods...).UID)
		}
	case 6:
		remaining := gen.drawInt(1, 3)
		gen.shouldFailDecision = func(d model.Decision) bool {
			if _, isPendingReason := d.(model.SetPendingReason); isPendingReason {
				return false
			}
			remaining--
			return remaining == 0
		}
	}
}

// runEvents alternately applies random events and advances the time. It calls check after each
// step, when the engine is idle.
func (gen *eventGenerator) runEvents(check func()) {
	for range gen.drawInt(10, 50) {
		for range gen.drawInt(1, 3) {
			gen.applyRandomEvent()
		}
		gen.advanceTime(drawElement(gen, 0, 0, 300*time.Millisecond, 3*time.Second, 40*time.Second, 3*time.Second,
			placement.ReservationDelay))
		check()
	}
}

// describeState returns a dump of the queues, nodes, pods and reservations, for failure messages.
func (fc *fakeCluster) describeState() string {
	c, text := fc.engine.cache, &strings.Builder{}
	for _, q := range c.Root.Subtree() {
		fmt.Fprintf(
			text, "\n%s: max {%s}, guaranteed {%s}, %d apps, %v, used {%s}", q.Path, q.Spec.MaxResources, q.Spec.GuaranteedResources,
			q.MaxApps, q.Spec.Limits, c.ToResourceList(&q.UsedResources),
		)
	}
	for _, n := range fc.engine.View().Nodes {
		fmt.Fprintf(text, "\n%s: {%s}, %v, cordoned %t, reserved for %v", n.Name, n.Capacity, n.Labels, n.IsCordoned, n.ReservationOwners)
	}
	for _, input := range fc.listPods() {
		p := c.Pods[input.UID]
		fmt.Fprintf(text, "\n%s: {%s} %v, priority %d, state %d, on %q", p.UID, p.Pod.Charge(), p.Labels, p.Priority, p.State, p.Node)
		flags := map[string]bool{
			"releasing": p.IsReleasing, "never terminates": p.NeverTerminates(), "long-running": p.IsLongRunning,
			"has a reservation": p.Reservation != nil,
		}
		for name, isSet := range flags {
			if isSet {
				text.WriteString(", " + name)
			}
		}
		if a := p.App; a != nil && a.Gang != nil {
			fmt.Fprintf(
				text, ", %s of %s gang %s of %d in %s, has a reservation: %t", p.TaskGroup, a.Gang.Phase, a.ID,
				a.Gang.Size(), a.Queue.Path, a.Gang.Reservation != nil,
			)
		} else if a != nil {
			fmt.Fprintf(text, ", of %s in %s", a.ID, a.Queue.Path)
		}
	}
	return text.String() + fc.describeReservations()
}

func (fc *fakeCluster) describeReservations() (text string) {
	for _, n := range fc.engine.cache.Nodes.Items {
		if res := n.ExclusiveReservation; res != nil {
			text += fmt.Sprintf("\n%s reserves %s, %+v", res.Pods[0], n.Name, res.PlannedStart)
		}
	}
	for _, res := range fc.engine.cache.QueueOrderReservations.Items {
		text += fmt.Sprintf("\n%s %v reserves quota in %d accounts, %+v, blocks only lower priority: %t",
			res.Owner.ID, res.Pods, len(res.Accounts), res.PlannedStart, res.BlocksOnlyLowerPriority)
		for _, entry := range res.Nodes {
			text += fmt.Sprintf(", %s {%s}", entry.Node.Name, fc.engine.cache.ResourceTable.ToList(entry.Resources))
		}
	}
	return text
}
