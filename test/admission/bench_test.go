package admission

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/webhook/admissionpolicy"
)

// BenchmarkPodCreation measures the total CPU time of the API server, the webhook and the client,
// which run in one process. It sends dry-run create requests sequentially.
func BenchmarkPodCreation(b *testing.B) {
	for _, mode := range []struct {
		name                                                  string
		usesWebhook, usesValidatingPolicy, usesMutatingPolicy bool
	}{
		{"nothing", false, false, false}, {"webhook", true, false, false}, {"validating", false, true, false},
		{"policies", false, true, true}, {"both", true, true, true},
	} {
		b.Run(mode.name, func(b *testing.B) {
			pf := newFixture(b).newPolicyFixture(admissionpolicy.OwnerRoleName)
			pf.setOverrides(map[string]string{validatingPolicyKey: fmt.Sprint(mode.usesValidatingPolicy), mutatingPolicyKey: fmt.Sprint(mode.usesMutatingPolicy)})
			r := pf.startHealthyReplica()
			r.waitForLog("policies are in place")
			r.stop()
			pf.deleteWebhookConfigurations()
			pf.waitForPolicyEnforcement(nil, mode.usesValidatingPolicy, mode.usesMutatingPolicy)
			if mode.usesWebhook {
				pf.startHealthyReplica().waitForWebhookCalls(pf.workloadNamespace)
			}
			pods, before := pf.newUserClient("mira", "system:masters").CoreV1().Pods(pf.workloadNamespace), readCPUTime(b)
			for b.Loop() {
				pf.requireSuccess(pods.Create(b.Context(), newPod("probe"), dryRunOptions))
			}
			b.ReportMetric(float64((readCPUTime(b)-before).Microseconds())/float64(b.N), "cpu-µs/op")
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
