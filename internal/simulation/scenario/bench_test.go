//go:build unix

package scenario

import (
	"io"
	"strings"
	"syscall"
	"testing"
	"time"
)

// BenchmarkOneDaySimulation measures parsing, simulating and rendering one day with 100,000 pods on 1,000
// nodes. The case "baseline" has no guarantees, and therefore no evictions. The case "backlog" has
// too few nodes for the arrival rate.
func BenchmarkOneDaySimulation(b *testing.B) {
	scenario, config := buildDayScenario(1000)
	for _, c := range []struct{ name, scenario, config string }{
		{"baseline", scenario, buildQueueFile("{name: a}, {name: b}, {name: c}, {name: d}")},
		{"preemption", scenario, config},
		{
			"backlog",
			strings.NewReplacer("cpu, count: 900", "cpu, count: 500", "gpu, count: 100", "gpu, count: 70").Replace(scenario),
			config,
		},
	} {
		b.Run(c.name, func(b *testing.B) {
			start := readCPUTime(b)
			var root *QueueStats
			for b.Loop() {
				report := runSimulation(b, 0, c.scenario, c.config)
				root = report.Runs[0].Queues[0]
				if root.FinishedCount != 100_000 || report.WriteTable(io.Discard) != nil || report.WriteHTML(io.Discard) != nil {
					b.Fatalf("%+v", root)
				}
			}
			b.ReportMetric((readCPUTime(b)-start).Seconds()/float64(b.N), "cpu-s/op")
			b.ReportMetric(float64(root.EvictionCount), "evictions")
		})
	}
}

func readCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
