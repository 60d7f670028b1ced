package input

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
)

// maxReplicas limits the Jobs of a JobSet and the groups of a LeaderWorkerSet, because each
// requires admission requests to the API server.
const maxReplicas = 100

// expandWorkloadSet returns the workloads that the operator of a JobSet or a LeaderWorkerSet would
// create. It returns nil for any other kind.
func (f *File) expandWorkloadSet(o manifest.Object) ([]*Workload, error) {
	switch o.GetAPIVersion() + " " + o.GetKind() {
	case "jobset.x-k8s.io/v1alpha2 JobSet":
		return f.expandJobSet(o)
	case "leaderworkerset.x-k8s.io/v1 LeaderWorkerSet":
		return f.expandLeaderWorkerSet(o)
	}
	return nil, nil
}

// readSpec decodes the spec of o into T. It ignores fields that T lacks, which only the operator
// uses.
func readSpec[T any](o manifest.Object) (spec T, _ error) {
	fields, _ := o.Object["spec"].(map[string]any)
	if err := checkQuantities(fields, "spec", false); err != nil {
		return spec, err
	}
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &spec)
	return spec, err
}

func copyWithLabels(template *corev1.PodTemplateSpec, labels map[string]string) corev1.PodTemplateSpec {
	template = template.DeepCopy()
	for key, value := range labels {
		metav1.SetMetaDataLabel(&template.ObjectMeta, key, value)
	}
	return *template
}

// expandJobSet returns the Jobs of the JobSet o, omitting those with dependsOn.
func (f *File) expandJobSet(o manifest.Object) (children []*Workload, _ error) {
	set, err := readSpec[struct {
		Suspend        bool `json:"suspend"`
		ReplicatedJobs []struct {
			Name      string                  `json:"name"`
			Replicas  *int32                  `json:"replicas"`
			Template  batchv1.JobTemplateSpec `json:"template"`
			DependsOn []struct{}              `json:"dependsOn"`
		} `json:"replicatedJobs"`
	}](o)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(o.GetName(), o.GetGenerateName()+"new")
	labels := map[string]string{wellknown.JobSetName: name, wellknown.JobSetUID: string(uuid.NewUUID())}
	for _, replicated := range set.ReplicatedJobs {
		for i := int32(0); i < ptr.Deref(replicated.Replicas, 1) && len(replicated.DependsOn) == 0; i++ {
			if len(children) == maxReplicas {
				return nil, fmt.Errorf("it has more than %d Jobs, which is the limit for a dry run", maxReplicas)
			}
			job := &batchv1.Job{Spec: replicated.Template.Spec}
			job.Spec.Template, job.Spec.Suspend = copyWithLabels(&job.Spec.Template, labels), &set.Suspend
			job.Spec.Template.Spec.RestartPolicy = cmp.Or(job.Spec.Template.Spec.RestartPolicy, corev1.RestartPolicyOnFailure)
			job.SetGroupVersionKind(batchv1.SchemeGroupVersion.WithKind("Job"))
			if children, err = f.appendChildWorkload(children, o, fmt.Sprint(name, "-", replicated.Name, "-", i), job); err != nil {
				return nil, err
			}
		}
	}
	return children, nil
}

// expandLeaderWorkerSet returns, for each group of the LeaderWorkerSet o, one StatefulSet for the
// leader and one for the workers, if there are any.
func (f *File) expandLeaderWorkerSet(o manifest.Object) (children []*Workload, _ error) {
	set, err := readSpec[struct {
		Replicas      *int32 `json:"replicas"`
		GroupTemplate struct {
			Size           *int32                  `json:"size"`
			LeaderTemplate *corev1.PodTemplateSpec `json:"leaderTemplate"`
			WorkerTemplate corev1.PodTemplateSpec  `json:"workerTemplate"`
		} `json:"leaderWorkerTemplate"`
	}](o)
	if err != nil {
		return nil, err
	}
	name, groups, size := cmp.Or(o.GetName(), o.GetGenerateName()+"new"), ptr.Deref(set.Replicas, 1), ptr.Deref(set.GroupTemplate.Size, 1)
	if groups > maxReplicas {
		return nil, fmt.Errorf("it has more than %d replicas, which is the limit for a dry run", maxReplicas)
	}
	for group := range int(groups) {
		for index, role := range []struct {
			name     string
			template *corev1.PodTemplateSpec
			podCount int32
		}{{"leader", cmp.Or(set.GroupTemplate.LeaderTemplate, &set.GroupTemplate.WorkerTemplate), 1}, {"workers", &set.GroupTemplate.WorkerTemplate, size - 1}} {
			if role.podCount == 0 {
				continue
			}
			labels := map[string]string{
				wellknown.LWSName:        name,
				wellknown.LWSGroupIndex:  strconv.Itoa(group),
				wellknown.LWSWorkerIndex: strconv.Itoa(index),
			}
			child := &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{
				Replicas: &role.podCount,
				Selector: &metav1.LabelSelector{MatchLabels: maps.Clone(labels)},
				Template: copyWithLabels(role.template, labels),
			}}
			metav1.SetMetaDataAnnotation(&child.Spec.Template.ObjectMeta, wellknown.LWSSize, fmt.Sprint(size))
			child.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind("StatefulSet"))
			if children, err = f.appendChildWorkload(children, o, fmt.Sprint(name, "-", group, "-", role.name), child); err != nil {
				return nil, err
			}
		}
	}
	return children, nil
}

func (f *File) appendChildWorkload(children []*Workload, parent manifest.Object, name string, child runtime.Object) ([]*Workload, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(child)
	if err != nil {
		return nil, err
	}
	o := manifest.Object{FileName: parent.FileName, Unstructured: &unstructured.Unstructured{Object: fields}}
	o.SetName(name)
	o.SetNamespace(parent.GetNamespace())
	text, err := o.MarshalJSON()
	if err != nil {
		return nil, err
	}
	f.childWorkloadBytes += len(text)
	if f.childWorkloadBytes > apiv1.MaxPlanSize {
		return nil, fmt.Errorf("the file's JobSets and LeaderWorkerSets expand to more than %d MiB, which is the limit for a dry run",
			apiv1.MaxPlanSize>>20)
	}
	w, err := newWorkload(o)
	return append(children, w), err
}
