package admission

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/logging"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
	"github.com/narwhal-scheduler/narwhal/internal/webhook"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

func TestMain(m *testing.M) { clustertest.RunTests(m, controlplane.Options{EnablesControllers: true}) }

const serviceName = "yunikorn-admission-controller-service"

// fixture is an installation of the chart's objects in a new namespace. A cluster has only one
// pair of webhook configurations, so the tests cannot run in parallel.
type fixture struct {
	testing.TB
	kubernetes.Interface
	adminConfig      *rest.Config
	installNamespace string
	// routeService routes the admission controller's Service to a listener address.
	routeService func(net.Addr) error
}

func newFixture(t testing.TB) *fixture {
	c := clustertest.SharedCluster(t)
	f := &fixture{TB: t, Interface: c.Client, adminConfig: c.Config()}
	f.routeService = func(to net.Addr) error {
		return c.RouteService(t.Context(), controlplane.ServicePort{Namespace: f.installNamespace, Name: serviceName, Port: 443}, to)
	}
	return f.createObjects()
}

func (f *fixture) createObjects() *fixture {
	f.installNamespace = f.createNamespace(metav1.ObjectMeta{})
	f.createSecret()
	service := &corev1.Service{ObjectMeta: newObjectMeta(serviceName), Spec: corev1.ServiceSpec{
		Ports: []corev1.ServicePort{{Port: 443, TargetPort: intstr.FromString("webhook-api")}},
	}}
	f.requireSuccess(f.CoreV1().Services(f.installNamespace).Create(f.Context(), service, metav1.CreateOptions{}))

	// Grant exactly webhook.Permissions, to verify that the list is complete.
	var inNamespace, inCluster []rbacv1.PolicyRule
	for _, p := range webhook.ListRequiredPermissions(f.installNamespace) {
		rule := rbacv1.PolicyRule{Verbs: []string{p.Verb}, APIGroups: []string{p.Group}, Resources: []string{p.Resource}}
		if p.Name != "" {
			rule.ResourceNames = []string{p.Name}
		}
		if p.Namespace == "" {
			inCluster = append(inCluster, rule)
		} else {
			inNamespace = append(inNamespace, rule)
		}
	}
	rbac, account := f.RbacV1(), []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: f.installNamespace}}
	f.requireSuccess(
		rbac.Roles(f.installNamespace).Create(f.Context(), &rbacv1.Role{ObjectMeta: newObjectMeta(f.installNamespace), Rules: inNamespace}, metav1.CreateOptions{}),
	)
	f.requireSuccess(
		rbac.ClusterRoles().Create(f.Context(), &rbacv1.ClusterRole{ObjectMeta: newObjectMeta(f.installNamespace), Rules: inCluster},
			metav1.CreateOptions{}),
	)
	f.requireSuccess(
		rbac.RoleBindings(f.installNamespace).Create(f.Context(),
			&rbacv1.RoleBinding{ObjectMeta: newObjectMeta(f.installNamespace), Subjects: account, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: f.installNamespace}},
			metav1.CreateOptions{}),
	)
	f.requireSuccess(
		rbac.ClusterRoleBindings().Create(f.Context(),
			&rbacv1.ClusterRoleBinding{
				ObjectMeta: newObjectMeta(f.installNamespace), Subjects: account,
				RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: f.installNamespace},
			},
			metav1.CreateOptions{}),
	)
	f.waitUntil(func() error {
		return clientconfig.CheckPermissions(f.Context(), f.newUserClient(f.installNamespace), webhook.ListRequiredPermissions(f.installNamespace))
	})
	f.Cleanup(f.deleteWebhookConfigurations)
	return f
}

func newObjectMeta(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// copyForSubtest returns a copy of f that reports to the subtest t.
func (f fixture) copyForSubtest(t *testing.T) *fixture {
	f.TB = t
	return &f
}

func (f *fixture) requireNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// requireSuccess fails the test if a client call returned an error, and ignores its other result.
func (f *fixture) requireSuccess(_ any, err error) {
	f.Helper()
	f.requireNoError(err)
}

func (f *fixture) waitUntil(check func() error) {
	f.Helper()
	clustertest.WaitUntil(f, check)
}

func (f *fixture) newUserConfig(user string, groups ...string) *rest.Config {
	config := rest.CopyConfig(f.adminConfig)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: groups}
	return config
}

func (f *fixture) newUserClient(user string, groups ...string) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(f.newUserConfig(user, groups...))
}

// createNamespace creates a namespace and its default ServiceAccount, so that pods can be created
// immediately. It returns the generated name.
func (f *fixture) createNamespace(meta metav1.ObjectMeta) string {
	meta.GenerateName = "test-"
	namespace, err := f.CoreV1().Namespaces().Create(f.Context(), &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{})
	f.requireNoError(err)
	// Ignore the error: the ServiceAccount controller may have created it already.
	_, _ = f.CoreV1().ServiceAccounts(namespace.Name).Create(f.Context(),
		&corev1.ServiceAccount{ObjectMeta: newObjectMeta("default")}, metav1.CreateOptions{})
	return namespace.Name
}

func (f *fixture) createSecret() {
	f.requireSuccess(
		f.CoreV1().Secrets(f.installNamespace).Create(f.Context(), &corev1.Secret{ObjectMeta: newObjectMeta(certs.SecretName)}, metav1.CreateOptions{}),
	)
}

func (f *fixture) deleteSecret() {
	f.requireNoError(f.CoreV1().Secrets(f.installNamespace).Delete(f.Context(), certs.SecretName, metav1.DeleteOptions{}))
}

func (f *fixture) deleteWebhookConfigurations() {
	// Ignore the errors: either configuration may not exist.
	_ = f.AdmissionregistrationV1().MutatingWebhookConfigurations().Delete(context.Background(),
		registration.MutatingHook.ConfigurationName, metav1.DeleteOptions{})
	_ = f.AdmissionregistrationV1().ValidatingWebhookConfigurations().Delete(context.Background(),
		registration.ValidatingHook.ConfigurationName, metav1.DeleteOptions{})
}

// replica is one running admission controller.
type replica struct {
	*fixture
	address            net.Addr
	renewalCheckSignal chan os.Signal
	log                lockedBuffer
	stop               func()
}

// startReplica starts a replica and routes the Service to it.
func (f *fixture) startReplica(options ...func(*webhook.Options)) *replica {
	listener := clustertest.ListenOnLoopback(f)
	r := &replica{fixture: f, address: listener.Addr(), renewalCheckSignal: make(chan os.Signal)}
	o := webhook.Options{
		RESTConfig: f.newUserConfig(f.installNamespace), Namespace: f.installNamespace, Listener: listener, LogRegistry: logging.New(&r.log),
		KeyBits: testKeyBits, RenewalCheckSignal: r.renewalCheckSignal,
	}
	for _, option := range options {
		option(&o)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- webhook.Run(ctx, o) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			f.Errorf("the admission controller ended with: %v", err)
		}
	})
	f.Cleanup(func() {
		r.stop()
		if f.Failed() {
			f.Log(r.log.String())
		}
	})
	f.requireNoError(f.routeService(r.address))
	return r
}

// startHealthyReplica starts a replica and waits until /health returns 200.
func (f *fixture) startHealthyReplica(options ...func(*webhook.Options)) *replica {
	f.Helper()
	r := f.startReplica(options...)
	r.waitForHealth(http.StatusOK, "OK")
	return r
}

// probeClient skips certificate verification, as the kubelet's probes do.
var probeClient = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}

func (r *replica) fetchPath(path string) (status int, text string, err error) {
	response, err := probeClient.Get("https://" + r.address.String() + path)
	if err != nil {
		return 0, "", err
	}
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, string(body), errors.Join(err, response.Body.Close())
}

func (r *replica) waitForHealth(expected int, substring string) {
	r.Helper()
	r.waitUntil(func() error {
		status, text, err := r.fetchPath("/health")
		if err == nil && (status != expected || !strings.Contains(text, substring)) {
			err = fmt.Errorf("/health is %d %q, expected %d with %q", status, text, expected, substring)
		}
		return err
	})
}

func (r *replica) waitForLog(substring string) {
	r.Helper()
	r.waitUntil(func() error {
		return newErrorUnless(strings.Contains(r.log.String(), substring), "the log lacks %q", substring)
	})
}

func newErrorUnless(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
