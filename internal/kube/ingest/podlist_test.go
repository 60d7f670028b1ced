package ingest

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
)

var protobufSerializer = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)

func encodePodList(t *testing.T, count int) []byte {
	list := &corev1.PodList{
		APIVersion: "v1", Kind: "PodList", ResourceVersion: "42", Continue: "more",
	}
	for i := range count {
		list.Items = append(list.Items, corev1.Pod{
			Name: fmt.Sprint("pod-", i), Annotations: map[string]string{"note": strings.Repeat(fmt.Sprint(i%10), i*i*i%200_000)},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{
				Image: "trimmed", Resources: corev1.ResourceRequirements{
					Requests: corev1.ResourceList{"cpu": resource.MustParse(fmt.Sprint(i, "m"))},
				},
			}}},
		})
	}
	data, err := runtime.Encode(protobufSerializer, list)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestStreamingListDecoderMatchesClientGo(t *testing.T) {
	for _, count := range []int{0, 1, 100} {
		data, plain := encodePodList(t, count), &corev1.PodList{}
		if err := runtime.DecodeInto(protobufSerializer, data, plain); err != nil {
			t.Fatal(err)
		}
		var expected []runtime.Object
		for i := range plain.Items {
			constraints.TrimPod(&plain.Items[i])
			expected = append(expected, &plain.Items[i])
		}
		actual, err := decodePods(bytes.NewReader(data), trimAndKeepPod)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(plain.ListMeta, actual.ListMeta) + cmp.Diff(expected, actual.Items); diff != "" {
			t.Errorf("%d pods: %s", count, diff)
		}
	}
}

func TestTruncatedListNeverDecodesAsShorterList(t *testing.T) {
	data := encodePodList(t, 3)
	for length := range data {
		if list, err := decodePods(bytes.NewReader(data[:length]), trimAndKeepPod); err == nil && len(list.Items) != 3 {
			t.Errorf("%d of %d bytes give %d pods", length, len(data), len(list.Items))
		}
	}
	_, err := decodePods(strings.NewReader(`{"kind":"PodList"}`), trimAndKeepPod)
	if err == nil || !strings.Contains(err.Error(), "not protobuf") {
		t.Errorf("JSON gives %v", err)
	}
}

func trimAndKeepPod(pod *corev1.Pod) bool {
	constraints.TrimPod(pod)
	return true
}
