//go:build slow

package chart

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/kube/configwatch"
	"github.com/narwhal-scheduler/narwhal/internal/kube/election"
	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
	"github.com/narwhal-scheduler/narwhal/internal/kube/readertoken"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage/store"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

const schedulerAccount = "yunikorn-admin"

func (r *helmRelease) enforceRestrictedPodSecurity() {
	clustertest.ApplyManifest(r, "", fmt.Sprintf(
		"{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}",
		r.namespace))
	privileged := &corev1.Pod{
		Name: "probe",
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
	r.waitForError("violates PodSecurity", func() error {
		_, err := r.Client.CoreV1().Pods(r.namespace).Create(r.Context(),
			privileged, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	})
}

// waitForError waits until call returns an error that contains text.
func (r *helmRelease) waitForError(text string, call func() error) {
	r.Helper()
	clustertest.WaitUntil(r, func() error {
		if err := call(); err == nil || !strings.Contains(err.Error(), text) {
			return errors.Join(fmt.Errorf("expected an error with %q", text), err)
		}
		return nil
	})
}

func TestNewInstallPassesPodSecurityRestricted(t *testing.T) {
	r := newRelease(t)
	r.startKubeScheduler()
	r.addNode("second")
	r.enforceRestrictedPodSecurity()
	r.runHelmCommand("", "install", chartDirectory)
	r.waitForRollout(2)

	hooks := must(captureOutput(exec.Command("helm", "get", "hooks", r.name,
		"--namespace", r.namespace, r.writeKubeconfigFlag(r.Config()))))
	for _, hook := range must(manifest.ReadObjects("helm get hooks", strings.NewReader(hooks))) {
		if _, hasSpec := hook.Object["spec"]; hasSpec {
			t.Errorf("the hook %s %s may create a pod, which this test does not check", hook.GetKind(), hook.GetName())
		}
	}
}

func TestUpgradeDropsHostNetworkRejectedByPodSecurity(t *testing.T) {
	r := newRelease(t)
	r.startKubeScheduler()
	r.enforceRestrictedPodSecurity()
	r.runHelmCommand("", "install", previousChart)
	r.runHelmCommand("", "upgrade", chartDirectory)
	r.waitForRollout(1)
}

func TestUserRoleCreatesOnlyShortLivedSchedulerTokens(t *testing.T) {
	r := newRelease(t)
	r.runHelmCommand("", "install", chartDirectory)
	clustertest.ApplyManifest(t, r.namespace, `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: mira},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: narwhal-user}, subjects: [{kind: User, name: mira}]}`)
	user := kubernetes.NewForConfigOrDie(r.UserConfig("mira"))
	createToken := func(client kubernetes.Interface, seconds *int64, audiences ...string) error {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences, ExpirationSeconds: seconds}}
		_, err := client.CoreV1().ServiceAccounts(r.namespace).CreateToken(t.Context(),
			readertoken.ServiceAccountName, request, metav1.CreateOptions{})
		return err
	}
	const denial, apiAudience = "needs --audience narwhal", "https://kubernetes.default.svc"
	tenYears := new(int64(10 * 365 * 24 * 3600))
	r.waitForError(denial, func() error { return createToken(user, tenYears) })
	assertErrorContains(t, createToken(user, nil), denial)
	assertErrorContains(t, createToken(user, nil, apiAudience), denial)
	assertErrorContains(t, createToken(user, nil, readertoken.Audience, apiAudience), denial)
	assertErrorContains(t, createToken(user, new(int64(3601)), readertoken.Audience), denial)

	requireNoError(t, createToken(user, nil, readertoken.Audience))
	requireNoError(t, createToken(r.Client, tenYears, readertoken.Audience))
	must(readertoken.CreateToken(t.Context(), user.CoreV1(), r.namespace))
}

func TestSchedulerWritesOnlyOwnConfigMaps(t *testing.T) {
	r := newRelease(t)
	r.runHelmCommand("", "install", chartDirectory)
	accountConfig := must(r.ServiceAccountConfig(t.Context(), r.namespace, schedulerAccount))
	configMaps := kubernetes.NewForConfigOrDie(accountConfig).CoreV1().ConfigMaps(r.namespace)
	create := func(metadata metav1.ObjectMeta, dryRun ...string) error {
		_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metadata}, metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	update := func(name string) error {
		_, err := configMaps.Update(t.Context(), &corev1.ConfigMap{
			Name: name,
			Data: map[string]string{"key": "value"},
		}, metav1.UpdateOptions{})
		return err
	}
	const denial = "may write only the ConfigMaps"
	r.waitForError(denial, func() error { return create(metav1.ObjectMeta{Name: "yunikorn-configs"}, metav1.DryRunAll) })
	assertErrorContains(t, create(metav1.ObjectMeta{GenerateName: "other-"}), denial)
	assertErrorContains(t, update("yunikorn-defaults"), denial)
	assertErrorContains(t, configMaps.Delete(t.Context(), "yunikorn-defaults", metav1.DeleteOptions{}), denial)

	for _, name := range []string{configwatch.LastGoodConfigMapName, "narwhal-usage-2027-01-01"} {
		requireNoError(t, create(metav1.ObjectMeta{Name: name}))
		requireNoError(t, update(name))
		requireNoError(t, configMaps.Delete(t.Context(), name, metav1.DeleteOptions{}))
	}
}

func TestLeaseHasDedicatedPriorityLevel(t *testing.T) {
	r := newRelease(t)
	r.runHelmCommand("", "install", chartDirectory)
	client := must(rest.HTTPClientFor(must(r.ServiceAccountConfig(t.Context(), r.namespace, schedulerAccount))))
	for path, level := range map[string]string{
		"/apis/coordination.k8s.io/v1/namespaces/" + r.namespace + "/leases/" + election.LeaseName: "leader-election",
		"/api/v1/namespaces/" + r.workloadNamespace + "/pods":                                      "workload-high",
	} {
		expected := must(r.Client.FlowcontrolV1().PriorityLevelConfigurations().Get(t.Context(), level, metav1.GetOptions{})).UID
		clustertest.WaitUntil(t, func() error {
			response := must(client.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, r.Config().Host+path, nil))))
			if actual := response.Header.Get(flowcontrolv1.ResponseHeaderMatchedPriorityLevelConfigurationUID); actual != string(expected) {
				return errors.Join(fmt.Errorf("%s has the priority level with UID %q, expected %s", path, actual, level),
					response.Body.Close())
			}
			return response.Body.Close()
		})
	}
}

func TestUsageIsSavedAfterUninstallDeletesRoles(t *testing.T) {
	r := newRelease(t)
	r.runHelmCommand(queueHelmValues, "install", chartDirectory)
	scheduler := r.startScheduler()
	r.createPod("first", "limited", "1", "spec: {schedulerName: yunikorn}")
	r.waitForRunningPod("first")
	accountConfig := must(r.ServiceAccountConfig(t.Context(), r.namespace, schedulerAccount))
	account := kubernetes.NewForConfigOrDie(accountConfig).CoreV1().ConfigMaps(r.namespace)
	records := metav1.ListOptions{LabelSelector: store.RecordLabelKey}

	r.runHelmCommand("", "uninstall")
	r.waitForError("forbidden", func() error {
		_, err := account.List(t.Context(), records)
		return err
	})
	configMaps := r.Client.CoreV1().ConfigMaps(r.namespace)
	requireNoError(t, configMaps.DeleteCollection(t.Context(), metav1.DeleteOptions{}, records))
	scheduler.stop()
	if len(must(configMaps.List(t.Context(), records)).Items) == 0 {
		t.Error("the scheduler saved no usage record when it stopped")
	}
	r.waitForError("forbidden", func() error {
		_, err := account.Get(t.Context(), "yunikorn-defaults", metav1.GetOptions{})
		return err
	})
}
