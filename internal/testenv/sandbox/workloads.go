package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// createFailureGracePeriod is how long a FailedCreate Event is ignored. It lets a controller retry
// a pod that was rejected only because its ServiceAccount or quota status did not exist yet.
const createFailureGracePeriod = 4 * time.Second

// workload is an object that owns pods, such as a Job, with the number of pods that it should
// currently have.
type workload struct {
	metav1.Object
	kind string
	// hasUnobservedGeneration is true until the controller has observed the latest generation.
	hasUnobservedGeneration bool
	expectedPodCount        int32
	// isOrdered is true if each pod is created only after the previous one is running.
	isOrdered bool
	// idleReason explains why no pods are expected, for example because a Job is suspended.
	idleReason string
	// createError is the message of the workload's FailedCreate Event, if any.
	createError string
}

// listWorkloads returns the workloads of all namespaces. It lists Deployments before ReplicaSets,
// so that the result includes the ReplicaSet of every Deployment whose generation was observed.
func listWorkloads(ctx context.Context, client kubernetes.Interface) ([]workload, error) {
	apps, batch, listOptions := client.AppsV1(), client.BatchV1(), metav1.ListOptions{}
	deployments, err1 := apps.Deployments("").List(ctx, listOptions)
	replicaSets, err2 := apps.ReplicaSets("").List(ctx, listOptions)
	statefulSets, err3 := apps.StatefulSets("").List(ctx, listOptions)
	daemonSets, err4 := apps.DaemonSets("").List(ctx, listOptions)
	cronJobs, err5 := batch.CronJobs("").List(ctx, listOptions)
	jobs, err6 := batch.Jobs("").List(ctx, listOptions)
	createFailures, err7 := client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "reason=FailedCreate"})
	if err := errors.Join(err1, err2, err3, err4, err5, err6, err7); err != nil {
		return nil, err
	}

	var found []workload
	for _, d := range deployments.Items {
		found = append(found, workload{Object: &d, kind: "Deployment", hasUnobservedGeneration: d.Status.ObservedGeneration < d.Generation})
	}
	for _, r := range replicaSets.Items {
		found = append(found, workload{Object: &r, kind: "ReplicaSet", expectedPodCount: *r.Spec.Replicas})
	}
	for _, s := range statefulSets.Items {
		found = append(found, workload{
			Object:           &s,
			kind:             "StatefulSet",
			expectedPodCount: *s.Spec.Replicas,
			isOrdered:        s.Spec.PodManagementPolicy != appsv1.ParallelPodManagement,
		})
	}
	for _, d := range daemonSets.Items {
		found = append(found, workload{
			Object:                  &d,
			kind:                    "DaemonSet",
			hasUnobservedGeneration: d.Status.ObservedGeneration < d.Generation,
			expectedPodCount:        d.Status.DesiredNumberScheduled,
		})
	}
	for _, c := range cronJobs.Items {
		if c.Status.LastScheduleTime == nil {
			found = append(found, workload{
				Object: &c, kind: "CronJob", idleReason: fmt.Sprintf("runs on the schedule %q", c.Spec.Schedule),
			})
		}
	}
	for _, j := range jobs.Items {
		found = append(found, newJobWorkload(&j))
	}
	for _, event := range createFailures.Items {
		i := slices.IndexFunc(found, func(w workload) bool { return w.GetUID() == event.InvolvedObject.UID })
		if i >= 0 && time.Since(event.FirstTimestamp.Time) > createFailureGracePeriod {
			found[i].createError = event.Message
		}
	}
	return found, nil
}

// newJobWorkload returns the workload of job. Its expectedPodCount excludes the pods that are
// created only after running ones finish, which may take hours.
func newJobWorkload(job *batchv1.Job) workload {
	w := workload{Object: job, kind: "Job"}
	isFinished := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue &&
			(c.Type == batchv1.JobSuccessCriteriaMet || c.Type == batchv1.JobFailureTarget)
	})
	switch manager := job.Spec.ManagedBy; {
	case isFinished:
	case *job.Spec.Suspend:
		w.idleReason = "is suspended"
	case manager != nil && *manager != batchv1.JobControllerName:
		w.idleReason = "is managed by " + *manager
	case job.Spec.Completions == nil:
		w.expectedPodCount = *job.Spec.Parallelism
	default:
		w.expectedPodCount = min(*job.Spec.Completions, *job.Spec.Parallelism+job.Status.Succeeded)
	}
	return w
}

// podCounts counts the pods of one workload. decidedCount includes only pods with an outcome.
type podCounts struct {
	createdCount, decidedCount int32
	hasUnboundPod              bool // a pod with an outcome has no node
}

// classifyWorkloads returns rows for the pods and workloads that have no outcome yet (unresolved),
// and for the workloads that lack pods for a known reason (explained).
//
// A workload is resolved once expectedPodCount of its pods have an outcome, even if others do not,
// because a workload whose pods are rejected creates new ones indefinitely.
func classifyWorkloads(workloads []workload, pods map[types.UID]*trackedPod) (unresolved, explained []outcomeRow) {
	countsByWorkload := map[types.UID]*podCounts{}
	for _, w := range workloads {
		countsByWorkload[w.GetUID()] = &podCounts{}
	}
	for _, t := range pods {
		if t.isDeleted && !isRejected(t.pod) {
			continue
		}
		var count *podCounts
		if owner := metav1.GetControllerOf(t.pod); owner != nil {
			count = countsByWorkload[owner.UID]
		}
		hasOutcome := t.outcome != "" && !t.isWaitingForQueue()
		switch {
		case count != nil && hasOutcome:
			count.createdCount++
			count.decidedCount++
			count.hasUnboundPod = count.hasUnboundPod || t.pod.Spec.NodeName == ""
		case count != nil:
			count.createdCount++
		case !hasOutcome:
			unresolved = append(unresolved, outcomeRow{objectKey: formatObjectKey(t.pod), outcome: "no outcome yet"})
		}
	}
	for _, w := range workloads {
		count := countsByWorkload[w.GetUID()]
		newRow := func(text string) outcomeRow { return outcomeRow{objectKey: formatObjectKey(w), outcome: text} }
		hasAllOutcomes := !w.hasUnobservedGeneration && count.decidedCount >= w.expectedPodCount
		isBlockedByUnboundPod := w.isOrdered && count.hasUnboundPod
		switch {
		case w.idleReason != "":
			explained = append(explained, newRow("not created: the "+w.kind+" "+w.idleReason))
		case hasAllOutcomes, isBlockedByUnboundPod:
		case w.createError != "" && count.decidedCount == count.createdCount:
			explained = append(explained, newRow("not created: the "+w.kind+" reports: "+w.createError))
		default:
			unresolved = append(unresolved,
				newRow(fmt.Sprintf("no outcome yet for %d of the %s's pods", w.expectedPodCount-count.decidedCount, w.kind)))
		}
	}
	return unresolved, explained
}
