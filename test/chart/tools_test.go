//go:build slow

package chart

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
)

const (
	repositoryRoot = "../.."
	chartDirectory = repositoryRoot + "/charts/narwhal"
)

// binaryDirectory contains the static binary, under the file name that image/build expects.
var binaryDirectory string

func TestMain(m *testing.M) {
	binaryDirectory = must(os.MkdirTemp("", "narwhal-chart-"))
	defer func() { _ = os.RemoveAll(binaryDirectory) }()
	clustertest.RunTests(m, controlplane.Options{EnablesControllers: true, EnablesKubelet: true})
}

// buildStaticBinary builds narwhal once and returns its path. It links statically with the
// external linker, because disabling cgo would recompile all Kubernetes packages.
var buildStaticBinary = sync.OnceValues(func() (string, error) {
	path := filepath.Join(binaryDirectory, "narwhal-"+runtime.GOARCH)
	output, err := exec.Command("go", "build", "-o", path, "-ldflags",
		"-s -w -linkmode external -extldflags -static", repositoryRoot+"/cmd/narwhal").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return path, nil
})

func getBinaryPath(t *testing.T) string {
	t.Helper()
	requireProgram(t, "gcc")
	path, err := buildStaticBinary()
	requireNoError(t, err)
	return path
}

// requireProgram skips the test if program is not on PATH. In CI it fails the test instead.
func requireProgram(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		if os.Getenv("CI") == "" {
			t.Skipf("%s is not on PATH", program)
		}
		t.Fatal(err)
	}
}

// captureOutput runs cmd and returns its stdout. On failure, the error includes stdout and stderr.
func captureOutput(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, output, &stderr)
	}
	return string(output), err
}

func runProgram(t *testing.T, program string, args ...string) string {
	t.Helper()
	requireProgram(t, program)
	output, err := captureOutput(exec.Command(program, args...))
	requireNoError(t, err)
	return output
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertEqual[T any](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", description, diff)
	}
}

func assertErrorContains(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("error is %v, expected one that contains %q", err, text)
	}
}
