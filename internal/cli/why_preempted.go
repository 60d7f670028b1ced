package cli

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
)

// preemptedReason is the reason of the Event that kube-scheduler records for a preemption victim.
const preemptedReason = "Preempted"

// explainPreemption explains a deleted pod that the leader has no record of, for example after an
// upgrade. It returns nil if the user may not list Events, or if the most recent pod named
// ref.Name has no preemption Event.
func (o *sharedOptions) explainPreemption(ctx context.Context, ref apiv1.PodRef) *apiv1.Why {
	kubeClient, _ := o.newKubeClient()
	if kubeClient == nil {
		return nil
	}
	selector := fields.Set{"involvedObject.kind": "Pod", "involvedObject.name": ref.Name}
	list, err := kubeClient.CoreV1().Events(ref.Namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil || len(list.Items) == 0 {
		return nil
	}
	latest := slices.MaxFunc(list.Items, func(a, b corev1.Event) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for i := range list.Items {
		if event := &list.Items[i]; event.Reason == preemptedReason && event.InvolvedObject.UID == latest.InvolvedObject.UID {
			return explanation.ExplainPreemptionEvent(event, time.Now())
		}
	}
	return nil
}
