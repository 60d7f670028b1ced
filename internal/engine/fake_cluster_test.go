package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// testingT is the subset of methods that testing.T and rapid.T share.
type testingT interface {
	Helper()
	Fatalf(format string, args ...any)
}

// fakeCluster simulates the Kubernetes cluster for an engine, in virtual time. Binds complete
// immediately unless defersBinds is set. Evicted pods and deleted placeholders remain terminating
// until deleteTerminatingPods is called.
type fakeCluster struct {
	t            testingT
	engine       *Engine
	now          time.Time
	nextWakeTime time.Time
	policy       *policy.Partition
	options      model.Options
	constraints  *fakeConstraints

	nodes               map[string]*model.Node
	pods                map[model.UID]*model.Pod
	createdPodCount     int
	pendingReasons      map[model.UID]*model.Reason
	conditionWriteCount int
	failedPods          map[model.UID]model.FailPod
	decisionLog         []model.Decision
	// If defersBinds is true, binds stay in inFlightBinds until completeBinds is called.
	defersBinds   bool
	inFlightBinds []model.BindPod
	succeededPods []*model.SucceededMember

	// onDecisions, if not nil, is called with the decisions of each Schedule call before they are
	// applied.
	onDecisions func([]model.Decision)
	// shouldFailDecision, if not nil, reports whether the API server rejects the write for a decision.
	shouldFailDecision func(model.Decision) bool
}

func newFakeCluster(t testingT, partition *policy.Partition) *fakeCluster {
	fc := &fakeCluster{
		t: t, now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), policy: partition,
		nodes: map[string]*model.Node{}, pods: map[model.UID]*model.Pod{},
		pendingReasons: map[model.UID]*model.Reason{}, failedPods: map[model.UID]model.FailPod{},
		options: model.Options{IsAccelerator: func(name resource.Name) bool { return name == gpuResource }},
	}
	fc.restartEngine()
	return fc
}

const gpuResource resource.Name = "nvidia.com/gpu"

func (fc *fakeCluster) restartEngine() {
	fc.inFlightBinds = nil
	fc.constraints = &fakeConstraints{cluster: fc, nodeByPod: map[model.UID]string{}, podsWithReservedClaims: map[model.UID]bool{}}
	fc.engine = New(fc.now, fc.policy, fc.options, fc.constraints)
	for _, name := range slices.Sorted(maps.Keys(fc.nodes)) {
		fc.engine.SetNode(fc.nodes[name])
	}
	for _, s := range fc.succeededPods {
		fc.engine.SetSucceededMember(s)
	}
	pods := fc.listPods()
	slices.SortFunc(pods, model.NewRecoveryComparator(slices.Values(pods)))
	for _, p := range pods {
		fc.engine.SetPod(p)
	}
}

func (fc *fakeCluster) listPods() []*model.Pod {
	return slices.SortedFunc(maps.Values(fc.pods), model.ComparePods)
}

func (fc *fakeCluster) reloadPolicy(partition *policy.Partition) []model.ReducedQueue {
	fc.policy = partition
	return fc.engine.SetPolicy(partition)
}

func newCPUList(n int64) resource.List { return resource.List{resource.CPU: n * 1000} }

func newPodRequests(cpu int64) resource.List {
	return resource.List{resource.CPU: cpu * 1000, resource.Pods: 1}
}

// addNode adds or replaces a node with cpu cores. Each label has the form key=value.
func (fc *fakeCluster) addNode(name string, cpu int64, labels ...string) {
	n := &model.Node{
		Name: name, Labels: map[string]string{"host": name},
		Capacity: resource.List{resource.CPU: cpu * 1000, resource.Pods: 110},
	}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		n.Labels[key] = value
	}
	fc.setNode(n)
}

func (fc *fakeCluster) setNode(n *model.Node) {
	n.ConstraintsHash = computeDigest(fmt.Sprint(n.Labels))
	fc.nodes[n.Name] = n
	fc.engine.SetNode(n)
}

func (fc *fakeCluster) removeNode(name string) {
	delete(fc.nodes, name)
	fc.engine.RemoveNode(name)
	for _, p := range fc.listPods() {
		if p.Node == name {
			fc.removePod(p.UID)
		}
	}
}

type podOption func(*model.Pod)

// submitPods creates count pods in the application app, which is also their name prefix. By
// default, each pod requests one CPU and belongs to the user "ada".
func (fc *fakeCluster) submitPods(app, queue string, count int, options ...podOption) {
	for range count {
		p := &model.Pod{
			Request: newPodRequests(1), Labels: map[string]string{},
			Submission: model.Submission{App: app, Queue: queue, User: policy.User{Name: "ada"}},
		}
		for _, option := range options {
			option(p)
		}
		fc.createPod(app, p)
	}
}

func (fc *fakeCluster) createPod(prefix string, p *model.Pod) {
	fc.createdPodCount++
	name := fmt.Sprintf("%s-%04d", prefix, fc.createdPodCount)
	p.UID, p.CreatedAt = model.UID(name), fc.now.Truncate(time.Second)
	p.Namespace, p.Name = cmp.Or(p.Namespace, "work"), cmp.Or(p.Name, name)
	p.Signature = computeSignature(p)
	fc.setPod(p)
}

func (fc *fakeCluster) setPod(p *model.Pod) {
	fc.pods[p.UID] = p
	fc.engine.SetPod(p)
}

func (fc *fakeCluster) updatePod(uid model.UID, change func(*model.Pod)) {
	if old := fc.pods[uid]; old != nil {
		p := *old
		change(&p)
		fc.setPod(&p)
	}
}

func (fc *fakeCluster) removePod(uid model.UID) {
	fc.engine.RemovePod(uid)
	fc.inFlightBinds = slices.DeleteFunc(fc.inFlightBinds, func(d model.BindPod) bool { return d.Pod.UID == uid })
	delete(fc.pods, uid)
	delete(fc.pendingReasons, uid)
}

func withCPU(cpu int64) podOption     { return func(p *model.Pod) { p.Request = newPodRequests(cpu) } }
func withPriority(n int32) podOption  { return func(p *model.Pod) { p.Priority = n } }
func onNode(node string) podOption    { return func(p *model.Pod) { p.Node = node } }
func withLabel(k, v string) podOption { return func(p *model.Pod) { p.Labels[k] = v } }
func withOtherScheduler(node string) podOption {
	return func(p *model.Pod) { p.UsesOtherScheduler, p.Node = true, node }
}
func withDaemonSetNode(node string) podOption { return func(p *model.Pod) { p.RequiredNode = node } }
func withUser(name string, groups ...string) podOption {
	return func(p *model.Pod) { p.Submission.User = policy.User{Name: name, Groups: groups} }
}

func withDeviceClaim(count int64) podOption {
	return func(p *model.Pod) { p.Devices = resource.List{deviceResource: count} }
}

func withGangMembership(g *model.Gang, group string) podOption {
	return func(p *model.Pod) { p.Submission.Gang, p.TaskGroup = g, group }
}

// newGang returns a gang with one task group, "all", whose members each request cpu cores.
func newGang(members int, cpu int64) *model.Gang {
	return &model.Gang{
		Timeout: 15 * time.Minute,
		Groups:  []model.TaskGroup{{Name: "all", MinMember: members, Request: newPodRequests(cpu)}},
	}
}

// runUntilIdle schedules until the engine has no more work at the current time, and then checks
// the engine's consistency.
func (fc *fakeCluster) runUntilIdle() {
	fc.t.Helper()
	for round, emptyRoundCount := 0, 0; ; round++ {
		if round > 10_000 || emptyRoundCount > 100 {
			fc.t.Fatalf("the engine does not become idle")
		}
		out := fc.runScheduleCall(1 << 20)
		if out.HasMoreWork && len(out.Decisions) == 0 {
			emptyRoundCount++
		}
		if len(out.Decisions) == 0 && !out.HasMoreWork && (out.NextDeadline.IsZero() || out.NextDeadline.After(fc.now)) {
			break
		}
	}
	if violations := fc.engine.CheckConsistency(); len(violations) > 0 {
		fc.t.Fatalf("the engine is inconsistent: %v", violations)
	}
}

func (fc *fakeCluster) runScheduleCall(maxBinds int) model.ScheduleOutput {
	out := fc.engine.Schedule(maxBinds)
	fc.nextWakeTime = out.NextDeadline
	if fc.onDecisions != nil {
		fc.onDecisions(out.Decisions)
	}
	fc.decisionLog = append(fc.decisionLog, out.Decisions...)
	for _, bind := range filterDecisions[model.BindPod](out.Decisions) {
		if len(fc.pods[bind.Pod.UID].Devices) > 0 && !fc.constraints.podsWithReservedClaims[bind.Pod.UID] {
			fc.t.Fatalf("%s is bound, but its device claims are not reserved", bind.Pod)
		}
	}
	for _, d := range out.Decisions {
		fc.applyDecision(d)
	}
	return out
}

func (fc *fakeCluster) applyDecision(decision model.Decision) {
	model.DispatchDecisions(decisionWriter{fc, fc.shouldFailDecision != nil && fc.shouldFailDecision(decision)}, decision)
}

// decisionWriter applies one decision to a fakeCluster. If isFailed is true, the API server rejects the write.
type decisionWriter struct {
	*fakeCluster
	isFailed bool
}

func (w decisionWriter) HandleBindPod(d model.BindPod) {
	if w.isFailed {
		w.engine.HandleBindFailure(d.Pod.UID, "denied")
		return
	}
	delete(w.pendingReasons, d.Pod.UID)
	w.inFlightBinds = append(w.inFlightBinds, d)
	if !w.defersBinds {
		w.completeBinds(len(w.inFlightBinds))
	}
}

func (w decisionWriter) HandleSetPendingReason(d model.SetPendingReason) {
	w.conditionWriteCount++
	w.pendingReasons[d.Pod.UID] = d.Reason
	w.updatePod(d.Pod.UID, func(p *model.Pod) { p.NominatedNodeName = d.Reason.NominatedNodeName })
}

func (w decisionWriter) HandleFailPod(d model.FailPod) {
	w.failedPods[d.Pod.UID] = d
	w.removePod(d.Pod.UID)
}

func (w decisionWriter) HandleEvictPod(d model.EvictPod) {
	if w.isFailed {
		w.engine.HandleEvictionRejection(d.Pod.UID)
		return
	}
	w.terminatePod(d.Pod.UID)
	if d.GracePeriod > 0 {
		w.updatePod(d.Pod.UID, func(p *model.Pod) { p.DeletionTimestamp = w.now.Add(d.GracePeriod) })
	}
}

func (w decisionWriter) HandleExpirePod(d model.ExpirePod) {
	w.terminatePod(d.Pod.UID)
}

func (w decisionWriter) HandleDeleteExpiredPod(d model.DeleteExpiredPod) {
	w.terminatePod(d.Pod.UID)
}

func (w decisionWriter) HandleDeletePlaceholder(d model.DeletePlaceholder) {
	w.terminatePod(d.Pod.UID)
}

func (w decisionWriter) HandleCreatePlaceholder(d model.CreatePlaceholder) {
	if w.isFailed {
		w.engine.HandlePlaceholderRejection(d.UniqueAppID, "over quota")
		return
	}
	group := d.Gang.Groups[slices.IndexFunc(d.Gang.Groups, func(g model.TaskGroup) bool { return g.Name == d.TaskGroup })]
	p := &model.Pod{Name: d.Name, Request: group.Request, TaskGroup: group.Name, IsPlaceholder: true}
	if templatePod := w.pods[d.TemplatePod.UID]; templatePod != nil {
		p.Request = templatePod.Request
	}
	if owner := w.pods[d.Owner.UID]; owner != nil {
		p.Submission, p.Priority, p.Namespace = owner.Submission, owner.Priority, owner.Namespace
		p.Submission.Gang = d.Gang
		w.createPod("placeholder", p)
	}
}

// The fake cluster stores no binding records or Events, and does not revert resizes.

func (decisionWriter) HandleRecordRunTimeLimit(model.RecordRunTimeLimit) {}
func (decisionWriter) HandleRecordBinding(model.RecordBinding)           {}
func (decisionWriter) HandleRevertResize(model.RevertResize)             {}
func (decisionWriter) HandleRecordEvent(model.RecordEvent)               {}

// completeBinds completes the count oldest in-flight binds.
func (fc *fakeCluster) completeBinds(count int) {
	binds := fc.inFlightBinds[:count]
	fc.inFlightBinds = fc.inFlightBinds[count:]
	for _, d := range binds {
		fc.updatePod(d.Pod.UID, func(p *model.Pod) {
			p.Node, p.NominatedNodeName, p.OriginatorUID, p.BoundAt = d.Node, "", d.OriginatorUID, fc.now
			p.RecordedLenders = d.Lenders
		})
	}
}

// markPodSucceeded removes p from the engine's pods and records it as a succeeded gang member, which
// persists across restarts.
func (fc *fakeCluster) markPodSucceeded(p *model.Pod) {
	s := &model.SucceededMember{
		UID: p.UID, Namespace: p.Namespace, App: p.Submission.App, Owner: p.Owner, TaskGroup: p.TaskGroup,
		CreatedAt: p.CreatedAt, FinishedAt: fc.now,
	}
	fc.succeededPods = append(fc.succeededPods, s)
	fc.engine.SetSucceededMember(s)
	fc.removePod(p.UID)
}

func (fc *fakeCluster) terminatePod(uid model.UID) {
	// Complete any in-flight bind of the pod first: a deletion is never applied before the bind.
	fc.completeBinds(slices.IndexFunc(fc.inFlightBinds, func(d model.BindPod) bool { return d.Pod.UID == uid }) + 1)
	if p := fc.pods[uid]; p != nil && p.Node == "" {
		fc.removePod(uid)
	}
	fc.updatePod(uid, func(p *model.Pod) {
		if !p.IsTerminating {
			p.IsTerminating, p.DeletionTimestamp = true, fc.now.Add(max(defaultGracePeriod, p.GracePeriod))
		}
	})
}

const defaultGracePeriod = 30 * time.Second

// deleteTerminatingPods removes all terminating pods, as if their grace periods had ended, and
// schedules until idle. It returns the removed pods.
func (fc *fakeCluster) deleteTerminatingPods() []*model.Pod {
	deletedPods := slices.DeleteFunc(fc.listPods(), func(p *model.Pod) bool { return !p.IsTerminating })
	for _, p := range deletedPods {
		fc.removePod(p.UID)
	}
	fc.runUntilIdle()
	return deletedPods
}

// advanceTime advances the virtual clock by d, scheduling at each of the engine's deadlines.
func (fc *fakeCluster) advanceTime(d time.Duration) {
	fc.t.Helper()
	end := fc.now.Add(d)
	for fc.runUntilIdle(); fc.now.Before(end); fc.runUntilIdle() {
		fc.now = collections.EarliestTime(end, fc.nextWakeTime)
		fc.engine.SetTime(fc.now)
	}
}

// finishPods removes the count oldest running pods with the given prefix, and advances the time by
// one second.
func (fc *fakeCluster) finishPods(prefix string, count int) {
	fc.t.Helper()
	for _, p := range fc.listRunningPods(prefix)[:count] {
		fc.removePod(p.UID)
	}
	fc.advanceTime(time.Second)
}

func (fc *fakeCluster) listPodsByPrefix(prefix string) []*model.Pod {
	return slices.DeleteFunc(fc.listPods(), func(p *model.Pod) bool { return !strings.HasPrefix(string(p.UID), prefix+"-") })
}

func (fc *fakeCluster) listRunningPods(prefix string) []*model.Pod {
	return slices.DeleteFunc(fc.listPodsByPrefix(prefix), func(p *model.Pod) bool { return p.Node == "" || p.IsTerminating })
}

// expectRunningPodCounts checks the number of running pods for each name prefix in expected, which has the
// form "a=2 b=0".
func (fc *fakeCluster) expectRunningPodCounts(expected string) {
	fc.t.Helper()
	var actual []string
	for field := range strings.FieldsSeq(expected) {
		prefix, _, _ := strings.Cut(field, "=")
		actual = append(actual, fmt.Sprintf("%s=%d", prefix, len(fc.listRunningPods(prefix))))
	}
	if actual := strings.Join(actual, " "); actual != expected {
		fc.t.Fatalf("running: %s, expected %s", actual, expected)
	}
}

// expectAssignedNodes checks the nodes of the running pods with the given prefix. expected must be sorted.
func (fc *fakeCluster) expectAssignedNodes(prefix string, expected ...string) {
	fc.t.Helper()
	var actual []string
	for _, p := range fc.listRunningPods(prefix) {
		actual = append(actual, p.Node)
	}
	slices.Sort(actual)
	if !slices.Equal(actual, expected) {
		fc.t.Fatalf("%s runs on %v, expected %v", prefix, actual, expected)
	}
}

// expectPendingReason checks that exactly count pods with the given prefix have a pending reason with
// cause and a message that contains text.
func (fc *fakeCluster) expectPendingReason(prefix string, count int, cause model.PendingCause, text string) {
	fc.t.Helper()
	var reasons []string
	actual := 0
	for _, p := range fc.listPodsByPrefix(prefix) {
		if r := fc.pendingReasons[p.UID]; r != nil {
			reasons = append(reasons, fmt.Sprintf("%s: %s", r.Cause, r))
			if r.Cause == cause && strings.Contains(r.String(), text) {
				actual++
			}
		}
	}
	if actual != count {
		fc.t.Fatalf("%d pods of %s have the reason %s %q, expected %d; all reasons:\n%s",
			actual, prefix, cause, text, count, strings.Join(reasons, "\n"))
	}
}

func filterDecisions[D model.Decision](decisions []model.Decision) []D {
	var found []D
	for _, decision := range decisions {
		if d, ok := decision.(D); ok {
			found = append(found, d)
		}
	}
	return found
}

// newPartition returns a policy in which any user may submit to the queue that the pod requests.
func newPartition(children ...*policy.Queue) *policy.Partition {
	root := newQueue("root", withChildren(children...))
	root.IsParent, root.SubmitACL = true, policy.ACL{AllowsAll: true}
	return &policy.Partition{
		Root: root, Rules: []policy.PlacementRule{{Kind: policy.ProvidedRule}}, IsPreemptionEnabled: true,
		NodeOrder: policy.NodeOrderLeastLoaded,
	}
}

type queueOption func(*policy.Queue)

func newQueue(name string, options ...queueOption) *policy.Queue {
	q := &policy.Queue{Name: name, Properties: policy.DefaultProperties()}
	for _, set := range options {
		set(q)
	}
	return q
}

func withChildren(children ...*policy.Queue) queueOption {
	return func(q *policy.Queue) { q.IsParent, q.Children = true, children }
}
func withMaxCPU(cpu int64) queueOption {
	return func(q *policy.Queue) { q.MaxResources = newCPUList(cpu) }
}
func withGuaranteedCPU(cpu int64) queueOption {
	return func(q *policy.Queue) { q.GuaranteedResources = newCPUList(cpu) }
}
func withProperties(set func(*policy.Properties)) queueOption {
	return func(q *policy.Queue) { set(&q.Properties) }
}
