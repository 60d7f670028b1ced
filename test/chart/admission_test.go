//go:build slow

package chart

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
)

const operatorUsersFlag = "--set=yunikornDefaults.admissionController\\.accessControl\\.operatorUsers=^operator$"

// waitForPolicyCount waits until the expected number of admission policies, bindings and webhook
// configurations exist that the ClusterRole narwhal-admission-policies owns.
func (r *helmRelease) waitForPolicyCount(expected int) {
	r.Helper()
	listOptions, admission := metav1.ListOptions{LabelSelector: "app=yunikorn"}, r.Client.AdmissionregistrationV1()
	clustertest.WaitUntil(r, func() error {
		ctx := context.Background()
		found := listObjectVersions("narwhal",
			must(admission.ValidatingAdmissionPolicies().List(ctx, listOptions)),
			must(admission.ValidatingAdmissionPolicyBindings().List(ctx, listOptions)),
			must(admission.MutatingAdmissionPolicies().List(ctx, listOptions)),
			must(admission.MutatingAdmissionPolicyBindings().List(ctx, listOptions)),
			must(admission.ValidatingWebhookConfigurations().List(ctx, listOptions)))
		if len(found) != expected {
			return fmt.Errorf("found %q, expected %d", found, expected)
		}
		return nil
	})
}

// waitForIdentityEnforcement waits until a pod with a forged identity annotation is denied if
// expectDenied is set, or admitted otherwise. It returns the denial error.
func (r *helmRelease) waitForIdentityEnforcement(expectDenied bool) (err error) {
	r.Helper()
	pod := &corev1.Pod{
		Name: "forged", Annotations: map[string]string{wellknown.UserInfoAnnotation: `{"user":"root"}`},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
	clustertest.WaitUntil(r, func() error {
		dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
		_, err = r.Client.CoreV1().Pods(r.workloadNamespace).Create(context.Background(), pod, dryRun)
		if isDenied := err != nil; isDenied != expectDenied {
			return errors.Join(fmt.Errorf("forged identity denied: %t, expected %t", isDenied, expectDenied), err)
		}
		return nil
	})
	return err
}

func TestPoliciesRoutePodsAndEnforceIdentityWithoutWebhook(t *testing.T) {
	r := newRelease(t)
	r.runHelmCommand(queueHelmValues, "install", chartDirectory)
	admission, scheduler := r.startAdmissionController(), r.startScheduler()
	r.waitForPolicyCount(4)
	admission.stop()
	assertErrorContains(t, r.waitForIdentityEnforcement(true), "remove it, or have the requester listed in")
	r.waitForPodRouting()
	r.createPod("without-webhook", "limited", "1", "")
	pod := r.waitForRunningPod("without-webhook")
	userInfo := pod.Annotations[wellknown.UserInfoAnnotation]
	if pod.Spec.SchedulerName != wellknown.SchedulerName || !strings.Contains(userInfo, `{"user":"admin"`) {
		t.Errorf("the pod has scheduler %s and identity annotation %s", pod.Spec.SchedulerName, userInfo)
	}

	// The Role narwhal-user grants every permission that the client commands require.
	requireNoError(t, r.RouteService(t.Context(), controlplane.ServicePort{
		Namespace: r.namespace,
		Name:      wellknown.SchedulerService,
		Port:      9080,
	}, scheduler.address))
	kubeconfig := r.writeKubeconfigFlag(must(r.ServiceAccountConfig(t.Context(), r.workloadNamespace, "tenant")))
	runWhyCommand := func() error {
		output, err := captureOutput(exec.Command(getBinaryPath(t), "why", "without-webhook",
			"-n", r.workloadNamespace, "--scheduler-namespace", r.namespace, kubeconfig))
		if err == nil && !strings.Contains(output, "of user admin") {
			return errors.New(output)
		}
		return err
	}
	assertErrorContains(t, runWhyCommand(), "--role narwhal-user")
	clustertest.ApplyManifest(t, r.namespace, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: narwhal-user}, subjects: [{kind: ServiceAccount, name: tenant, namespace: %s}]}`, r.workloadNamespace))
	clustertest.WaitUntil(t, runWhyCommand)

	r.runHelmCommand("embedAdmissionController: false", "upgrade", chartDirectory)
	r.waitForPolicyCount(0)
	scheduler.stop()
}
