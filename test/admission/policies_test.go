package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	regv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/cli/doctor"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/admissionpolicy"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

const (
	accessKeyPrefix     = "admissionController.accessControl."
	filteringKeyPrefix  = "admissionController.filtering."
	validatingPolicyKey = "admissionController.policy.validating"
	mutatingPolicyKey   = "admissionController.policy.mutating"

	forgedUserInfo = `{"user":"root"}`
)

// grantPermissions creates a ClusterRole called role and binds it to the admission controller's
// user until the test ends.
func (f *fixture) grantPermissions(role string, permissions []clientconfig.Permission) {
	var rules []rbacv1.PolicyRule
	for _, p := range permissions {
		rules = append(rules, rbacv1.PolicyRule{
			Verbs: []string{p.Verb}, APIGroups: []string{p.Group}, Resources: []string{p.Resource},
			ResourceNames: strings.Fields(p.Name),
		})
	}
	rbac := f.RbacV1()
	f.requireSuccess(
		rbac.ClusterRoles().Create(f.Context(), &rbacv1.ClusterRole{ObjectMeta: newObjectMeta(role), Rules: rules}, metav1.CreateOptions{}),
	)
	f.bindClusterRole(role, f.installNamespace)
	f.waitUntil(func() error {
		return clientconfig.CheckPermissions(f.Context(), f.newUserClient(f.installNamespace), permissions)
	})
	// Ignore the error: the test may have deleted the role.
	f.Cleanup(func() { _ = rbac.ClusterRoles().Delete(context.Background(), role, metav1.DeleteOptions{}) })
}

func (f *fixture) bindClusterRole(role string, users ...string) {
	binding := &rbacv1.ClusterRoleBinding{
		GenerateName: f.installNamespace, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
	}
	for _, user := range users {
		binding.Subjects = append(binding.Subjects, rbacv1.Subject{Kind: rbacv1.UserKind, Name: user})
	}
	binding, err := f.RbacV1().ClusterRoleBindings().Create(f.Context(), binding, metav1.CreateOptions{})
	f.requireNoError(err)
	f.Cleanup(func() {
		f.requireNoError(f.RbacV1().ClusterRoleBindings().Delete(context.Background(), binding.Name, metav1.DeleteOptions{}))
	})
}

// policyFixture is a fixture whose admission controller has permission to manage the policies.
type policyFixture struct {
	*fixture
	servedResources admissionpolicy.ServedResources
	// workloadNamespace has the annotation that enables Narwhal regardless of the settings.
	workloadNamespace string
}

// newPolicyFixture grants admissionpolicy.Permissions through a ClusterRole called role.
func (f *fixture) newPolicyFixture(role string) *policyFixture {
	served, err := admissionpolicy.DiscoverResources(f.Context(), f.Discovery())
	f.requireNoError(err)
	pf := &policyFixture{
		f, served,
		f.createNamespace(metav1.ObjectMeta{Labels: batchLabels, Annotations: map[string]string{wellknown.NamespaceEnabledAnnotation: "true"}}),
	}
	f.requireSuccess(f.CoreV1().Pods(pf.workloadNamespace).Create(f.Context(), newPod("existing"), metav1.CreateOptions{}))
	f.grantPermissions(role, admissionpolicy.ListRequiredPermissions())
	f.Cleanup(func() { // runs after the replicas have stopped
		f.deleteWebhookConfigurations()
		for o := range served {
			_ = pf.newResourceClient(o).Delete(context.Background(), o.Name, metav1.DeleteOptions{}) // the object may not exist
		}
		pf.waitForPolicyEnforcement(nil, false, false)
	})
	return pf
}

func (pf *policyFixture) newResourceClient(o *admissionpolicy.ManagedObject) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(pf.adminConfig).Resource(pf.servedResources[o])
}

// waitForObjects waits until each of objects satisfies condition, which receives nil for an object
// that does not exist.
func (pf *policyFixture) waitForObjects(condition func(*unstructured.Unstructured) bool, objects ...*admissionpolicy.ManagedObject) {
	pf.Helper()
	for _, o := range objects {
		pf.waitUntil(func() error {
			stored, err := pf.newResourceClient(o).Get(pf.Context(), o.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				stored, err = nil, nil
			}
			return errors.Join(err, newErrorUnless(condition(stored), "%s is %.600v", o, fmt.Sprint(stored)))
		})
	}
}

func isPresent(o *unstructured.Unstructured) bool { return o != nil }
func isAbsent(o *unstructured.Unstructured) bool  { return o == nil }

func newSpecContainsPredicate(text string) func(*unstructured.Unstructured) bool {
	return func(o *unstructured.Unstructured) bool {
		return o != nil && strings.Contains(fmt.Sprint(o.Object["spec"]), text)
	}
}

var (
	identityAndRoutingPolicies = []*admissionpolicy.ManagedObject{admissionpolicy.IdentityPolicy, admissionpolicy.RoutingPolicy}
	policiesAndBindings        = []*admissionpolicy.ManagedObject{
		admissionpolicy.IdentityPolicy, admissionpolicy.IdentityBinding, admissionpolicy.RoutingPolicy,
		admissionpolicy.RoutingBinding,
	}
)

// waitForPolicyEnforcement waits until, for pods with labels, the validating policy is enforced
// exactly if validates is true, and the mutating policy exactly if routes is true. The webhook
// must be stopped.
func (pf *policyFixture) waitForPolicyEnforcement(labels map[string]string, validates, routes bool) {
	pf.Helper()
	ctx, pods := context.Background(), pf.CoreV1().Pods(pf.workloadNamespace)
	probe := newPod("probe")
	probe.Labels = labels
	// The API server keeps calling a webhook briefly after its configuration is deleted.
	pf.waitUntil(func() error {
		_, err := pods.Create(ctx, probe, dryRunOptions)
		return err
	})
	updateObject(pf.fixture, pods, "existing", func(p *corev1.Pod) { p.Labels = labels })
	pf.waitUntil(func() error {
		_, denial := pods.Patch(ctx, "existing", types.MergePatchType,
			fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"{}"}}}`, wellknown.UserInfoAnnotation),
			metav1.PatchOptions{DryRun: dryRunOptions.DryRun})
		created, err := pods.Create(ctx, probe, dryRunOptions)
		return errors.Join(err,
			newErrorUnless(strings.Contains(fmt.Sprint(denial), "narwhal-identity") == validates,
				"changing the identity annotation gives %v", denial),
			newErrorUnless((created.Spec.SchedulerName == wellknown.SchedulerName) == routes, "a pod goes to %s", created.Spec.SchedulerName))
	})
}

func (f *fixture) createPodWithUserInfo(namespace, userInfo string) (*corev1.Pod, error) {
	p := newPod("with-identity")
	p.Annotations = map[string]string{wellknown.UserInfoAnnotation: userInfo}
	return f.CoreV1().Pods(namespace).Create(f.Context(), p, dryRunOptions)
}

func TestPoliciesAreReconciledAndDeletedWithOwnerRole(t *testing.T) {
	pf := newFixture(t).newPolicyFixture(admissionpolicy.OwnerRoleName)
	pf.startHealthyReplica()
	role := getObject(pf.fixture, pf.RbacV1().ClusterRoles(), admissionpolicy.OwnerRoleName)
	isOwned := func(o *unstructured.Unstructured) bool {
		return o != nil && admissionpolicy.FindOwnerRoleUID(o) == string(role.UID)
	}
	pf.waitForObjects(isOwned, policiesAndBindings...)
	pf.waitForDoctorCheck(expectedCheck{doctor.StatusOK, "policy", "narwhal-routing: in force, as v1"})

	pf.requireNoError(
		pf.newResourceClient(admissionpolicy.RoutingBinding).Delete(t.Context(), admissionpolicy.RoutingBinding.Name, metav1.DeleteOptions{}),
	)
	pf.requireSuccess(
		pf.newResourceClient(admissionpolicy.IdentityPolicy).Patch(t.Context(), admissionpolicy.IdentityPolicy.Name,
			types.MergePatchType, []byte(`{"spec":{"validations":[{"expression":"true"}]}}`), metav1.PatchOptions{}),
	)
	pf.waitForObjects(isOwned, admissionpolicy.RoutingBinding)
	pf.waitForObjects(newSpecContainsPredicate("cannot change once"), admissionpolicy.IdentityPolicy)

	pf.updateMutatingWebhook(func(w *regv1.MutatingWebhook) {
		setBatchSelector(w)
		w.MatchConditions = []regv1.MatchCondition{{Name: "manual-condition", Expression: "request.name != 'skip'"}}
	})
	pf.waitForObjects(newSpecContainsPredicate("matchLabels:map[batch:yes]"), identityAndRoutingPolicies...)
	pf.waitForObjects(newSpecContainsPredicate("manual-condition"), identityAndRoutingPolicies...)
	pf.setOverrides(map[string]string{mutatingPolicyKey: "false"})
	pf.waitForObjects(isAbsent, admissionpolicy.RoutingPolicy, admissionpolicy.RoutingBinding)
	pf.waitForObjects(isPresent, admissionpolicy.IdentityPolicy)
	pf.setOverrides(nil)
	pf.waitForObjects(isOwned, policiesAndBindings...)

	// Once a process has read OwnerRoleName, it writes no policy after the role is deleted, even if it
	// still has permission.
	pf.bindClusterRole("cluster-admin", pf.installNamespace)
	r := pf.startHealthyReplica()
	r.waitForLog("policies are in place")
	pf.requireNoError(pf.RbacV1().ClusterRoles().Delete(t.Context(), admissionpolicy.OwnerRoleName, metav1.DeleteOptions{}))
	r.waitForLog("is gone or not granted")
	pf.waitForObjects(isAbsent, policiesAndBindings...)
	r.waitForHealth(200, "OK")
}

func TestDoctorReportsUnownedAndStalePolicies(t *testing.T) {
	f := newFixture(t)
	pf := f.newPolicyFixture(f.installNamespace + "-policies")
	r := pf.startHealthyReplica()
	pf.waitForObjects(isPresent, policiesAndBindings...)
	pf.waitForDoctorCheck(expectedCheck{doctor.StatusWarning, "policy", "narwhal-identity: it has no owner"})
	r.stop()
	pf.waitForPolicyEnforcement(nil, true, true)

	pf.requireSuccess(pf.CoreV1().Pods(pf.workloadNamespace).Create(t.Context(), newPod("routed"), metav1.CreateOptions{}))
	pf.updateMutatingWebhook(func(w *regv1.MutatingWebhook) {
		w.NamespaceSelector.MatchLabels = map[string]string{corev1.LabelMetadataName: pf.workloadNamespace}
	})
	pf.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "dry-run", "was not mutated"})
	if report := pf.runDoctor(); strings.Contains(formatReport(report), "/routed") {
		t.Errorf("a routed pod counts as escaped:\n%s", formatReport(report))
	}
	pf.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "policy", "narwhal-routing: it is stale"})
	pf.requireNoError(
		pf.newResourceClient(admissionpolicy.IdentityBinding).Delete(t.Context(), admissionpolicy.IdentityBinding.Name, metav1.DeleteOptions{}),
	)
	pf.waitForDoctorCheck(expectedCheck{doctor.StatusFailed, "policy", "Binding narwhal-identity: it is missing"})
	report := doctor.Run(t.Context(), pf.adminConfig, "")
	if report.Namespace != pf.installNamespace || !(expectedCheck{doctor.StatusOK, "namespace", "found in Mutating"}).isInReport(report) {
		t.Errorf("without a namespace:\n%s", formatReport(report))
	}

	// The policies are deleted when the webhook is not registered because its scope is unknown.
	pf.deleteWebhookConfigurations()
	pf.deleteSecret()
	pf.createSecret()
	pf.setOverrides(map[string]string{namespaceSelectorKey: "batch in yes"})
	pf.startReplica()
	pf.waitForObjects(isAbsent, policiesAndBindings...)
}

func TestPoliciesHandleExtremeInputAndExemptCriticalNamespaces(t *testing.T) {
	pf := newFixture(t).newPolicyFixture(admissionpolicy.OwnerRoleName)
	pf.setOverrides(map[string]string{
		filteringKeyPrefix + "bypassNamespaces": "", namespaceSelectorKey: "", accessKeyPrefix + "trustControllers": "false",
		accessKeyPrefix + "externalUsers":  `^x"\) \|\| true \|\| \("$, ^'''\\$, \Qx") || true || ("`,
		accessKeyPrefix + "externalGroups": "^zoë\n😀$",
	})
	r := pf.startHealthyReplica()
	pf.updateMutatingWebhook(func(w *regv1.MutatingWebhook) { w.FailurePolicy = new(regv1.Fail) })
	pf.waitForObjects(newSpecContainsPredicate("failurePolicy:Fail"), identityAndRoutingPolicies...)
	pf.waitForObjects(isPresent, policiesAndBindings...)
	r.stop()
	// Only the policies remain. With failurePolicy Fail, any evaluation error is a denial.
	pf.deleteWebhookConfigurations()
	pf.waitForPolicyEnforcement(nil, true, true)

	_, _ = pf.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Create(t.Context(),
		&corev1.ServiceAccount{ObjectMeta: newObjectMeta("default")}, metav1.CreateOptions{})
	for _, namespace := range []string{metav1.NamespaceSystem, pf.installNamespace} {
		created, err := pf.createPodWithUserInfo(namespace, forgedUserInfo)
		if err != nil || created.Spec.SchedulerName == wellknown.SchedulerName {
			t.Errorf("in %s: %v, %v", namespace, created.Spec.SchedulerName, err)
		}
	}
	for _, userInfo := range []string{forgedUserInfo, strings.Repeat(`"`, 250_000)} {
		_, err := pf.createPodWithUserInfo(pf.workloadNamespace, userInfo)
		if err == nil || !strings.Contains(err.Error(), "remove it, or have the requester listed") {
			t.Errorf("a forged identity annotation gives %.300v", err)
		}
	}
	groups := []string{"system:masters"}
	for n := range 1000 {
		groups = append(groups, fmt.Sprintf("CN=R&D %d", n))
	}
	for _, size := range []int{32<<10 - 20, 250_000} {
		manual := newJob(`{"user":"` + strings.Repeat("a", size) + `"}`)
		manual.Annotations = map[string]string{"cronjob.kubernetes.io/instantiate": "manual"}
		_, err := pf.newUserClient("mira", groups...).BatchV1().Jobs(pf.workloadNamespace).Create(t.Context(), manual, dryRunOptions)
		if size < 32<<10 && err != nil || size > 32<<10 && !strings.Contains(fmt.Sprint(err), "remove it") {
			t.Errorf("a manual Job with an identity annotation of %d bytes gives %.300v", size, err)
		}
	}
}

func TestExternalSelectorExpressionsArePreservedAndInherited(t *testing.T) {
	pf := newFixture(t).newPolicyFixture(admissionpolicy.OwnerRoleName)
	managedNamespace := pf.createNamespace(metav1.ObjectMeta{Labels: map[string]string{"batch": "yes", "control-plane": "true"}})
	addedExpression := metav1.LabelSelectorRequirement{
		Key: "control-plane", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"true"},
	}
	manualExpression := metav1.LabelSelectorRequirement{Key: "old", Operator: metav1.LabelSelectorOpExists}
	waitForSelector := func(expected string) {
		t.Helper()
		pf.waitForMutatingWebhook(func(w *regv1.MutatingWebhook) bool {
			return metav1.FormatLabelSelector(w.NamespaceSelector) == expected
		})
	}
	addExpression := func(e metav1.LabelSelectorRequirement) {
		pf.updateMutatingWebhook(func(w *regv1.MutatingWebhook) {
			w.NamespaceSelector.MatchExpressions = slices.Insert(w.NamespaceSelector.MatchExpressions, 0, e)
		})
	}
	r := pf.startHealthyReplica()
	addExpression(manualExpression)
	pf.setOverrides(map[string]string{namespaceSelectorKey: "batch in (yes)"})
	waitForSelector("batch in (yes)")

	addExpression(addedExpression)
	generation := pf.getMutatingConfiguration().Generation
	pf.waitForObjects(newSpecContainsPredicate("control-plane"), identityAndRoutingPolicies...)
	pf.waitForDoctorCheck(expectedCheck{doctor.StatusOK, "scope", "excludes " + managedNamespace})
	if pf.getMutatingConfiguration().Generation != generation {
		t.Error("an added selector expression caused a write")
	}
	pf.setOverrides(map[string]string{namespaceSelectorKey: "!legacy"})
	waitForSelector("control-plane notin (true),!legacy")
	pf.updateMutatingWebhook(func(w *regv1.MutatingWebhook) {
		w.NamespaceSelector.MatchExpressions = []metav1.LabelSelectorRequirement{addedExpression}
	})
	waitForSelector("control-plane notin (true),!legacy")

	const optOut = "admissions.enforcer/disabled"
	updateObject(pf.fixture, pf.AdmissionregistrationV1().MutatingWebhookConfigurations(),
		registration.MutatingHook.ConfigurationName,
		func(c *regv1.MutatingWebhookConfiguration) { c.Labels[optOut] = "true" })
	pf.waitUntil(func() error {
		return newErrorUnless(strings.Contains(pf.getSecret().Annotations[registration.MutatingHook.ScopeAnnotationKey()], "optOut"),
			"the opt-out is not recorded")
	})
	r.stop()
	pf.deleteWebhookConfigurations()
	pf.setOverrides(map[string]string{namespaceSelectorKey: "batch=yes"})
	r = pf.startHealthyReplica()
	waitForSelector("batch=yes,control-plane notin (true)")
	if labels := pf.getMutatingConfiguration().Labels; labels[optOut] != "true" {
		t.Errorf("the labels are %v", labels)
	}
	pf.updateMutatingWebhook(func(w *regv1.MutatingWebhook) { w.NamespaceSelector.MatchExpressions = nil })
	pf.waitForObjects(func(o *unstructured.Unstructured) bool {
		return o != nil && !newSpecContainsPredicate("control-plane")(o)
	}, identityAndRoutingPolicies...)
	r.stop()

	// Simulate an admissions enforcer that adds its expression during the write.
	pf.deleteWebhookConfigurations()
	pf.startHealthyReplica(
		withRewrittenRequests(`"namespaceSelector":{"matchLabels"`,
			`"namespaceSelector":{"matchExpressions":[{"key":"control-plane","operator":"NotIn","values":["true"]}],"matchLabels"`),
	)
	waitForSelector("batch=yes,control-plane notin (true)")
}
