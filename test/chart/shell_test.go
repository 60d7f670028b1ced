//go:build slow

package chart

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// shell runs commands as a reader of the manual would, in a temporary home directory with the
// layout of a checkout. Variables and the working directory persist between commands.
type shell struct {
	*testing.T
	homeDirectory string
}

func newShell(t *testing.T, kubeconfig string) shell {
	sh := shell{t, t.TempDir()}
	requireNoError(t, os.CopyFS(filepath.Join(sh.homeDirectory, "examples"), os.DirFS(repositoryRoot+"/examples")))
	for _, name := range []string{
		"CHANGELOG.md", "CONTRIBUTING.md", "LICENSE", "README.md", "charts", "docs", "image", "internal", "scripts", "test",
	} {
		requireNoError(t, os.Symlink(must(filepath.Abs(filepath.Join(repositoryRoot, name))), filepath.Join(sh.homeDirectory, name)))
	}
	sh.writeFile(".curlrc", "fail-with-body\n")
	sh.writeFile(".state", "")
	sh.runCommand(fmt.Sprintf("KUBECONFIG=%q; mkdir -p bin .local/bin; ln -s %q bin/narwhal; PATH=$HOME/bin:$PATH",
		kubeconfig, getBinaryPath(t)))
	return sh
}

func (t shell) writeFile(name, text string) {
	requireNoError(t.T, os.WriteFile(filepath.Join(t.homeDirectory, name), []byte(text), 0o600))
}

func (t shell) newBashCommand(script string) *exec.Cmd {
	cmd := exec.Command("bash", "-eo", "pipefail", "-c", ". ~/.state; set -a; cd \"$PWD\"\n"+script)
	cmd.Dir, cmd.Env = t.homeDirectory, []string{"HOME=" + t.homeDirectory}
	for _, name := range []string{"PATH", "CONTAINERS_STORAGE_CONF", "BUILDAH_ISOLATION"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	return cmd
}

func (t shell) tryCommand(line string) (string, error) {
	// bash -e ignores a failure of a in "a && b", so the exit status is tested explicitly.
	output, err := t.newBashCommand(line + "\ntest $? = 0\nexport -p > ~/.state").CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (t shell) runCommand(line string) string {
	t.Helper()
	output, err := t.tryCommand(line)
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return output
}

// startBackgroundCommand runs line in the background until the test ends. It waits until the
// command's output matches readyPattern, and returns that output.
func (t shell) startBackgroundCommand(line string, readyPattern *regexp.Regexp) (output string) {
	t.Helper()
	log := must(os.CreateTemp(t.homeDirectory, "log"))
	cmd := t.newBashCommand("exec " + strings.TrimSuffix(line, "&"))
	cmd.Stdout, cmd.Stderr = log, log
	requireNoError(t.T, cmd.Start())
	t.Cleanup(func() { _, _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait(), log.Close() })
	clustertest.WaitUntil(t, func() error {
		output = string(must(os.ReadFile(log.Name())))
		if !readyPattern.MatchString(output) {
			return fmt.Errorf("%s has not printed %q:\n%s", line, readyPattern, output)
		}
		return nil
	})
	return output
}
