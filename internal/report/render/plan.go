package render

import (
	"fmt"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

// NewInvalidPlan returns the plan response for a queue file whose diagnostics contain errors.
func NewInvalidPlan(now time.Time, diagnostics diagnostic.List) *apiv1.Plan {
	summary := "The file cannot be applied: 1 error."
	if n := len(diagnostics.Errors()); n != 1 {
		summary = fmt.Sprintf("The file cannot be applied: %d errors.", n)
	}
	return &apiv1.Plan{Time: now, Summary: summary, Diagnostics: diagnostics}
}
