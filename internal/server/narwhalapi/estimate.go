package narwhalapi

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// maxTimelineSpans is the maximum number of items in each list of a timeline.
const maxTimelineSpans = 50

// estimatePodStart returns the estimated start of the pod uid, or nil unless the pod is pending in
// a queue.
func (s *server) estimatePodStart(ctx context.Context, uid model.UID) (*apiv1.Estimate, error) {
	var estimate *model.StartTimeEstimate
	err := s.QueryEngine(ctx, func(e *engine.Engine) { estimate = e.EstimateStart(uid) })
	return explanation.DescribeEstimate(estimate), err
}

// estimateAppStart returns the estimated start of the oldest pending pod of app, or nil if there
// is none.
func (s *server) estimateAppStart(ctx context.Context, app *model.AppView) (*apiv1.Estimate, error) {
	pods := filterItems(app.Pods, func(pod *model.PodView) bool { return pod.AssignedNode == "" })
	if len(pods) == 0 {
		return nil, nil
	}
	oldest := slices.MinFunc(pods, func(a, b *model.PodView) int { return computeOldestFirstKey(a).compare(computeOldestFirstKey(b)) })
	return s.estimatePodStart(ctx, oldest.UID)
}

func (s *server) handleTimeline(r *http.Request) (*apiv1.Timeline, error) {
	ctx, cancel := context.WithTimeout(r.Context(), httpserver.EventLoopTimeout)
	defer cancel()
	path := cmp.Or(parseQueueParam(r), policy.RootQueue)
	var timeline *model.Timeline
	if err := s.QueryEngine(ctx, func(e *engine.Engine) { timeline = e.Timeline(path) }); err != nil {
		return nil, err
	}
	if timeline == nil {
		return nil, cmp.Or(s.requireQueue(ctx, path), httpserver.NewStatusError(http.StatusNotFound, "There is no queue %.200q", path))
	}
	return &apiv1.Timeline{
		Time:          timeline.Time,
		Queue:         path,
		RunningSpans:  render.NewSpans(timeline.RunningSpans, maxTimelineSpans),
		UpcomingSpans: render.NewSpans(timeline.PendingSpans, maxTimelineSpans),
	}, nil
}
