package narwhalapi

import (
	"context"
	"net/http"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// parseQueueParam returns the queue parameter of r as a full queue path, or "" if it is absent.
func parseQueueParam(r *http.Request) string {
	return apiv1.NormalizeQueuePath(getQueryParam(r, "queue"))
}

func (s *server) requireQueue(ctx context.Context, path string) error {
	view, err := s.ReadView(ctx)
	if err != nil {
		return err
	}
	return requireQueue(view, path)
}

// requireQueue returns an error with status 404 if view has no queue at path. The message suggests
// the most similar path, if any.
func requireQueue(view *model.View, path string) error {
	var paths []string
	for q := range aggregate.WalkQueues(view.Root) {
		if q.Path == path {
			return nil
		}
		paths = append(paths, q.Path)
	}
	suggestion := explanation.FindClosestQueue(path, paths)
	if suggestion == "" {
		return httpserver.NewStatusError(http.StatusNotFound, "There is no queue %.200q; narwhal queues lists them", path)
	}
	return httpserver.NewStatusError(http.StatusNotFound, "There is no queue %.200q; did you mean %s?", path, suggestion)
}
