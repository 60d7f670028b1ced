package narwhalapi

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
	"github.com/narwhal-scheduler/narwhal/internal/report/termination"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// These values of the state parameter select several application states at once.
const (
	stateActive     model.AppState = "Active"
	stateTerminated model.AppState = "Ended"
	statePending    model.AppState = "Waiting"
)

// podCounter counts placed and pending pods, and groups the pending ones by cause.
type podCounter struct {
	apiv1.PodCounts
	causes []apiv1.Waiting
}

func (c *podCounter) addPods(pods []*model.PodView) {
	for _, pod := range pods {
		if pod.AssignedNode != "" {
			c.PlacedCount++
			continue
		}
		c.PendingCount++
		cause := getPendingCause(pod)
		i := slices.IndexFunc(c.causes, func(w apiv1.Waiting) bool { return w.Cause == cause })
		if i < 0 {
			i, c.causes = len(c.causes), append(c.causes, apiv1.Waiting{Cause: cause})
		}
		w := &c.causes[i]
		w.PodCount++
		if w.PodCount == 1 || pod.CreatedAt.Before(w.OldestCreatedAt) {
			w.OldestPod, w.OldestCreatedAt = render.NewPodRef(pod.PodRef), pod.CreatedAt
		}
	}
}

// listCauses sorts the causes by descending pod count and returns them.
func (c *podCounter) listCauses() []apiv1.Waiting {
	slices.SortFunc(c.causes, func(a, b apiv1.Waiting) int { return cmp.Or(b.PodCount-a.PodCount, cmp.Compare(a.Cause, b.Cause)) })
	return c.causes
}

func getPendingCause(pod *model.PodView) model.PendingCause {
	if pod.Reason == nil {
		return apiv1.CauseQueued
	}
	return pod.Reason.Cause
}

func (s *server) handleApplications(r *http.Request, view *model.View) (apiv1.Page[apiv1.Application], error) {
	state, err := parseEnumParam(r, "state", stateActive, statePending, stateTerminated,
		model.AppNew, model.AppAccepted, model.AppRunning, model.AppCompleting,
		model.AppCompleted, model.AppResuming, model.AppFailing, model.AppFailed, model.AppRejected)
	if err != nil {
		return apiv1.Page[apiv1.Application]{}, err
	}
	queue, user, group, cause := parseQueueParam(r), getQueryParam(r, "user"), getQueryParam(r, "group"), getQueryParam(r, "cause")
	isPendingForCause := func(pod *model.PodView) bool {
		return pod.AssignedNode == "" && (cause == "" || strings.EqualFold(cause, string(getPendingCause(pod))))
	}
	matchesSearch := s.newAppMatcher(r)
	requiresPendingPod := state == statePending || cause != ""
	listed := slices.DeleteFunc(slices.Concat(view.Apps, view.TerminatedApps), func(app *model.AppView) bool {
		if !isInState(app, state) || requiresPendingPod && !slices.ContainsFunc(app.Pods, isPendingForCause) {
			return true
		}
		matchesUser := user == "" || app.User.Name == user
		matchesGroup := group == "" || app.Group == group
		return !isInSubtree(app.Queue, queue) || !matchesUser || !matchesGroup || !matchesSearch(app)
	})
	return paginateItems(r, listed, computeNewestFirstKey, s.newApplication)
}

// newAppMatcher returns a predicate for the search parameter of r. It matches an application's own
// fields, and the pod and workload names of its active and terminated pods.
func (s *server) newAppMatcher(r *http.Request) func(*model.AppView) bool {
	matches, terminated := newSearchMatcher(r), map[string][]*termination.Pod{}
	if getQueryParam(r, "search") != "" {
		for _, pod := range s.Terminations.FilterPods(func(pod *termination.Pod) bool { return matches(pod.Name, pod.OwnerName) }) {
			terminated[pod.App] = append(terminated[pod.App], pod)
		}
	}
	return func(app *model.AppView) bool {
		return matches(app.ID, app.Namespace, app.Queue, app.User.Name) ||
			slices.ContainsFunc(app.Pods, func(pod *model.PodView) bool { return matches(pod.Name, pod.OwnerName) }) ||
			terminated[app.ID] != nil && slices.ContainsFunc(terminated[app.ID], s.Terminations.NewAppMatcher(app))
	}
}

func isInState(app *model.AppView, state model.AppState) bool {
	switch state {
	case "":
		return true
	case stateActive, statePending, stateTerminated:
		return aggregate.IsTerminalState(app.State) == (state == stateTerminated)
	}
	return app.State == state
}

func computeNewestFirstKey(app *model.AppView) sortKey {
	// Submitted has a resolution of one second, within which an ID can be reused.
	return sortKey{-app.SubmittedAt.Unix(), app.ID + "\x00" + string(app.Originator.UID) + "\x00" + computeRecordID(app)}
}

// computeRecordID returns a string that distinguishes app from other terminated applications with
// the same ID, or "" if app is active.
func computeRecordID(app *model.AppView) string {
	if !aggregate.IsTerminalState(app.State) {
		return ""
	}
	return strconv.FormatInt(app.StateHistory[len(app.StateHistory)-1].Time.UnixNano(), 36) + "-" + string(app.Originator.UID)
}

func (s *server) newApplication(app *model.AppView) apiv1.Application {
	var pods podCounter
	pods.addPods(app.Pods)
	a := apiv1.Application{
		ID: app.ID, Namespace: app.Namespace, Queue: app.Queue, PlacementRule: app.PlacementRule, User: app.User.Name, Group: app.Group,
		State: app.State, SubmittedAt: app.SubmittedAt, RejectionMessage: app.RejectionMessage, AllocatedResources: app.AllocatedResources, PendingResources: app.PendingResources,
		Pods: pods.PodCounts, PendingByCause: pods.listCauses(), RecordID: computeRecordID(app),
	}
	outcomes := s.Terminations.CountOutcomes(app)
	a.PodCountsByOutcome, a.IsUnsuccessful = outcomes.ByOutcome, outcomes.IsUnsuccessful
	if aggregate.IsTerminalState(app.State) {
		a.TerminatedAt = app.StateHistory[len(app.StateHistory)-1].Time
	}
	if app.Gang != nil {
		a.GangPhase = app.Gang.Phase
		if app.State == model.AppFailing || app.State == model.AppFailed {
			a.FailureMessage = app.Gang.FailureMessage
		}
	}
	return a
}

// handleApplication returns the application with the requested ID and record. Without a record, it
// prefers the active application, and then the most recently terminated one.
func (s *server) handleApplication(r *http.Request, view *model.View) (apiv1.ApplicationDetail, error) {
	id, record := getQueryParam(r, "id"), getQueryParam(r, "record")
	if id == "" {
		return apiv1.ApplicationDetail{}, httpserver.NewStatusError(http.StatusBadRequest, "Name the application with the parameter id")
	}
	estimate, err := parseEnumParam(r, "estimate", "true", "false")
	if err != nil {
		return apiv1.ApplicationDetail{}, err
	}
	for _, app := range slices.Backward(slices.Concat(view.TerminatedApps, view.Apps)) {
		if app.ID != id || record != "" && computeRecordID(app) != record {
			continue
		}
		pods, terminated, err := s.paginateAppPods(r, app)
		detail := apiv1.ApplicationDetail{
			Application: s.newApplication(app), Gang: render.NewGang(app.Gang), Pods: pods, TerminatedPods: terminated,
		}
		for _, t := range app.StateHistory {
			detail.History = append(detail.History, apiv1.Transition(t))
		}
		if err == nil && estimate != "false" {
			detail.Estimate, err = s.estimateAppStart(r.Context(), app)
		}
		return detail, err
	}
	return apiv1.ApplicationDetail{}, httpserver.NewStatusError(http.StatusNotFound, "There is no application %.200q", id)
}

// terminatedPodPageSize is the page size of ApplicationDetail.TerminatedPods.
const terminatedPodPageSize = "10"

// paginateAppPods returns the requested page of the pods of app, and the first page of its
// terminated pods. The requested page has terminated pods if the state parameter is
// apiv1.PodTerminated, and active pods otherwise.
func (s *server) paginateAppPods(r *http.Request, app *model.AppView) (pods, terminated apiv1.Page[apiv1.Pod], err error) {
	matches, belongsToApp := newSearchMatcher(r), s.Terminations.NewAppMatcher(app)
	terminatedPods := s.Terminations.FilterPods(func(pod *termination.Pod) bool {
		return belongsToApp(pod) && matches(pod.Name, pod.OwnerName)
	})
	firstPageRequest := &http.Request{URL: &url.URL{RawQuery: "limit=" + terminatedPodPageSize}}
	terminated, err = paginateItems(firstPageRequest, terminatedPods, computeFailedFirstKey, render.NewTerminatedPod)
	if err != nil {
		return pods, terminated, err
	}
	if strings.EqualFold(getQueryParam(r, "state"), string(apiv1.PodTerminated)) {
		pods, err = paginateItems(r, terminatedPods, computeFailedFirstKey, render.NewTerminatedPod)
	} else {
		pods, err = paginatePods(r, filterItems(app.Pods, func(pod *model.PodView) bool { return matches(pod.Name, pod.OwnerName) }))
	}
	return pods, terminated, err
}

// computeFailedFirstKey sorts failed pods before the others, and each group by descending termination
// time.
func computeFailedFirstKey(pod *termination.Pod) sortKey {
	rank := -pod.TerminatedAt.Unix()
	if !pod.Outcome.IsFailure() {
		rank += 1 << 40
	}
	return sortKey{rank, pod.Name + "\x00" + string(pod.UID)}
}

func paginatePods(r *http.Request, pods []*model.PodView) (apiv1.Page[apiv1.Pod], error) {
	state, err := parseEnumParam(r, "state", apiv1.PodPending, apiv1.PodPlaced, apiv1.PodReleasing, apiv1.PodForeign)
	if err != nil {
		return apiv1.Page[apiv1.Pod]{}, err
	}
	pods = filterItems(pods, func(pod *model.PodView) bool { return state == "" || render.ComputePodState(pod) == state })
	return paginateItems(r, pods, computeOldestFirstKey, render.NewPod)
}

func computeOldestFirstKey(pod *model.PodView) sortKey {
	return sortKey{pod.CreatedAt.Unix(), pod.Name + "\x00" + string(pod.UID)}
}

// withGatedPods returns view with the gated pods appended to UnadmittedPods. It does not modify
// its argument.
func (s *server) withGatedPods(view *model.View) *model.View {
	if s.GatedPods == nil {
		return view
	}
	extended, reasons := *view, map[string]*model.Reason{}
	extended.UnadmittedPods = slices.Clone(view.UnadmittedPods)
	for _, pod := range s.GatedPods() {
		if reasons[pod.UnreadyReason] == nil {
			reasons[pod.UnreadyReason] = explanation.NewGatedReason(pod.UnreadyReason)
		}
		extended.UnadmittedPods = append(extended.UnadmittedPods, &model.PodView{
			Pod: pod, Priority: pod.Priority, Reason: reasons[pod.UnreadyReason], ReasonSince: pod.CreatedAt,
		})
	}
	return &extended
}

func (s *server) handleUnadmittedPods(r *http.Request, view *model.View) (apiv1.Page[apiv1.Pod], error) {
	matches, cause := newSearchMatcher(r), getQueryParam(r, "cause")
	pods := filterItems(s.withGatedPods(view).UnadmittedPods, func(pod *model.PodView) bool {
		return (cause == "" || strings.EqualFold(cause, string(getPendingCause(pod)))) &&
			matches(pod.Name, pod.OwnerName, pod.Namespace, pod.Submission.App, pod.Submission.User.Name)
	})
	return paginateItems(r, pods, computeOldestFirstKey, render.NewPod)
}
