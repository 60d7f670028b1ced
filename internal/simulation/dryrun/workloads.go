package dryrun

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/input"
)

// maxPods is the maximum total pod count of the workloads in a file.
const maxPods = 20_000

// simulatedWorkload holds the pods of one workload and their results in the simulation.
type simulatedWorkload struct {
	*input.Workload
	pods     []*corev1.Pod
	firstPod *model.Pod // nil if the engine tracks none of the pods

	// app is the application that most recently contained firstPod, or nil.
	app              *model.AppView
	startedPods      podTransitions
	evictedCount     int
	rejectionMessage string
	eventMessage     string
	// gangTimeout is the time until the workload's Hard gang would fail, if that is after the
	// horizon, and otherwise 0.
	gangTimeout time.Duration
}

// expandWorkloads builds the pods that the controllers of file.Workloads would create, and adds
// its assumptions to plan.Notes.
func (p *Planner) expandWorkloads(file *input.File, plan *apiv1.Plan) (workloads []*simulatedWorkload, _ error) {
	addNote := func(text string) {
		if !slices.Contains(plan.Notes, text) {
			plan.Notes = append(plan.Notes, text)
		}
	}
	total := 0
	for _, w := range file.Workloads {
		workload, template := &simulatedWorkload{Workload: w}, w.NewPod()
		if !w.IsAdmitted() {
			addNote("Pods are taken as written, without what admission would add, such as a namespace's default requests.")
			if template.Annotations[wellknown.UserInfoAnnotation] == "" {
				addNote("Their creator is not known, so rules, ACLs and limits for users may apply otherwise.")
			}
			if err := applyAdmissionDefaults(template, &lookups{Planner: p, file: file}); err != nil {
				return nil, fmt.Errorf("%s %s: %w", w.Kind.Kind, w.Name(), err)
			}
		}
		if dropNewClaims(template, file) || w.HasVolumeClaimTemplates {
			addNote("Volume and device claims that would be created with the pods are left out.")
		}
		count, nodes := w.PodCount, []string(nil)
		if w.Kind.Kind == "DaemonSet" {
			nodes = selectDaemonSetNodes(template, p.listMergedNodes(file))
			count = len(nodes)
		}
		total += count
		if total > maxPods {
			return nil, fmt.Errorf(
				"the file has more than %d pods, which is the limit for a dry run; narwhal simulate takes more",
				maxPods,
			)
		}
		for i := range count {
			pod := *template
			if pod.Name == "" {
				pod.Name = fmt.Sprint(pod.GenerateName, i)
			}
			if nodes != nil {
				setRequiredNode(&pod, nodes[i])
			}
			workload.pods = append(workload.pods, &pod)
		}
		workloads = append(workloads, workload)
	}
	return workloads, nil
}

// applyAdmissionDefaults applies the admission defaults that need no API server: the scheduler
// name, requests from limits, and the priority.
func applyAdmissionDefaults(pod *corev1.Pod, l *lookups) error {
	pod.Spec.SchedulerName = wellknown.SchedulerName
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			requests := corev1.ResourceList{}
			maps.Copy(requests, containers[i].Resources.Limits)
			maps.Copy(requests, containers[i].Resources.Requests)
			containers[i].Resources.Requests = requests
		}
	}
	if name := pod.Spec.PriorityClassName; name != "" {
		class := l.PriorityClass(name)
		if class == nil {
			return fmt.Errorf("there is no PriorityClass %q", name)
		}
		pod.Spec.Priority, pod.Spec.PreemptionPolicy = &class.Value, class.PreemptionPolicy
	}
	return nil
}

// dropNewClaims removes from pod the volume and device claims that would be created with it or by
// file, and reports whether it removed any.
func dropNewClaims(pod *corev1.Pod, file *input.File) bool {
	spec := &pod.Spec
	before := len(spec.Volumes) + len(spec.ResourceClaims)
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.Ephemeral != nil || v.PersistentVolumeClaim != nil &&
			file.ContainsObject("PersistentVolumeClaim", v.PersistentVolumeClaim.ClaimName)
	})
	spec.ResourceClaims = slices.DeleteFunc(spec.ResourceClaims, func(c corev1.PodResourceClaim) bool {
		return c.ResourceClaimName == nil || file.ContainsObject("ResourceClaim", *c.ResourceClaimName)
	})
	return len(spec.Volumes)+len(spec.ResourceClaims) < before
}

// selectDaemonSetNodes adds the DaemonSet controller's default tolerations to pod, and returns the
// sorted names of the nodes for which that controller would create a pod.
func selectDaemonSetNodes(pod *corev1.Pod, nodes []*corev1.Node) (nodeNames []string) {
	for _, key := range []string{
		corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable,
	} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
			Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule,
		})
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	isHardTaint := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	for _, node := range nodes {
		_, tainted := corehelpers.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, pod.Spec.Tolerations, isHardTaint, true)
		if matches, _ := affinity.Match(node); matches && !tainted { // an invalid term matches no node
			nodeNames = append(nodeNames, node.Name)
		}
	}
	slices.Sort(nodeNames)
	return nodeNames
}

func setRequiredNode(pod *corev1.Pod, node string) {
	affinity := *cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	requirement := corev1.NodeSelectorRequirement{
		Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node},
	}
	affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{requirement}}},
	}}
	pod.Spec.Affinity = &affinity
}

func (sim *simulation) submitWorkloads(workloads []*simulatedWorkload) {
	for _, workload := range workloads {
		for _, pod := range workload.pods {
			podInput := sim.createPod(pod, workload)
			if workload.firstPod == nil {
				workload.firstPod = podInput
			}
		}
	}
	if len(workloads) > 0 {
		sim.findApps(sim.engine.View()) // record the applications now, because a pod may be removed during the simulation
	}
}

// findApps sets each workload's app to the application that contains its firstPod. It matches by
// pod, because several applications can share one submitted application ID.
func (sim *simulation) findApps(view *model.View) {
	for _, app := range view.Apps {
		for _, pod := range app.Pods {
			if workload := sim.workloadByPod[pod.UID]; workload != nil && workload.firstPod.UID == pod.UID {
				workload.app = app
			}
		}
	}
}

// buildWorkloadReports returns the result of each workload, listing at most limit started pods for
// each.
func (sim *simulation) buildWorkloadReports(workloads []*simulatedWorkload, limit int) (reports []apiv1.Workload) {
	view, reasons, pending := sim.engine.View(), map[*simulatedWorkload]*model.Reason{}, map[*simulatedWorkload]*model.PodView{}
	sim.findApps(view)
	for _, app := range slices.Concat(view.TerminatedApps, view.Apps) {
		for _, pod := range app.Pods {
			if workload := sim.workloadByPod[pod.UID]; reasons[workload] == nil {
				reasons[workload] = pod.Reason
			}
			if workload := sim.workloadByPod[pod.UID]; pending[workload] == nil && pod.AssignedNode == "" {
				pending[workload] = pod
			}
		}
	}
	for _, pod := range view.UnadmittedPods {
		if workload := sim.workloadByPod[pod.UID]; reasons[workload] == nil {
			reasons[workload] = pod.Reason
		}
	}
	for _, workload := range workloads {
		w := apiv1.Workload{
			Kind: workload.Kind.Kind, Namespace: workload.Namespace(), Name: workload.Name(), PodCount: len(workload.pods),
			StartedPods:      workload.startedPods.toAPIMoves(nil, limit),
			RejectionMessage: workload.rejectionMessage,
			TimeoutSeconds:   int64(workload.gangTimeout / time.Second),
			Reason:           render.NewReason(reasons[workload], time.Time{}),
		}
		w.Summary = strings.TrimSpace(workload.formatSummary(reasons[workload]) + " " + workload.eventMessage)
		if workload.firstPod != nil {
			w.Application, w.User = workload.firstPod.Submission.App, workload.firstPod.Submission.User.Name
			w.Summary += explanation.ExplainQueueMismatch(view, workload.app, workload.firstPod)
		}
		if app := workload.app; app != nil {
			if app.User.Name != w.User {
				w.Summary += fmt.Sprintf(" It joins application %s, all of which counts against user %s.", app.ID, app.User.Name)
			}
			w.Application, w.Queue, w.PlacementRule, w.User = app.ID, app.Queue, app.PlacementRule, app.User.Name
		}
		sim.addStartEstimate(&w, pending[workload])
		reports = append(reports, w)
	}
	return reports
}

func (workload *simulatedWorkload) formatSummary(reason *model.Reason) string {
	switch {
	case len(workload.pods) == 0:
		return "It would create no pods."
	case workload.pods[0].Spec.NodeName != "":
		return fmt.Sprintf("It names its node, %s, and so is not scheduled.", workload.pods[0].Spec.NodeName)
	case workload.pods[0].Spec.SchedulerName != wellknown.SchedulerName:
		return fmt.Sprintf("It would not reach Narwhal: after admission its schedulerName is %s.", workload.pods[0].Spec.SchedulerName)
	case workload.rejectionMessage != "" && len(workload.startedPods) == 0:
		return fmt.Sprintf("It would be failed: %s.", workload.rejectionMessage)
	}
	summary := "It would wait."
	if workload.gangTimeout > 0 {
		summary = fmt.Sprintf(
			"It would wait, and would be failed after %s unless room is freed by then, because its gang is Hard.",
			workload.gangTimeout,
		)
	}
	if n := len(workload.startedPods); n > 0 {
		when := "now"
		if first, last := workload.startedPods[0].AfterSeconds, workload.startedPods[n-1].AfterSeconds; first > 0 && first == last {
			when = fmt.Sprint("after ", time.Duration(last)*time.Second)
		} else if last > 0 {
			when = fmt.Sprint("within ", time.Duration(last)*time.Second)
		}
		summary = fmt.Sprintf("It would start %s.", when)
		if n < len(workload.pods) {
			summary = fmt.Sprintf("%d of its %d pods would start %s; the others would wait.", n, len(workload.pods), when)
		}
	}
	if workload.evictedCount > 0 {
		summary += fmt.Sprintf(" Then %s of it would be evicted.", formatCount(workload.evictedCount, "pod"))
	}
	if reason != nil {
		summary += " " + reason.String()
	}
	return summary
}
