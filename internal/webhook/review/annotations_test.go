package review

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

func TestIneffectiveAnnotationWarnsOnce(t *testing.T) {
	response, _ := new(fakeCluster).createPod(t, "ml", "mira", metav1.ObjectMeta{
		Annotations: map[string]string{"scheduling.narwhal/max-runtime": "1h"},
	})
	if len(response.Warnings) != 1 || !strings.Contains(response.Warnings[0], "did you mean "+wellknown.MaxRunTimeAnnotation) {
		t.Errorf("a pod's warnings are %q", response.Warnings)
	}
	job := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"1h"}},"spec":{"template":{"spec":{}}}}`, wellknown.MaxRunTimeAnnotation)
	request := newCreateRequest("batch", "Job", "ml", "mira", job)
	response, _ = sendReview(t, new(fakeCluster).newHandler(), MutatePath, request)
	if !response.Allowed || len(response.Warnings) != 1 || !strings.Contains(response.Warnings[0], "pod template") {
		t.Errorf("a Job: allowed is %v, with warnings %q", response.Allowed, response.Warnings)
	}
	request.Operation, request.OldObject.Raw = admissionv1.Update, job
	if response, _ := sendReview(t, new(fakeCluster).newHandler(), MutatePath, request); len(response.Warnings) > 0 {
		t.Errorf("an update that keeps the annotation has warnings %q, expected none", response.Warnings)
	}
}

func TestMalformedGangIsAdmittedWithWarning(t *testing.T) {
	pod, _ := new(fakeCluster).createPod(t, "ml", "mira", metav1.ObjectMeta{Annotations: map[string]string{wellknown.MinMembersAnnotation: "two"}})
	job := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{%q:"two"}},"spec":{}}}}`, wellknown.MinMembersAnnotation)
	workload, _ := sendReview(t, new(fakeCluster).newHandler(), MutatePath, newCreateRequest("batch", "Job", "ml", "mira", job))
	for _, response := range []*admissionv1.AdmissionResponse{pod, workload} {
		if !response.Allowed || len(response.Warnings) != 1 ||
			!strings.Contains(response.Warnings[0], "the gang is invalid: annotation "+wellknown.MinMembersAnnotation) {
			t.Errorf("allowed is %v, with warnings %q", response.Allowed, response.Warnings)
		}
	}
}
