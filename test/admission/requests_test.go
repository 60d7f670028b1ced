package admission

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/logging"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/webhook"
)

// Regression test for YUNIKORN-269. No scheduler is running, and its address does not resolve.
func TestConfigurationIsValidatedWithoutScheduler(t *testing.T) {
	f := newFixture(t)
	f.setOverrides(map[string]string{"admissionController.webHook.schedulerServiceAddress": "scheduler.invalid:9080"})
	f.startHealthyReplica().waitForWebhookCalls(f.installNamespace)
	updateOverrides := func(data map[string]string) (warnings string, err error) {
		result := f.CoreV1().RESTClient().Put().Namespace(f.installNamespace).Resource("configmaps").Name(config.OverridesConfigMapName).
			Body(&corev1.ConfigMap{ObjectMeta: newObjectMeta(config.OverridesConfigMapName), Data: data}).Do(t.Context())
		return fmt.Sprint(result.Warnings()), result.Error()
	}
	const queues = "partitions:\n- name: default\n  queues:\n  - name: root\n    submitacl: '*'\n    queues:\n" +
		"    - name: %s\n      resources: {max: {cpu: 4}}\n"

	_, err := updateOverrides(map[string]string{"queues.yaml": fmt.Sprintf(queues, "a b")})
	if err == nil || !strings.Contains(err.Error(), "queues.yaml, line 7") {
		t.Errorf("an invalid queue name gives %v", err)
	}
	_, err = updateOverrides(map[string]string{"config.yaml": fmt.Sprintf(queues, "a")})
	if err == nil || !strings.Contains(err.Error(), "config.yaml: this entry holds a queue file") {
		t.Errorf("a queue file under a wrong key gives %v", err)
	}
	warnings, err := updateOverrides(map[string]string{
		"queues.yaml":       fmt.Sprintf(queues, "a"),
		"service.clusterID": "east",
		"admissionController.filtering.bypassNamespaces": "kube",
	})
	f.requireNoError(err)
	for _, expected := range []string{"vcore", "service.clusterId", "unanchored"} {
		if !strings.Contains(warnings, expected) {
			t.Errorf("no warning about %s in %s", expected, warnings)
		}
	}
}

func TestWebhookStartsWithInvalidQueueFileAndAllowsFix(t *testing.T) {
	f := newFixture(t)
	f.setOverrides(map[string]string{"queues.yaml": "partitions: ["})
	f.startHealthyReplica().waitForWebhookCalls(f.installNamespace)
	f.setOverrides(map[string]string{"queues.yaml": "partitions: [{name: default, queues: [{name: root}]}]"})
}

// Regression test for YUNIKORN-2332.
func TestGeneratedAppIDsStayUniqueAcrossRestart(t *testing.T) {
	f := newFixture(t)
	f.setOverrides(map[string]string{"admissionController.filtering.generateUniqueAppId": "true"})
	applications := map[string]bool{}
	for _, name := range []string{"before", "after"} {
		r := f.startHealthyReplica()
		f.waitForWebhookCalls(f.installNamespace)
		f.requireSuccess(f.CoreV1().Pods(f.installNamespace).Create(t.Context(), newPod(name), metav1.CreateOptions{}))
		r.stop()
		stored := getObject(f, f.CoreV1().Pods(f.installNamespace), name)
		applications[wellknown.ResolveAppID(stored.Labels[wellknown.AppIDKey], stored.UID)] = true
	}
	if len(applications) != 2 || applications[""] {
		t.Errorf("the applications are %v", applications)
	}
}

func TestWorkloadPodsInheritCreatorIdentity(t *testing.T) {
	f := newFixture(t)
	f.startHealthyReplica().waitForWebhookCalls(f.installNamespace)
	const mira = `{"user":"mira","groups":["system:masters","system:authenticated"]}`
	manifest := &appsv1.Deployment{ObjectMeta: newObjectMeta("web"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"queue": "emails"}},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"queue": "emails", wellknown.QueueKey: "root.web"}},
			Spec:       newPod("").Spec,
		},
	}}
	f.requireSuccess(
		f.newUserClient("mira", "system:masters").AppsV1().Deployments(f.installNamespace).Create(t.Context(), manifest, metav1.CreateOptions{}),
	)
	f.waitUntil(func() error {
		pods, err := f.CoreV1().Pods(f.installNamespace).List(t.Context(), metav1.ListOptions{LabelSelector: "queue=emails"})
		return errors.Join(
			err,
			newErrorUnless(len(pods.Items) == 1 && pods.Items[0].Annotations[wellknown.UserInfoAnnotation] == mira, "the pods are %v", pods.Items),
		)
	})

	omar := f.newUserClient("omar", "system:masters").AppsV1().Deployments(f.installNamespace)
	replaced, err := omar.Update(t.Context(), manifest, metav1.UpdateOptions{})
	f.requireNoError(err)
	if replaced.Spec.Template.Annotations[wellknown.UserInfoAnnotation] != mira {
		t.Errorf("after an update by another user, the template has %v", replaced.Spec.Template.Annotations)
	}
	manifest.Spec.Template.Annotations = map[string]string{wellknown.UserInfoAnnotation: `{"user":"root"}`}
	_, err = omar.Update(t.Context(), manifest, metav1.UpdateOptions{})
	if err == nil || !strings.Contains(err.Error(), `"omar" with groups ["system:masters"`) {
		t.Errorf("a forged user gives %v", err)
	}
}

func TestRequestsAreServedFromUpdatedInformerCache(t *testing.T) {
	f := newFixture(t)
	class := &schedulingv1.PriorityClass{
		Name: f.installNamespace, Annotations: map[string]string{wellknown.AllowPreemptionAnnotation: "false"},
	}
	f.requireSuccess(f.SchedulingV1().PriorityClasses().Create(t.Context(), class, metav1.CreateOptions{}))
	var lookupCount atomic.Int64
	r := f.startHealthyReplica(withRequestInterceptor(func(r *http.Request) error {
		if strings.HasSuffix(r.URL.Path, "/"+f.installNamespace) { // the namespace and the PriorityClass are both named f.installNamespace
			lookupCount.Add(1)
		}
		return nil
	}))
	f.waitForWebhookCalls(f.installNamespace)

	nonPreemptiblePod := newPod("non-preemptible")
	nonPreemptiblePod.Spec.PriorityClassName = class.Name
	f.waitUntil(func() error {
		created, err := f.CoreV1().Pods(f.installNamespace).Create(t.Context(), nonPreemptiblePod, dryRunOptions)
		return errors.Join(
			err,
			newErrorUnless(created.Annotations[wellknown.AllowPreemptionAnnotation] == "false", "annotations are %v", created.Annotations),
		)
	})
	f.setOverrides(map[string]string{"admissionController.filtering.bypassNamespaces": "^test-", "log.admission.level": "debug"})
	f.waitUntil(func() error { return f.checkPodRouting(f.installNamespace, false) })
	updateObject(f, f.CoreV1().Namespaces(), f.installNamespace, func(n *corev1.Namespace) {
		n.Annotations = map[string]string{wellknown.NamespaceEnabledAnnotation: "true"}
	})
	f.waitUntil(func() error { return f.checkPodRouting(f.installNamespace, true) })
	r.waitForLog("Allowed a request")
	if n := lookupCount.Load(); n > 0 {
		t.Errorf("requests caused %d API calls", n)
	}
}

func TestUncachedNamespaceCanOptOut(t *testing.T) {
	f := newFixture(t)
	f.startHealthyReplica(withRequestInterceptor(func(r *http.Request) error {
		if r.URL.Path == "/api/v1/namespaces" {
			r.URL.RawQuery += "&labelSelector=never"
		}
		return nil
	})).waitForWebhookCalls(f.installNamespace)
	f.requireNoError(
		f.checkPodRouting(f.createNamespace(metav1.ObjectMeta{Annotations: map[string]string{wellknown.NamespaceEnabledAnnotation: "false"}}), false),
	)
}

func (r *replica) dialTLS() *tls.Conn {
	conn, err := tls.Dial("tcp", r.address.String(), &tls.Config{InsecureSkipVerify: true})
	r.requireNoError(err)
	r.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestSlowRequestBlocksNoOtherAndDrainsAtShutdown(t *testing.T) {
	r := newFixture(t).startHealthyReplica()
	slowConn := r.dialTLS()
	responseReader := bufio.NewReader(slowConn)
	send := func(text string, expected int) {
		r.requireSuccess(io.WriteString(slowConn, text))
		response, err := http.ReadResponse(responseReader, nil)
		r.requireNoError(err)
		if response.StatusCode != expected {
			t.Fatalf("status %d, expected %d", response.StatusCode, expected)
		}
	}
	send("POST /mutate HTTP/1.1\r\nHost: webhook\r\nContent-Type: application/json\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n{",
		http.StatusContinue)
	r.waitForWebhookCalls(r.installNamespace)
	go r.stop()
	r.waitForLog("Shutting down")
	send("}", http.StatusOK)
}

func TestClientReceives413AfterSendingOversizedBody(t *testing.T) {
	r := newFixture(t).startHealthyReplica()
	conn := r.dialTLS()
	const size = 48 << 20
	r.requireSuccess(fmt.Fprintf(conn, "POST /mutate HTTP/1.1\r\nHost: webhook\r\nContent-Length: %d\r\n\r\n%s", size, make([]byte, size)))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	r.requireNoError(err)
	if response.StatusCode != http.StatusRequestEntityTooLarge {
		t.Errorf("status %d", response.StatusCode)
	}
}

func TestMissingPermissionsAreListedInOneError(t *testing.T) {
	err := webhook.Run(t.Context(), webhook.Options{
		RESTConfig: clustertest.SharedCluster(t).UserConfig("nobody"), Namespace: "yunikorn",
		Listener: clustertest.ListenOnLoopback(t), LogRegistry: logging.New(io.Discard),
	})
	for _, expected := range []string{
		"list namespaces", "update secrets admission-controller-secrets in namespace yunikorn", "create mutatingwebhookconfigurations",
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%v does not name %q", err, expected)
		}
	}
}
