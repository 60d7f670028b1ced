package logging

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"k8s.io/klog/v2"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

func expectOutput(t *testing.T, out *strings.Builder, expected string) {
	t.Helper()
	if actual := regexp.MustCompile(`(?m)^time=\S+ `).ReplaceAllString(out.String(), ""); actual != expected {
		t.Errorf("got:\n%sexpected:\n%s", actual, expected)
	}
}

func TestSetLevelsAppliesToExistingLoggers(t *testing.T) {
	var out strings.Builder
	logs := New(&out)
	queue, shim := logs.NewLogger("core.queue").With("queue", "root.a"), logs.NewLogger("shim").WithGroup("pod")
	queue.Debug("hidden")
	logs.SetLevels(config.LogSettings{Level: slog.LevelError, LevelByLogger: map[string]slog.Level{"core": slog.LevelDebug}})
	queue.Debug("early")
	shim.Warn("hidden")
	logs.NewLogger("core.node").Debug("late")
	expectOutput(t, &out, "level=DEBUG msg=early logger=core.queue queue=root.a\nlevel=DEBUG msg=late logger=core.node\n")
}

func TestKlogIsRedirectedToKubernetesLogger(t *testing.T) {
	defer klog.CaptureState().Restore()
	var out strings.Builder
	logs := New(&out)
	logs.CaptureKlog()
	klog.InfoS("shown", "n", 1)
	logs.SetLevels(config.LogSettings{LevelByLogger: map[string]slog.Level{"kubernetes": slog.LevelError}})
	klog.InfoS("hidden")
	klog.Background().Info("hidden")
	expectOutput(t, &out, "level=INFO msg=shown logger=kubernetes n=1\n")
}
