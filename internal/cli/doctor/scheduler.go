package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/election"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/server/health"
)

const (
	schedulerPort, schedulerPortName = "9080", "yunikorn-core"

	schedulerLogFix = "read the log of Deployment " + wellknown.SchedulerDeployment

	// leaseRenewalTimeout is several times the interval at which the leader renews the Lease.
	leaseRenewalTimeout = 4 * time.Second
)

var errObjectMissing = errors.New("it is missing")

// schedulerFlags contains the scheduler Deployment's command-line flags that affect the checks.
type schedulerFlags struct {
	usesLeaderElection, requiresAuthentication bool
	certFile                                   string
}

func (c *checker) parseSchedulerFlags() (f schedulerFlags) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.BoolVar(&f.usesLeaderElection, "leader-elect", true, "")
	flags.BoolVar(&f.requiresAuthentication, "authenticate", false, "")
	flags.StringVar(&f.certFile, "tls-cert-file", "", "")
	if c.schedulerDeployment.object != nil {
		container := findMainContainer(c.schedulerDeployment.object)
		_ = flags.Parse(slices.Concat(container.Command, container.Args)) // an invalid flag stops the scheduler, which checkLeader reports
	}
	return f
}

// queryScheduler sends a GET request for path to the scheduler's Service. Any replica may respond.
func (c *checker) queryScheduler(ctx context.Context, path string) ([]byte, error) {
	protocol, port := "http", schedulerPort
	if c.parseSchedulerFlags().certFile != "" {
		protocol = "https"
	}
	// Prefer the port name: the chart's port number is configurable, but its name is fixed.
	service, err := c.client.CoreV1().Services(c.namespace).Get(ctx, wellknown.SchedulerService, metav1.GetOptions{})
	isSchedulerPort := func(p corev1.ServicePort) bool { return p.Name == schedulerPortName }
	if err == nil && slices.ContainsFunc(service.Spec.Ports, isSchedulerPort) {
		port = schedulerPortName
	}
	return c.sendProxiedGetRequest(ctx, protocol, wellknown.SchedulerService, port, path)
}

func (c *checker) checkScheduler(ctx context.Context) {
	if info, err := c.client.Discovery().ServerVersionWithContext(ctx); err == nil {
		if err := scheduler.CheckServerVersion(info.GitVersion); err != nil {
			c.newRecorder("scheduler", c.restConfig.Host).reportFailure("upgrade Kubernetes", "%v", err)
		}
	}
	hasLeader := c.checkLeader(ctx)
	c.checkSchedulerHealth(ctx)
	c.checkPermissions(ctx, hasLeader)
}

func (c *checker) checkLeader(ctx context.Context) (hasLeader bool) {
	rec := c.newRecorder("leader", c.formatObjectName("Lease", election.LeaseName))
	var listOptions metav1.ListOptions
	election.SelectYuniKornPods(&listOptions)
	if pods, err := c.client.CoreV1().Pods(c.namespace).List(ctx, listOptions); err == nil && len(pods.Items) > 0 {
		rec.reportWarning("let the upgrade finish, or delete that pod's Deployment",
			"Narwhal schedules nothing while the YuniKorn scheduler %s runs", pods.Items[0].Name)
		return false
	}
	var replicas int32
	if c.schedulerDeployment.object != nil {
		replicas = ptr.Deref(c.schedulerDeployment.object.Spec.Replicas, 1)
	}
	if !c.parseSchedulerFlags().usesLeaderElection {
		if replicas > 1 {
			rec.reportFailure("remove --leader-elect=false",
				"%d replicas run without an election, so they can overfill nodes and queues", replicas)
		} else {
			rec.reportOK("the election is turned off")
		}
		return false
	}

	lease, renewed := c.waitForLeaseRenewal(ctx)
	holder := ""
	if lease.object != nil {
		holder = ptr.Deref(lease.object.Spec.HolderIdentity, "")
	}
	switch {
	case lease.err != nil:
		rec.reportSkipped("%v", lease.err)
	case renewed:
		rec.reportOK("%s leads, at %s", holder, election.ReadHolderURL(lease.object))
	case holder != "":
		rec.reportFailure(schedulerLogFix+"; a standby takes over within 12 s",
			"%s holds it and does not renew it, so nothing is scheduled", holder)
	case replicas > 0:
		rec.reportFailure(schedulerLogFix, "nobody holds it, so nothing is scheduled")
	default:
		rec.reportWarning("start the scheduler, unless it runs with --leader-elect=false",
			"nobody holds it, and no replica of Deployment %s is wanted", wellknown.SchedulerDeployment)
	}
	return renewed
}

// waitForLeaseRenewal reads the Lease and reports whether its holder is renewing it. A renewTime
// within leaseRenewalTimeout of the local time is sufficient. A larger difference may be clock
// skew, so in that case it polls until renewTime changes or leaseRenewalTimeout expires.
func (c *checker) waitForLeaseRenewal(ctx context.Context) (lease fetchResult[coordinationv1.Lease], renewed bool) {
	var previousRenewTime *metav1.MicroTime
	_ = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, leaseRenewalTimeout, true, func(context.Context) (bool, error) {
		lease = newFetchResult(c.client.CoordinationV1().Leases(c.namespace).Get(ctx, election.LeaseName, metav1.GetOptions{}))
		if lease.object == nil || ptr.Deref(lease.object.Spec.HolderIdentity, "") == "" {
			return true, nil
		}
		renewTime := lease.object.Spec.RenewTime
		isRecent := renewTime != nil && time.Since(renewTime.Time).Abs() < leaseRenewalTimeout
		hasChanged := renewTime != nil && previousRenewTime != nil && !renewTime.Equal(previousRenewTime)
		renewed = isRecent || hasChanged
		previousRenewTime = renewTime
		return renewed, nil
	})
	return lease, renewed
}

func (c *checker) checkSchedulerHealth(ctx context.Context) {
	const healthCheckPath = "/ws/v1/scheduler/healthcheck"
	rec := c.newRecorder("scheduler", c.formatObjectName("Service", wellknown.SchedulerService))
	if body, err := c.queryScheduler(ctx, "/readyz"); err != nil {
		// The scheduler responds in plain text, whereas errors from the API server's proxy are
		// JSON.
		if strings.HasPrefix(string(body), "The scheduler") {
			rec.reportFailure(schedulerLogFix, "it is not ready: %s", body)
		} else {
			rec.reportSkipped("/readyz cannot be reached through the API server: %v", err)
		}
		return
	}
	if c.parseSchedulerFlags().requiresAuthentication {
		rec.reportOK("the scheduler is ready; %s needs a token, which the API server's proxy does not pass on", healthCheckPath)
		return
	}
	var report health.Report
	body, err := c.queryScheduler(ctx, healthCheckPath)
	if err == nil {
		err = json.Unmarshal(body, &report)
	}
	if err != nil {
		rec.reportSkipped("the scheduler is ready, but %s gives no result: %v", healthCheckPath, err)
		return
	}
	var problems []string
	for _, check := range report.HealthChecks {
		if !check.Succeeded {
			problems = append(problems, fmt.Sprintf("%s: %s", check.Name, check.DiagnosisMessage))
		}
	}
	if len(problems) > 0 {
		rec.reportFailure(schedulerLogFix+"; a restart rebuilds its state", "the scheduler is unhealthy: %s", strings.Join(problems, "; "))
		return
	}
	rec.reportOK("the scheduler is ready and passes its %d health checks", len(report.HealthChecks))
}
