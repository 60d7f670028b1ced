package narwhalapi

import (
	"net/http"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func (f *fixture) expectExplanation(pod, text string) {
	f.Helper()
	f.expectResponse(f.sendRequest(http.MethodGet, "namespaces/survey/pods/"+pod+"/why", nil), http.StatusOK, text)
}

func TestRecommendationIncludesQuotaOnlyForEarlierPods(t *testing.T) {
	f := newFixture(t)
	f.expectExplanation("pod-7", "for queue root.lab from 4 to 5.")
	f.expectExplanation("pod-5", "from 4 to 7. That leaves room for the pods ahead in line")
	f.expectExplanation("pod-4", "from 4 to 6. That leaves room")
}

func TestExplanationNamesUserOfJoinedApplication(t *testing.T) {
	const limitedQueue = "{name: lab-b, limits: [{users: [mira], maxresources: {vcore: 1}}]}"
	f := newFixtureWithQueues(t, strings.Replace(teamQueuesYAML, "{name: lab-b}", limitedQueue, 1))
	f.addPod("first", "shared", "root.lab-b", 0)
	f.addPod("second", "shared", "root.lab-b", 1)
	f.expectExplanation("second", "user tomas created it, but all of application shared counts against user mira")
}

func TestExplanationNamesIgnoredQueueRequest(t *testing.T) {
	f := newFixture(t)
	f.addPod("late", "app/0", "root.lab-b", 0)
	f.expectExplanation("late", "It asks for queue root.lab-b, but the first pod of application app/0 decides the queue")
}

func TestExplanationSuggestsUncordoningOnlyFeasibleNode(t *testing.T) {
	f := newFixture(t)
	f.engine.SetNode(&model.Node{Name: "large", IsCordoned: true, Capacity: resource.List{resource.CPU: 16_000, resource.Pods: 110}})
	f.engine.SetPod(&model.Pod{
		UID: "wide", Namespace: "survey", Name: "wide",
		Request: resource.List{resource.CPU: 12_000, resource.Pods: 1}, Submission: model.Submission{App: "wide", Queue: "root.lab-b"},
	})
	f.runScheduler()
	f.expectExplanation("wide", "short of adding or uncordoning")
}

func TestExplanationGivesCauseOfQueueMismatch(t *testing.T) {
	const file = `partitions: [{name: default, placementrules: [RULES], queues: [{name: root, queues: [
  {name: survey, submitacl: "*"}, {name: ray, submitacl: "*"}, {name: closed}, {name: lab, submitacl: "*", queues: [{name: etl}]}]}]}]`
	const tag, bothRules = "{name: tag, value: namespace}", "{name: provided}, {name: tag, value: namespace}"
	const placementSuffix, typo = ". The placement rules chose root.survey.", "root.rya, which does not exist (did you mean root.ray?)"
	for _, c := range []struct{ rules, firstPodTimeLimit, requestedQueue, expected string }{
		{bothRules, "", "root.rya", typo + placementSuffix},
		{bothRules, "root.survey", "root.rya", typo + placementSuffix},
		{bothRules, "root.ray", "root.rya", typo + ". It is in root.ray with the first pod of application app."},
		{bothRules, "", "etl", "etl, which does not exist (did you mean root.lab.etl?)" + placementSuffix},
		{bothRules, "", "root.elsewhere", "root.elsewhere, which does not exist" + placementSuffix},
		{bothRules, "", "root.lab", "root.lab, which is a parent and holds no pods" + placementSuffix},
		{bothRules, "", "root.closed", "root.closed, whose ACLs do not admit user mira" + placementSuffix},
		{bothRules, "", "Ray", ""},
		{bothRules, "root.survey", "ray",
			"ray, but the first pod of application app decides the queue; with an application id of its own it would be placed anew."},
		{tag, "root.survey", "root.ray",
			`root.ray, but only the placement rule "provided" reads that, and the queue file has none` + placementSuffix},
		{tag + ", {name: provided}", "root.survey", "root.ray", "root.ray" + placementSuffix},
	} {
		f := newFixtureWithQueues(t, strings.Replace(file, "RULES", c.rules, 1))
		if c.firstPodTimeLimit != "" {
			f.addPod("first", "app", c.firstPodTimeLimit, 0)
		}
		f.addPod("requester", "app", c.requestedQueue, 0)
		summary := f.getJSON[apiv1.Why]("namespaces/survey/pods/requester/why").Summary
		if _, actual, _ := strings.Cut(summary, " It asks for queue "); actual != c.expected {
			t.Errorf("%+v: got %q", c, actual)
		}
	}
}

func TestExplanationSuggestsQueueForRejectedPod(t *testing.T) {
	f := newFixture(t)
	f.engine.SetPod(&model.Pod{
		UID: "web", Namespace: "survey", Name: "web", IsRecreatedOnFailure: true,
		Submission: model.Submission{App: "web", Queue: "root.lab.elt"},
	})
	f.runScheduler()
	f.expectExplanation("web", "(did you mean root.lab.etl?)")
}
