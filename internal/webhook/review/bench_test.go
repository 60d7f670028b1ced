package review

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
)

const serverEnvVariable = "NARWHAL_BENCHMARK_SERVER"

// TestMain runs the server for BenchmarkServerCPU if serverEnvVariable is set. The server is a
// subprocess so that its CPU time excludes the client's.
func TestMain(m *testing.M) {
	if os.Getenv(serverEnvVariable) == "" {
		_ = flag.Set("rapid.seed", "1") // the command line is parsed later and overrides this default
		m.Run()
		return
	}
	server := httptest.NewTLSServer(new(fakeCluster).newHandler())
	fmt.Println(server.URL)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func newPodOfSize(t testing.TB, size int) []byte {
	pod := corev1.Pod{
		GenerateName: "worker-", Labels: map[string]string{}, Annotations: map[string]string{},
		Spec: corev1.PodSpec{
			SchedulerName: "default-scheduler",
			Containers:    []corev1.Container{{Name: "main", Image: "registry.example/worker:1"}},
		},
	}
	for i := range 8 {
		pod.Labels[fmt.Sprint("example.org/label-", i)] = "value"
		pod.Annotations[fmt.Sprint("example.org/note-", i)] = strings.Repeat("text ", 10)
	}
	for container := &pod.Spec.Containers[0]; len(marshalJSON(t, pod)) < size; {
		name := fmt.Sprint("item-", len(container.Env))
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: "a value of ordinary length"})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/mnt/" + name})
	}
	return marshalJSON(t, pod)
}

// BenchmarkServerCPU reports the server's CPU time for mutating a 7 KB pod and for serving
// /health, over the same HTTP/1.1 connections. Concurrent connections reduce the cost of /health,
// which makes the mutate/health ratio a stricter measure.
func BenchmarkServerCPU(b *testing.B) {
	const connectionCount = 16
	server := exec.CommandContext(b.Context(), os.Args[0])
	server.Env = append(os.Environ(), serverEnvVariable+"=1")
	_, err := server.StdinPipe() // the server exits on EOF if this process dies
	requireNoError(b, err)
	output, err := server.StdoutPipe()
	requireNoError(b, err)
	requireNoError(b, server.Start())
	b.Cleanup(func() { _ = server.Wait() })
	url, err := bufio.NewReader(output).ReadString('\n')
	requireNoError(b, err)

	client := &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, MaxIdleConnsPerHost: connectionCount},
	}
	sendRequest := func(method, path string, body []byte) string {
		request, err := http.NewRequest(method, strings.TrimSpace(url)+path, bytes.NewReader(body))
		requireNoError(b, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := client.Do(request)
		requireNoError(b, err)
		text, err := io.ReadAll(response.Body)
		requireNoError(b, err)
		requireNoError(b, response.Body.Close())
		return string(text)
	}
	readCPUSeconds := func() (seconds float64) {
		_, value, _ := strings.Cut(sendRequest(http.MethodGet, MetricsPath, nil), "\nprocess_cpu_seconds_total ")
		_, err := fmt.Sscan(value, &seconds)
		requireNoError(b, err)
		return seconds
	}
	measureCPU := func(method, path string, body []byte, expected string) float64 {
		before := readCPUSeconds()
		requestsPerConnection := b.N/connectionCount + 1
		var callers sync.WaitGroup
		for range connectionCount {
			callers.Go(func() {
				for range requestsPerConnection {
					if responseBody := sendRequest(method, path, body); !strings.Contains(responseBody, expected) {
						b.Error(responseBody)
						return
					}
				}
			})
		}
		callers.Wait()
		return (readCPUSeconds() - before) * 1e6 / float64(requestsPerConnection*connectionCount)
	}
	review := marshalJSON(b, admissionv1.AdmissionReview{Request: new(newCreateRequest("", "Pod", "ml", "mira", newPodOfSize(b, 7<<10)))})
	health, mutate := measureCPU(http.MethodGet, HealthPath, nil, "OK"), measureCPU(http.MethodPost, MutatePath, review, "JSONPatch")
	b.ReportMetric(health, "health-µs")
	b.ReportMetric(mutate, "mutate-µs")
	b.ReportMetric(mutate/health, "mutate/health")
	b.ReportMetric(0, "ns/op")
}
