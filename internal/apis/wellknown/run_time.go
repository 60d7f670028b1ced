package wellknown

import (
	"fmt"
	"strings"
	"time"
)

// Pod annotations that limit how long a pod runs.
const (
	MaxRunTimeAnnotation        = "scheduling.narwhal/max-run-time"
	BackfillTimeLimitAnnotation = "scheduling.narwhal/lent-for" // written with the bind
	// ExpiredAnnotation is written together with spec.activeDeadlineSeconds. It identifies the limit that
	// the pod has reached.
	ExpiredAnnotation = "scheduling.narwhal/expired"
)

// ReasonRunTimeExceeded is the reason of the Event that is recorded when a pod is terminated at
// its run time limit.
const ReasonRunTimeExceeded = "RunTimeExceeded"

// RunTimeUpperBound bounds every limit, so that sums of times cannot overflow.
const RunTimeUpperBound = 10 * 365 * 24 * time.Hour

// ParseRunTime parses a positive run time limit, and clamps it to RunTimeUpperBound.
func ParseRunTime(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%.80q is not a duration above zero; write a number and a unit, such as 90m or, for two days, 48h", text)
	}
	return min(d, RunTimeUpperBound), nil
}

// TrimRunSuffix removes from name the trailing numbers, dates and hashes that differ between runs.
// For example, it returns "train" for both "train-20260101-x7k2p" and "train7".
func TrimRunSuffix(name string) string {
	const digits = "0123456789"
	for {
		i := strings.LastIndexAny(name, "-.")
		last := name[i+1:]
		// The suffix that generateName adds has five characters, and no vowel.
		isGenerated := len(last) == 5 && !strings.ContainsAny(last, "aeiouy")
		isRunSuffix := last == "" || isGenerated || strings.ContainsAny(last, digits)
		if i <= 0 || !isRunSuffix {
			return strings.TrimRight(name, digits)
		}
		name = name[:i]
	}
}
