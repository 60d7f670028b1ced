package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/server/narwhalapi"
)

// runCommand runs a command against a test server that serves handler, and returns its standard
// output. Behavior that requires a cluster is tested in package sandbox.
func runCommand(t *testing.T, handler http.Handler, stdin string, args ...string) (string, error) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	server := httptest.NewServer(handler)
	defer server.Close()
	var out strings.Builder
	root := &cobra.Command{Use: "narwhal", SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(NewCommands()...)
	root.SetArgs(append(args, "--server", server.URL))
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

// newViewHandler returns an API handler that serves view.
func newViewHandler(view *model.View) http.Handler {
	return narwhalapi.New(narwhalapi.Options{ReadView: func(context.Context) (*model.View, error) { return view, nil }})
}

func TestQueuesPaginatesAndRendersTree(t *testing.T) {
	var queueList strings.Builder
	for i := range 1200 {
		fmt.Fprintf(&queueList, "{name: q%04d},", i)
	}
	loaded := config.Load(nil, &corev1.ConfigMap{Data: map[string]string{"queues.yaml": `partitions: [{name: default, queues: [{name: root, queues: [
  {name: a, maxapplications: 2, resources: {max: {nvidia.com/gpu: 0}}, queues: [{name: x, maxapplications: 1}]}, {name: b, queues: [` + queueList.String() + `]}]}]}]`}})
	view := engine.New(time.Now(), loaded.Queues.Partition, model.Options{}, model.NoopConstraints{}).View()
	out, err := runCommand(t, newViewHandler(view), "", "queues")
	const prefix = `QUEUE        RESOURCE        USED  GUARANTEED  MAX  OF MAX         PENDING  PODS
root                                                                        0
├─ a         nvidia.com/gpu  0     -           0                   -        0
│  │         applications    0     -           2    ░░░░░░░░   0%  -
│  └─ x      applications    0     -           1    ░░░░░░░░   0%  -        0
└─ b                                                                        0
   ├─ q0000 `
	listsAllQueues := strings.Count(out, "   ├─ q") == 1199 && strings.Contains(out, "   └─ q1199")
	if err != nil || !strings.HasPrefix(out, prefix) || !listsAllQueues {
		t.Errorf("%v, with %d lines:\n%.900s", err, strings.Count(out, "\n"), out)
	}
}

func TestPlanOmitsSecretDataFromRequest(t *testing.T) {
	var sent string
	_, err := runCommand(t, narwhalapi.New(narwhalapi.Options{ComputePlan: func(_ context.Context, file []byte, _ int) (*apiv1.Plan, error) {
		sent = string(file)
		return &apiv1.Plan{IsValid: true}, nil
	}}), `
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: hunter2}
---
apiVersion: v1
kind: Pod
metadata: {name: p}
spec: {containers: [{name: c, image: c}]}`, "plan", "-", "-n", "team")
	if err != nil || strings.Contains(sent, "hunter2") || !strings.Contains(sent, "namespace: team") {
		t.Errorf("%v, after sending:\n%s", err, sent)
	}
}

func TestNonNarwhalServerIsReported(t *testing.T) {
	for _, handler := range []http.Handler{
		http.NotFoundHandler(), http.RedirectHandler("/login", http.StatusFound),
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") }),
	} {
		if _, err := runCommand(t, handler, "", "why", "p"); err == nil || !strings.Contains(err.Error(), "not from Narwhal's API") {
			t.Errorf("got %v, expected an error that the response is not from Narwhal's API", err)
		}
	}
}

func TestFormatAmountsRoundsLongQuantities(t *testing.T) {
	list := resource.List{
		"example.com/gpu": 1234567,
		resource.Memory:   33_567_890_123,
		resource.CPU:      12_250,
		resource.Pods:     1,
		"hugepages-2Mi":   512 << 20,
	}
	if actual, expected := formatAmounts(list), "cpu=12.25, memory=31.3Gi, example.com/gpu=1234567, hugepages-2Mi=512Mi"; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestQueuesNeverRoundsUsageToZeroOrHundredPercent(t *testing.T) {
	view := &model.View{
		Root: &model.QueueView{
			Path: "root", AllocatedResources: resource.List{resource.CPU: 996_000, "a.example/b": 1004, "c.example/d": 4},
		},
	}
	view.Root.MaxResources = resource.List{resource.CPU: 1000_000, "a.example/b": 1000, "c.example/d": 1000}
	out, err := runCommand(t, newViewHandler(view), "", "queues")
	if err != nil || !strings.Contains(out, " 99%") || !strings.Contains(out, " 101%") || !strings.Contains(out, " 1%") {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestQueuesReportsStrandedAcceleratorCount(t *testing.T) {
	view := &model.View{Root: &model.QueueView{Path: "root"}, StrandedAccelerators: resource.List{"nvidia.com/gpu": 7, "google.com/tpu": 0}}
	out, err := runCommand(t, newViewHandler(view), "", "queues")
	if err != nil || !strings.Contains(out, "Stranded: 7 nvidia.com/gpu") || strings.Contains(out, "tpu") {
		t.Errorf("%v:\n%s", err, out)
	}
}
