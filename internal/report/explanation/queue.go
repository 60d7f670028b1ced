package explanation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

// ExplainQueueMismatch returns a sentence, with a leading space, that explains why pod is not in
// the queue that it requests, or "" if no explanation is needed. app is nil for a pod that is in
// no queue.
func ExplainQueueMismatch(view *model.View, app *model.AppView, pod *model.Pod) string {
	s := &pod.Submission
	if s.Queue == "" || app != nil && policy.MatchesRequestedQueue(app.Queue, s.Queue) {
		return ""
	}
	t, requested := newQueueTree(view), fmt.Sprintf("%.200s", strings.ToLower(s.Queue))
	selected, err := view.Policy.SelectQueue(t, policy.Submission{
		User: s.User, Queue: s.Queue, Namespace: pod.Namespace, NamespaceParent: s.NamespaceParent,
	})
	isGranted := err == nil && policy.MatchesRequestedQueue(selected.Path, s.Queue)
	// With a generated application ID, the placement rules select the queue for each pod
	// separately.
	joinedExistingApp := app != nil && !s.HasGeneratedID && pod.UID != app.Originator.UID
	switch {
	case isGranted && joinedExistingApp:
		return fmt.Sprintf(
			" It asks for queue %s, but the first pod of application %s decides the queue; with an application id of its own it would be placed anew.",
			requested, app.ID,
		)
	case isGranted && app != nil:
		return fmt.Sprintf(
			" It asks for queue %s, and a new application would go there; this one was placed earlier, and stays in %s.",
			requested, app.Queue,
		)
	case isGranted:
		return ""
	}
	text, q := " It asks for queue "+requested, t.findQueue(s.Queue)
	suggestion := FindClosestQueue(apiv1.NormalizeQueuePath(requested), t.listLeafPaths())
	switch {
	case q == nil && suggestion != "":
		text += fmt.Sprintf(", which does not exist (did you mean %s?)", suggestion)
	case app == nil:
		return "" // the rejection message already gives the reason
	case q == nil:
		text += ", which does not exist"
	default:
		text += t.describeRejection(q, s.User)
	}
	switch {
	case app == nil:
		return text + "."
	case joinedExistingApp && selected.Path != app.Queue:
		return text + fmt.Sprintf(". It is in %s with the first pod of application %s.", app.Queue, app.ID)
	}
	return text + fmt.Sprintf(". The placement rules chose %s.", app.Queue)
}

// FindClosestQueue returns the entry of paths that is the most likely correction of the unknown
// path, or "".
func FindClosestQueue(path string, paths []string) string {
	suffix := strings.TrimPrefix(path, policy.RootQueue)
	if i := slices.IndexFunc(paths, func(candidate string) bool { return strings.HasSuffix(candidate, suffix) }); i >= 0 {
		return paths[i]
	}
	suggestion, _ := config.FindClosestMatch(path, paths)
	return suggestion
}

// queueTree implements policy.Tree for the queues of a model.View.
type queueTree struct {
	policy *policy.Partition
	queues map[string]*model.QueueView
	// specs holds the queues that the queue file lists, by path.
	specs map[string]*policy.Queue
}

func newQueueTree(view *model.View) queueTree {
	t := queueTree{view.Policy, map[string]*model.QueueView{}, map[string]*policy.Queue{}}
	for q := range aggregate.WalkQueues(view.Root) {
		t.queues[q.Path] = q
	}
	t.indexSpecs(policy.RootQueue, view.Policy.Root)
	return t
}

// indexSpecs adds spec, the configured queue at path, and its descendants to t.specs.
func (t queueTree) indexSpecs(path string, spec *policy.Queue) {
	t.specs[path] = spec
	for _, child := range spec.Children {
		t.indexSpecs(path+"."+child.Name, child)
	}
}

func (t queueTree) Lookup(path string) (policy.QueueState, bool) {
	q := t.queues[path]
	if q == nil {
		return policy.QueueState{}, false
	}
	return policy.QueueState{IsLeaf: q.IsLeaf, IsDraining: q.IsDraining, Spec: t.specs[path]}, true
}

// findQueue returns the queue named requested, or nil. A short name is resolved under root or, if
// a "provided" placement rule has a parent rule, against all leaf queues.
func (t queueTree) findQueue(requested string) *model.QueueView {
	if q := t.queues[apiv1.NormalizeQueuePath(requested)]; q != nil {
		return q
	}
	if slices.ContainsFunc(t.policy.Rules, func(r policy.PlacementRule) bool { return r.Kind == policy.ProvidedRule && r.Parent != nil }) {
		for _, path := range t.listLeafPaths() {
			if policy.MatchesRequestedQueue(path, requested) {
				return t.queues[path]
			}
		}
	}
	return nil
}

func (t queueTree) listLeafPaths() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.queues)), func(path string) bool { return !t.queues[path].IsLeaf })
}

// describeRejection returns a clause that states why the placement rules do not select q for user,
// or "" if none of the common causes applies.
func (t queueTree) describeRejection(q *model.QueueView, user policy.User) string {
	switch {
	case !slices.ContainsFunc(t.policy.Rules, func(r policy.PlacementRule) bool { return r.Kind == policy.ProvidedRule }):
		return `, but only the placement rule "provided" reads that, and the queue file has none`
	case !q.IsLeaf:
		return ", which is a parent and holds no pods"
	case q.IsDraining:
		return ", which is draining"
	case !policy.AllowsSubmission(t, q.Path, user):
		return ", whose ACLs do not admit user " + user.Name
	}
	return ""
}
