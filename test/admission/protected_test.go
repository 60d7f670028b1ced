package admission

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/admissionpolicy"
)

func TestStaleUpdateAfterBindReturnsConflict(t *testing.T) {
	f := newFixture(t)
	f.startHealthyReplica().waitForWebhookCalls(f.installNamespace)
	_, err := f.RbacV1().Roles(f.installNamespace).Create(t.Context(), &rbacv1.Role{
		Name: "tenant", Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods", "pods/binding"}, Verbs: []string{"*"}}},
	}, metav1.CreateOptions{})
	f.requireNoError(err)
	_, err = f.RbacV1().RoleBindings(f.installNamespace).Create(t.Context(), &rbacv1.RoleBinding{
		Name: "tenant", RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "tenant"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "mira"}},
	}, metav1.CreateOptions{})
	f.requireNoError(err)
	pods := f.newUserClient("mira").CoreV1().Pods(f.installNamespace)
	clustertest.WaitUntil(t, func() error {
		_, err := pods.List(t.Context(), metav1.ListOptions{})
		return err
	})
	stale, err := pods.Create(t.Context(), newPod("worker"), metav1.CreateOptions{})
	f.requireNoError(err)
	f.requireNoError(pods.Bind(t.Context(), &corev1.Binding{
		Name: stale.Name, Annotations: map[string]string{wellknown.BindingAnnotation: "{}"},
		Target: corev1.ObjectReference{Kind: "Node", Name: "one"},
	}, metav1.CreateOptions{}))
	if _, err := pods.Update(t.Context(), stale, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
		t.Errorf("a stale update gives %v", err)
	}

	bound := getObject(f, pods, stale.Name)
	delete(bound.Annotations, wellknown.BindingAnnotation)
	for _, version := range []string{bound.ResourceVersion, "0" + bound.ResourceVersion, "", "0"} {
		bound.ResourceVersion = version
		if _, err := pods.Update(t.Context(), bound, metav1.UpdateOptions{}); !strings.Contains(fmt.Sprint(err), "only the scheduler") {
			t.Errorf("removing the annotation with resourceVersion %q gives %v", version, err)
		}
	}
}

func TestPolicyDetectsDaemonSetAmongManyOwnerReferences(t *testing.T) {
	pf := newFixture(t).newPolicyFixture(admissionpolicy.OwnerRoleName)
	r := pf.startHealthyReplica()
	pf.waitForObjects(isPresent, policiesAndBindings...)
	r.stop()
	pf.waitForPolicyEnforcement(nil, true, true)
	checkCreateDenied := func(referenceCount int, message string) error {
		p := newPod("agent")
		for range referenceCount {
			p.OwnerReferences = append(p.OwnerReferences, metav1.OwnerReference{
				APIVersion: "v1", Kind: "Pod", Name: "a", UID: uuid.NewUUID(),
			})
		}
		p.OwnerReferences[referenceCount-1] = metav1.OwnerReference{
			APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", UID: "first", Controller: new(true),
		}
		_, err := pf.CoreV1().Pods(pf.workloadNamespace).Create(t.Context(), p, dryRunOptions)
		return newErrorUnless(strings.Contains(fmt.Sprint(err), message), "%d references give %.300v", referenceCount, err)
	}
	pf.requireNoError(
		errors.Join(checkCreateDenied(1000, "only the DaemonSet controller"), checkCreateDenied(1001, "at most 1000 ownerReferences")),
	)
}
