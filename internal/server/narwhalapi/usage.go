package narwhalapi

import (
	"context"
	"net/http"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// usageTimeout is long enough to read the records of all 13 retained months.
const usageTimeout = 50 * time.Second

func (s *server) newUsageRoute() route {
	return newGetRoute("usage", "Who used what over some days, and how long they waited", s.handleUsageReport,
		queryParameter{"from", "The first day, in UTC, as 2026-01-31. The default is the first of the last day's month."},
		queryParameter{"to", "The last day. The default is today."},
		queryParameter{"by", "What to add up by: queue, which is the default, user or namespace."},
		queryParameter{"queue", "Keeps the usage in this queue and below it."})
}

func (s *server) handleUsageReport(r *http.Request) (*apiv1.UsageReport, error) {
	query, err := usage.ParseQuery(r.URL.Query(), time.Now())
	if err != nil {
		return nil, httpserver.NewStatusError(http.StatusBadRequest, "The parameter %v", err)
	}
	ctx, cancel := context.WithTimeout(r.Context(), usageTimeout)
	defer cancel()
	report, err := s.BuildUsageReport(ctx, query)
	if err == nil && query.Queue != "" && len(report.Items)+len(report.Problems) == 0 { // a deleted queue is valid if it has records
		err = s.requireQueue(ctx, query.Queue)
	}
	return report, err
}
