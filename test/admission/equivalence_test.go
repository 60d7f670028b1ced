package admission

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/admissionpolicy"
)

// admissionResult is the outcome of a request: a denial, or fields of the admitted object.
type admissionResult struct {
	denialMessage           string
	schedulerName, userInfo string
	// appID is the application ID that the scheduler assigns to a new pod.
	appID string
	// metadata contains all labels and annotations, formatted as a string.
	metadata string
}

func (o admissionResult) String() string {
	var userInfo struct{ User string }
	if o.denialMessage != "" {
		return resultDenied
	}
	if json.Unmarshal([]byte(o.userInfo), &userInfo) != nil {
		userInfo.User = "-"
	}
	return o.schedulerName + " " + userInfo.User
}

func (tc *testCase) extractResult(object *unstructured.Unstructured) admissionResult {
	p := extractPod(object)
	scheduler, _, _ := unstructured.NestedString(p.Object, "spec", "schedulerName")
	labels := p.GetLabels()
	maps.DeleteFunc(labels, func(key, _ string) bool { return strings.HasSuffix(key, "controller-uid") })
	o := admissionResult{
		schedulerName: cmp.Or(scheduler, corev1.DefaultSchedulerName), userInfo: p.GetAnnotations()[wellknown.UserInfoAnnotation],
		metadata: fmt.Sprint(labels, p.GetAnnotations()),
	}
	var typed corev1.Pod
	createsNarwhalPod := tc.oldObject == nil && object.GetKind() == "Pod" && scheduler == wellknown.SchedulerName
	if createsNarwhalPod && runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed) == nil {
		typed.UID = "uid"
		settings := config.Load(nil, &corev1.ConfigMap{Data: tc.Settings}).Settings
		input, _ := ingest.NewTranslator(settings, constraints.APIFeatures{}).TranslatePod(&typed, nil, ingest.EmptyLookups{})
		o.appID = input.Submission.App
	}
	return o
}

func (f *fixture) sendRequest(tc *testCase) admissionResult {
	client := dynamic.NewForConfigOrDie(f.newUserConfig(tc.user, tc.groups...)).Resource(tc.resource).Namespace(tc.Namespace.Name)
	var result *unstructured.Unstructured
	var err error
	if tc.oldObject == nil {
		result, err = client.Create(f.Context(), tc.object, dryRunOptions)
	} else {
		result, err = client.Update(f.Context(), tc.object, metav1.UpdateOptions{DryRun: dryRunOptions.DryRun})
	}
	if err == nil {
		return tc.extractResult(result)
	}
	if !strings.Contains(err.Error(), "denied") || !strings.Contains(err.Error(), cmp.Or(tc.denialMessage, "yunikorn.apache.org/user")) {
		f.Errorf("%s was rejected for another reason: %v", tc.Name, err)
	}
	return admissionResult{denialMessage: err.Error()}
}

// prepareCases creates the objects that cases refer to, and groups the cases into rounds with
// equal settings and compatible namespace annotations.
func (f *fixture) prepareCases(cases []*testCase) (rounds [][]*testCase) {
	for _, name := range []string{"narwhal-critical", "narwhal-critical-surge", "high"} {
		_, err := f.SchedulingV1().PriorityClasses().Create(f.Context(),
			&schedulingv1.PriorityClass{ObjectMeta: newObjectMeta(name)}, metav1.CreateOptions{})
		if !apierrors.IsAlreadyExists(err) {
			f.requireNoError(err)
		}
	}
	var users []string
	for _, tc := range cases {
		users = append(users, tc.user)
		// Ignore the errors: either object may already exist.
		_, _ = f.CoreV1().Namespaces().Create(f.Context(),
			&corev1.Namespace{ObjectMeta: newObjectMeta(tc.Namespace.Name)}, metav1.CreateOptions{})
		_, _ = f.CoreV1().ServiceAccounts(tc.Namespace.Name).Create(f.Context(),
			&corev1.ServiceAccount{ObjectMeta: newObjectMeta("default")}, metav1.CreateOptions{})
		if tc.oldObject != nil {
			stored, err := dynamic.NewForConfigOrDie(f.adminConfig).Resource(tc.resource).Namespace(tc.Namespace.Name).Create(f.Context(),
				tc.oldObject, metav1.CreateOptions{})
			f.requireNoError(err)
			if stored.GetKind() == "Pod" {
				tc.object.Object["spec"] = stored.Object["spec"]
			}
		}
		n := slices.IndexFunc(rounds, func(round []*testCase) bool {
			return maps.Equal(round[0].Settings, tc.Settings) && !slices.ContainsFunc(round, func(other *testCase) bool {
				return other.Namespace.Name == tc.Namespace.Name && !maps.Equal(other.Namespace.Annotations, tc.Namespace.Annotations)
			})
		})
		if n < 0 {
			n, rounds = len(rounds), append(rounds, nil)
		}
		rounds[n] = append(rounds[n], tc)
	}
	slices.Sort(users)
	f.bindClusterRole("cluster-admin", slices.Compact(users)...)
	f.waitUntil(func() error {
		return clientconfig.CheckPermissions(f.Context(), f.newUserClient(users[0]), clientconfig.NewPermissions("", "*", "*"))
	})
	return rounds
}

// configureRequestRound applies the settings and namespace annotations of round, waits until the policies
// enforce them, and leaves the webhook stopped. The object selector contains roundID, to
// distinguish these policies from those of the previous round.
func (pf *policyFixture) configureRequestRound(round []*testCase, roundID string, validating, mutating bool) {
	for _, tc := range round {
		updateObject(pf.fixture, pf.CoreV1().Namespaces(), tc.Namespace.Name, func(n *corev1.Namespace) {
			n.Annotations = tc.Namespace.Annotations
		})
	}
	settings := map[string]string{
		validatingPolicyKey: strconv.FormatBool(validating), mutatingPolicyKey: strconv.FormatBool(mutating),
		"admissionController.webHook.objectSelector": "round!=" + roundID,
	}
	maps.Copy(settings, round[0].Settings)
	pf.setOverrides(settings)
	if !validating {
		return
	}
	r := pf.startHealthyReplica()
	r.waitForLog("policies are in place")
	r.stop()
	pf.waitForPolicyEnforcement(map[string]string{"round": roundID}, false, false)
	pf.waitForPolicyEnforcement(nil, true, mutating)
}

// sendRequestsThroughWebhook starts a replica, sends each request of round and passes the result to observe.
func (pf *policyFixture) sendRequestsThroughWebhook(round []*testCase, observe func(*testCase, admissionResult)) {
	r := pf.startHealthyReplica()
	defer r.stop()
	pf.waitUntil(func() error {
		created, err := pf.CoreV1().Pods(pf.workloadNamespace).Create(pf.Context(), newPod("probe"), dryRunOptions)
		return errors.Join(
			err,
			newErrorUnless(created.Annotations[wellknown.AllowPreemptionAnnotation]+created.Annotations[wellknown.IgnoreApplicationAnnotation] != "",
				"the webhook is not called"),
		)
	})
	for _, tc := range round {
		observe(tc, pf.sendRequest(tc))
	}
}

// computeExpectedPolicyResult returns the expected result with the policies alone, given the result with
// the webhook alone.
func (tc *testCase) computeExpectedPolicyResult(webhookResult admissionResult, installNamespace string, mutating bool) admissionResult {
	sent, rule := tc.extractResult(tc.object), tc.Policies
	if !mutating {
		rule = cmp.Or(tc.Validating, rule)
	}
	switch {
	case tc.Namespace.Name == metav1.NamespaceSystem || tc.Namespace.Name == installNamespace:
		return sent
	case rule == resultDenied || rule == "" && webhookResult.denialMessage != "":
		return admissionResult{denialMessage: resultDenied}
	case !mutating:
		return sent
	case rule == resultSchedulerUnchanged:
		return admissionResult{schedulerName: sent.schedulerName, userInfo: webhookResult.userInfo}
	case rule == resultIdentityUnchanged:
		return admissionResult{
			schedulerName: wellknown.SchedulerName, userInfo: sent.userInfo,
			appID: wellknown.GenerateAppID(tc.Namespace.Name, false),
		}
	}
	return webhookResult
}

// checkWebhookPolicyEquivalence sends the corpus through the webhook alone, the policies alone,
// and both, and compares the results. It runs without the mutating policy and, if mutatingServed
// is true, also with it.
func checkWebhookPolicyEquivalence(f *fixture, mutatingServed bool, filterRounds func([][]*testCase) [][]*testCase) {
	rounds := filterRounds(f.prepareCases(f.loadCorpus()))
	pf := f.newPolicyFixture(admissionpolicy.OwnerRoleName)
	if _, served := pf.servedResources[admissionpolicy.RoutingPolicy]; served != mutatingServed {
		f.Fatalf("the API server serves %v", pf.servedResources)
	}
	webhookResults := map[*testCase]admissionResult{}
	for _, round := range rounds {
		pf.configureRequestRound(round, "none", false, false)
		pf.sendRequestsThroughWebhook(round, func(tc *testCase, actual admissionResult) {
			webhookResults[tc] = actual
			if tc.expectedResult != actual.String() && (tc.expectedResult != resultAllowed || actual.denialMessage != "") {
				f.Errorf("%s, webhook alone: got %s %s, expected %s", tc.Name, actual, actual.denialMessage, tc.expectedResult)
			}
		})
	}
	for _, mutating := range slices.Compact([]bool{mutatingServed, false}) {
		for n, round := range rounds {
			pf.configureRequestRound(round, fmt.Sprint(mutating, "-", n), true, mutating)
			for _, tc := range round {
				actual, expected := pf.sendRequest(tc), tc.computeExpectedPolicyResult(webhookResults[tc], f.installNamespace, mutating)
				if actual.String() != expected.String() || actual.userInfo != expected.userInfo || actual.appID != expected.appID {
					f.Errorf("%s, policies alone (mutating: %t):\n  actual %#v\nexpected %#v", tc.Name, mutating, actual, expected)
				}
			}
			pf.sendRequestsThroughWebhook(round, func(tc *testCase, actual admissionResult) {
				if actual != webhookResults[tc] {
					f.Errorf("%s, both (mutating: %t):\n  actual %#v\nexpected %#v", tc.Name, mutating, actual, webhookResults[tc])
				}
			})
		}
	}
	f.Logf("%d requests in %d rounds", len(webhookResults), len(rounds))
}

// The tests with the slow build tag cover the other settings and older Kubernetes releases.
func TestWebhookAndPoliciesAreEquivalentWithDefaults(t *testing.T) {
	checkWebhookPolicyEquivalence(newFixture(t), true, func(rounds [][]*testCase) [][]*testCase { return rounds[:1] })
}
