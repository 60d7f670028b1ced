package kubelet

import (
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// unboundedRunTime is the run time of a container whose command has no known duration.
const unboundedRunTime = time.Duration(math.MaxInt64)

var (
	shellNames        = []string{"sh", "bash", "ash", "dash", "zsh"}
	shellLoopPattern  = regexp.MustCompile(`\b(while|until|for)\b[^"']*\bdo\b`)
	shellSleepPattern = regexp.MustCompile(`(?m)(?:^|[;&|({])\s*(?:exec\s+)?(?:\S*/)?sleep\s+["']?([^\s;&|)}"']+)`)
)

// parseRunTime returns the run time of container: the duration in `sleep N`, or the sum of the
// sleep commands in a shell script without loops. It returns unboundedRunTime for any other
// command.
func parseRunTime(container corev1.Container) time.Duration {
	argv := slices.Concat(container.Command, container.Args)
	if len(argv) < 2 {
		return unboundedRunTime
	}
	var sleeps []string
	switch program, script := path.Base(argv[0]), argv[len(argv)-1]; {
	case program == "sleep":
		sleeps = argv[1:]
	case slices.Contains(shellNames, program) && !shellLoopPattern.MatchString(script):
		for _, match := range shellSleepPattern.FindAllStringSubmatch(script, -1) {
			sleeps = append(sleeps, match[1])
		}
	}
	// ParseDuration sums concatenated durations such as "5s2m", and rejects "infinity" and
	// overflows.
	for i, sleep := range sleeps {
		if !strings.ContainsAny(sleep, "smh") {
			sleeps[i] += "s"
		}
	}
	total, err := time.ParseDuration(strings.Join(sleeps, ""))
	if err != nil {
		return unboundedRunTime
	}
	return total
}

// computePodRunTimes returns the total run time of the init containers, excluding sidecars and
// those with an unbounded run time, and the longest run time of the regular containers.
func computePodRunTimes(spec *corev1.PodSpec) (initDuration, runDuration time.Duration) {
	for _, container := range spec.InitContainers {
		if d := parseRunTime(container); d != unboundedRunTime && !isSidecar(container) {
			initDuration += d
		}
	}
	for _, container := range spec.Containers {
		runDuration = max(runDuration, parseRunTime(container))
	}
	return initDuration, runDuration
}

func isSidecar(container corev1.Container) bool {
	return container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways
}
