package review

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

const jobControllerUser = "system:serviceaccount:kube-system:job-controller"

func newCreateRequest(group, kind, namespace, user string, object []byte) admissionv1.AdmissionRequest {
	return admissionv1.AdmissionRequest{
		UID: "1", Kind: metav1.GroupVersionKind{Group: group, Version: "v1", Kind: kind}, Namespace: namespace,
		Operation: admissionv1.Create,
		UserInfo:  authenticationv1.UserInfo{Username: user}, Object: runtime.RawExtension{Raw: object},
	}
}

func (cluster *fakeCluster) createPod(
	t fatalReporter, namespace, user string, meta metav1.ObjectMeta,
) (*admissionv1.AdmissionResponse, corev1.Pod) {
	t.Helper()
	response, object := sendReview(t, cluster.newHandler(), MutatePath,
		newCreateRequest("", "Pod", namespace, user, marshalJSON(t, corev1.Pod{ObjectMeta: meta})))
	var pod corev1.Pod
	requireNoError(t, json.Unmarshal(object, &pod))
	return response, pod
}

func TestGeneratedLabelsAreValidInEveryNamespace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Draw the length explicitly, to cover namespaces long enough to truncate the application
		// ID.
		middleLength := rapid.IntRange(0, 61).Draw(t, "length")
		namespace := rapid.StringMatching(fmt.Sprintf(`[a-z0-9]([-a0]{%d}[a-z0-9])?`, middleLength)).Draw(t, "namespace")
		unique := rapid.Bool().Draw(t, "unique")
		var meta metav1.ObjectMeta
		if rapid.Bool().Draw(t, "gang") {
			meta.Annotations = map[string]string{wellknown.MinMembersAnnotation: "2"}
			meta.OwnerReferences = []metav1.OwnerReference{{Name: rapid.String().Draw(t, "owner"), UID: "u", Controller: new(true)}}
		}
		cluster := fakeCluster{Settings: map[string]string{"admissionController.filtering.generateUniqueAppId": strconv.FormatBool(unique)}}
		_, pod := cluster.createPod(t, namespace, "mira", meta)
		id := pod.Labels[wellknown.AppIDKey]
		if problems := metavalidation.ValidateLabels(pod.Labels, nil); id == "" || len(problems) > 0 {
			t.Fatalf("labels %v: %v", pod.Labels, problems)
		}
		isUnique := wellknown.ResolveAppID(id, "a") != wellknown.ResolveAppID(id, "b")
		if isUnique != (unique && meta.Annotations == nil) {
			t.Fatalf("id %q gives each pod its own application: %v", id, isUnique)
		}
	})
}

func TestGangMembersShareControllerApplicationID(t *testing.T) {
	gang := map[string]string{wellknown.MinMembersAnnotation: "4"}
	newOwnerReferences := func(uid types.UID, isController bool) []metav1.OwnerReference {
		return []metav1.OwnerReference{{Name: "other", UID: "0"}, {Name: "train", UID: uid, Controller: &isController}}
	}
	for name, c := range map[string]struct {
		meta     metav1.ObjectMeta
		expected string
	}{
		"controlled": {
			metav1.ObjectMeta{Annotations: gang, OwnerReferences: newOwnerReferences("1", true)},
			wellknown.ComputeOwnerAppID("ml", "train", "1"),
		},
		"non-controller owner": {
			metav1.ObjectMeta{Annotations: gang, OwnerReferences: newOwnerReferences("1", false)},
			"yunikorn-ml-autogen",
		},
		"not in a gang": {metav1.ObjectMeta{OwnerReferences: newOwnerReferences("1", true)}, "yunikorn-ml-autogen"},
		"with an id": {
			metav1.ObjectMeta{
				Annotations: gang, OwnerReferences: newOwnerReferences("1", true),
				Labels: map[string]string{wellknown.LegacyAppIDLabel: "mine"},
			},
			"mine",
		},
	} {
		if _, pod := new(fakeCluster).createPod(t, "ml", jobControllerUser, c.meta); pod.Labels[wellknown.LegacyAppIDLabel] != c.expected {
			t.Errorf("%s: labels are %v, expected id %s", name, pod.Labels, c.expected)
		}
	}
}

func TestUserInfoMustBeObjectOfStrings(t *testing.T) {
	for userInfo, wellFormed := range map[string]bool{
		`{}`: true, `{"groups":null}`: true, `{"user":"a","USER":1}`: true,
		``: false, `null`: false, `[]`: false, `"a"`: false, `{"user":1}`: false, `{"groups":[null]}`: false,
		`{"groups":[1]}`: false, `{} {}`: false,
	} {
		response, _ := new(fakeCluster).createPod(t, "ml", jobControllerUser, metav1.ObjectMeta{
			Annotations: map[string]string{wellknown.UserInfoAnnotation: userInfo},
		})
		if response.Allowed != wellFormed {
			t.Errorf("identity annotation %s: allowed is %v", userInfo, response.Allowed)
		}
	}
}

func TestForgedGroupsAreDroppedInBypassedNamespace(t *testing.T) {
	_, pod := new(fakeCluster).createPod(t, "kube-system", "mira", metav1.ObjectMeta{
		Annotations: map[string]string{wellknown.UserInfoAnnotation: `{"user":"mira","groups":["admins"]}`},
	})
	if pod.Annotations[wellknown.UserInfoAnnotation] != `{"user":"mira"}` || pod.Spec.SchedulerName != "" {
		t.Errorf("annotations %v, scheduler %q", pod.Annotations, pod.Spec.SchedulerName)
	}
}

func TestPatchesApplyToSparseAndUnknownObjects(t *testing.T) {
	const userInfoAnnotation = `"annotations":{"yunikorn.apache.org/user.info":"{\"user\":\"mira\"}"`
	const unlabelled = userInfoAnnotation + `,"yunikorn.apache.org/ignore-application":"true"}`
	for name, c := range map[string]struct{ group, kind, object, expected string }{
		"an empty pod": {"", "Pod", `{}`, `{"metadata":{` + unlabelled + `},"spec":{"schedulerName":"yunikorn"}}`},
		"null and unknown fields": {"", "Pod", `{"metadata":{"annotations":null,"future":1},"spec":{"future":{"x":[2]}}}`,
			`{"metadata":{"future":1,` + unlabelled + `},"spec":{"future":{"x":[2]},"schedulerName":"yunikorn"}}`},
		"a template without metadata": {
			"batch", "Job", `{"spec":{"template":{}}}`,
			`{"spec":{"template":{"metadata":{` + userInfoAnnotation + `}}}}}`,
		},
		"no template":           {"", "ReplicationController", `{"spec":{}}`, `{"spec":{}}`},
		"another group's Job":   {"batch.example", "Job", `{"spec":{"template":{}}}`, `{"spec":{"template":{}}}`},
		"another kind's fields": {"example", "Thing", `{"spec":{"template":7},"data":[]}`, `{"spec":{"template":7},"data":[]}`},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := fakeCluster{Settings: map[string]string{"admissionController.filtering.noLabelNamespaces": "^ml$"}}
			response, object := sendReview(t, cluster.newHandler(), MutatePath,
				newCreateRequest(c.group, c.kind, "ml", "mira", []byte(c.object)))
			if !response.Allowed {
				t.Fatal(response.Result)
			}
			assertEqualJSON(t, []byte(c.expected), object)
		})
	}
}

func TestConfigMapIsValidatedMergedWithOtherConfigMap(t *testing.T) {
	cluster := fakeCluster{overrides: &corev1.ConfigMap{Data: map[string]string{"service.policyGroup": "blue"}}}
	for _, c := range []struct {
		key       string
		data      map[string]string
		isAllowed bool
	}{
		{"blue.yaml", map[string]string{"blue.yaml": "partitions: ["}, false},
		{"queues.yaml", map[string]string{"queues.yaml": "partitions: ["}, false},
		{"queues.yaml", map[string]string{"queues.yaml": "partitions: [", "blue.yaml": ""}, true},
	} {
		candidate := corev1.ConfigMap{Name: "yunikorn-defaults", Data: c.data}
		response, _ := sendReview(t, cluster.newHandler(), ValidatePath,
			newCreateRequest("", "ConfigMap", "yunikorn", "ines", marshalJSON(t, candidate)))
		if response.Allowed != c.isAllowed || !c.isAllowed && !strings.Contains(response.Result.Message, c.key) {
			t.Errorf("%v: allowed is %v, %v", c.data, response.Allowed, response.Result)
		}
	}
}
