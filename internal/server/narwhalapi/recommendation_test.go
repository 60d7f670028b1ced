package narwhalapi

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/recommendation"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
)

// simulateDryRun implements Options.DryRun on a copy of the engine, without kube-scheduler's plugins.
func (f *fixture) simulateDryRun(_ context.Context, partition *policy.Partition, pod model.PodRef) (*recommendation.DryRunResult, error) {
	e := f.engine.Snapshot().BuildEngine(model.NoopConstraints{}, true, func(*model.Pod) {})
	result, started := &recommendation.DryRunResult{}, false
	scheduleUntilIdle := func() {
		for hasMore := true; hasMore; {
			out := e.Schedule(1000)
			for _, decision := range out.Decisions {
				if bind, ok := decision.(model.BindPod); ok {
					started = started || bind.Pod == pod
					if !started {
						result.PodsStartedEarlier = append(result.PodsStartedEarlier, render.NewPodRef(bind.Pod))
					}
				}
			}
			hasMore = out.HasMoreWork
		}
	}
	scheduleUntilIdle()
	e.SetPolicy(partition)
	scheduleUntilIdle()
	result.PendingStatus = e.PendingStatus(pod.UID)
	return result, nil
}

// newEmptyFixture returns a fixture with no pods and one node of 1,000 cores.
func newEmptyFixture(t *testing.T, loaded *config.Config) *fixture {
	f := &fixture{T: t, engine: engine.New(time.Now(), loaded.Queues.Partition, model.Options{}, model.NoopConstraints{})}
	f.initHandler(loaded)
	f.engine.SetNode(&model.Node{
		Name: "large", Capacity: resource.List{resource.CPU: 1000_000, resource.Memory: 1 << 40, resource.Pods: 1000},
	})
	return f
}

func loadConfig(queues string) *config.Config {
	return config.Load(nil, &corev1.ConfigMap{Data: map[string]string{"queues.yaml": queues}})
}

func (f *fixture) submitPod(name, queue string, userIndex int, cores, gibibytes int64) {
	submitter := []policy.User{
		{Name: "mira", Groups: []string{"optics"}},
		{Name: "tomas", Groups: []string{"optics"}},
		{Name: "noor", Groups: []string{"finance"}},
	}[userIndex]
	f.engine.SetPod(&model.Pod{
		UID: model.UID(name), Namespace: "survey", Name: name, CreatedAt: f.engine.View().Time,
		Request:    resource.List{resource.CPU: cores * 1000, resource.Memory: gibibytes << 30, resource.Pods: 1},
		Submission: model.Submission{App: name, Queue: queue, User: submitter},
	})
	f.runScheduler()
}

func (f *fixture) getExplanation(pod string) apiv1.Why {
	f.Helper()
	return f.getJSON[apiv1.Why]("namespaces/survey/pods/" + pod + "/why")
}

type yamlObject = map[string]any

// applyEdits returns the queue file queues with edits applied. It edits the YAML as a user would,
// independently of the product code.
func applyEdits(t *testing.T, queues string, edits []apiv1.Edit) string {
	var file yamlObject
	if err := yaml.Unmarshal([]byte(queues), &file); err != nil {
		t.Fatal(err)
	}
	findEntry := func(list any, key, name string) yamlObject {
		for _, item := range list.([]any) {
			if names, _ := item.(yamlObject)[key].([]any); item.(yamlObject)[key] == name || slices.Contains(names, any(name)) {
				return item.(yamlObject)
			}
		}
		t.Fatalf("%+v names %s, which is not in\n%s", edits, name, queues)
		return nil
	}
	for _, edit := range edits {
		current := findEntry(file["partitions"], "name", "default")
		for name := range strings.SplitSeq(edit.Queue, ".") {
			current = findEntry(current["queues"], "name", name)
		}
		if edit.User != "" {
			current = findEntry(current["limits"], "users", edit.User)
		} else if edit.Group != "" {
			current = findEntry(current["limits"], "groups", edit.Group)
		}
		var value any
		if err := yaml.Unmarshal([]byte(edit.NewValue), &value); err != nil {
			t.Fatal(err)
		}
		keys := strings.Split(edit.Key, ".")
		for ; len(keys) > 1; keys = keys[1:] {
			current = current[keys[0]].(yamlObject)
		}
		if edit.Key == "queues" {
			children, _ := current["queues"].([]any)
			value = slices.Concat(children, []any{value})
		} else if fmt.Sprint(current[keys[0]]) != edit.OldValue {
			t.Fatalf("%+v, but the file has %v", edit, current[keys[0]])
		}
		current[keys[0]] = value
	}
	text, err := yaml.Marshal(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func newQueueFile(children string) string {
	return `partitions: [{name: default, placementrules: [{name: provided, create: true}], ` +
		`queues: [{name: root, submitacl: "*", queues: [` + children + `]}]}]`
}

// generateRandomQueues returns a random queue file, which can be invalid.
func generateRandomQueues(random *rand.Rand) string {
	formatOrOmit := func(format string, args ...any) string {
		return []string{"", fmt.Sprintf(format, args...)}[random.IntN(2)]
	}
	formatAmounts := func(level int) string {
		return "{" + formatOrOmit("vcore: %d, ", level+random.IntN(3)) + formatOrOmit("memory: %dGi", level+random.IntN(3)) + "}"
	}
	hasMaxApplications := random.IntN(2) == 0
	formatMaxApps := func(level int) string {
		if hasMaxApplications {
			return fmt.Sprintf("maxapplications: %d, ", level/2)
		}
		return ""
	}
	formatQuota := func(level int) string {
		return formatMaxApps(level) + formatOrOmit("resources: {max: %s}, ", formatAmounts(level))
	}
	formatLimits := func(level int) string {
		formatEntry := func(submitter string) string {
			return formatOrOmit("{%s, %smaxresources: {vcore: %d, %s}}, ",
				submitter, formatMaxApps(level), level-random.IntN(2), formatOrOmit("memory: %dGi", level))
		}
		return "limits: [" + formatEntry([]string{"users: [mira]", "users: [mira, tomas]"}[random.IntN(2)]) +
			formatEntry("groups: [optics]") + formatEntry(`users: ["*"]`) + "], "
	}
	return newQueueFile(fmt.Sprintf("{name: lab, %s%schildtemplate: {%s}, queues: [{name: a, %s%s}, {name: b, %s%s}]}",
		formatQuota(6), formatLimits(5), formatQuota(4), formatQuota(4), formatLimits(4), formatQuota(4), formatLimits(4)))
}

func TestAppliedRecommendationIsValidAndStartsPod(t *testing.T) {
	appliedEdits := map[string]int{}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		queues := generateRandomQueues(random)
		loaded := loadConfig(queues)
		if loaded.Queues == nil {
			continue
		}
		f := newEmptyFixture(t, loaded)
		for i := range 9 {
			queue := "root.lab." + []string{"a", "b", "made", "made-too.below"}[random.IntN(4)]
			f.submitPod(fmt.Sprint("pod-", i), queue, random.IntN(3), 1+random.Int64N(5), 1+random.Int64N(5))
		}
		pod := fmt.Sprint("pod-", 4+random.IntN(5))
		w := f.getExplanation(pod)
		if w.Pod.State != apiv1.PodPending {
			continue
		}
		if w.Recommendation == nil || !w.Recommendation.StartsPod {
			t.Fatalf("seed %d: %s %q under\n%s", seed, w.Summary, w.Remedies, queues)
		}
		next := loadConfig(applyEdits(t, queues, w.Recommendation.Edits))
		if next.Queues == nil {
			t.Fatalf("seed %d: %q gives %s under\n%s", seed, w.Remedies, next.Diagnostics.Errors(), queues)
		}
		f.engine.SetPolicy(next.Queues.Partition)
		f.runScheduler()
		if f.getExplanation(pod).Pod.State != apiv1.PodPlaced {
			t.Fatalf("seed %d: after %q: %s under\n%s", seed, w.Remedies, f.getExplanation(pod).Summary, queues)
		}
		for _, edit := range w.Recommendation.Edits {
			appliedEdits[edit.Key]++
		}
	}
	for _, key := range []string{
		"resources.max.vcore", "resources.max.memory", "maxresources.vcore", "maxresources.memory", "maxapplications", "queues",
	} {
		if appliedEdits[key] == 0 {
			t.Errorf("no recommendation changed %s: %v", key, appliedEdits)
		}
	}
}

func TestExplanationListsAllReasonsAndEdits(t *testing.T) {
	f := newEmptyFixture(t, loadConfig(newQueueFile(`{name: lab, resources: {max: {vcore: 12}}, queues: [
  {name: a, resources: {max: {vcore: 12, memory: 8Gi}}, limits: [{users: ["*"], maxresources: {vcore: 12}}]}]}`)))
	f.submitPod("first", "root.lab.a", 0, 12, 8)
	f.submitPod("second", "root.lab.a", 0, 4, 2)
	w := f.getExplanation("second")
	const expectedRemedy = `Raise resources.max.vcore for queue root.lab.a from 12 to 16, ` +
		`resources.max.vcore for queue root.lab from 12 to 16, ` +
		`resources.max.memory for queue root.lab.a from 8Gi to 10Gi and ` +
		`maxresources.vcore for each user (the entry for "*") in the limits of queue root.lab.a from 12 to 16.`
	if len(w.OtherReasons) != 3 || !slices.Contains(w.Remedies, expectedRemedy) {
		t.Errorf("%+v\n%q", w.OtherReasons, w.Remedies)
	}

	f.submitPod("huge", "root.lab.a", 2, 2000, 0)
	w = f.getExplanation("huge")
	last := w.OtherReasons[len(w.OtherReasons)-1]
	if last.Cause != model.CauseUnschedulable || w.Recommendation.StartsPod || !strings.Contains(w.Remedies[0], "Then it needs a node") {
		t.Errorf("%+v\n%q", w.OtherReasons, w.Remedies)
	}
}

func TestRecommendationIsOmittedUntilDryRunCompletes(t *testing.T) {
	f, finished := newFixture(t), make(chan struct{})
	f.options.DryRun = func(context.Context, *policy.Partition, model.PodRef) (*recommendation.DryRunResult, error) {
		<-finished
		return &recommendation.DryRunResult{}, nil
	}
	f.handler = New(f.options)
	w := f.getJSON[apiv1.Why]("namespaces/survey/pods/pod-7/why?hurry=true")
	if w.Recommendation != nil || !strings.Contains(w.Remedies[1], "ask again") {
		t.Errorf("%+v", w)
	}
	close(finished)
	f.expectExplanation("pod-7", "from 4 to 5.")
}

func TestRecommendationForDynamicQueueNamesQuotaSource(t *testing.T) {
	for origin, quota := range map[string]resource.List{
		"childtemplate of queue root.lab": nil, "namespace.quota of namespace survey": {resource.CPU: 2000},
	} {
		f := newEmptyFixture(t, loadConfig(newQueueFile(`{name: lab, parent: true, childtemplate: {resources: {max: {vcore: 2}}}}`)))
		f.engine.SetPod(&model.Pod{
			UID: "wide", Namespace: "survey", Name: "wide",
			Request:    resource.List{resource.CPU: 3000, resource.Pods: 1},
			Submission: model.Submission{App: "wide", Queue: "root.lab.made", NamespaceQuota: policy.Quota{MaxResources: quota}},
		})
		f.runScheduler()
		const expectedPrefix = `Add {name: made, resources: {max: {vcore: "3"}}} to the queues of root.lab.`
		if w := f.getExplanation("wide"); !strings.HasPrefix(w.Remedies[0], expectedPrefix) || !strings.Contains(w.Remedies[0], origin) {
			t.Errorf("%q", w.Remedies)
		}
	}
}
