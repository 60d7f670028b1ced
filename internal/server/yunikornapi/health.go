package yunikornapi

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/server/health"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// runHealthChecks publishes a report every health.checkInterval until ctx is done. It reads that
// setting every second, because a reload can change it.
func (a *API) runHealthChecks(ctx context.Context) {
	view, err := a.options.Views.WaitForView(ctx)
	if err != nil {
		return
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var lastCheck time.Time
	var binds bindErrorTracker
	for {
		if interval := a.options.Config().Settings.Health.CheckInterval; interval <= 0 {
			a.healthReport.Store(nil)
			lastCheck = time.Time{}
		} else if time.Since(lastCheck).Round(time.Second) >= interval {
			lastCheck = time.Now()
			problems := binds.detectPersistentErrors(a.options.Metrics.BindErrorCount())
			audit, err := a.runAudit(ctx)
			if fresh, viewErr := a.options.Views.View(ctx); viewErr == nil {
				view = fresh
			}
			if ctx.Err() != nil {
				return
			}
			if err != nil {
				problems = append(problems, fmt.Sprint("the scheduler does not answer: ", err))
			}
			a.publishHealth(health.RunChecks(view, problems, audit))
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (a *API) runAudit(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, httpserver.EventLoopTimeout)
	defer cancel()
	return a.options.AuditCache(ctx)
}

// publishHealth stores report, and logs each failed check that did not fail in the previous
// report.
func (a *API) publishHealth(report health.Report) {
	previous := a.healthReport.Swap(&report)
	for i, check := range report.HealthChecks {
		if !check.Succeeded && (previous == nil || previous.HealthChecks[i].Succeeded) {
			a.options.Logger.Warn("health check failed", "check", check.Name, "diagnosis", check.DiagnosisMessage)
		}
	}
}

// bindErrorTracker distinguishes persistent bind errors from an occasional bind that loses a race.
type bindErrorTracker struct {
	totalCount, recentErrorCount uint64
}

// detectPersistentErrors returns a problem if binds failed in both of the last two check
// intervals. total is the cumulative count of bind errors.
func (b *bindErrorTracker) detectPersistentErrors(total uint64) []string {
	previousCount := b.recentErrorCount
	b.totalCount, b.recentErrorCount = total, total-b.totalCount
	if previousCount == 0 || b.recentErrorCount == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%d binds failed since the last check, and %d before it", b.recentErrorCount, previousCount)}
}

func (a *API) handleHealthCheck(w http.ResponseWriter, r *http.Request) error {
	report := a.healthReport.Load()
	if report == nil {
		return httpserver.NewStatusError(http.StatusNotFound,
			"There is no health check result: the scheduler is starting, or health.checkInterval is not positive")
	}
	if httpserver.IsAnonymous(r) {
		return httpserver.WriteJSON(w, report.RedactFindings())
	}
	return httpserver.WriteJSON(w, report)
}
