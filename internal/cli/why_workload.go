package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/kube/annotationlint"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// maxExplainedPods limits the pods, terminated pods and controllers in a workload's explanation.
const maxExplainedPods = 5

// workloadExplanation is the result of the why command for a workload. It embeds the explanation
// of the first selected pod, so that scripts can read the same JSON keys for pods and workloads.
type workloadExplanation struct {
	podExplanation
	Workload workloadState `json:"workload"`
	// OtherPods has one representative for each further group of equivalent pending pods.
	OtherPods []*podExplanation `json:"others,omitempty"`
}

type workloadState struct {
	Kind             string `json:"kind"`
	Namespace        string `json:"namespace"`
	Name             string `json:"name"`
	PendingCount     int    `json:"waiting"`
	BoundCount       int    `json:"placed"`
	TerminatingCount int    `json:"leaving"`
	SucceededCount   int    `json:"succeeded"`
	FailedCount      int    `json:"failed"`
	// Notes describe the status of the workload's controllers, such as why they create no pods.
	Notes []string `json:"notes,omitempty"`
	// TerminatedPods lists the most recent pods for which the scheduler recorded a failure
	// outcome.
	TerminatedPods *apiv1.Page[apiv1.Pod] `json:"ended,omitempty"`
}

// explainWorkload explains the workload arg. It returns nil, nil if arg is not KIND/NAME. If arg
// is also the NAMESPACE/NAME of a pod, the pod takes precedence.
func (o *sharedOptions) explainWorkload(ctx context.Context, arg string) (*workloadExplanation, error) {
	first, name, ok := strings.Cut(arg, "/")
	if !ok || name == "" || strings.Contains(name, "/") || slices.Contains(podKinds, first) {
		return nil, nil
	}
	config, err := o.loadRESTConfig()
	if config == nil {
		return nil, err
	}
	resolver, err := newOwnerResolver(config, o.podNamespace())
	if err != nil {
		return nil, err
	}
	ref, podRefErr := o.parsePodRef(arg)
	if podRefErr == nil {
		if _, err := resolver.kubeClient.CoreV1().Pods(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{}); err == nil {
			return nil, nil
		}
	}
	kind, kindErr := resolver.resolveKind(first)
	if isKnownKind := kindErr == nil; !isKnownKind || kind.Scope.Name() != meta.RESTScopeNameNamespace {
		return nil, nil
	}
	object, err := resolver.newResourceClient(kind).Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return o.explainWorkloadPods(ctx, resolver, object)
	}
	if podRefErr == nil { // the scheduler may still have a record of a deleted pod with this name
		if _, err := o.explainPod(ctx, ref, nil); err == nil {
			return nil, nil
		}
	}
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("there is no %s %s in namespace %s; check -n", kind.GroupVersionKind.Kind, name, resolver.namespace)
	}
	return nil, err
}

func (o *sharedOptions) explainWorkloadPods(
	ctx context.Context, resolver *ownerResolver, object *unstructured.Unstructured,
) (*workloadExplanation, error) {
	pods, err := resolver.listOwnedPods(ctx, object)
	if err != nil {
		return nil, err
	}
	result := &workloadExplanation{
		Workload: workloadState{Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName()},
	}
	selected := result.Workload.countAndSelectPods(pods)
	for _, pod := range selected[:min(len(selected), maxExplainedPods)] {
		podResult, err := o.explainPod(ctx, apiv1.PodRef{Namespace: pod.Namespace, Name: pod.Name}, resolver)
		switch {
		case err != nil:
			return nil, err
		case result.Why == nil:
			result.podExplanation = *podResult
		default:
			result.OtherPods = append(result.OtherPods, podResult)
		}
	}
	if result.Why == nil { // otherwise the pod's explanation already includes these warnings
		result.Warnings = annotationlint.LintObject(object)
	}
	controllers := resolver.listControllers(ctx, object)
	if terminated := o.listAbnormallyTerminatedPods(ctx, controllers); len(terminated) > 0 {
		result.Workload.TerminatedPods = &apiv1.Page[apiv1.Pod]{
			Items: terminated[:min(len(terminated), maxExplainedPods)], TotalCount: len(terminated),
		}
	}
	for _, controller := range controllers[:min(len(controllers), maxExplainedPods)] {
		result.Workload.Notes = append(
			result.Workload.Notes, resolver.describeControllerState(ctx, controller, controller == object)...,
		)
	}
	return result, nil
}

// countAndSelectPods counts pods by state in w, and returns the pods to explain: the oldest of
// each group of equivalent pending pods or, if none is pending, the newest failed or terminating
// pod. pods must be sorted oldest first.
func (w *workloadState) countAndSelectPods(pods []*corev1.Pod) []*corev1.Pod {
	var pending, lastTerminated []*corev1.Pod
	seen := map[string]bool{}
	for _, pod := range pods {
		switch {
		case pod.Annotations[wellknown.PlaceholderAnnotation] == "true":
		case pod.Status.Phase == corev1.PodSucceeded:
			w.SucceededCount++
		case pod.Status.Phase == corev1.PodFailed:
			w.FailedCount++
			lastTerminated = []*corev1.Pod{pod}
		case pod.DeletionTimestamp != nil:
			w.TerminatingCount++
			lastTerminated = []*corev1.Pod{pod}
		case pod.Spec.NodeName != "":
			w.BoundCount++
		default:
			w.PendingCount++
			equivalenceKey := fmt.Sprint(
				quantity.ComputePodRequest(pod),
				pod.Annotations[wellknown.TaskGroupNameAnnotation],
				pod.Spec.NodeSelector,
				pod.Spec.SchedulingGates,
				normalizeSchedulingMessage(pod),
			)
			if !seen[equivalenceKey] {
				seen[equivalenceKey] = true
				pending = append(pending, pod)
			}
		}
	}
	if len(pending) > 0 {
		return pending
	}
	return lastTerminated
}

// normalizeSchedulingMessage returns the message of the PodScheduled condition without its digits,
// which differ between equivalent pods whose conditions were written at different times.
func normalizeSchedulingMessage(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled {
			return strings.Join(strings.FieldsFunc(c.Message, func(r rune) bool { return r >= '0' && r <= '9' }), "")
		}
	}
	return ""
}

// controllerState holds the spec and status fields that are common among workload kinds.
type controllerState struct {
	Spec struct {
		IsSuspended bool   `json:"suspend"`
		IsPaused    bool   `json:"paused"`
		Replicas    *int64 `json:"replicas"`
		Parallelism *int64 `json:"parallelism"`
		Schedule    string `json:"schedule"`
	} `json:"spec"`
	Status struct {
		Conditions             []metav1.Condition `json:"conditions"`
		DesiredNumberScheduled *int64             `json:"desiredNumberScheduled"`
		LastScheduleTime       *metav1.Time       `json:"lastScheduleTime"`
	} `json:"status"`
}

// describeControllerState returns notes on why object creates no pods, or no further pods.
// isRequested is true for the workload that the user named. For its descendants, states that are
// normal for an old revision or run (scaled to 0, completed) are omitted.
func (resolver *ownerResolver) describeControllerState(
	ctx context.Context, object *unstructured.Unstructured, isRequested bool,
) (notes []string) {
	addNote := func(format string, args ...any) {
		notes = append(notes, object.GetKind()+" "+object.GetName()+" "+strings.TrimSuffix(fmt.Sprintf(format, args...), ".")+".")
	}
	var state controllerState
	// The error is ignored: a kind that uses these field names with other types yields no notes
	// for them.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &state)
	isZero := func(n *int64) bool { return isRequested && n != nil && *n == 0 }
	switch spec := state.Spec; {
	case spec.IsSuspended:
		addNote("is suspended, so it creates no pods")
	case spec.IsPaused:
		addNote("is paused")
	case isZero(spec.Replicas) || isZero(spec.Parallelism):
		addNote("is scaled to 0")
	case isZero(state.Status.DesiredNumberScheduled):
		addNote("matches no node")
	case spec.Schedule != "" && state.Status.LastScheduleTime == nil:
		addNote("has not run yet; its schedule is %q", spec.Schedule)
	case spec.Schedule != "":
		addNote("last ran %s ago; its schedule is %q", formatAge(state.Status.LastScheduleTime.Time), spec.Schedule)
	}
	for _, c := range state.Status.Conditions {
		switch {
		case c.Status != metav1.ConditionTrue:
		case c.Type == "Failed":
			addNote("has failed: %s", cmp.Or(c.Message, c.Reason))
			return notes
		case slices.Contains([]string{"Complete", "Completed", "Succeeded"}, c.Type):
			if isRequested {
				addNote("has completed")
			}
			return notes
		}
	}
	if event := resolver.findLastCreateEvent(ctx, object); event != nil && event.Type == corev1.EventTypeWarning {
		addNote("could not create a pod %s ago: %s", formatAge(event.LastTimestamp.Time), event.Message)
	} else if failed, _, _ := unstructured.NestedInt64(object.Object, "status", "failed"); failed > 0 {
		addNote("counts %d of its pods as failed, and pauses before each retry", failed)
	}
	return notes
}

// findLastCreateEvent returns the latest FailedCreate or SuccessfulCreate Event of object. It
// returns nil if there is none or the user may not list Events.
func (resolver *ownerResolver) findLastCreateEvent(ctx context.Context, object *unstructured.Unstructured) (last *corev1.Event) {
	events, err := resolver.kubeClient.CoreV1().Events(resolver.namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("involvedObject.uid", string(object.GetUID())).String(),
	})
	if err != nil {
		return nil
	}
	for i := range events.Items {
		event := &events.Items[i]
		if event.Reason != "FailedCreate" && event.Reason != "SuccessfulCreate" {
			continue
		}
		// Timestamps have a resolution of one second. A controller stops at its first failure, so
		// among Events with equal timestamps, FailedCreate is the last.
		isSimultaneousFailure := last != nil && last.LastTimestamp.Equal(&event.LastTimestamp) && event.Reason == "FailedCreate"
		if last == nil || last.LastTimestamp.Before(&event.LastTimestamp) || isSimultaneousFailure {
			last = event
		}
	}
	return last
}

func renderWorkloadExplanation(p *terminal.Page, result *workloadExplanation) {
	w := result.Workload
	var parts []string
	states := []string{"waiting", "on a node", "leaving", "succeeded", "failed"}
	for i, n := range []int{w.PendingCount, w.BoundCount, w.TerminatingCount, w.SucceededCount, w.FailedCount} {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", states[i]))
		}
	}
	headline := yellowStyle.Text("has no pods")
	if w.PendingCount > 0 {
		headline = yellowStyle.Text("has pods that wait: " + strings.Join(parts, ", "))
	} else if len(parts) > 0 {
		headline = plainStyle.Text("has no pod that waits: " + strings.Join(parts, ", "))
	}
	p.AddLine(boldStyle.Textf("%s %s/%s", w.Kind, w.Namespace, w.Name), headline)
	for _, note := range w.Notes {
		p.AddLabeledText(0, plainStyle.Text(""), plainStyle.Text(note))
	}
	if w.TerminatedPods != nil {
		renderTerminatedPods(p, w.TerminatedPods)
	} else if len(parts)+len(w.Notes) == 0 {
		p.AddLabeledText(
			0, plainStyle.Text(""),
			plainStyle.Textf("It gives no reason. Check that its controller runs, and see kubectl describe %s %s.",
				strings.ToLower(w.Kind), w.Name),
		)
	}
	if result.Why == nil {
		renderWarnings(p, result.Warnings)
		return
	}
	for _, podResult := range slices.Insert(result.OtherPods, 0, &result.podExplanation) {
		p.AddBlankLine()
		renderExplanation(p, podResult)
	}
}
