package cli

import (
	"context"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/termination"
	"github.com/narwhal-scheduler/narwhal/internal/server/narwhalapi"
)

func TestWorkloadListsOwnEvictedPodsNewestFirst(t *testing.T) {
	created, history := time.Now().Add(-time.Hour).Truncate(time.Second), termination.New()
	for i, pod := range []struct {
		name, owner  string
		creationTime time.Time
	}{
		{"fill-earlier", "fill", created.Add(-time.Minute)},
		{"fill-a", "fill", created},
		{"filler-a", "filler", created},
		{"fill-b", "fill", created},
	} {
		now, ref := created.Add(time.Duration(i)*time.Minute), model.PodRef{UID: model.UID(pod.name), Namespace: "ml", Name: pod.name}
		history.RecordEnginePass(now, []model.Decision{model.EvictPod{Pod: ref, Message: "For urgent."}}, []model.Change{
			{Kind: model.PodPreempted, Time: now, App: "shared", Pod: &model.Pod{PodRef: ref, OwnerName: pod.owner, CreatedAt: pod.creationTime}},
		})
	}
	view := &model.View{Apps: []*model.AppView{{ID: "shared", Namespace: "ml", State: model.AppRunning}}}
	server := httptest.NewServer(
		narwhalapi.New(narwhalapi.Options{
			Terminations: history, ReadView: func(context.Context) (*model.View, error) { return view, nil },
		}),
	)
	defer server.Close()
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	o, job := newOptions(&cobra.Command{}, ""), &unstructured.Unstructured{}
	o.serverAddress = server.URL
	job.SetNamespace("ml")
	job.SetName("fill")
	job.SetCreationTimestamp(metav1.NewTime(created))

	var actual []string
	for _, pod := range o.listAbnormallyTerminatedPods(t.Context(), []*unstructured.Unstructured{job}) {
		actual = append(actual, pod.Name+" "+string(pod.Termination.Outcome)+" "+pod.Termination.Message)
	}
	if expected := []string{"fill-b Evicted For urgent.", "fill-a Evicted For urgent."}; !slices.Equal(actual, expected) {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}
