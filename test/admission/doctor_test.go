package admission

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/cli/doctor"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
	"github.com/narwhal-scheduler/narwhal/internal/version"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
)

// completeInstall creates the remaining objects of the chart and starts a replica. It limits the
// webhook to the namespace inScope, so that doctor ignores the pods of other tests.
func (f *fixture) completeInstall() (r *replica, inScope string) {
	inScope = f.createNamespace(metav1.ObjectMeta{
		Labels: map[string]string{"install": f.installNamespace, "pod-security.kubernetes.io/enforce": "restricted"},
	})
	f.setOverrides(map[string]string{
		namespaceSelectorKey: "install=" + f.installNamespace, "admissionController.webHook.objectSelector": "tier in (batch),owner",
		validatingPolicyKey: "false", mutatingPolicyKey: "false",
	})
	for _, name := range []string{wellknown.SchedulerDeployment, wellknown.AdmissionDeployment} {
		labels := map[string]string{"component": name}
		deployment := &appsv1.Deployment{ObjectMeta: newObjectMeta(name), Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{Containers: []corev1.Container{
					{Name: "sidecar", Image: "sidecar-of-" + name},
					{Name: name, Image: "narwhal:1", Ports: []corev1.ContainerPort{{Name: "webhook-api", ContainerPort: 9089}}},
				}},
			},
		}}
		f.requireSuccess(f.AppsV1().Deployments(f.installNamespace).Create(f.Context(), deployment, metav1.CreateOptions{}))
	}
	f.requireSuccess(f.DiscoveryV1().EndpointSlices(f.installNamespace).Create(f.Context(), &discoveryv1.EndpointSlice{
		Name: serviceName, Labels: map[string]string{discoveryv1.LabelServiceName: serviceName},
		AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.1"}}},
	}, metav1.CreateOptions{}))
	service := &corev1.Service{ObjectMeta: newObjectMeta(wellknown.SchedulerService), Spec: corev1.ServiceSpec{
		Ports: []corev1.ServicePort{{Name: "yunikorn-core", Port: 8080}},
	}}
	f.requireSuccess(f.CoreV1().Services(f.installNamespace).Create(f.Context(), service, metav1.CreateOptions{}))
	f.serveSchedulerVersion(version.String())
	f.grantRolesAndElectLeader()
	return f.startHealthyReplica(), inScope
}

func (f *fixture) serveSchedulerVersion(version string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/ws/v1/scheduler/healthcheck" {
			_, _ = fmt.Fprint(w, `{"Healthy":true}`)
			return
		}
		_, _ = fmt.Fprintf(w, `[{"rmBuildInformation":[{"buildVersion":%q}]}]`, version)
	}))
	f.Cleanup(server.Close)
	f.requireNoError(
		clustertest.SharedCluster(f).RouteService(f.Context(),
			controlplane.ServicePort{Namespace: f.installNamespace, Name: wellknown.SchedulerService, Port: 8080},
			server.Listener.Addr()),
	)
}

func formatReport(report *doctor.Report) string {
	var out strings.Builder
	_ = report.WriteText(&out)
	return out.String()
}

// expectedCheck is a result that doctor's report should contain.
type expectedCheck struct {
	status               doctor.Status
	checkName, substring string
}

// isInReport reports whether report has a matching result. A failed check must include a fix.
func (c expectedCheck) isInReport(report *doctor.Report) bool {
	return slices.ContainsFunc(report.Results, func(r doctor.Result) bool {
		containsSubstring := strings.Contains(r.ObjectName+": "+r.Message+". "+r.Fix, c.substring)
		lacksFix := r.Status == doctor.StatusFailed && r.Fix == ""
		return r.Status == c.status && r.CheckName == c.checkName && containsSubstring && !lacksFix
	})
}

func (f *fixture) runDoctor() *doctor.Report {
	return doctor.Run(f.Context(), f.adminConfig, f.installNamespace)
}

func (f *fixture) waitForDoctorCheck(expected expectedCheck) {
	f.Helper()
	f.waitUntil(func() error {
		report := f.runDoctor()
		return newErrorUnless(expected.isInReport(report), "no %v in:\n%s", expected, formatReport(report))
	})
}

func (f *fixture) waitForAllChecksOK() {
	f.Helper()
	f.waitUntil(func() error {
		report := f.runDoctor()
		hasProblem := slices.ContainsFunc(report.Results, func(r doctor.Result) bool { return r.Status != doctor.StatusOK })
		return newErrorUnless(!hasProblem, "doctor reported:\n%s", formatReport(report))
	})
}

// updateUntilCleanup applies change to an object, and restores the original during test cleanup.
func updateUntilCleanup[T any, P interface {
	*T
	metav1.Object
}](f *fixture, client objectClient[P], name string, change func(P)) {
	original := getObject(f, client, name)
	updateObject(f, client, name, change)
	f.Cleanup(func() {
		updateObject(f, client, name, func(current P) {
			original.SetResourceVersion(current.GetResourceVersion())
			*current = *original
		})
	})
}

func TestDoctorPassesHealthyInstallWithoutWrites(t *testing.T) {
	f := newFixture(t)
	_, inScope := f.completeInstall()
	before := getObject(f, f.CoreV1().ConfigMaps(f.installNamespace), config.OverridesConfigMapName)
	f.waitForAllChecksOK()
	pods, err := f.CoreV1().Pods(inScope).List(t.Context(), metav1.ListOptions{})
	f.requireNoError(err)
	if len(pods.Items) > 0 || getObject(f, f.CoreV1().ConfigMaps(f.installNamespace), config.OverridesConfigMapName).ResourceVersion != before.ResourceVersion {
		t.Error("a dry run was stored")
	}

	// Regression test for YUNIKORN-158: doctor reports a version mismatch.
	f.serveSchedulerVersion("v0.0.1")
	f.waitForDoctorCheck(expectedCheck{
		doctor.StatusFailed, "version", "the scheduler runs v0.0.1, but the admission controller runs " + version.String(),
	})

	report := doctor.Run(t.Context(), f.newUserConfig("nobody"), f.installNamespace)
	if report.FailureCount() > 0 || !(expectedCheck{doctor.StatusNotChecked, "secret", "forbidden"}).isInReport(report) {
		t.Errorf("without permissions:\n%s", formatReport(report))
	}
	report = doctor.Run(t.Context(), f.adminConfig, "default")
	if !(expectedCheck{doctor.StatusFailed, "namespace", "pass -n " + f.installNamespace}).isInReport(report) {
		t.Errorf("in the wrong namespace:\n%s", formatReport(report))
	}
}

func TestDoctorAcceptsInstallWithoutAdmission(t *testing.T) {
	f := newFixture(t)
	report := f.runDoctor()
	if report.FailureCount() > 0 || !(expectedCheck{doctor.StatusOK, "admission", "not installed"}).isInReport(report) {
		t.Error(formatReport(report))
	}
	report = doctor.Run(t.Context(), f.adminConfig, "absent")
	if !(expectedCheck{doctor.StatusFailed, "namespace", "does not exist"}).isInReport(report) {
		t.Error(formatReport(report))
	}
	f.adminConfig.BearerToken = "wrong"
	report = f.runDoctor()
	if !(expectedCheck{doctor.StatusFailed, "api-server", "credentials"}).isInReport(report) {
		t.Error(formatReport(report))
	}
}

// Regression test for YUNIKORN-269.
func TestDoctorReportsFailOpenWebhookAndUnmutatedPods(t *testing.T) {
	f := newFixture(t)
	r, inScope := f.completeInstall()
	f.waitForAllChecksOK()
	r.stop()
	updateObject(f, f.CoreV1().Namespaces(), inScope, func(n *corev1.Namespace) { delete(n.Labels, "pod-security.kubernetes.io/enforce") })
	unmutatedPod := newPod("unmutated")
	unmutatedPod.Labels, unmutatedPod.Spec.SchedulerName = map[string]string{"tier": "batch", "owner": "mira"}, wellknown.SchedulerName
	f.waitUntil(func() error {
		_, err := f.CoreV1().Pods(inScope).Create(t.Context(), unmutatedPod, metav1.CreateOptions{})
		return err
	})
	f.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "dry-run", "was not mutated: the webhook is failing open"})
	f.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "dry-run", "ConfigMap was accepted: the webhook is failing open"})
	f.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "escaped-pods", inScope + "/unmutated"})

	f.deleteWebhookConfigurations()
	f.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "webhook", "mutations: it is missing"})
	f.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "webhook", "validations: it is missing"})
	f.deleteSecret()
	f.startReplica()
	f.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "secret", certs.SecretName + ": it is missing"})
	f.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "health", "waiting for Secret"})
	f.requireNoError(f.CoreV1().Services(f.installNamespace).Delete(t.Context(), serviceName, metav1.DeleteOptions{}))
	f.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "service", serviceName + ": it is missing"})
}
