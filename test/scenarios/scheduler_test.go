package scenarios

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
)

// maxIterations bounds the calls to Engine.Schedule without new inputs. It is far more than any
// scenario needs.
const maxIterations = 1000

// servedAPIs enables DRA, so that pods with ResourceClaims are checked by the plugins.
var servedAPIs = constraints.APIFeatures{HasDRA: true}

// simulatedScheduler simulates one scheduler process, from start to restart.
type simulatedScheduler struct {
	*fakeCluster
	engine      *engine.Engine
	constraints *constraints.Checker
	translator  *ingest.Translator
	gangReader  *gangspec.Reader
	// podObjects and podInputs hold the pods that this scheduler has observed, and their
	// translations.
	podObjects map[model.UID]*corev1.Pod
	podInputs  map[model.UID]*model.Pod

	isIterationQueued bool
	nextWakeTime      time.Time
}

// startScheduler replaces the running scheduler, whose in-flight writes are lost.
func (fc *fakeCluster) startScheduler() {
	s := &simulatedScheduler{
		fakeCluster: fc, translator: ingest.NewTranslator(fc.config.Settings, servedAPIs), gangReader: gangspec.NewReader(),
		podObjects: map[model.UID]*corev1.Pod{}, podInputs: map[model.UID]*model.Pod{},
	}
	var err error
	// The informers are never started: no scenario has volumes or devices.
	s.constraints, err = constraints.New(fc.t.Context(),
		constraints.Options{Informers: informers.NewSharedInformerFactory(nil, 0), APIFeatures: servedAPIs, OnChange: func() {}})
	fc.requireNoError(err)
	options := model.Options{IsAccelerator: func(name resource.Name) bool {
		return strings.Contains(string(name), "/") && fc.config.Settings.Service.AcceleratorPatterns.Match(string(name))
	}}
	s.engine = engine.New(fc.now, fc.config.Queues.Partition, options, s.constraints)
	fc.activeScheduler = s

	for _, budget := range fc.Budgets(scenarioNamespace) {
		s.engine.SetDisruptionBudget(budget.Name, budget.DisruptionsAllowed)
	}
	for _, node := range fc.nodes {
		s.setNode(node)
	}
	for _, pod := range fc.pods {
		if success := s.translator.TranslateSucceededMember(pod); success != nil {
			s.engine.SetSucceededMember(success)
		}
		s.translatePod(pod)
	}
	for _, input := range slices.SortedFunc(maps.Values(s.podInputs), model.NewRecoveryComparator(maps.Values(s.podInputs))) {
		s.setPod(input)
	}
	s.enqueueIteration()
}

// runAfterDelayIfActive calls callback after delay, unless s has been stopped by then.
func (s *simulatedScheduler) runAfterDelayIfActive(delay time.Duration, callback func()) {
	s.runAfterDelay(delay, func() {
		if s.activeScheduler == s {
			callback()
		}
	})
}

// deliverEvent calls handle after watchLatency, to simulate a watch event. It does nothing if s is
// nil.
func (s *simulatedScheduler) deliverEvent(handle func(*simulatedScheduler)) {
	if s == nil {
		return
	}
	s.runAfterDelayIfActive(s.timing.watchLatency, func() {
		s.engine.SetTime(s.now)
		handle(s)
		s.enqueueIteration()
	})
}

// enqueueIteration schedules one call to runIteration, so that all inputs with the same timestamp
// reach the engine before it runs.
func (s *simulatedScheduler) enqueueIteration() {
	if !s.isIterationQueued {
		s.isIterationQueued = true
		s.runAfterDelayIfActive(0, s.runIteration)
	}
}

func (s *simulatedScheduler) runIteration() {
	s.isIterationQueued = false
	s.engine.SetTime(s.now)
	for range maxIterations {
		out := s.engine.Schedule(s.timing.bindsPerIteration)
		for _, decision := range out.Decisions {
			s.dispatchDecision(decision)
		}
		if out.HasMoreWork || !out.NextDeadline.IsZero() && !out.NextDeadline.After(s.now) {
			continue
		}
		if !out.NextDeadline.IsZero() && !out.NextDeadline.Equal(s.nextWakeTime) {
			s.nextWakeTime = out.NextDeadline
			s.runAfterDelayIfActive(out.NextDeadline.Sub(s.now), s.enqueueIteration)
		}
		s.auditEngine()
		return
	}
	s.t.Fatalf("%s: the engine is still busy after %d iterations", s.formatPosition(), maxIterations)
}

func (s *simulatedScheduler) auditEngine() {
	if violations := s.engine.CheckConsistency(); len(violations) > 0 {
		s.t.Fatalf("%s: the engine's cache is inconsistent:\n%s", s.formatPosition(), strings.Join(violations, "\n"))
	}
}

func (s *simulatedScheduler) setConfig(c *config.Config) { s.engine.SetPolicy(c.Queues.Partition) }

func (s *simulatedScheduler) setNode(node *corev1.Node) {
	node = node.DeepCopy()
	constraints.TrimNode(node)
	s.constraints.SetNode(node)
	s.engine.SetNode(ingest.TranslateNode(node))
}

func (s *simulatedScheduler) removeNode(name string) {
	s.engine.RemoveNode(name)
	s.constraints.RemoveNode(name)
}

func (s *simulatedScheduler) addBudget(budget ingest.DisruptionBudget) {
	s.engine.SetDisruptionBudget(budget.Name, budget.DisruptionsAllowed)
	for _, input := range slices.SortedFunc(maps.Values(s.podInputs), model.NewRecoveryComparator(maps.Values(s.podInputs))) {
		s.handlePodChange(s.podObjects[input.UID], false)
	}
}

func (s *simulatedScheduler) handlePodChange(pod *corev1.Pod, isDeleted bool) {
	if !isDeleted {
		if input := s.translatePod(pod); input != nil {
			s.setPod(input)
			return
		}
	}
	uid := model.UID(pod.UID)
	if success := s.translator.TranslateSucceededMember(pod); success != nil && !isDeleted {
		s.engine.SetSucceededMember(success)
	} else {
		s.engine.RemoveSucceededMember(uid)
	}
	delete(s.podObjects, uid)
	delete(s.podInputs, uid)
	s.engine.SetPodExitStatus(uid, ingest.ReadExitStatus(pod))
	s.engine.RemovePod(uid)
	s.constraints.RemovePod(uid)
}

func (s *simulatedScheduler) translatePod(pod *corev1.Pod) *model.Pod {
	pod = pod.DeepCopy()
	constraints.TrimPod(pod)
	previous := s.podInputs[model.UID(pod.UID)]
	if previous != nil && ingest.IsResubmitted(s.podObjects[previous.UID], pod) {
		previous = nil
	}
	input, _ := s.translator.TranslatePod(pod, previous, s.fakeAPIServer)
	if input != nil {
		s.podObjects[input.UID], s.podInputs[input.UID] = pod, input
	}
	return input
}

func (s *simulatedScheduler) setPod(input *model.Pod) {
	changed := s.constraints.SetPod(s.podObjects[input.UID])
	s.engine.SetPod(input)
	if changed {
		s.engine.HandleConstraintsChange()
	}
}
