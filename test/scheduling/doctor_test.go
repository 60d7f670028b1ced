package scheduling

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/cli/doctor"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
)

func (f *fixture) waitForDoctorResult(status doctor.Status, check, expectedMessage string) {
	f.Helper()
	clustertest.WaitUntil(f, func() error {
		checks := doctor.Run(f.Context(), clustertest.SharedCluster(f).Config(), f.namespace).Results
		if slices.ContainsFunc(checks, func(c doctor.Result) bool {
			return c.Status == status && c.CheckName == check && strings.Contains(c.Message, expectedMessage)
		}) {
			return nil
		}
		return fmt.Errorf("no %s %s with %q in %q", status, check, expectedMessage, checks)
	})
}

func TestDoctorChecksLeaderHealthAndPermissions(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "1")
	deploy := func(args string) {
		f.applyManifest(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: yunikorn-scheduler}, spec: {replicas: 2, selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {serviceAccountName: scheduler, containers: [{name: main, image: none, args: [scheduler, %s]}]}}}}`, args)
	}
	deploy("--listen, ':1'")
	f.applyManifest(`{apiVersion: v1, kind: Service, metadata: {name: yunikorn-service}, spec: {ports: [{port: 9080}]}}`)
	service := controlplane.ServicePort{Namespace: f.namespace, Name: wellknown.SchedulerService, Port: 9080}
	f.waitForDoctorResult(doctor.StatusFailed, "leader", "nobody holds it")
	f.waitForDoctorResult(doctor.StatusFailed, "permissions", "create pods/binding")

	leader := f.startReplica()
	standby := f.startReplica(func(opts *scheduler.Options) {
		f.requireNoError(clustertest.SharedCluster(t).RouteService(t.Context(), service, opts.Listener.Addr()))
	})
	f.waitForDoctorResult(doctor.StatusOK, "leader", "leads, at "+leader.url)
	f.waitForDoctorResult(doctor.StatusOK, "scheduler", "passes its 9 health checks")
	f.waitForDoctorResult(doctor.StatusWarning, "permissions", "yet that works")
	bindings := must(f.client.RbacV1().ClusterRoleBindings().List(t.Context(), metav1.ListOptions{})).Items
	for _, binding := range bindings {
		if strings.HasPrefix(binding.Name, f.namespace) {
			f.applyManifest(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NS-account},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %s}, subjects: [{kind: ServiceAccount, name: scheduler, namespace: $NS}]}`, binding.Name)
			break
		}
	}
	f.waitForDoctorResult(doctor.StatusOK, "permissions", "may do all")
	standby.stop()
	leader.stop()

	unhealthy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, `{"HealthChecks":[{"Name":"Scheduling errors","DiagnosisMessage":"7 binds failed"}]}`)
	}))
	defer unhealthy.Close()
	f.requireNoError(clustertest.SharedCluster(t).RouteService(t.Context(), service, unhealthy.Listener.Addr()))
	f.waitForDoctorResult(doctor.StatusFailed, "scheduler", "7 binds failed")

	f.createSchedulerPod("yunikorn", "")
	f.waitForDoctorResult(doctor.StatusWarning, "leader", "YuniKorn scheduler yunikorn runs")
	f.deletePod("yunikorn")
	f.applyManifest(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: narwhal-scheduler}, spec: {holderIdentity: dead, renewTime: "2020-01-01T00:00:00.000000Z"}}`)
	f.waitForDoctorResult(doctor.StatusFailed, "leader", "dead holds it and does not renew it")
	deploy("--leader-elect=false")
	f.waitForDoctorResult(doctor.StatusFailed, "leader", "2 replicas run without an election")
}

func TestReloadAndDoctorWarnOfGuaranteesAboveCapacity(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "8").startScheduler()
	f.waitForPod(f.createPod("first", "", "1").Name, isBound)
	f.reloadQueues("{name: a, resources: {guaranteed: {vcore: 5}}}, {name: b, resources: {guaranteed: {vcore: 4}}}")
	const expectedMessage = `add up to 9 for "vcore", above the cluster's capacity (8)`
	f.waitForEvent(config.OverridesConfigMapName, "Warning GuaranteesAboveCapacity", expectedMessage)
	f.waitForDoctorResult(doctor.StatusWarning, "config", expectedMessage)
	f.addNode("more", "1")
	f.waitForDoctorResult(doctor.StatusOK, "config", "the nodes can meet them")
}
