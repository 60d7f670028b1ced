package narwhalapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
	"github.com/narwhal-scheduler/narwhal/internal/report/recommendation"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// A dry run copies the scheduler's state, so only one executes at a time. maxConcurrentDryRuns
// also counts those that are queued.
const (
	maxConcurrentDryRuns = 4
	dryRunTimeout        = 25 * time.Second
)

func (s *server) handleExplanation(r *http.Request, view *model.View) (*apiv1.Why, error) {
	ref := apiv1.PodRef{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
	useShortTimeout, err := parseEnumParam(r, "hurry", "true", "false")
	if err != nil {
		return nil, err
	}
	getPendingStatus := func(uid model.UID) (status *model.PendingStatus, err error) {
		err = s.QueryEngine(r.Context(), func(e *engine.Engine) { status = e.PendingStatus(uid) })
		return status, err
	}
	sources := explanation.Sources{Terminations: s.Terminations, PendingStatus: getPendingStatus}
	if s.DryRun != nil {
		sources.RecommendEdits = func(request recommendation.Request) (*recommendation.Recommendation, error) {
			return s.getRecommendation(r.Context(), request, useShortTimeout == "true")
		}
	}
	response, err := explanation.ExplainPod(s.withGatedPods(view), ref, sources)
	if since := s.disconnectedSince(); response != nil && !since.IsZero() {
		response.Summary += fmt.Sprintf(" This may be out of date: the scheduler has not heard from the cluster for %s.",
			time.Since(since).Round(time.Second))
	}
	if response == nil && err == nil {
		err = httpserver.NewStatusError(http.StatusNotFound,
			"The scheduler knows no pod %.400q: it ended long ago, waits for another scheduler or does not exist", ref)
	} else if err == nil && response.Pod.State == apiv1.PodPending && response.Queue != "" {
		response.Estimate, err = s.estimatePodStart(r.Context(), model.UID(response.Pod.UID))
	}
	return response, err
}

func (s *server) handlePlan(r *http.Request) (*apiv1.Plan, error) {
	limit, err := parseLimit(r)
	if err != nil {
		return nil, err
	}
	select {
	case s.dryRunQueue <- struct{}{}:
		defer func() { <-s.dryRunQueue }()
	default:
		return nil, httpserver.NewStatusError(http.StatusTooManyRequests,
			"%d dry runs are in progress already; try again shortly", maxConcurrentDryRuns)
	}
	file, err := io.ReadAll(io.LimitReader(r.Body, apiv1.MaxPlanSize+1))
	if err != nil {
		return nil, httpserver.NewStatusError(http.StatusBadRequest, "The request's body cannot be read: %v", err)
	}
	if len(file) > apiv1.MaxPlanSize {
		_, _ = io.CopyN(io.Discard, r.Body, 4*apiv1.MaxPlanSize) // many clients read the response only after sending the entire body
		return nil, httpserver.NewStatusError(http.StatusRequestEntityTooLarge,
			"The file is larger than the limit of %d MiB for a dry run", apiv1.MaxPlanSize>>20)
	}

	ctx, cancel := context.WithTimeout(r.Context(), dryRunTimeout)
	defer cancel()
	select {
	case s.dryRunSemaphore <- struct{}{}:
		defer func() { <-s.dryRunSemaphore }()
	case <-ctx.Done():
		return nil, httpserver.NewStatusError(http.StatusTooManyRequests, "Other dry runs took all of %s; try again shortly", dryRunTimeout)
	}
	plan, err := s.ComputePlan(ctx, file, limit)
	if errors.Is(err, context.DeadlineExceeded) {
		err = httpserver.NewStatusError(http.StatusServiceUnavailable,
			"The dry run was stopped after %s; try a smaller change, or again when the scheduler is less busy", dryRunTimeout)
	}
	return plan, err
}
