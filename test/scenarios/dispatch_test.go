package scenarios

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/dispatcher"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// dispatchDecision applies decision to the fake API server, with the same effects as the real
// dispatcher.
func (s *simulatedScheduler) dispatchDecision(decision model.Decision) {
	if s.onDecision != nil {
		s.onDecision(decision)
	}
	model.DispatchDecisions(s, decision)
}

func (s *simulatedScheduler) HandleRecordBinding(d model.RecordBinding) {
	s.logf("record %s in %s", d.Pod.Name, d.Attribution.Queue)
	s.writePod(d.Pod, func(pod *corev1.Pod) {
		text := dispatcher.EncodeBindingAnnotation(pod, d.Attribution, d.Resources)
		if text != pod.Annotations[wellknown.BindingAnnotation] {
			s.updatePod(pod, func(pod *corev1.Pod) {
				metav1.SetMetaDataAnnotation(&pod.ObjectMeta, wellknown.BindingAnnotation, text)
			})
		}
	})
}

func (s *simulatedScheduler) HandleRevertResize(d model.RevertResize) {
	s.logf("revert the resize of %s: %s", d.Pod.Name, d.Violation)
	s.writePod(d.Pod, func(pod *corev1.Pod) {
		if quantity.EncodeResources(&pod.Spec) == d.CurrentResources {
			restored, err := quantity.RestoreResources(&pod.Spec, d.PreviousResources)
			s.requireNoError(err)
			s.updatePod(pod, func(pod *corev1.Pod) { pod.Spec = *restored })
		}
	})
}

func (s *simulatedScheduler) HandleBindPod(d model.BindPod) {
	s.logf("bind %s to %s", d.Pod.Name, d.Node)
	s.constraints.CommitClaims(d.Pod.UID)
	s.writePod(d.Pod, func(pod *corev1.Pod) {
		if pod.Spec.NodeName != "" {
			s.t.Errorf("%s: %s is bound a second time", s.formatPosition(), pod.Name)
		}
		s.updatePod(pod, func(pod *corev1.Pod) {
			pod.Spec.NodeName, pod.Status.NominatedNodeName = d.Node, ""
			for key, value := range dispatcher.BuildBindAnnotations(d, pod) {
				metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
			}
			setCondition(pod, corev1.PodCondition{
				Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(s.now.Truncate(time.Second)),
			})
		})
	})
}

func (s *simulatedScheduler) HandleSetPendingReason(d model.SetPendingReason) {
	message := d.Reason.String()
	s.logf("explain %s: %s (nominated %q): %s", d.Pod.Name, d.Reason.Cause, d.Reason.NominatedNodeName, message)
	s.updatePendingPod(d.Pod, func(pod *corev1.Pod) {
		pod.Status.NominatedNodeName = d.Reason.NominatedNodeName
		setCondition(pod, corev1.PodCondition{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: string(d.Reason.Cause), Message: message,
		})
	})
}

func (s *simulatedScheduler) HandleFailPod(d model.FailPod) {
	s.logf("fail %s: %s: %s", d.Pod.Name, d.Reason, d.Message)
	s.updatePendingPod(d.Pod, func(pod *corev1.Pod) {
		pod.Status.Phase, pod.Status.Reason, pod.Status.Message = corev1.PodFailed, d.Reason, d.Message
	})
}

func (s *simulatedScheduler) HandleEvictPod(d model.EvictPod) {
	s.logf("evict %s: %s", d.Pod.Name, d.Message)
	s.writePod(d.Pod, func(pod *corev1.Pod) {
		s.updatePod(pod, func(pod *corev1.Pod) {
			setCondition(pod, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue})
		})
		s.writePod(d.Pod, s.deletePod)
	})
}

func (s *simulatedScheduler) HandleExpirePod(d model.ExpirePod) {
	s.logf("expire %s: %s", d.Pod.Name, d.Message)
	s.writePod(d.Pod, func(pod *corev1.Pod) {
		s.updatePod(pod, func(pod *corev1.Pod) {
			pod.Spec.ActiveDeadlineSeconds = new(dispatcher.ComputeDeadlineSeconds(pod, d.RunTimeLimit, s.now))
		})
	})
}

func (s *simulatedScheduler) HandleDeleteExpiredPod(d model.DeleteExpiredPod) {
	s.logf("delete expired %s: %s", d.Pod.Name, d.Message)
	s.writePod(d.Pod, s.deletePod)
}

func (s *simulatedScheduler) HandleRecordRunTimeLimit(d model.RecordRunTimeLimit) {
	s.logf("record the limit %s of %s", d.RunTimeLimit, d.Pod.Name)
	s.writePod(d.Pod, func(pod *corev1.Pod) {
		if record := dispatcher.LowerRecordedRunTimeLimit(pod, d.RunTimeLimit); record != nil {
			s.updatePod(pod, func(pod *corev1.Pod) { pod.Annotations[wellknown.BindingAnnotation] = record.String() })
		}
	})
}

func (s *simulatedScheduler) HandleCreatePlaceholder(d model.CreatePlaceholder) {
	s.logf("create placeholder %s", d.Name)
	findPod := func(ref model.PodRef) *corev1.Pod { return s.podObjects[ref.UID] }
	pod, err := s.gangReader.BuildPlaceholder(d, findPod, s.config.Settings.Service)
	s.requireNoError(err)
	s.runAfterDelayIfActive(s.timing.writeLatency, func() {
		if s.findPod(pod.Name) == nil {
			s.createPod(pod)
		}
	})
}

func (s *simulatedScheduler) HandleDeletePlaceholder(d model.DeletePlaceholder) {
	s.logf("delete placeholder %s", d.Pod.Name)
	s.writePod(d.Pod, s.deletePod)
}

func (s *simulatedScheduler) HandleRecordEvent(d model.RecordEvent) {
	s.logf("event on %s: %s: %s", d.Pod.Name, d.Reason, d.Message)
}

// writePod calls callback after writeLatency, if a pod with the name and UID of ref still exists.
func (s *simulatedScheduler) writePod(ref model.PodRef, callback func(*corev1.Pod)) {
	s.runAfterDelayIfActive(s.timing.writeLatency, func() {
		if pod := s.findPod(ref.Name); pod != nil && model.UID(pod.UID) == ref.UID {
			callback(pod)
		}
	})
}

func (s *simulatedScheduler) updatePendingPod(ref model.PodRef, change func(*corev1.Pod)) {
	s.writePod(ref, func(pod *corev1.Pod) {
		if pod.Spec.NodeName == "" && !isFinished(pod) {
			s.updatePod(pod, change)
		}
	})
}
