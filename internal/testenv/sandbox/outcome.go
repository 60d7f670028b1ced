package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// describeOutcome returns the OUTCOME column for pod: evicted, bound, failed, or pending with a
// reason. It returns "" if the pod has no outcome yet.
func describeOutcome(pod *corev1.Pod) string {
	evictionMessage := findConditionMessage(pod, corev1.DisruptionTarget, corev1.ConditionTrue)
	pendingMessage := findConditionMessage(pod, corev1.PodScheduled, corev1.ConditionFalse)
	switch {
	case evictionMessage != "":
		return "evicted: " + evictionMessage
	case pod.Spec.NodeName != "":
		return "bound to " + pod.Spec.NodeName
	case isRejected(pod):
		return "failed: " + cmp.Or(pod.Status.Message, pod.Status.Reason)
	case pod.Spec.SchedulerName != wellknown.SchedulerName:
		return fmt.Sprintf("waiting: it is left to %s, which the sandbox does not run", pod.Spec.SchedulerName)
	case pendingMessage != "":
		return "waiting: " + pendingMessage
	}
	return ""
}

func isRejected(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed && pod.Spec.NodeName == ""
}

func findConditionMessage(pod *corev1.Pod, conditionType corev1.PodConditionType, status corev1.ConditionStatus) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == conditionType && c.Status == status {
			return cmp.Or(c.Message, c.Reason)
		}
	}
	return ""
}

// shouldHaveQueue reports whether the scheduler is expected to have assigned pod to a queue.
func shouldHaveQueue(pod *corev1.Pod) bool {
	return pod.Spec.SchedulerName == wellknown.SchedulerName && len(pod.Spec.SchedulingGates) == 0 && !isRejected(pod)
}

// queueIndex maps pods and application IDs to the queues of the scheduler's active applications.
type queueIndex struct {
	queueByPod map[types.UID]string
	// appsByID groups applications by their submitted ID, without idSuffixPattern.
	appsByID map[string][]application
}

type application struct {
	ApplicationID, QueueName, User string
	Requests, Allocations          []struct{ AllocationKey types.UID }
}

func fetchQueueIndex(ctx context.Context, restURL string) (queueIndex, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		restURL+"/ws/v1/partition/default/applications/active", http.NoBody)
	if err != nil {
		return queueIndex{}, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return queueIndex{}, err
	}
	defer func() { _ = response.Body.Close() }()
	var applications []application
	if err := json.NewDecoder(response.Body).Decode(&applications); err != nil {
		return queueIndex{}, fmt.Errorf("the scheduler answered %s: %w", response.Status, err)
	}
	q := queueIndex{map[types.UID]string{}, map[string][]application{}}
	for _, app := range applications {
		id := idSuffixPattern.ReplaceAllString(app.ApplicationID, "")
		q.appsByID[id] = append(q.appsByID[id], app)
		for _, pod := range slices.Concat(app.Requests, app.Allocations) {
			q.queueByPod[pod.AllocationKey] = app.QueueName
		}
	}
	return q, nil
}

// idSuffixPattern matches the suffix that distinguishes applications submitted with the same ID.
var idSuffixPattern = regexp.MustCompile(`~[0-9a-f]{8}$`)

// findQueue returns the queue of pod, or "" if it is unknown. A finished pod is not in queueByPod,
// so the queue of its application is used instead. If several applications have the same ID, it
// selects the best match for the user and the requested queue in submission.
func (q queueIndex) findQueue(pod *corev1.Pod, submission model.Submission) string {
	apps := q.appsByID[submission.App]
	if queue := q.queueByPod[pod.UID]; queue != "" || len(apps) == 0 {
		return queue
	}
	countMismatches := func(app application) (mismatchCount int) {
		if app.User != submission.User.Name {
			mismatchCount += 2
		}
		if submission.Queue == "" && strings.HasSuffix(app.QueueName, "."+pod.Namespace) {
			return mismatchCount // consistent with the common placement rule by namespace
		}
		if !strings.HasSuffix("."+app.QueueName, "."+strings.ToLower(submission.Queue)) {
			mismatchCount++
		}
		return mismatchCount
	}
	return slices.MinFunc(apps, func(a, b application) int { return countMismatches(a) - countMismatches(b) }).QueueName
}
