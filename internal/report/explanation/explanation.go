// Package explanation builds the user-facing explanation of a pod's scheduling state. The engine's
// model.Reason gives the cause; this package adds the consumers of the contended resource, the
// queue position, the preemption status and the remedies. Start at ExplainPod.
package explanation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/report/recommendation"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
	"github.com/narwhal-scheduler/narwhal/internal/report/termination"
)

// maxListItems is the maximum length of each list in an explanation.
const maxListItems = 5

// explainer holds the inputs for explaining one pending pod.
type explainer struct {
	view   *model.View
	app    *model.AppView
	pod    *model.PodView
	reason *model.Reason
	// status is nil if the pod is not in the scheduling queue.
	status         *model.PendingStatus
	recommendEdits func(recommendation.Request) (*recommendation.Recommendation, error)
}

// Sources provides the data for an explanation that a model.View does not contain.
type Sources struct {
	// PendingStatus is Engine.PendingStatus. It is called only for a pending pod.
	PendingStatus func(model.UID) (*model.PendingStatus, error)
	// RecommendEdits and Terminations may be nil.
	RecommendEdits func(recommendation.Request) (*recommendation.Recommendation, error)
	Terminations   *termination.History
}

// ExplainPod explains the pod ref. It returns nil, nil if the pod is neither in view nor in
// sources.Terminations.
func ExplainPod(view *model.View, ref apiv1.PodRef, sources Sources) (*apiv1.Why, error) {
	if i := slices.IndexFunc(view.UnadmittedPods, newPodRefMatcher(ref)); i >= 0 {
		return explainUnadmittedPod(view, view.UnadmittedPods[i]), nil
	}
	app, pod := findPod(view, ref)
	if pod == nil {
		return explainTerminatedPod(view, sources.Terminations.FindPod(ref.Namespace, ref.Name)), nil
	}
	result := &apiv1.Why{Time: view.Time, Pod: render.NewPod(pod)}
	if app == nil {
		result.Summary = fmt.Sprintf("Another scheduler put the pod on node %s. It takes room there, but is in no queue.",
			pod.AssignedNode)
		return result, nil
	}
	result.Queue, result.PlacementRule, result.User = app.Queue, app.PlacementRule, app.User.Name
	if pod.TaskGroup != "" || pod.Submission.Gang != nil { // a non-member only shares the gang's application ID
		result.Gang = render.NewGang(app.Gang)
	}
	switch {
	case pod.IsEvicted:
		result.Summary = describeEviction(pod.AssignedNode, sources.Terminations.EvictionMessage(pod.UID))
	case pod.IsExpired:
		result.Summary = describeExpiry(pod)
	case pod.IsTerminating && sources.Terminations.EvictionMessage(pod.UID) != "":
		result.Pod.IsEvicted = true
		result.Summary = describeEviction(pod.AssignedNode, sources.Terminations.EvictionMessage(pod.UID))
	case pod.IsTerminating:
		result.Summary = fmt.Sprintf("The pod is being deleted from node %s.", pod.AssignedNode)
	case pod.Node != "":
		result.Summary = fmt.Sprintf("The pod is on node %s, and waits for nothing from the scheduler.", pod.Node)
	case pod.AssignedNode != "":
		result.Summary = fmt.Sprintf(
			"The pod is being bound to node %s, which includes provisioning its volumes and devices.", pod.AssignedNode,
		)
	default:
		status, err := sources.PendingStatus(pod.UID)
		if err != nil {
			return nil, err
		}
		(&explainer{view, app, pod, pod.Reason, status, sources.RecommendEdits}).explainPendingPod(result)
	}
	result.Summary += ExplainQueueMismatch(view, app, pod.Pod)
	return result, nil
}

func newPodRefMatcher(ref apiv1.PodRef) func(*model.PodView) bool {
	return func(pod *model.PodView) bool { return render.NewPodRef(pod.PodRef) == ref }
}

// findPod returns the pod ref and its application. The application is nil for another scheduler's
// pod, and both are nil if view does not contain the pod.

func findPod(view *model.View, ref apiv1.PodRef) (*model.AppView, *model.PodView) {
	for _, app := range view.Apps {
		if i := slices.IndexFunc(app.Pods, newPodRefMatcher(ref)); i >= 0 {
			return app, app.Pods[i]
		}
	}
	for _, node := range view.Nodes {
		if i := slices.IndexFunc(node.Pods, newPodRefMatcher(ref)); i >= 0 {
			return nil, node.Pods[i]
		}
	}
	return nil, nil
}

func explainUnadmittedPod(view *model.View, pod *model.PodView) *apiv1.Why {
	result := &apiv1.Why{Time: view.Time, Pod: render.NewPod(pod), User: pod.Submission.User.Name}
	result.Summary = ensureTrailingPeriod(pod.Reason.String()) + " The pod is in no queue." + ExplainQueueMismatch(view, nil, pod.Pod)
	if pod.Reason.Cause == apiv1.CauseGated {
		result.Remedies = []string{schedulingGatesRemedy}
		return result
	}
	if pod.Reason.Cause == model.CauseWaitingForGroups {
		result.Remedies = []string{"Wait: the lookup of its user's groups is tried again by itself. If this lasts, repair the directory that usergroupresolver names."}
		return result
	}
	if pod.Submission.GangLookupError != "" {
		result.Remedies = []string{"Create the PodGroup in the pod's namespace or, if it cannot be read, let the scheduler's account list and watch that kind. The pod then goes on by itself."}
		return result
	}
	if g := pod.Submission.Gang; g != nil && g.InvalidReason != "" && pod.Reason.Cause != model.CauseRejected {
		result.Remedies = []string{invalidGangRemedy}
		return result
	}
	result.Remedies = []string{
		"Change the queue file so that a queue accepts it. It is placed anew at each reload.",
		"Correct what the message names in its controller's pod template, or in the pod's own labels.",
	}
	return result
}

const invalidGangRemedy = "Correct the field that the message names, in the PodGroup or in the pods."

func (ex *explainer) explainPendingPod(result *apiv1.Why) {
	if ex.status != nil {
		result.QueuePosition = ex.describeQueuePosition()
	}
	if ex.reason == nil {
		result.Summary = "Nothing is known to be in the pod's way: it waits for its turn."
		return
	}
	if ex.status != nil && ex.status.Limit != nil && ex.reason.Limit != nil {
		current := *ex.reason
		current.Limit = ex.status.Limit
		ex.reason, result.Pod.Reason = &current, render.NewReason(&current, ex.pod.ReasonSince)
	}
	result.Summary, result.Preemption = ex.reason.String(), ex.explainPreemption()
	for _, limit := range ex.listOtherExceededLimits() {
		result.OtherReasons = append(result.OtherReasons, *render.NewReason(limit, time.Time{}))
	}
	isGangPending := result.Gang != nil && result.Gang.Phase == model.GangWaiting
	waitsForMembers := isGangPending && ex.reason.Cause == model.CauseWaitingForGang && result.Gang.WaitsForAllMembers
	switch {
	case isGangPending && result.Gang.InvalidReason != "":
		result.Remedies = []string{invalidGangRemedy}
	case waitsForMembers && hasMissingMembers(result.Gang):
		result.Remedies = []string{"Create the missing members or lift their scheduling gates, or lower the gang's minimum."}
	case ex.reason.Limit != nil:
		result.ResourceUsage = ex.listQuotaConsumers()
		ex.addLimitRemedies(result)
		if creator := ex.pod.Submission.User.Name; ex.reason.Limit.Subject != "" && creator != ex.app.User.Name {
			result.Remedies = append(
				result.Remedies,
				fmt.Sprintf(
					"Give it an application id of its own: user %s created it, but all of application %s counts against user %s.",
					creator, ex.app.ID, ex.app.User.Name,
				),
			)
		}
	case ex.status != nil && (ex.reason.Cause == model.CauseUnschedulable || ex.reason.Cause == model.CauseRequiredNodeUnavailable):
		result.ResourceUsage, result.Remedies = ex.analyzeFeasibleNodes()
	default:
		result.Remedies = []string{defaultRemedyByCause[ex.reason.Cause]}
	}
	ex.explainReservations(result)
	if g := ex.app.Gang; g != nil && g.Phase == model.GangWaiting && !g.Deadline.IsZero() && g.Style == policy.GangStyleSoft {
		result.Remedies = append(
			result.Remedies,
			fmt.Sprintf(
				"Wait: in %s the gang times out, and its pods are tried one by one. A Hard gang would fail instead, and one of style Wait stay whole.",
				ex.computeTimeUntil(g.Deadline),
			),
		)
	}
}

// formatRequiredAction returns a sentence that names the change without which the pod cannot
// start. For a gang, the sentence refers to the whole gang, because a member may still start
// individually after the gang times out.
func (ex *explainer) formatRequiredAction(format string, args ...any) string {
	subject := "it"
	if ex.reason.GangSize > 0 {
		subject = "the whole gang"
	}
	return fmt.Sprintf("Nothing will start %s short of %s.", subject, fmt.Sprintf(format, args...))
}

var defaultRemedyByCause = map[model.PendingCause]string{
	model.CauseUnsatisfiable:           "Nothing but a pod with another spec will start: correct what the message names.",
	model.CauseWaitingForGang:          "The pod starts with its gang. Ask about the other members to see what keeps them.",
	model.CauseWaitingForClaim:         "Create or bind the claim that the message names.",
	model.CauseWaitingForVictims:       "Wait: it starts when the pods that are making way have ended.",
	model.CauseBackingOff:              "Wait: it is tried again by itself.",
	model.CauseUnschedulable:           "Add a node, or wait for pods to end.",
	model.CauseRequiredNodeUnavailable: "Wait for pods on its node to end.",
}

func hasMissingMembers(gang *apiv1.Gang) bool {
	return slices.ContainsFunc(gang.TaskGroups, func(g apiv1.TaskGroup) bool { return g.MemberCount+g.SucceededCount < g.MinMember })
}

func (ex *explainer) describeQueuePosition() *apiv1.Line {
	s := ex.status
	position := &apiv1.Line{
		Position: s.QueuePosition, QueueLength: s.QueueLength, QueuesAhead: s.QueuesAhead[:min(len(s.QueuesAhead), maxListItems)],
	}
	position.Message = fmt.Sprintf("Number %d of %d waiting in queue %s.", s.QueuePosition, s.QueueLength, ex.app.Queue)
	if ahead := strings.Join(position.QueuesAhead, ", "); len(s.QueuesAhead) > maxListItems {
		position.Message += fmt.Sprintf(" Served before that queue: %s and %d more.", ahead, len(s.QueuesAhead)-maxListItems)
	} else if ahead != "" {
		position.Message += fmt.Sprintf(" Served before that queue: %s.", ahead)
	}
	return position
}

// computeTimeUntil returns the time remaining until t, rounded to seconds and at least one second.

func (ex *explainer) computeTimeUntil(t time.Time) time.Duration {
	// Prefer the time of the status query, because an idle scheduler's view can be much older.
	now := ex.view.Time
	if ex.status != nil {
		now = ex.status.Time
	}
	return max(t.Sub(now).Round(time.Second), time.Second)
}

func (ex *explainer) explainPreemption() *apiv1.Preemption {
	switch {
	case ex.reason.Cause == model.CauseWaitingForVictims || ex.app.Gang != nil && ex.app.Gang.Phase == model.GangPreempting:
		return &apiv1.Preemption{IsPossible: true, Message: "Under way: the room is found, and the pods in it are leaving."}
	case ex.status == nil || ex.reason.Cause == model.CauseWaitingForGang || ex.reason.Cause == model.CauseBackingOff:
		return nil
	case ex.reason.NeverFits || ex.reason.Cause == model.CauseWaitingForClaim:
		return &apiv1.Preemption{Message: "No: it would not start even if every other pod left."}
	case ex.reason.Limit != nil && (ex.reason.Limit.Subject != "" || ex.reason.Limit.Resource == ""):
		return &apiv1.Preemption{Message: "No: no pod is evicted to make room under maxapplications or the limit of a user or group."}
	}
	p, queue := &apiv1.Preemption{}, ex.app.Queue
	switch ex.status.PreemptionEligibility {
	case model.PreemptsOnRequiredNode:
		p.Message = "No: a DaemonSet's pod evicts pods of lower priority from its node, and those of equal priority in their first minute, but that would not start it."
	case model.PreemptionDisabled:
		p.Message = "No: the queue file turns preemption off (preemption.enabled)."
	case model.PreemptionPolicyNever:
		p.Message = "No: its preemptionPolicy, or that of a member of its gang, is Never."
	case model.AlreadyPreempted:
		p.Message = "No: pods have been evicted for it, and then its binds kept failing."
	case model.NoGuarantee:
		p.Message = fmt.Sprintf(
			"No: only a queue below its guarantee preempts, and %s has none for what the pod requests (resources.guaranteed).",
			queue,
		)
	case model.ExceedsGuarantee:
		p.Message = fmt.Sprintf("No: with %s more, queue %s would be above the guarantee that covers it.",
			withoutPodCount(ex.status.RequiredQuota), queue)
	case model.BlockedByLimitOrFence:
		p.Message = fmt.Sprintf("No: a limit or a preemption fence keeps queue %s from taking room from other queues.", queue)
	case model.NoLowerPriorityPods:
		p.Message = fmt.Sprintf(
			"No: no guarantee lets it take room from other queues, and no pod of lower priority runs in queue %s (preemption.within).",
			queue,
		)
	case model.VictimsBelowMinRunTime:
		p.IsPossible = true
		p.Message = "Later: the pods that it may evict have not run for their queue's minimum yet (preemption.minruntime). It is tried again when one has."
	case model.NoVictims:
		p.Message = "No: every running pod is protected by its queue's guarantee, its priority or a preemption policy, or belongs to a DaemonSet or another scheduler."
	case model.PreemptionDelayPending:
		p.IsPossible, p.ScheduledAt = true, ex.status.PreemptAt
		p.Message = fmt.Sprintf(
			"Perhaps: its queue's guarantee or its priority lets it preempt, and some pods can be evicted. Victims are sought in %s (preemption.delay).",
			ex.computeTimeUntil(p.ScheduledAt),
		)
	case model.InsufficientVictims:
		p.Message = "Not now: its queue's guarantee or its priority lets it preempt, but the pods that can be evicted would not make enough room. It is tried again as the cluster changes."
	}
	return p
}
