package doctor

import (
	"fmt"
	"io"
	"strings"
)

// Status is the outcome of a check.
type Status string

// The values of Status. Only StatusFailed makes an install unhealthy.
const (
	StatusOK         Status = "ok"
	StatusWarning    Status = "warning"
	StatusFailed     Status = "failed"
	StatusNotChecked Status = "not checked"
)

// Result is the outcome of one check of one object.
type Result struct {
	CheckName  string `json:"check"`
	ObjectName string `json:"object"`
	Status     Status `json:"status"`
	Message    string `json:"message"`
	Fix        string `json:"fix,omitempty"`
}

// Report contains the results of all checks of an install.
type Report struct {
	Namespace string   `json:"namespace"`
	Results   []Result `json:"checks"`
}

// FailureCount counts the checks that failed.
func (r *Report) FailureCount() (n int) {
	for _, result := range r.Results {
		if result.Status == StatusFailed {
			n++
		}
	}
	return n
}

// WriteText writes one line for each check.
func (r *Report) WriteText(out io.Writer) error {
	for _, result := range r.Results {
		status, fix := string(result.Status), ""
		if result.Status == StatusFailed {
			status = strings.ToUpper(status)
		}
		if result.Fix != "" {
			fix = ". Fix: " + result.Fix
		}
		if _, err := fmt.Fprintf(out, "%-11s  %-12s  %s: %s%s\n", status, result.CheckName, result.ObjectName, result.Message, fix); err != nil {
			return err
		}
	}
	return nil
}

// resultRecorder adds the results of one check of one object to a report.
type resultRecorder struct {
	report                *Report
	checkName, objectName string
}

func (rec resultRecorder) addResult(status Status, fix, format string, args ...any) {
	// A message can include a multi-line server response, so collapse its whitespace.
	message := strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")
	rec.report.Results = append(rec.report.Results, Result{rec.checkName, rec.objectName, status, message, fix})
}

func (rec resultRecorder) reportOK(format string, args ...any) {
	rec.addResult(StatusOK, "", format, args...)
}
func (rec resultRecorder) reportSkipped(format string, args ...any) {
	rec.addResult(StatusNotChecked, "", format, args...)
}
func (rec resultRecorder) reportWarning(fix, format string, args ...any) {
	rec.addResult(StatusWarning, fix, format, args...)
}
func (rec resultRecorder) reportFailure(fix, format string, args ...any) {
	rec.addResult(StatusFailed, fix, format, args...)
}
