package review

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
)

func TestPlaceholderLabelIsHonoredOnlyFromScheduler(t *testing.T) {
	for user, expected := range map[string]bool{
		"mira": false, jobControllerUser: false, "system:serviceaccount:yunikorn:yunikorn-admin": true,
	} {
		response, pod := new(fakeCluster).createPod(t, "ml", user, metav1.ObjectMeta{
			Labels: map[string]string{wellknown.LegacyPlaceholderLabel: "true"},
		})
		if !response.Allowed || gangspec.IsPlaceholder(&pod) != expected || pod.Labels[wellknown.LegacyPlaceholderLabel] != "true" {
			t.Errorf("%s: allowed is %v, with labels %v and annotations %v", user, response.Allowed, pod.Labels, pod.Annotations)
		}
	}
}
