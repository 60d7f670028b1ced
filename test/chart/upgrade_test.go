//go:build slow

package chart

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/configwatch"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
)

// yunikornChart is a test chart with the object names, hooks and selectors of YuniKorn's chart.
const yunikornChart = "testdata/predecessor"

// listObjectVersions returns the name, UID and resourceVersion of each object in lists whose name
// starts with prefix.
func listObjectVersions(prefix string, lists ...runtime.Object) (found []string) {
	for _, list := range lists {
		for _, item := range must(meta.ExtractList(list)) {
			if object := must(meta.Accessor(item)); strings.HasPrefix(object.GetName(), prefix) {
				found = append(found, object.GetName()+" "+string(object.GetUID())+" "+object.GetResourceVersion())
			}
		}
	}
	return found
}

func (r *helmRelease) listRBACVersions(prefix string) []string {
	ctx, listOptions, rbac := r.Context(), metav1.ListOptions{}, r.Client.RbacV1()
	return listObjectVersions(prefix, must(rbac.ClusterRoles().List(ctx, listOptions)),
		must(rbac.ClusterRoleBindings().List(ctx, listOptions)),
		must(rbac.Roles(r.namespace).List(ctx, listOptions)), must(rbac.RoleBindings(r.namespace).List(ctx, listOptions)))
}

func (r *helmRelease) listServiceAccountVersions() []string {
	return listObjectVersions("yunikorn", must(r.Client.CoreV1().ServiceAccounts(r.namespace).List(r.Context(), metav1.ListOptions{})))
}

func (r *helmRelease) listWebhookVersions() []string {
	ctx, listOptions, admission := r.Context(), metav1.ListOptions{}, r.Client.AdmissionregistrationV1()
	return listObjectVersions("yunikorn", must(admission.MutatingWebhookConfigurations().List(ctx, listOptions)),
		must(admission.ValidatingWebhookConfigurations().List(ctx, listOptions)))
}

func (r *helmRelease) getCASecretData() map[string][]byte {
	return must(r.Client.CoreV1().Secrets(r.namespace).Get(r.Context(), certs.SecretName, metav1.GetOptions{})).Data
}

// bindSchedulerPod simulates kube-scheduler: it waits until exactly one scheduler pod matches
// selector, binds that pod and waits until it is running.
func (r *helmRelease) bindSchedulerPod(selector string) {
	pods := r.Client.CoreV1().Pods(r.namespace)
	var list *corev1.PodList
	clustertest.WaitUntil(r, func() error {
		list = must(pods.List(r.Context(), metav1.ListOptions{LabelSelector: "component=yunikorn-scheduler," + selector}))
		if len(list.Items) != 1 {
			return fmt.Errorf("%d scheduler pods match %s", len(list.Items), selector)
		}
		return nil
	})
	name := list.Items[0].Name
	requireNoError(r.T, pods.Bind(r.Context(), &corev1.Binding{
		Name:   name,
		Target: corev1.ObjectReference{Name: nodeName},
	}, metav1.CreateOptions{}))
	clustertest.WaitForPod(r, r.namespace, name, isPodRunning)
}

func TestUpgradeAndRollbackPreserveWorkloadsAndUninstallCleansUp(t *testing.T) {
	r := newRelease(t)
	r.addNode("second") // so that the new scheduler starts while the old one runs
	r.runHelmCommand(queueHelmValues, "install", yunikornChart)
	original := r.getDeployment(wellknown.SchedulerDeployment).Spec
	r.bindSchedulerPod("!app.kubernetes.io/name")
	r.createPod("old", "limited", "3", "spec: {schedulerName: yunikorn, nodeName: node}")
	old := r.waitForRunningPod("old")
	listInheritedVersions := func() []string { return slices.Concat(r.listRBACVersions("yunikorn"), r.listServiceAccountVersions()) }
	before := listInheritedVersions()

	r.runHelmCommand(queueHelmValues, "upgrade", chartDirectory, "--dry-run")
	r.runHelmCommand(queueHelmValues, "upgrade", chartDirectory, operatorUsersFlag)
	assertEqual(t, "accounts and roles after the upgrade", listInheritedVersions(), before)
	assertEqual(t, "hostNetwork after the upgrade", r.getDeployment(wellknown.AdmissionDeployment).Spec.Template.Spec.HostNetwork, true)
	admission, scheduler := r.startAdmissionController(), r.startScheduler()
	r.createPod("over-quota", "limited", "2", "")
	scheduler.waitForResponse(t, "/metrics", "", "narwhal_leader 0")
	r.bindSchedulerPod("app.kubernetes.io/name=narwhal") // the rollout then terminates the old pod
	r.waitForPendingReason("over-quota", "QueueLimit")
	caSecretData, webhooks := r.getCASecretData(), r.listWebhookVersions()
	assertEqual(t, "entries in the Secret", len(caSecretData), 4)

	scheduler.stop()
	r.waitForPolicyCount(5)
	r.runHelmCommand("", "rollback", "1")
	r.waitForPolicyCount(0) // although the admission controller is still running with YuniKorn's roles
	admission.stop()
	_ = r.waitForIdentityEnforcement(false)
	assertEqual(t, "the scheduler after the rollback", r.getDeployment(wellknown.SchedulerDeployment).Spec, original)
	assertEqual(t, "accounts and roles after the rollback", listInheritedVersions(), before)
	assertEqual(t, "Narwhal's roles after the rollback", r.listRBACVersions("narwhal"), nil)

	assertErrorContains(t, r.tryHelmCommand("", "upgrade", chartDirectory, "--reuse-values"), "names a YuniKorn image")
	r.runHelmCommand("", "upgrade", chartDirectory, "--reuse-values", "--set", "image.repository=narwhal,image.tag=next")
	admission, scheduler = r.startAdmissionController(), r.startScheduler()
	assertEqual(t, "the CAs", r.getCASecretData(), caSecretData)
	assertEqual(t, "the webhook configurations", r.listWebhookVersions(), webhooks)
	podAfterUpgrade := r.waitForRunningPod("old")
	assertEqual(t, "the running pod's UID", podAfterUpgrade.UID, old.UID)
	assertEqual(t, "the running pod's spec", podAfterUpgrade.Spec, old.Spec)
	assertEqual(t, "the running pod's status", podAfterUpgrade.Status, old.Status)

	// As in a real cluster, both processes keep running briefly after the uninstall.
	r.waitForPolicyCount(4)
	scheduler.waitForResponse(t, "/metrics", "", "narwhal_leader 1")
	r.runHelmCommand("", "uninstall")
	scheduler.stop()
	r.waitForPolicyCount(0)
	clustertest.WaitUntil(t, func() error {
		if _, err := admission.fetchPath("/health", ""); err == nil {
			return errors.New("/health still succeeds although the webhook configurations are deleted")
		}
		return nil
	})
	admission.stop()
	unboundRole := listObjectVersions("narwhal-uninstall",
		must(r.Client.RbacV1().Roles(r.namespace).List(t.Context(), metav1.ListOptions{})))
	assertEqual(t, "objects that remain after the uninstall",
		slices.Concat(r.listWebhookVersions(), r.listRBACVersions("yunikorn"), r.listRBACVersions("narwhal")), unboundRole)
	_, err := r.Client.CoreV1().ConfigMaps(r.namespace).Get(t.Context(), configwatch.LastGoodConfigMapName, metav1.GetOptions{})
	assertErrorContains(t, err, "not found")
}

func TestEnablingAdmissionAddsAccountAndKeepsSchedulerAccount(t *testing.T) {
	r := newRelease(t)
	r.runHelmCommand("embedAdmissionController: false", "install", chartDirectory)
	before := r.listServiceAccountVersions()
	assertEqual(t, "accounts without admission", len(before), 1)
	r.runHelmCommand("embedAdmissionController: true", "upgrade", chartDirectory)
	after := r.listServiceAccountVersions()
	assertEqual(t, "accounts with admission", len(after), 2)
	assertEqual(t, "the scheduler's account", after[:1], before)
}
