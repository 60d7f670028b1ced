package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/cli/client"
	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
)

func newWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why POD|KIND/NAME",
		Short: "Say why a pod waits, and what would start it",
		Long: `Say why a pod waits: its queue and the rule that chose it, the obstacle, who holds
the room, its place in line, its expected start, whether preemption can help, and
what would let it start. It also answers for a rejected pod, one that was ended at
its limit on run time, and one that never reached Narwhal.`,
		Example: `  narwhal why train-x7k2p -n research

  # The waiting pods of a Job or any other workload, or why it has none
  narwhal why job/train

  # As kubectl, or Narwhal's own output, names pods
  narwhal why pod/train-x7k2p
  narwhal why research/train-x7k2p

  # For a script
  narwhal why train-x7k2p -o json | jq -r .pod.reason.cause`,
		Args: newArgCountValidator(1, 1, "one pod or workload"),
	}
	o := newOptions(cmd, "the pod's namespace (default: that of the context)")
	cmd.ValidArgsFunction = newCompletionFunc(o.listPendingPods)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		workloadResult, err := o.explainWorkload(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if workloadResult != nil {
			return o.writeOutput(cmd.OutOrStdout(), workloadResult, renderWorkloadExplanation)
		}
		ref, err := o.parsePodRef(args[0])
		if err != nil {
			return err
		}
		result, err := o.explainPod(cmd.Context(), ref, nil)
		if err != nil {
			return err
		}
		return o.writeOutput(cmd.OutOrStdout(), result, renderExplanation)
	}
	return cmd
}

var podKinds = []string{"pod", "pods", "po"}

// parsePodRef parses arg as NAME, pod/NAME or NAMESPACE/NAME.
func (o *sharedOptions) parsePodRef(arg string) (apiv1.PodRef, error) {
	ref := apiv1.PodRef{Namespace: o.podNamespace(), Name: arg}
	if first, name, ok := strings.Cut(arg, "/"); ok {
		ref.Name = name
		if !slices.Contains(podKinds, first) {
			ref.Namespace = first
			if o.namespace != "" && o.namespace != first {
				return ref, fmt.Errorf(
					"%q is not a pod of namespace %s; write NAME, NAMESPACE/NAME, or KIND/NAME with a kind that the cluster has",
					arg, o.namespace,
				)
			}
		}
	}
	if len(validation.IsDNS1123Label(ref.Namespace))+len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
		return ref, fmt.Errorf("%q cannot name a pod; write NAME, pod/NAME or NAMESPACE/NAME, in lower case", ref)
	}
	return ref, nil
}

// podExplanation is the scheduler's explanation of a pod, plus warnings that are derived from
// objects in the API server.
type podExplanation struct {
	*apiv1.Why
	Warnings []string `json:"warnings,omitempty"`
}

// explainPod explains the pod ref from the scheduler's response and from its objects in the API
// server. The resolver is that of ref.Namespace, or nil to create one if it is needed.
func (o *sharedOptions) explainPod(ctx context.Context, ref apiv1.PodRef, resolver *ownerResolver) (*podExplanation, error) {
	kubeClient, err := o.newKubeClient()
	if err != nil {
		return nil, err
	}
	var pod *corev1.Pod
	getPodErr := errors.New("pass --context or --kubeconfig too, to ask the API server")
	if kubeClient != nil {
		pod, getPodErr = kubeClient.CoreV1().Pods(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if getPodErr != nil {
			pod = nil
		}
	}
	result := &podExplanation{}
	isTerminatingOrExpired := pod != nil && (pod.DeletionTimestamp != nil || pod.Annotations[wellknown.ExpiredAnnotation] != "")
	if apierrors.IsNotFound(getPodErr) || isTerminatingOrExpired {
		result.Why = explainExpiredPod(ctx, kubeClient.CoreV1(), ref, pod)
	}
	if result.Why == nil {
		result.Why, err = o.queryExplanation(ctx, ref, pod, getPodErr)
	}
	if err == nil && pod != nil {
		result.Warnings = o.findIneffectiveAnnotations(ctx, pod, resolver)
	}
	return result, err
}

// queryExplanation explains the pod ref, and queries the scheduler if necessary. pod is the object
// from the API server, or nil, in which case getPodErr is the reason.
func (o *sharedOptions) queryExplanation(ctx context.Context, ref apiv1.PodRef, pod *corev1.Pod, getPodErr error) (*apiv1.Why, error) {
	if pod != nil {
		// This explanation works even if the scheduler is down or denies the user access.
		if result := explanation.ExplainUnqueuedPod(pod, time.Now()); result != nil {
			return result, nil
		}
	}
	scheduler, err := o.newSchedulerClient(ctx)
	if err != nil {
		return nil, err
	}
	result, err := scheduler.ExplainPod(ctx, ref)
	statusErr, isStatusErr := errors.AsType[*client.StatusError](err)
	isNotFound := isStatusErr && statusErr.StatusCode == http.StatusNotFound
	switch {
	case pod != nil && (isNotFound || err == nil && result.Pod.UID != string(pod.UID)):
		return explanation.ExplainUnobservedPod(pod, time.Now()), nil
	case isNotFound && apierrors.IsNotFound(getPodErr):
		if preempted := o.explainPreemption(ctx, ref); preempted != nil {
			return preempted, nil
		}
		return nil, fmt.Errorf(
			"there is no pod %s in namespace %s; check -n; for a Job or another workload, write job/NAME or the like",
			ref.Name, ref.Namespace,
		)
	case isNotFound:
		return nil, fmt.Errorf("%w; %w", err, getPodErr)
	}
	return result, err
}

func (o *sharedOptions) listPendingPods(ctx context.Context) (found []string, _ error) {
	kubeClient, err := o.newKubeClient()
	if kubeClient == nil {
		return nil, err
	}
	list, err := kubeClient.CoreV1().Pods(o.podNamespace()).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName="})
	for _, pod := range list.Items {
		found = append(found, pod.Name)
	}
	return found, err
}
