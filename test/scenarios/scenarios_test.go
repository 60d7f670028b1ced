package scenarios

import (
	"flag"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// timingProfile sets the simulated latencies. No scenario's outcome may depend on it.
type timingProfile struct {
	name string
	// actionInterval is the time between two of the scenario's own writes. writeLatency is the
	// duration of a write by the scheduler. watchLatency is the delay until the scheduler observes
	// any write.
	actionInterval, writeLatency, watchLatency time.Duration
	bindsPerIteration                          int // argument of Engine.Schedule
}

var timingProfiles = []timingProfile{
	{"idle", 5 * time.Millisecond, 2 * time.Millisecond, time.Millisecond, 100},
	{"busy", 3 * time.Millisecond, 40 * time.Millisecond, 25 * time.Millisecond, 1},
}

// pollInterval is the interval at which the simulated kubelet runs and expectations are checked.
const pollInterval = 250 * time.Millisecond

// stabilityPeriod is the minimum time after a step's actions until which its expectations must
// stay satisfied, unless the step sets hold to 0.
const stabilityPeriod = 4500 * time.Millisecond

var forcesLiveCluster = flag.Bool("live", false, "run every scenario against a real control plane")

func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.yaml")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	// t.Parallel would limit the number of concurrent scenarios to the CPU count, although they
	// mostly wait.
	var background sync.WaitGroup
	defer background.Wait()
	var localRuns []func()
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".yaml")
		scenario, err := readScenarioFile(path)
		switch {
		case err != nil:
			t.Errorf("%s: %v", path, err)
		case !*forcesLiveCluster && !scenario.needsLiveCluster():
			localRuns = append(localRuns, func() { t.Run(name, scenario.runOnFakeCluster) })
		case *runsInProcess:
			localRuns = append(localRuns, func() { t.Run(name, scenario.runOnLiveCluster) })
		default:
			background.Go(func() { t.Run(name, runInSubprocess) })
		}
	}
	for _, run := range localRuns {
		run()
	}
}

func (s *scenarioFile) runOnFakeCluster(t *testing.T) {
	t.Log(s.About)
	scenarioName := path.Base(t.Name())
	for i, timing := range timingProfiles {
		t.Run(timing.name, func(t *testing.T) {
			logger := &stepLogger{t: t}
			runScenario(logger, newFakeCluster(logger, timing), s, timing.actionInterval)
			if i == 0 {
				checkTranscript(t, scenarioName, logger.transcript.String())
			}
		})
	}
}

func (s *scenarioFile) runOnLiveCluster(t *testing.T) {
	t.Log(s.About)
	logger := &stepLogger{t: t}
	runScenario(logger, newLiveCluster(logger), s, 0)
}

// testCluster is an API server with a scheduler. Pod names are unique across namespaces. The
// returned pods must not be modified.
type testCluster interface {
	advanceTime(time.Duration)
	currentTime() time.Time
	setQueueFile(queues string)
	restartScheduler()
	auditEngine()

	createNamespace(name string, annotations stringMap) // no-op if it exists
	createNode(*corev1.Node)
	deleteNode(name string)
	createBudget(*policyv1.PodDisruptionBudget)
	// ensurePriorityClass and createDaemonSet return the name or UID by which a pod references the
	// object.
	ensurePriorityClass(value int32) (name string)
	createDaemonSet(namespace, name string) types.UID

	listPods() []*corev1.Pod
	findPod(name string) *corev1.Pod
	createPod(*corev1.Pod)
	updatePod(pod *corev1.Pod, change func(*corev1.Pod))
	deletePod(*corev1.Pod) // with its own grace period
	removePod(*corev1.Pod)
}

// stepLogger logs messages prefixed with the elapsed time and the step number.
type stepLogger struct {
	t           *testing.T
	stepNumber  int
	elapsedTime func() time.Duration
	// transcript accumulates the output of logf.
	transcript strings.Builder
}

// scenarioRunner holds the state of one run of a scenario.
type scenarioRunner struct {
	*stepLogger
	testCluster
	actionInterval        time.Duration // see timingProfile
	podSets               map[string][]*trackedPod
	trackedPods           map[string]*trackedPod // by name
	terminationStartByUID map[types.UID]time.Duration
	uidByName             map[string]types.UID
}

func runScenario(logger *stepLogger, cluster testCluster, scenario *scenarioFile, actionInterval time.Duration) {
	r := &scenarioRunner{
		stepLogger: logger, testCluster: cluster, actionInterval: actionInterval,
		podSets: map[string][]*trackedPod{}, trackedPods: map[string]*trackedPod{},
		terminationStartByUID: map[types.UID]time.Duration{}, uidByName: map[string]types.UID{},
	}
	r.createNamespace(scenarioNamespace, scenario.Namespace)
	r.addNodes(scenario.Nodes)
	r.setQueues(&scenario.Config)
	for _, step := range scenario.Steps {
		r.stepNumber++
		r.runStep(step)
	}
}

func (r *scenarioRunner) runStep(step orderedMap[yaml.Node]) {
	var expectations orderedMap[yaml.Node]
	timeout, stableDuration := seconds(20), seconds(2)
	for _, entry := range step {
		switch entry.key {
		case "want":
			expectations = decodeArgument[orderedMap[yaml.Node]](r, &entry.value)
		case "within":
			timeout = decodeArgument[seconds](r, &entry.value)
		case "hold":
			stableDuration = decodeArgument[seconds](r, &entry.value)
		default:
			r.runAction(entry.key, &entry.value)
		}
	}
	if expectations != nil {
		r.waitForExpectations(expectations, timeout.toDuration(), stableDuration.toDuration())
	}
	r.auditEngine()
}

// listUnmetExpectations returns a message for each difference between the cluster and
// expectations.
func (r *scenarioRunner) listUnmetExpectations(expectations orderedMap[yaml.Node]) (mismatches []string) {
	for _, expected := range expectations {
		var differences []string
		switch object := strings.Fields(expected.key); len(object) {
		case 3:
			differences = r.requireLiveCluster().diffStatus(object[0], object[1], object[2], decodeArgument[stringMap](r, &expected.value))
		case 2:
			expectedCount := decodeArgument[struct{ Count countRange }](r, &expected.value).Count
			differences = r.requireLiveCluster().diffObjectCount(object[0], object[1], expectedCount)
		default:
			differences = r.countPods(expected.key).listDifferences(decodeArgument[podExpectation](r, &expected.value))
		}
		for _, difference := range differences {
			mismatches = append(mismatches, expected.key+"."+difference)
		}
	}
	return mismatches
}

// requireLiveCluster returns the liveCluster, and fails the test if the scenario runs on a
// fakeCluster.
func (r *scenarioRunner) requireLiveCluster() *liveCluster {
	l, ok := r.testCluster.(*liveCluster)
	if !ok {
		r.t.Fatalf("%s: this step requires a live cluster, but the scenario has no objects or crds", r.formatPosition())
	}
	return l
}

func (r *scenarioRunner) waitForExpectations(expectations orderedMap[yaml.Node], timeout, stableDuration time.Duration) {
	start, isSatisfied := r.elapsedTime(), false
	var satisfiedSince time.Duration
	for ; ; r.advanceTime(pollInterval) {
		r.simulateKubelet()
		mismatches, now := r.listUnmetExpectations(expectations), r.elapsedTime()
		switch {
		case mismatches != nil && isSatisfied:
			r.t.Fatalf("%s: expectations were satisfied and then violated: %s", r.formatPosition(), strings.Join(mismatches, "; "))
		case mismatches != nil && now-start > timeout:
			r.t.Fatalf("%s: %s", r.formatPosition(), strings.Join(mismatches, "; "))
		case mismatches != nil:
			continue
		case !isSatisfied:
			isSatisfied, satisfiedSince = true, now
			r.logf("# as expected")
		}
		if stableDuration == 0 || now-satisfiedSince >= stableDuration && now-start >= stabilityPeriod {
			return
		}
	}
}

// findActivePod returns the named pod, or nil if it is terminating or deleted.
func (r *scenarioRunner) findActivePod(name string) *corev1.Pod {
	if pod := r.findPod(name); pod != nil && pod.DeletionTimestamp == nil {
		return pod
	}
	return nil
}

func (r *scenarioRunner) countPods(setNames string) *podCounts {
	c := &podCounts{countByNode: map[string]int{}}
	for set := range strings.SplitSeq(setNames, "+") {
		if set == placeholderPodSetName {
			for _, pod := range r.listPodsInSet(set) {
				c.addPod(pod)
			}
		} else if _, exists := r.podSets[set]; !exists {
			r.t.Fatalf("%s: unknown pod set %q", r.formatPosition(), set)
		}
		for _, tracked := range r.podSets[set] {
			c.createdCount += convertBoolToInt(!tracked.isRemoved)
			if pod := r.findActivePod(tracked.pod.Name); pod != nil {
				c.addPod(pod)
			} else if !tracked.isRemoved {
				c.evictedCount++
				c.disruptedCount += convertBoolToInt(tracked.isDisrupted)
			}
		}
	}
	return c
}

// simulateKubelet starts bound pods. After their terminationDelay, it removes terminating pods and
// fails pods that are past their activeDeadlineSeconds.
func (r *scenarioRunner) simulateKubelet() {
	for _, pod := range r.listPods() {
		if set := pod.Labels[podSetLabel]; set != "" && r.trackedPods[pod.Name] == nil { // created by a controller
			r.trackedPods[pod.Name] = &trackedPod{pod: pod}
			r.podSets[set] = append(r.podSets[set], r.trackedPods[pod.Name])
		}
		switch {
		case pod.DeletionTimestamp != nil:
			if _, exists := r.terminationStartByUID[pod.UID]; !exists {
				r.terminationStartByUID[pod.UID] = r.elapsedTime()
			}
			tracked := r.trackedPods[pod.Name]
			if tracked != nil {
				tracked.isDisrupted = findCondition(pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue
			}
			if tracked == nil || r.elapsedTime()-r.terminationStartByUID[pod.UID] >= tracked.terminationDelay {
				r.logf("# %s has terminated", pod.Name)
				r.removePod(pod)
			}
		case pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending:
			r.updatePod(pod, func(pod *corev1.Pod) {
				pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, new(metav1.NewTime(r.currentTime().Truncate(time.Second)))
				setCondition(pod, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
			})
		case pod.Status.Phase == corev1.PodRunning && r.isPastDeadline(pod):
			r.logf("# %s is past its activeDeadlineSeconds", pod.Name)
			r.updatePod(pod, func(pod *corev1.Pod) { pod.Status.Phase, pod.Status.Reason = corev1.PodFailed, "DeadlineExceeded" })
		}
	}
}

// isPastDeadline reports whether pod has run for its activeDeadlineSeconds plus its
// terminationDelay.
func (r *scenarioRunner) isPastDeadline(pod *corev1.Pod) bool {
	if pod.Spec.ActiveDeadlineSeconds == nil || pod.Status.StartTime == nil {
		return false
	}
	runTime := time.Duration(*pod.Spec.ActiveDeadlineSeconds) * time.Second
	if tracked := r.trackedPods[pod.Name]; tracked != nil {
		runTime += tracked.terminationDelay
	}
	return r.currentTime().Sub(pod.Status.StartTime.Time) >= runTime
}

func (r *scenarioRunner) runForDuration(duration time.Duration) {
	for end := r.elapsedTime() + duration; r.elapsedTime() < end; r.advanceTime(pollInterval) {
		r.simulateKubelet()
	}
}

func (logger *stepLogger) formatPosition() string {
	return fmt.Sprintf("%7.3fs step %d", logger.elapsedTime().Seconds(), logger.stepNumber)
}

func (logger *stepLogger) logf(format string, args ...any) {
	output := io.MultiWriter(logger.t.Output(), &logger.transcript)
	_, _ = fmt.Fprintf(output, "%s: %s\n", logger.formatPosition(), fmt.Sprintf(format, args...))
}

func (logger *stepLogger) requireNoError(err error) {
	logger.t.Helper()
	if err != nil {
		logger.t.Fatalf("%s: %v", logger.formatPosition(), err)
	}
}
