//go:build slow

package chart

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/kubelet"
)

// commandSubstitutions replace the parts of documented commands that cannot run unmodified in a
// test.
var commandSubstitutions = []struct{ originalText, replacementText, reason string }{
	{"go run ./cmd/sandbox", "sandbox", "It is built once, in the real checkout."},
	{"image/build", "image/build --binaries ~/built", "Compiling for other platforms takes many minutes."},
	{"scripts/release", "scripts/release --binaries ~/built --platforms linux-amd64", "Cross-compiling is slow."},
	{"docker://registry.example.com/narwhal:0.1.0", "oci:pushed", "There is no registry, so the image is written to a directory."},
	{"REVISION", "1", "It is a placeholder for a revision number."},

	// These commands are not run. The replacement checks that the tests and flags they name exist.
	{"go test -tags slow ./test/scheduling -run TestFailover/SIG -v -count 3 -failover-nodes 200",
		`grep -Rq 'func TestFailover(' test/scheduling; grep -Rq '"failover-nodes"' test/scheduling`, "It is a measurement, and a slow test itself."},
	{"go test ./internal/server/ui -screenshots /tmp", `grep -Rq '"screenshots"' internal/server/ui`, "It is a whole suite, in a browser."},
	{"scripts/bench", `bench() { bash -n scripts/bench; for word; do for name in ${word//,/ }; do
		[[ $name == *[0-9/]* ]] || grep -Rq "\"${name#-}\"" test/bench; done; done; }; bench`, "It takes up to hours."},
}

var (
	sandboxReadyPattern     = regexp.MustCompile(`(export KUBECONFIG=.*)\n(?s:.*)Web UI`)
	portForwardReadyPattern = regexp.MustCompile(`Forwarding from 127\.0\.0\.1:(\d+)`)
	portMappingPattern      = regexp.MustCompile(` (\d+):(\d+)`)
	// failureOutputPattern matches output that indicates a failure although the exit status is 0.
	failureOutputPattern = regexp.MustCompile(`No resources found|"(allowed|valid)": ?false`)
)

// TestDocumentedCommandsSucceed runs every command in the manual's shell blocks, in page order.
func TestDocumentedCommandsSucceed(t *testing.T) {
	for _, program := range []string{"bash", "buildah", "curl", "helm", "kubectl"} {
		requireProgram(t, program)
	}
	useTemporaryImageStorage(t)
	pages, sandbox := readManual(t), filepath.Join(t.TempDir(), "sandbox")
	runProgram(t, "go", "build", "-o", sandbox, "-ldflags", "-s -w", repositoryRoot+"/cmd/sandbox")
	for _, substitution := range commandSubstitutions {
		if !strings.Contains(fmt.Sprint(pages), substitution.originalText) {
			t.Errorf("the manual no longer has %q", substitution.originalText)
		}
	}
	runPage := func(f *manualFixture, t *testing.T, name string) {
		sh := newShell(t, strings.TrimPrefix(f.writeKubeconfigFlag(f.Config()), "--kubeconfig="))
		sh.runCommand(fmt.Sprintf("ln -s %q bin; mkdir built; ln -s ~/bin/narwhal built/narwhal-linux-amd64; echo | tee built/narwhal-a{md,rm}64",
			sandbox))
		sh.writeFile("values.yaml", queueHelmValues)
		sh.writeFile("release.yaml", pages["gitops.md"].yamlBlocks[0])
		sh.writeFile("queues.yaml", cmp.Or(queueFiles[name], pages["queues.md"].yamlBlocks[0]))
		f.runCommands(sh, pages[name].commands)
	}

	t.Run("install.md", func(t *testing.T) { runPage(newManualFixture(t, "narwhal"), t, "install.md") })
	t.Run("migration.md", func(t *testing.T) {
		f := newManualFixture(t, "yunikorn")
		f.runHelmCommand(queueHelmValues, "install", yunikornChart, "--create-namespace")
		runPage(f, t, "migration.md")
	})
	t.Run("installed", func(t *testing.T) {
		f := newManualFixture(t, "narwhal")
		f.runHelmCommand("", "install", chartDirectory, "--create-namespace")
		f.startProcesses()
		f.createExampleWorkloads()
		for _, name := range slices.Sorted(maps.Keys(pages)) {
			if name != "install.md" && name != "migration.md" && len(pages[name].commands) > 0 {
				t.Run(name, func(t *testing.T) { runPage(f, t, name) })
			}
		}
	})
}

// queueFiles maps a page name to its queues.yaml, for pages whose commands require specific
// content.
var queueFiles = map[string]string{"queues.md": `partitions:
  - name: default
    queues:
      - name: root
        queues:
          - name: a
            submitacl: "*"
            resources:
              max:
                memory: 16GB
`}

// createExampleWorkloads creates the same nodes and workloads as the sandbox.
func (f *manualFixture) createExampleWorkloads() {
	for _, name := range []string{"node-1", "node-2", "node-3"} {
		must(f.Client.CoreV1().Nodes().Create(f.Context(), kubelet.NewNode(name, "8", "32Gi"), metav1.CreateOptions{}))
		f.Cleanup(func() {
			requireNoError(f.T, f.Client.CoreV1().Nodes().Delete(context.Background(), name, metav1.DeleteOptions{}))
		})
	}
	clustertest.ApplyManifest(f, "", string(must(os.ReadFile(repositoryRoot+"/examples/two-teams.yaml"))))
	f.schedulerProcess.waitForResponse(f.T, "/metrics", "", `narwhal_waiting_pods{queue="root.research",reason="QueueLimit"} 1`)
}

func (f *manualFixture) runCommands(sh shell, commands []documentedCommand) {
	// Another process may be using the manual's fixed ports, so commands use ephemeral ports.
	// addresses contains pairs of a documented address and its replacement.
	var addresses []string
	if f.schedulerProcess != nil {
		addresses = []string{"HOST:9080", f.schedulerProcess.address.String()}
	}
	for _, c := range commands {
		sh.Log("$", c.line)
		line := strings.NewReplacer(addresses...).Replace(c.line)
		for _, substitution := range commandSubstitutions {
			if strings.Contains(line, substitution.originalText) {
				sh.Logf("  with a substitute for %q. %s", substitution.originalText, substitution.reason)
				line = strings.Replace(line, substitution.originalText, substitution.replacementText, 1)
			}
		}
		if strings.HasPrefix(line, "helm rollback") || strings.HasPrefix(line, "kubectl delete") {
			f.stopProcesses()
		}

		switch {
		case strings.HasPrefix(line, "curl") && !strings.Contains(line, "127.0.0.1:"):
			sh.Fatal("no earlier line of the page opens that address")
		case strings.HasPrefix(line, "sandbox") && !strings.Contains(line, "--once"):
			sh.runCommand(sandboxReadyPattern.FindStringSubmatch(sh.startBackgroundCommand(line, sandboxReadyPattern))[1])
		case strings.Contains(line, " port-forward "):
			output := sh.startBackgroundCommand(portMappingPattern.ReplaceAllString(line, " :$2"), portForwardReadyPattern)
			address := "127.0.0.1:" + portForwardReadyPattern.FindStringSubmatch(output)[1]
			addresses = append(addresses, "localhost:"+portMappingPattern.FindStringSubmatch(line)[1], address)
			sh.runCommand("curl " + address + "/api/v1/overview")
		case strings.Contains(c.expectedOutput, "\nnarwhal: "):
			output, err := sh.tryCommand(line)
			assertErrorContains(sh.T, err, "exit status 1")
			assertEqual(sh.T, "the error output", output, c.expectedOutput)
		default:
			if output := sh.runCommand(line); failureOutputPattern.MatchString(output) {
				sh.Errorf("the output indicates a failure:\n%s", output)
			}
		}

		if strings.HasPrefix(line, "helm install") || strings.HasPrefix(line, "helm upgrade") {
			f.startProcesses()
		}
	}
}

// The Argo CD and Flux controllers do not run here, so the test passes their Helm values to Helm
// directly. TestManualYAMLIsValid in cmd/narwhal checks the other YAML blocks.
func TestDocumentedValuesChangeRenderedChart(t *testing.T) {
	defaults, err := renderChart(t, "")
	requireNoError(t, err)
	for name, page := range readManual(t) {
		for _, values := range page.yamlBlocks {
			var example struct {
				Kind                    string
				Partitions, Nodes, Data any
				Spec                    struct {
					Values any
					Source struct{ Helm struct{ ValuesObject any } }
				}
			}
			requireNoError(t, yaml.Unmarshal([]byte(values), &example))
			switch {
			case example.Kind == "HelmRelease":
				values = string(must(yaml.Marshal(example.Spec.Values)))
			case example.Kind == "Application":
				values = string(must(yaml.Marshal(example.Spec.Source.Helm.ValuesObject)))
			case example.Kind != "" || example.Partitions != nil || example.Nodes != nil || example.Data != nil:
				continue
			}
			if objects, err := renderChart(t, values); err != nil || reflect.DeepEqual(objects, defaults) {
				t.Errorf("%s: these values are rejected or have no effect: %v\n%s", name, err, values)
			}
		}
	}
}
