//go:build slow

package chart

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/kubelet"
)

const nodeName = "node"

// helmRelease is a test fixture for the only Helm release in the cluster. It has an install
// namespace, a workload namespace and one node with 4 CPUs.
type helmRelease struct {
	*testing.T
	*controlplane.Cluster
	name, namespace, workloadNamespace string
}

func newRelease(t *testing.T) *helmRelease {
	requireProgram(t, "helm")
	return newNamedRelease(t, "batch", clustertest.CreateNamespace(t))
}

func newNamedRelease(t *testing.T, name, namespace string) *helmRelease {
	r := &helmRelease{t, clustertest.SharedCluster(t), name, namespace, clustertest.CreateNamespace(t)}
	must(r.Client.CoreV1().Nodes().Create(t.Context(), kubelet.NewNode(nodeName, "4", "16Gi"), metav1.CreateOptions{}))
	t.Cleanup(func() {
		r.runHelmCommand("", "uninstall", "--ignore-not-found")
		r.waitForPolicyCount(0)
		_ = r.waitForIdentityEnforcement(false)
		requireNoError(t, r.Client.CoreV1().Nodes().Delete(context.Background(), nodeName, metav1.DeleteOptions{}))
	})
	clustertest.WaitUntil(t, func() error {
		_, err := r.Client.CoreV1().ServiceAccounts(r.workloadNamespace).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	return r
}

func (r *helmRelease) writeKubeconfigFlag(config *rest.Config) string {
	path := filepath.Join(must(os.MkdirTemp(r.Dir, "")), "kubeconfig")
	requireNoError(r.T, controlplane.WriteKubeconfig(path, config))
	return "--kubeconfig=" + path
}

// tryHelmCommand runs a Helm command on the release.
func (r *helmRelease) tryHelmCommand(values, verb string, args ...string) error {
	cmd := exec.Command("helm", append([]string{verb, r.name, "--namespace", r.namespace, r.writeKubeconfigFlag(r.Config())}, args...)...)
	if values != "" {
		cmd.Args, cmd.Stdin = append(cmd.Args, "--values=-"), strings.NewReader(values)
	}
	_, err := captureOutput(cmd)
	return err
}

func (r *helmRelease) runHelmCommand(values, verb string, args ...string) {
	r.Helper()
	requireNoError(r.T, r.tryHelmCommand(values, verb, args...))
}

func (r *helmRelease) getDeployment(name string) *appsv1.Deployment {
	return must(r.Client.AppsV1().Deployments(r.namespace).Get(r.Context(), name, metav1.GetOptions{}))
}

// deploymentProcess is a Deployment's container, run as a local process.
type deploymentProcess struct {
	address net.Addr
	url     string
	stop    func()
}

// startDeployment runs a Deployment's container as a local process with the container's arguments,
// environment, Secrets and ServiceAccount, and waits until its probes succeed. Only the listen
// addresses differ from the chart's.
func (r *helmRelease) startDeployment(deployment string, args ...string) *deploymentProcess {
	r.Helper()
	pod := r.getDeployment(deployment).Spec.Template.Spec
	container := pod.Containers[0]
	listener := clustertest.ListenOnLoopback(r)
	requireNoError(r.T, listener.Close())
	must(r.Client.CoreV1().ServiceAccounts(r.namespace).Get(r.Context(), pod.ServiceAccountName, metav1.GetOptions{}))
	account := r.writeKubeconfigFlag(must(r.ServiceAccountConfig(r.Context(), r.namespace, pod.ServiceAccountName)))

	cmd := exec.Command(getBinaryPath(r.T),
		slices.Concat(r.mountSecrets(&pod), args, []string{account, "--listen", listener.Addr().String()})...)
	fields := map[string]string{"metadata.namespace": r.namespace, "status.podIP": "127.0.0.1"}
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil {
			variable.Value = fields[from.FieldRef.FieldPath]
		}
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	var log strings.Builder
	cmd.Stdout = io.MultiWriter(&log, r.Output())
	cmd.Stderr = cmd.Stdout
	requireNoError(r.T, cmd.Start())

	p := &deploymentProcess{
		address: listener.Addr(),
		url:     strings.ToLower(string(container.ReadinessProbe.HTTPGet.Scheme)) + "://" + listener.Addr().String(),
	}
	p.stop = sync.OnceFunc(func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() })
	r.Cleanup(func() {
		// An uninstall or a rollback deletes the roles, so tests of those call stop first to skip
		// the check for authorization errors.
		wasRunning := cmd.ProcessState == nil
		p.stop()
		if wasRunning && strings.Contains(log.String(), "is forbidden: User") {
			r.Errorf("the API server denied a request from %s; see its log", deployment)
		}
	})
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		if probe != nil {
			p.waitForResponse(r.T, probe.HTTPGet.Path, "", "")
		}
	}
	return p
}

// mountSecrets writes the pod's Secret volumes to temporary directories. It returns the
// container's arguments with each mount path replaced by its directory.
func (r *helmRelease) mountSecrets(pod *corev1.PodSpec) []string {
	args := slices.Clone(pod.Containers[0].Args)
	for _, mount := range pod.Containers[0].VolumeMounts {
		volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		dir := r.TempDir()
		secret := must(r.Client.CoreV1().Secrets(r.namespace).Get(r.Context(), volume.Secret.SecretName, metav1.GetOptions{}))
		for name, content := range secret.Data {
			requireNoError(r.T, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		}
		for i := range args {
			args[i] = strings.Replace(args[i], mount.MountPath, dir, 1)
		}
	}
	return args
}

func (r *helmRelease) startScheduler() *deploymentProcess {
	return r.startDeployment(wellknown.SchedulerDeployment, "--ui-listen=127.0.0.1:0", "--local-listen=127.0.0.1:0")
}

// startAdmissionController starts the admission controller and waits until the API server calls the webhook.
func (r *helmRelease) startAdmissionController() *deploymentProcess {
	p := r.startDeployment(wellknown.AdmissionDeployment)
	requireNoError(r.T, r.RouteService(r.Context(), controlplane.ServicePort{
		Namespace: r.namespace,
		Name:      "yunikorn-admission-controller-service",
		Port:      443,
	}, p.address))
	r.waitForAdmittedPod("the webhook is not called",
		func(pod *corev1.Pod) bool { return pod.Annotations[wellknown.AllowPreemptionAnnotation] != "" })
	return p
}

func (r *helmRelease) waitForPodRouting() {
	r.waitForAdmittedPod("pods are not routed", func(pod *corev1.Pod) bool { return pod.Spec.SchedulerName == wellknown.SchedulerName })
}

func (r *helmRelease) waitForAdmittedPod(failureMessage string, condition func(*corev1.Pod) bool) {
	pod := &corev1.Pod{
		Name: "probe",
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
	clustertest.WaitUntil(r, func() error {
		admitted, err := r.Client.CoreV1().Pods(r.workloadNamespace).Create(r.Context(),
			pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && !condition(admitted) {
			return errors.New(failureMessage)
		}
		return err
	})
}

// probeClient skips certificate verification, as the kubelet's probes do.
var probeClient = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}

func (p *deploymentProcess) fetchPath(path, token string) (string, error) {
	request := must(http.NewRequest(http.MethodGet, p.url+path, nil))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := probeClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return string(body), err
}

// waitForResponse waits until a GET of path returns status 200 with a body that contains text.
func (p *deploymentProcess) waitForResponse(t *testing.T, path, token, text string) {
	t.Helper()
	clustertest.WaitUntil(t, func() error {
		body, err := p.fetchPath(path, token)
		if err == nil && !strings.Contains(body, text) {
			return fmt.Errorf("%s lacks %q", path, text)
		}
		return err
	})
}
