package scenarios

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
)

// podExpectation is the expected state of a set of pods after a step. Nil fields are not checked.
type podExpectation struct {
	Bound, Pending *countRange // unfinished pods
	// These count the pending pods with the reason Unschedulable, with any message, and with a
	// nominated node.
	Unschedulable, Explained, Nominated *countRange
	// Evicted pods are terminating or deleted. Disrupted pods are evicted pods that had the
	// DisruptionTarget condition.
	Evicted, Disrupted, Failed *countRange
	Nodes                      *countRange
	Created                    *countRange // all pods ever created, except those that the scenario deleted
	// Message is a substring of every pending pod's message. Reason is the status reason of the
	// failed pods.
	Message, Reason *string
	Spread          []int // pods per node, descending
	At              map[string]int
	// Annotations must be on every unfinished pod, and there must be at least one such pod.
	Annotations stringMap
}

// countRange is written as a number or as [min, max].
type countRange struct{ minCount, maxCount int }

func (b *countRange) UnmarshalYAML(node *yaml.Node) error {
	var endpoints scalarOrList[int]
	if err := node.Decode(&endpoints); err != nil {
		return err
	}
	if len(endpoints) != 1 && len(endpoints) != 2 {
		return errors.New("expected a number or [min, max]")
	}
	b.minCount, b.maxCount = endpoints[0], endpoints[len(endpoints)-1]
	return nil
}

func (b countRange) String() string {
	if b.minCount == b.maxCount {
		return fmt.Sprint(b.minCount)
	}
	return fmt.Sprintf("%d to %d", b.minCount, b.maxCount)
}

// podCounts is the observed state of a set of pods, for comparison with a podExpectation.
type podCounts struct {
	boundCount, pendingCount                           int
	unschedulableCount, explainedCount, nominatedCount int
	evictedCount, disruptedCount, failedCount          int
	createdCount                                       int

	pendingMessages, failureReasons []string
	countByNode                     map[string]int
	unfinishedPods                  []*corev1.Pod
}

func (c *podCounts) addPod(pod *corev1.Pod) {
	if !isFinished(pod) {
		c.unfinishedPods = append(c.unfinishedPods, pod)
	}
	switch {
	case pod.Status.Phase == corev1.PodFailed:
		c.failedCount++
		c.failureReasons = append(c.failureReasons, pod.Status.Reason)
	case isFinished(pod):
	case pod.Spec.NodeName != "":
		c.boundCount++
		c.countByNode[pod.Spec.NodeName]++
	default:
		condition := findCondition(pod, corev1.PodScheduled)
		c.pendingCount++
		c.pendingMessages = append(c.pendingMessages, condition.Message)
		c.unschedulableCount += convertBoolToInt(condition.Reason == corev1.PodReasonUnschedulable)
		c.explainedCount += convertBoolToInt(condition.Message != "")
		c.nominatedCount += convertBoolToInt(pod.Status.NominatedNodeName != "")
	}
}

func convertBoolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

// listDifferences returns a message for each field of expected that c does not match.
func (c *podCounts) listDifferences(expected podExpectation) (mismatches []string) {
	addMismatch := func(name string, actual, expected any) {
		mismatches = append(mismatches, fmt.Sprintf("%s is %v, expected %v", name, actual, expected))
	}
	checkCount := func(name string, actual int, expected *countRange) {
		if expected != nil && (actual < expected.minCount || actual > expected.maxCount) {
			addMismatch(name, actual, expected)
		}
	}
	checkCount("bound", c.boundCount, expected.Bound)
	checkCount("pending", c.pendingCount, expected.Pending)
	checkCount("unschedulable", c.unschedulableCount, expected.Unschedulable)
	checkCount("explained", c.explainedCount, expected.Explained)
	checkCount("nominated", c.nominatedCount, expected.Nominated)
	checkCount("evicted", c.evictedCount, expected.Evicted)
	checkCount("disrupted", c.disruptedCount, expected.Disrupted)
	checkCount("failed", c.failedCount, expected.Failed)
	checkCount("created", c.createdCount, expected.Created)
	checkCount("nodes", len(c.countByNode), expected.Nodes)

	if expected.Message != nil {
		lacksMessage := func(message string) bool {
			return !strings.Contains(strings.ToLower(message), strings.ToLower(*expected.Message))
		}
		if len(c.pendingMessages) == 0 || slices.ContainsFunc(c.pendingMessages, lacksMessage) {
			addMismatch("message", fmt.Sprintf("%q", sortUniqueStrings(c.pendingMessages)), *expected.Message)
		}
	}
	if reason := strings.Join(sortUniqueStrings(c.failureReasons), ","); expected.Reason != nil && reason != *expected.Reason {
		addMismatch("reason", reason, *expected.Reason)
	}
	spread := slices.SortedFunc(maps.Values(c.countByNode), func(a, b int) int { return b - a })
	if expected.Spread != nil && !slices.Equal(spread, expected.Spread) {
		addMismatch("spread", spread, expected.Spread)
	}
	if expected.At != nil && !maps.Equal(c.countByNode, expected.At) {
		addMismatch("at", c.countByNode, expected.At)
	}
	if expected.Annotations != nil && len(c.unfinishedPods) == 0 {
		addMismatch("annotations", "on no unfinished pod", expected.Annotations)
	}
	for _, pod := range c.unfinishedPods {
		for key, expected := range expected.Annotations {
			if actual, exists := pod.Annotations[key]; !exists || actual != expected {
				addMismatch(fmt.Sprintf("annotations[%s] of %s", key, pod.Name), strconv.Quote(actual), strconv.Quote(expected))
			}
		}
	}
	return mismatches
}

func sortUniqueStrings(values []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}
