package review

import (
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyDaemonSetPodLosesItsNodeName(t *testing.T) {
	const controller = "system:serviceaccount:kube-system:daemon-set-controller"
	for _, c := range []struct{ namespace, ownerKind, expected string }{
		{"research", "DaemonSet", ""},
		{"research", "ReplicaSet", "node-1"},
		{"kube-system", "DaemonSet", "node-1"},
	} {
		pod := corev1.Pod{
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: c.ownerKind, Name: "agent", UID: "u"}},
			Spec:            corev1.PodSpec{NodeName: "node-1"},
		}
		request := newCreateRequest("", "Pod", c.namespace, controller, marshalJSON(t, pod))
		response, object := sendReview(t, new(fakeCluster).newHandler(), MutatePath, request)
		var admitted corev1.Pod
		requireNoError(t, json.Unmarshal(object, &admitted))
		if !response.Allowed || admitted.Spec.NodeName != c.expected {
			t.Errorf("%+v: allowed is %t, and nodeName is %q", c, response.Allowed, admitted.Spec.NodeName)
		}
	}
}
