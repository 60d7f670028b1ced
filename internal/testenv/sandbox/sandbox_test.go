package sandbox

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// runSandbox calls Run and checks that it leaves no temporary files.
func runSandbox(ctx context.Context, t *testing.T, opts Options) error {
	opts.ProgressOutput = t.Output()
	err := Run(ctx, opts)
	if remaining, _ := filepath.Glob(filepath.Join(os.TempDir(), "narwhal-*")); len(remaining) > 0 {
		t.Errorf("temporary files were not removed: %v", remaining)
	}
	return err
}

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "sandbox-test-")
	if err != nil || os.Setenv("TMPDIR", dir) != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	m.Run()
}

// lineCounts maps a regular expression to the expected number of output lines that match it
// completely. Consecutive spaces in the output are collapsed before matching.
type lineCounts map[string]int

func (expected lineCounts) checkOutput(output string) error {
	normalized := regexp.MustCompile(` +`).ReplaceAllString(output, " ")
	for pattern, count := range expected {
		if actual := len(regexp.MustCompile("(?m)^"+pattern+"$").FindAllString(normalized, -1)); actual != count {
			return fmt.Errorf("%d lines match %q, expected %d, in:\n%s", actual, pattern, count, output)
		}
	}
	return nil
}

func runSandboxOnce(t *testing.T, expected lineCounts, manifests ...string) {
	t.Helper()
	var out strings.Builder
	if err := runSandbox(t.Context(), t, Options{ManifestPaths: manifests, ExitsAfterOutcomes: true, Output: &out}); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	if err := expected.checkOutput(out.String()); err != nil {
		t.Error(err)
	}
}

func TestDemoSharesClusterBetweenTwoTeams(t *testing.T) {
	runSandboxOnce(t, lineCounts{
		`analytics/reports-\S+ root.analytics bound to node-\d`:       2,
		`analytics/backfill root.analytics waiting: .*selector.*`:     1,
		`research/train-\S+ root.research bound to node-\d`:           3,
		`research/train-\S+ root.research waiting: .*root.research.*`: 1,
	})
}

func TestThreeTeamsExampleSharesTwoGPUModels(t *testing.T) {
	const example = "../../../examples/three-teams.yaml"
	manifests, _ := os.ReadFile(example)
	page, _ := os.ReadFile("../../../docs/sharing.md")
	documentedYAML := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)
	if documentedYAML == nil || !strings.Contains(strings.ReplaceAll(string(manifests), "\n    ", "\n"), string(documentedYAML[1])) {
		t.Error("the manual's queue file differs from the example's")
	}
	runSandboxOnce(t, lineCounts{
		`default/research-\S+ root.research bound to h100`:              4,
		`default/serving-\S+ root.serving bound to h100`:                2,
		`default/serving-\S+ root.serving waiting: .*gpu@h100 quota.*`:  1,
		`default/students-\S+ root.students bound to a100`:              3,
		`default/students-\S+ root.students waiting: .*root.students.*`: 1,
	}, example)
}

func TestGangExamplesStart(t *testing.T) {
	runSandboxOnce(t, lineCounts{
		`default/train-\S+ root.default bound to node-\d`:                    4,
		`default/tune-(head|worker-[01]) root.default bound to node-\d`:      3,
		`default/etl-(driver|exec-\S+) root.default bound to node-\d`:        3,
		`default/(native|volcano|cosched)-\S+ root.default bound to node-\d`: 9,
		`default/pair-[01] root.default bound to node-\d`:                    2,
	}, "../../../examples/gangs")
}

func TestOnceWaitsOnlyForExpectedPods(t *testing.T) {
	runSandboxOnce(t, lineCounts{
		`default/ordered-[01] root.work bound to own`:                     2,
		`default/ordered-2 root.work waiting: .*`:                         1,
		`default/ordered-3 .*`:                                            0,
		`default/agent-\S+ root.work bound to own`:                        1,
		`default/quick-\S+ root.work bound to own`:                        1,
		`default/lost-\S+ - waiting: .*root.missing.*`:                    1,
		`default/astray-\S+ - failed: .*root.missing.*`:                   maxReportedRejections,
		`default/astray - failed: more pods of this Job fail.*`:           1,
		`default/refused - not created: the Job reports: .*"absent".*`:    1,
		`default/nightly - not created: the CronJob runs on .*`:           1,
		`default/gated - waiting: .*gates`:                                1,
		`kube-system/system - waiting: it is left to default-scheduler.*`: 1,
	}, "testdata/workloads.yaml")
}

func TestConfigMapAppliesToNextPodAndClusterKeepsRunning(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	ctx, interrupt := context.WithCancel(t.Context())
	errCh := make(chan error, 1)
	go func() {
		errCh <- runSandbox(ctx, t, Options{
			ManifestPaths: []string{"testdata/config.yaml", "testdata/pod.yaml"}, Kubeconfig: kubeconfig, Output: out,
		})
	}()
	defer func() {
		interrupt()
		if err := <-errCh; err != nil {
			t.Errorf("on Ctrl-C: %v", err)
		}
		if _, err := os.Stat(kubeconfig); err == nil {
			t.Error("the kubeconfig was not removed")
		}
	}()
	waitForLines := func(expected lineCounts) {
		t.Helper()
		clustertest.WaitUntil(t, func() error {
			text, _ := os.ReadFile(out.Name())
			return expected.checkOutput(string(text))
		})
	}
	waitForLines(lineCounts{`default/task0 root.default bound to node-\d`: 1, `.*KUBECONFIG=` + regexp.QuoteMeta(kubeconfig): 1})

	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	core := kubernetes.NewForConfigOrDie(config).CoreV1()
	pod, err := core.Pods("default").Get(ctx, "task0", metav1.GetOptions{})
	if err != nil || pod.Labels["yunikorn.apache.org/app-id"] != "default-uniqueautogen" {
		t.Fatalf("the webhook did not use the ConfigMap: %v, %v", pod.Labels, err)
	}
	body, err := core.Services("yunikorn").ProxyGet("", "yunikorn-service",
		"9080", "/ws/v1/partition/default/applications/active", nil).DoRaw(ctx)
	if !strings.Contains(string(body), `"default-`+string(pod.UID)+`"`) {
		t.Errorf("the scheduler does not show the pod's own application: %s, %v", body, err)
	}

	pod.ObjectMeta, pod.Spec.NodeName = metav1.ObjectMeta{Name: "task1"}, ""
	if _, err := core.Pods("default").Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	waitForLines(lineCounts{`default/task[01] root.default bound to node-\d`: 2})

	pod.ObjectMeta = metav1.ObjectMeta{Name: "brief", Annotations: map[string]string{wellknown.MaxRunTimeAnnotation: "1s"}}
	if _, err := core.Pods("default").Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	waitForLines(lineCounts{
		`default/brief root.default bound to node-\d\ndefault/brief root.default ended: .* limit on run time of 1s.*`: 1,
	})
}

func TestRejectedManifestErrorNamesFileObjectAndCause(t *testing.T) {
	const text = `{apiVersion: v1, kind: ConfigMap, metadata: {name: yunikorn-configs, namespace: yunikorn}, data: {queues.yaml: "partitions: [{nam: default}]"}}`
	err := runSandbox(t.Context(), t, Options{ManifestPaths: []string{"-"}, Input: strings.NewReader(text), Output: t.Output()})
	expected := lineCounts{`standard input: ConfigMap yunikorn/yunikorn-configs: .*denied the request.*nam.*`: 1}
	if err := expected.checkOutput(fmt.Sprint(err)); err != nil {
		t.Error(err)
	}
}

func TestInvalidArgumentsAreRejectedBeforeStartup(t *testing.T) {
	userKubeconfig := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(userKubeconfig,
		[]byte("{apiVersion: v1, kind: Config, clusters: [{name: production, cluster: {}}]}"), 0o600); err != nil {
		t.Fatal(err)
	}
	for expected, opts := range map[string]Options{
		"absent.yaml: no such file":     {ManifestPaths: []string{"absent.yaml"}},
		"holds no .yaml":                {ManifestPaths: []string{t.TempDir()}},
		"is not a sandbox's kubeconfig": {Kubeconfig: userKubeconfig},
	} {
		var progress strings.Builder
		opts.ProgressOutput = &progress
		if err := Run(t.Context(), opts); err == nil || !strings.Contains(err.Error(), expected) || progress.Len() > 0 {
			t.Errorf("got %v after %q, expected %s", err, &progress, expected)
		}
	}
}

func TestDirectoryIsReadInNameOrder(t *testing.T) {
	objects, err := readManifests([]string{"testdata"}, nil)
	const expectedPrefix = "[testdata/config.yaml: ConfigMap yunikorn/yunikorn-configs testdata/pod.yaml: Pod task0 "
	if actual := fmt.Sprint(objects); !strings.HasPrefix(actual, expectedPrefix) {
		t.Errorf("got %s, %v", actual, err)
	}
}
