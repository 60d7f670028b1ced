package scenario

import (
	"encoding/csv"
	"io"
	"strconv"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// application holds the simulated pods of one arrival.
type application struct {
	*jobArrival
	pods []*pod // excludes the replacements of evicted pods
	// estimate is the start estimate made on arrival. It is nil unless Options.EstimateStartTimes
	// is set.
	estimate *model.StartTimeEstimate
}

// computeStartTimes returns the start times of the first and last started pod, and the number of
// started pods.
func (a *application) computeStartTimes() (first, last time.Duration, started int) {
	first = infiniteDuration
	for _, p := range a.pods {
		if p.wasScheduled() {
			first, last, started = min(first, p.startedAt), max(last, p.startedAt), started+1
		}
	}
	return first, last, started
}

// computeFinishTime returns the time at which the last pod or replacement succeeded. isFinished is
// false unless each pod, or its last replacement, has succeeded.
func (a *application) computeFinishTime() (finishedAt time.Duration, isFinished bool) {
	for _, p := range a.pods {
		for p.replacement != nil {
			p = p.replacement
		}
		if p.phase != phaseSucceeded {
			return 0, false
		}
		finishedAt = max(finishedAt, p.endsAt)
	}
	return finishedAt, true
}

// computeLostSeconds returns the total run time of the evicted pods and replacements, including
// their grace periods, up to end. The sum is a float64 because it can overflow a time.Duration.
func (a *application) computeLostSeconds(end time.Duration) (seconds float64) {
	for _, p := range a.pods {
		for ; p.replacement != nil; p = p.replacement {
			seconds += p.runDuration(end).Seconds()
		}
	}
	return seconds
}

// estimateStartTimes records a start estimate for each application that arrived since the previous
// call.
func (c *simulatedCluster) estimateStartTimes() {
	for ; c.estimatedAppCount < len(c.apps) && c.ctx.Err() == nil; c.estimatedAppCount++ {
		a := c.apps[c.estimatedAppCount]
		if first, _, started := a.computeStartTimes(); started > 0 {
			a.estimate = &model.StartTimeEstimate{StartTime: epoch.Add(first)}
		} else {
			a.estimate = c.engine.EstimateStart(a.pods[0].uid())
		}
	}
}

// WriteCSV writes one row for each arrival in each run. Several jobs can share an application, as
// in an exported scenario, so each row also names its job.
func (r *Report) WriteCSV(out io.Writer) error {
	formatSeconds := func(seconds float64) string { return strconv.FormatFloat(roundToDecimals(seconds, 6), 'f', -1, 64) }
	formatSecondsCell := func(d time.Duration, isKnown bool) string {
		if !isKnown {
			return ""
		}
		return formatSeconds(d.Seconds())
	}
	w := csv.NewWriter(out)
	// Write errors are reported by w.Error after the flush.
	_ = w.Write([]string{
		"application", "queue", "pods", "arrived", "first_start", "last_start", "estimated_start", "estimate_basis",
		"config", "job", "finished", "lost_seconds",
	})
	for _, run := range r.Runs {
		for _, a := range run.apps {
			first, last, started := a.computeStartTimes()
			var estimate model.StartTimeEstimate
			if a.estimate != nil {
				estimate = *a.estimate
			}
			_ = w.Write([]string{
				a.app, a.pods[0].queue, strconv.Itoa(len(a.pods)), formatSecondsCell(a.arrivalTime, true),
				formatSecondsCell(first, started > 0), formatSecondsCell(last, started == len(a.pods)),
				formatSecondsCell(estimate.StartTime.Sub(epoch), !estimate.StartTime.IsZero()), string(estimate.Basis), run.Config, a.name,
				formatSecondsCell(a.computeFinishTime()), formatSeconds(a.computeLostSeconds(run.endTime)),
			})
		}
	}
	w.Flush()
	return w.Error()
}
