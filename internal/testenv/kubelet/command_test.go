package kubelet

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestRunTimeIsParsedFromSleepCommand(t *testing.T) {
	script := func(text string) []string { return []string{"/bin/sh", "-c", text} }
	for _, c := range []struct {
		command, args []string
		expected      time.Duration
	}{
		{command: []string{"sleep", "3"}, expected: 3 * time.Second},
		{command: []string{"/bin/sleep"}, args: []string{"0.5"}, expected: 500 * time.Millisecond},
		{args: []string{"sleep", "1m", "5"}, expected: 65 * time.Second},
		{command: script("sleep 0"), expected: 0},
		{command: script("echo start; sleep 2 && echo half\nexec sleep '3'"), expected: 5 * time.Second},
		{command: []string{"bash", "-ec"}, args: []string{"sleep 4\n"}, expected: 4 * time.Second},
		{command: script("echo 'waiting for nothing'; sleep 1"), expected: time.Second},
		{command: script("while true; do sleep 1; done"), expected: unboundedRunTime},
		{command: script("echo sleep 1"), expected: unboundedRunTime},
		{command: script("sleep $N"), expected: unboundedRunTime},
		{command: []string{"sleep", "infinity"}, expected: unboundedRunTime},
		{command: []string{"sleep", "99999999999999999999"}, expected: unboundedRunTime},
		{command: []string{"nginx", "-g", "daemon off;"}, expected: unboundedRunTime},
		{expected: unboundedRunTime},
	} {
		if actual := parseRunTime(corev1.Container{Command: c.command, Args: c.args}); actual != c.expected {
			t.Errorf("%q %q runs for %v, expected %v", c.command, c.args, actual, c.expected)
		}
	}
}
