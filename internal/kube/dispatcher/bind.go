package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// maxInFlightBinds is enough to keep the bind workers busy between two iterations of the event
// loop. A higher value would only commit to the order of pods earlier than necessary.
const maxInFlightBinds = 128

// causePreparingClaims is the pending reason of a pod that has been assigned a node and is waiting
// for PreBind.
const causePreparingClaims model.PendingCause = "PreparingClaims"

// PreBinder prepares a pod's volumes and devices before its bind.
type PreBinder interface {
	// PreBind may take minutes.
	PreBind(context.Context) error
	// Abort releases the claims that were reserved for a pod that will not be bound.
	Abort(context.Context)
}

// AvailableBinds implements eventloop.Dispatcher. Binds that are being retried count as in flight,
// so that an API server outage pauses the engine instead of accumulating decisions.
func (d *Dispatcher) AvailableBinds() int {
	return max(maxInFlightBinds-int(d.inFlightBindCount.Load()), 0)
}

// BindSlotFreed implements eventloop.Dispatcher.
func (d *Dispatcher) BindSlotFreed() <-chan struct{} { return d.bindSlotFreedSignal }

// bindJob binds a pod to its node.
type bindJob struct {
	dispatcher *Dispatcher
	model.BindPod
	preBinder PreBinder // nil for most pods
	retryState
	// outcomeUnknownUntil is the time until which the last request without a response may still
	// take effect.
	outcomeUnknownUntil time.Time
}

// preBindJob runs PreBind for a pod that has a PreBinder, and then enqueues its bind.
type preBindJob struct{ *bindJob }

// startBind enqueues the bind for decision. The binds that start a gang are collected in
// bindsByGang until there are decision.MemberCount of them.
func (d *Dispatcher) startBind(decision model.BindPod, bindsByGang map[string][]*bindJob) {
	d.cancelStatusUpdate(decision.Pod.UID)
	b := &bindJob{dispatcher: d, BindPod: decision, preBinder: d.opts.CommitClaims(decision.Pod.UID)}
	if decision.MemberCount < 2 {
		d.enqueuePreBindOrBind(b)
		return
	}
	bindsByGang[decision.GangAppID] = append(bindsByGang[decision.GangAppID], b)
	if len(bindsByGang[decision.GangAppID]) == decision.MemberCount {
		d.startGangBind(bindsByGang[decision.GangAppID])
		delete(bindsByGang, decision.GangAppID)
	}
}

func (d *Dispatcher) enqueuePreBindOrBind(b *bindJob) {
	if b.preBinder == nil {
		d.enqueueBind(b)
		return
	}
	d.publishPreparingStatus(b)
	d.preBindQueue.addJob(preBindJob{b})
}

// enqueueBind enqueues a bind whose PreBind, if any, has completed.
func (d *Dispatcher) enqueueBind(b *bindJob) {
	if b.preBinder == nil {
		d.inFlightBindCount.Add(1)
	}
	d.urgentQueue.addJob(b)
}

// publishPreparingStatus replaces the pod's pending reason with causePreparingClaims. PreBind may
// take minutes, during which autoscalers would otherwise keep adding nodes for the pod.
func (d *Dispatcher) publishPreparingStatus(b *bindJob) {
	if pod := d.findCachedPod(b.Pod); pod == nil || findScheduledCondition(pod) == nil {
		return
	}
	detail := "The pod's volumes or devices are being prepared on node " + b.Node + "."
	if b.preBinder == nil {
		detail = "The volumes or devices of other members of its gang are being prepared."
	}
	d.updateStatus(b.Pod, &desiredStatus{reason: &model.Reason{Cause: causePreparingClaims, NominatedNodeName: b.Node, Detail: detail}})
}

func (p preBindJob) runAttempt(ctx context.Context) bool {
	switch err := p.preBinder.PreBind(ctx); {
	case err == nil:
		p.dispatcher.urgentQueue.addJob(p.bindJob)
	case ctx.Err() != nil:
	case isPending(p.dispatcher.findCachedPod(p.Pod)):
		p.dispatcher.opts.Metrics.ObserveBindError()
		message := fmt.Sprintf("Cannot prepare the pod's volumes or devices on node %s: %v", p.Node, err)
		p.reportFailure(ctx, "PodVolumesBindFailure", message)
	default:
		p.abortPreBind(ctx)
	}
	return true
}

func (b *bindJob) runAttempt(ctx context.Context) bool {
	if !b.tryBind(ctx) {
		return false
	}
	if b.preBinder == nil {
		b.dispatcher.inFlightBindCount.Add(-1)
		select {
		case b.dispatcher.bindSlotFreedSignal <- struct{}{}:
		default:
		}
	}
	return true
}

func (b *bindJob) tryBind(ctx context.Context) (done bool) {
	cachedPod := b.dispatcher.findCachedPod(b.Pod)
	if !isPending(cachedPod) {
		b.finishBind(ctx, cachedPod)
		return true
	}
	// The API server would accept a bind to a node that was deleted while the job was queued.
	if _, err := b.dispatcher.opts.NodeLister.Get(b.Node); err != nil {
		return b.failIfUnbound(ctx, err)
	}
	// The binding record would otherwise approve resources that the engine has not checked.
	request := quantity.ComputePodRequest(cachedPod)
	if b.Request != nil && (request[resource.CPU] > b.Request[resource.CPU] || request[resource.Memory] > b.Request[resource.Memory]) {
		return b.failIfUnbound(ctx, errors.New("the pod was resized after its node was chosen"))
	}
	annotations := BuildBindAnnotations(b.BindPod, cachedPod)
	err := b.dispatcher.urgentQueue.sendRequest(ctx, func(ctx context.Context) error {
		return b.dispatcher.coreClient.Pods(b.Pod.Namespace).Bind(ctx, &corev1.Binding{
			Namespace: b.Pod.Namespace, Name: b.Pod.Name, UID: types.UID(b.Pod.UID), Annotations: annotations,
			Target: corev1.ObjectReference{Kind: "Node", Name: b.Node},
		}, metav1.CreateOptions{})
	})
	if err == nil {
		b.reportSuccess(cachedPod)
		return true
	}
	if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) { // deletion of the pod during the bind is not an error
		b.dispatcher.opts.Metrics.ObserveBindError()
	}
	switch code := extractStatusCode(err); {
	case code == 0, code == http.StatusBadGateway, code == http.StatusGatewayTimeout:
		b.outcomeUnknownUntil = time.Now().Add(requestTimeout)
	case code == http.StatusConflict, b.isPermanentError(err, shortRetryLimit):
		return b.failIfUnbound(ctx, err)
	}
	return false
}

// BuildBindAnnotations returns the annotations that the API server copies from the Binding to the
// pod.
func BuildBindAnnotations(decision model.BindPod, pod *corev1.Pod) map[string]string {
	record := newBindingRecord(pod, decision.Attribution, quantity.EncodeResources(&pod.Spec))
	record.Lenders = make([]string, len(decision.Lenders))
	for i, lender := range decision.Lenders {
		record.Lenders[i] = string(lender)
	}
	annotations := map[string]string{wellknown.BindingAnnotation: record.String()}
	// A value that was copied from another pod is cleared.
	if decision.OriginatorUID != "" || pod.Annotations[wellknown.OriginatorUIDAnnotation] != "" {
		annotations[wellknown.OriginatorUIDAnnotation] = string(decision.OriginatorUID)
	}
	if decision.BackfillTimeLimit > 0 {
		annotations[wellknown.BackfillTimeLimitAnnotation] = decision.BackfillTimeLimit.String()
	} else if pod.Annotations[wellknown.BackfillTimeLimitAnnotation] != "" {
		annotations[wellknown.BackfillTimeLimitAnnotation] = "" // clear a value copied from another pod
	}
	return annotations
}

// failIfUnbound reports a bind failure, which frees the pod's resources, only if a read from the
// API server confirms that the pod is not bound. An earlier attempt may have succeeded, and the
// informer cache may be stale.
func (b *bindJob) failIfUnbound(ctx context.Context, cause error) (done bool) {
	isOutcomeUnknown := time.Now().Before(b.outcomeUnknownUntil)
	var pod *corev1.Pod
	err := b.dispatcher.urgentQueue.sendRequest(ctx, func(ctx context.Context) (err error) {
		pod, err = b.dispatcher.coreClient.Pods(b.Pod.Namespace).Get(ctx, b.Pod.Name, metav1.GetOptions{})
		return err
	})
	switch {
	case apierrors.IsNotFound(err), err == nil && pod.UID != types.UID(b.Pod.UID):
		b.abortPreBind(ctx)
	case err != nil:
		return false
	case !isPending(pod):
		b.finishBind(ctx, pod)
	case isOutcomeUnknown:
		return false
	default:
		b.reportFailure(ctx, "PodBindFailure", fmt.Sprintf("Cannot bind the pod to node %s: %v", b.Node, cause))
	}
	return true
}

// finishBind completes the job for a pod that is no longer pending, or is nil. The engine receives
// the pod's state from the watch.
func (b *bindJob) finishBind(ctx context.Context, pod *corev1.Pod) {
	if pod != nil && pod.Spec.NodeName == b.Node {
		b.reportSuccess(pod)
	} else {
		b.abortPreBind(ctx)
	}
}

func (b *bindJob) reportSuccess(pod *corev1.Pod) {
	b.dispatcher.opts.Log.Info("Bound a pod", "pod", b.Pod.String(), "node", b.Node, "queue", b.Queue)
	if c := findScheduledCondition(pod); c != nil && isQuotaCause(model.PendingCause(c.Reason)) {
		b.dispatcher.RecordEvent(model.RecordEvent{
			Pod: b.Pod, Reason: reasonInformational, Action: "Scheduling", Message: "Quota no longer holds the pod back.",
		})
	}
	b.dispatcher.RecordEvent(model.RecordEvent{Pod: b.Pod, Reason: reasonScheduled, Action: "Binding",
		Message: "Successfully assigned " + b.Pod.String() + " to node " + b.Node + " in queue " + b.Queue})
}

func (b *bindJob) reportFailure(ctx context.Context, reason, message string) {
	b.abortPreBind(ctx)
	b.dispatcher.opts.Log.Warn("A bind failed", "pod", b.Pod.String(), "problem", message)
	b.dispatcher.RecordEvent(model.RecordEvent{Pod: b.Pod, IsWarning: true, Reason: reason, Action: "Binding", Message: message})
	key := eventloop.ObjectKey{Kind: "failed bind", Name: string(b.Pod.UID)}
	b.dispatcher.opts.Updates.Enqueue(key, func(e *engine.Engine) { e.HandleBindFailure(b.Pod.UID, message) })
}

func (b *bindJob) abortPreBind(ctx context.Context) {
	if b.preBinder != nil {
		b.preBinder.Abort(ctx)
	}
}
