package kubelet

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// setPodRunning sets the status of a pod whose init containers have completed and whose containers
// and sidecars are running.
func setPodRunning(pod *corev1.Pod, restartCount int32) {
	now := metav1.Now()
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
	status := &pod.Status
	status.Phase = corev1.PodRunning
	setStartTime(pod)
	previous := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses)
	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for _, container := range pod.Spec.InitContainers {
		state := running
		if !isSidecar(container) {
			state = newTerminatedState(now, 0)
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses, newContainerStatus(container, state, 0))
	}
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, newContainerStatus(container, running, restartCount))
	}
	if len(previous) == 0 {
		allocateResources(pod)
	}
	// Keep each container's previous resources, because a restart does not apply a pending resize.
	for _, current := range iterateContainerStatuses(pod) {
		if previousStatus, exists := podutil.GetContainerStatus(previous, current.Name); exists {
			current.Resources, current.AllocatedResources = previousStatus.Resources, previousStatus.AllocatedResources
		}
	}
	setConditions(status, corev1.ConditionTrue, corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady)
}

func setStartTime(pod *corev1.Pod) {
	pod.Status.StartTime = cmp.Or(pod.Status.StartTime, new(metav1.Now()))
}

func setPodDeadlineExceeded(pod *corev1.Pod) {
	setPodTerminated(pod, sigtermExitCode)
	pod.Status.Reason, pod.Status.Message = "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
}

// setPodTerminated terminates the running containers with exitCode, and sets the phase to Succeeded
// if exitCode is 0, or else to Failed.
func setPodTerminated(pod *corev1.Pod, exitCode int32) {
	status := &pod.Status
	status.Phase = corev1.PodSucceeded
	if exitCode != 0 {
		status.Phase = corev1.PodFailed
	}
	for _, containers := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i := range containers {
			if c := &containers[i]; c.State.Running != nil {
				c.State, c.Ready, c.Started = newTerminatedState(c.State.Running.StartedAt, exitCode), false, new(false)
			}
		}
	}
	setConditions(status, corev1.ConditionFalse, corev1.ContainersReady, corev1.PodReady)
}

func newContainerStatus(container corev1.Container, state corev1.ContainerState, restartCount int32) corev1.ContainerStatus {
	return corev1.ContainerStatus{
		Name: container.Name, Image: container.Image, State: state,
		Ready: true, Started: new(state.Running != nil), RestartCount: restartCount,
	}
}

func newTerminatedState(started metav1.Time, code int32) corev1.ContainerState {
	reason := "Completed"
	if code != 0 {
		reason = "Error"
	}
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, StartedAt: started, FinishedAt: metav1.Now(),
	}}
}

func setConditions(status *corev1.PodStatus, value corev1.ConditionStatus, conditionTypes ...corev1.PodConditionType) {
	for _, conditionType := range conditionTypes {
		podutil.UpdatePodCondition(status, &corev1.PodCondition{Type: conditionType, Status: value})
	}
}
