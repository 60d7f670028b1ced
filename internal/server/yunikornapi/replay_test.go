package yunikornapi_test

import (
	"fmt"
	"os"
	"testing"
	"time"
	"uuid"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
)

// replayRecordedCluster returns a fixture after replaying the 63 seconds of the recorded cluster's
// history.
func replayRecordedCluster(t *testing.T) *fixture {
	file, err := os.Open(recordingsDirectory + "cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	objects, err := manifest.ReadObjects(file.Name(), file)
	if err != nil {
		t.Fatal(err)
	}
	f := newFixture(t, convertObject[corev1.ConfigMap](t, objects[0]).Data["queues.yaml"])
	f.startServer()
	end, settings := time.Now().Add(63*time.Second), f.config.Load().Settings

	translator, pods := ingest.NewTranslator(settings, constraints.APIFeatures{}), map[string]*corev1.Pod{}
	create := func(pod *corev1.Pod) {
		pod.UID, pod.CreationTimestamp, pods[pod.Name] = types.UID(uuid.New().String()), metav1.Now(), pod
		input, _ := translator.TranslatePod(pod, nil, ingest.EmptyLookups{})
		f.setPod(input)
	}
	f.onDecision = func(decision model.Decision) {
		if createDecision, ok := decision.(model.CreatePlaceholder); ok {
			getPod := func(ref model.PodRef) *corev1.Pod { return pods[ref.Name] }
			pod, err := gangspec.NewReader().BuildPlaceholder(createDecision, getPod, settings.Service)
			if err != nil {
				t.Fatal(err)
			}
			create(pod)
		}
	}

	var nodes []*corev1.Node
	for _, object := range objects {
		switch object.GetKind() {
		case "Node":
			node := convertObject[corev1.Node](t, object)
			// Cordon the other nodes, so that all pods are placed on node-a, as in the recording.
			node.Spec.Unschedulable, nodes = node.Name != "node-a", append(nodes, node)
			f.applyInputs(func(e *engine.Engine) { e.SetNode(ingest.TranslateNode(node)) })
		case "Pod":
			f.advanceTime(2 * time.Second)
			f.applyInputs(func(*engine.Engine) { create(convertObject[corev1.Pod](t, object)) })
			if object.GetName() == "running-0" {
				f.removePod(model.UID(pods["done-0"].UID))
			}
		}
	}
	for _, node := range nodes {
		node.Spec.Unschedulable = false
		f.applyInputs(func(e *engine.Engine) { e.SetNode(ingest.TranslateNode(node)) })
	}
	for time.Now().Before(end) {
		f.advanceTime(time.Second)
	}
	return f
}

func convertObject[T any](t *testing.T, object manifest.Object) *T {
	result := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, result); err != nil {
		t.Fatal(fmt.Errorf("%s: %w", object, err))
	}
	return result
}
