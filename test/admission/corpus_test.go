package admission

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// testCase is one request of the corpus.
type testCase struct {
	Name      string
	Settings  map[string]string
	Namespace metav1.ObjectMeta
	user      string
	groups    []string
	resource  schema.GroupVersionResource
	// oldObject is nil for a create request.
	oldObject, object *unstructured.Unstructured
	// expectedResult is the webhook's expected result: denied, allowed, or a scheduler name and a user
	// name.
	expectedResult string
	// denialMessage is a substring of the denial message from both the webhook and the policy.
	denialMessage string
	policyException
}

// policyException is the expected result where the policies alone differ from the webhook.
// Policies applies with both policies, and Validating overrides it when only the validating policy
// is enabled. Each is empty, denied, resultIdentityUnchanged (admitted with the identity annotation that
// was sent) or resultSchedulerUnchanged (admitted with the schedulerName that was sent).
type policyException struct{ Policies, Validating string }

const resultDenied, resultAllowed, resultIdentityUnchanged, resultSchedulerUnchanged = "denied", "allowed", "identityUnchanged", "schedulerUnchanged"

// corpusFile is the schema of testdata/corpus.yaml.
type corpusFile struct {
	Recorded map[string]policyException
	Rules    []struct {
		Name, Kind, User, Namespace, Expected string
		Message                               string
		Groups                                []string
		Settings                              map[string]string
		Old, New                              *podFields
		Manual                                bool
		policyException
	}
}

// podFields contains the fields that a test case sets on a pod or pod template.
type podFields struct {
	Scheduler           string
	Labels, Annotations map[string]string
	// Owner is the name of the controlling ReplicaSet.
	Owner string
	// OwnerReferences, if set, overrides Owner.
	OwnerReferences     []metav1.OwnerReference
	PriorityClass, Node string
}

func (f *fixture) loadCorpus() (cases []*testCase) {
	text, err := os.ReadFile("testdata/corpus.yaml")
	f.requireNoError(err)
	var file corpusFile
	f.requireNoError(yaml.UnmarshalStrict(bytes.ReplaceAll(text, []byte("Y/"), []byte("yunikorn.apache.org/")), &file))
	recorded, err := os.ReadFile("../../internal/webhook/review/testdata/cases.jsonl")
	f.requireNoError(err)
	decodeObject := func(raw []byte) *unstructured.Unstructured {
		if raw == nil {
			return nil
		}
		object := &unstructured.Unstructured{}
		f.requireNoError(object.UnmarshalJSON(raw))
		return object
	}
	baseCases := map[string]testCase{}
	for line := range bytes.Lines(recorded) {
		var c struct {
			testCase
			Request  admissionv1.AdmissionRequest
			Expected struct{ Allowed bool } `json:"want"`
		}
		f.requireNoError(json.Unmarshal(line, &c))
		tc, request := &c.testCase, c.Request
		if request.Kind.Kind == "ConfigMap" || request.Kind.Kind == "Service" {
			continue
		}
		tc.user, tc.groups, tc.resource = request.UserInfo.Username, request.UserInfo.Groups, schema.GroupVersionResource(request.Resource)
		tc.oldObject, tc.object = decodeObject(request.OldObject.Raw), decodeObject(request.Object.Raw)
		tc.policyException, tc.expectedResult = file.Recorded[tc.Name], resultDenied
		// The recorded PriorityClasses do not exist in this cluster.
		unstructured.RemoveNestedField(tc.object.Object, "spec", "priorityClassName")
		if c.Expected.Allowed {
			tc.expectedResult = resultAllowed
		}
		if _, ok := baseCases[request.Kind.Kind]; !ok {
			baseCases[request.Kind.Kind] = *tc
		}
		cases = append(cases, tc)
	}
	for _, rule := range file.Rules {
		baseCase := baseCases[cmp.Or(rule.Kind, "Pod")]
		buildObject := func(podFields *podFields) *unstructured.Unstructured {
			if podFields == nil {
				return nil
			}
			object := baseCase.object.DeepCopy()
			for field, entries := range map[string]map[string]string{"labels": podFields.Labels, "annotations": podFields.Annotations} {
				for key, value := range entries {
					f.requireNoError(unstructured.SetNestedField(extractPod(object).Object, value, "metadata", field, key))
				}
			}
			f.requireNoError(
				unstructured.SetNestedField(extractPod(object).Object, cmp.Or(podFields.Scheduler, "default-scheduler"),
					"spec", "schedulerName"),
			)
			if podFields.Owner != "" {
				object.SetOwnerReferences([]metav1.OwnerReference{
					{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: podFields.Owner, UID: "owner", Controller: new(true)},
				})
			}
			if podFields.OwnerReferences != nil {
				object.SetOwnerReferences(podFields.OwnerReferences)
			}
			for field, value := range map[string]string{"priorityClassName": podFields.PriorityClass, "nodeName": podFields.Node} {
				if value != "" {
					f.requireNoError(unstructured.SetNestedField(extractPod(object).Object, value, "spec", field))
				}
			}
			if rule.Manual {
				object.SetAnnotations(map[string]string{"cronjob.kubernetes.io/instantiate": "manual"})
			}
			return object
		}
		tc := &testCase{
			Name: rule.Name, Settings: rule.Settings, Namespace: newObjectMeta(cmp.Or(rule.Namespace, "research")),
			user: cmp.Or(rule.User, "mira"), groups: rule.Groups,
			resource: baseCase.resource, oldObject: buildObject(rule.Old),
			object: buildObject(cmp.Or(rule.New, &podFields{})), expectedResult: rule.Expected, denialMessage: rule.Message,
			policyException: rule.policyException,
		}
		if tc.Namespace.Name == "bypassed" {
			tc.Namespace.Annotations = map[string]string{"yunikorn.apache.org/namespace.enableYuniKorn": "false"}
		}
		cases = append(cases, tc)
	}
	for n, tc := range cases {
		tc.user = strings.Replace(tc.user, "system:serviceaccount:yunikorn", "system:serviceaccount:"+f.installNamespace, 1)
		if tc.Namespace.Name == "yunikorn" {
			tc.Namespace.Name = f.installNamespace
		}
		for _, object := range []*unstructured.Unstructured{tc.oldObject, tc.object} {
			if object != nil {
				f.setRequiredFields(object, tc.Namespace.Name, fmt.Sprint(f.installNamespace, "-", n))
			}
		}
	}
	return cases
}

// extractPod returns object if it is a pod, and otherwise its pod template. The result aliases
// object, so changes apply to both.
func extractPod(object *unstructured.Unstructured) *unstructured.Unstructured {
	path := []string{"spec", "template"}
	switch object.GetKind() {
	case "Pod":
		return object
	case "CronJob":
		path = []string{"spec", "jobTemplate", "spec", "template"}
	}
	template, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
	return &unstructured.Unstructured{Object: template.(map[string]any)}
}

// setRequiredFields sets the fields that a real API server requires, and prevents controllers from acting
// on object.
func (f *fixture) setRequiredFields(object *unstructured.Unstructured, namespace, name string) {
	object.SetNamespace(namespace)
	object.SetName(name)
	switch kind := object.GetKind(); {
	case kind == "Pod": // the garbage collectors delete a pod whose owner or node does not exist
		object.SetFinalizers([]string{"example.com/retain"})
	case strings.HasSuffix(kind, "Job"):
		f.requireNoError(unstructured.SetNestedField(extractPod(object).Object, "Never", "spec", "restartPolicy"))
		f.requireNoError(unstructured.SetNestedField(object.Object, true, "spec", "suspend"))
	case kind == "Deployment":
		f.requireNoError(unstructured.SetNestedField(object.Object, true, "spec", "paused"))
	}
}
