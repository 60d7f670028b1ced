//go:build slow

package chart

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestReleaseArchiveWorksOutsideCheckout(t *testing.T) {
	requireProgram(t, "helm")
	platform, buildDirectory, outputDirectory := runtime.GOOS+"-"+runtime.GOARCH, t.TempDir(), t.TempDir()
	requireNoError(t, os.Symlink(getBinaryPath(t), filepath.Join(buildDirectory, "narwhal-"+platform)))
	runProgram(t, repositoryRoot+"/scripts/release", "--out", outputDirectory, "--platforms", platform, "--binaries", buildDirectory)
	objects, err := renderChart(t, "")
	requireNoError(t, err)
	_, version, _ := strings.Cut(queryJSONPath(t, objects, "$scheduler $container.image"), ":")

	t.Chdir(outputDirectory)
	name := "narwhal-" + version + "-" + platform
	assertEqual(t, "the checked files", runProgram(t, "shasum", "--check", "SHA256SUMS"),
		"narwhal-"+version+".tgz: OK\n"+name+".tar.gz: OK\n")
	assertEqual(t, "the chart has the scheduler",
		strings.Contains(runProgram(t, "helm", "template", "narwhal-"+version+".tgz"), "narwhal:"+version), true)

	runProgram(t, "tar", "-xzf", name+".tar.gz")
	t.Chdir(name)
	runProgram(t, "./narwhal", "validate", "--strict", "examples/two-teams.yaml")
	help, err := captureOutput(exec.Command("./kubectl-narwhal", "--help"))
	requireNoError(t, err)
	assertEqual(t, "the plugin's help uses the name kubectl narwhal", strings.Contains(help, "kubectl narwhal [command]"), true)
}
