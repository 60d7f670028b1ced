package external

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// BuildNarwhal builds the narwhal binary in the test's temporary directory and returns its path.
func BuildNarwhal(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "narwhal")
	build := exec.Command("go", "build", "-o", path, "github.com/narwhal-scheduler/narwhal/cmd/narwhal")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return path
}
