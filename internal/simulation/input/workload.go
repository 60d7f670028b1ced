package input

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
)

const workloadKinds = "Pod, Job, CronJob, Deployment, StatefulSet, ReplicaSet, DaemonSet, JobSet or LeaderWorkerSet"

// Workload is a Pod, or an object whose controller creates pods.
type Workload struct {
	Object interface {
		runtime.Object
		metav1.Object
	}
	Kind schema.GroupVersionKind
	// Meta and Spec point to the pod template's metadata and spec inside Object.
	Meta *metav1.ObjectMeta
	Spec *corev1.PodSpec
	// PodCount is the number of pods that run concurrently. It does not apply to a DaemonSet.
	PodCount int
	// HasVolumeClaimTemplates is true if the controller adds volume claims to each pod that are
	// not in Spec.
	HasVolumeClaimTemplates bool
}

// newWorkload decodes o as a Workload. It returns nil, nil if o is not of a supported workload
// kind.
func newWorkload(o manifest.Object) (*Workload, error) {
	w := &Workload{Kind: o.GroupVersionKind()}
	setTemplate := func(template *corev1.PodTemplateSpec, count *int32) {
		w.Meta, w.Spec, w.PodCount = &template.ObjectMeta, &template.Spec, int(ptr.Deref(count, 1))
	}
	setJobSpec := func(spec *batchv1.JobSpec) {
		setTemplate(&spec.Template, spec.Parallelism)
		if spec.Completions != nil {
			w.PodCount = min(w.PodCount, int(*spec.Completions))
		}
	}
	var err error
	switch o.GetAPIVersion() + " " + o.GetKind() {
	case "v1 Pod":
		err = decodeWorkload(w, o, func(pod *corev1.Pod) { w.Meta, w.Spec, w.PodCount = &pod.ObjectMeta, &pod.Spec, 1 })
	case "batch/v1 Job":
		err = decodeWorkload(w, o, func(j *batchv1.Job) {
			setJobSpec(&j.Spec)
			if ptr.Deref(j.Spec.Suspend, false) {
				w.PodCount = 0
			}
		})
	case "batch/v1 CronJob":
		err = decodeWorkload(w, o, func(c *batchv1.CronJob) { setJobSpec(&c.Spec.JobTemplate.Spec) })
	case "apps/v1 Deployment":
		err = decodeWorkload(w, o, func(d *appsv1.Deployment) { setTemplate(&d.Spec.Template, d.Spec.Replicas) })
	case "apps/v1 ReplicaSet":
		err = decodeWorkload(w, o, func(r *appsv1.ReplicaSet) { setTemplate(&r.Spec.Template, r.Spec.Replicas) })
	case "apps/v1 DaemonSet":
		err = decodeWorkload(w, o, func(d *appsv1.DaemonSet) { setTemplate(&d.Spec.Template, nil) })
	case "apps/v1 StatefulSet":
		err = decodeWorkload(w, o, func(s *appsv1.StatefulSet) {
			setTemplate(&s.Spec.Template, s.Spec.Replicas)
			w.HasVolumeClaimTemplates = len(s.Spec.VolumeClaimTemplates) > 0
		})
	default:
		return nil, nil
	}
	switch {
	case err != nil:
		return nil, err
	case w.PodCount < 0:
		return nil, fmt.Errorf("it cannot have %d pods", w.PodCount)
	case len(w.Spec.Containers) == 0:
		return nil, errors.New("its pods have no containers")
	}
	return w, nil
}

func decodeWorkload[T any, P interface {
	*T
	runtime.Object
	metav1.Object
}](w *Workload, o manifest.Object, read func(P)) error {
	typed, err := decodeObject[T](o)
	if err == nil {
		w.Object = P(typed)
		read(typed)
	}
	return err
}

// Name returns the object's name, or else its generateName prefix.
func (w *Workload) Name() string { return cmp.Or(w.Object.GetName(), w.Object.GetGenerateName()) }

func (w *Workload) String() string { return w.Kind.Kind + " " + w.Namespace() + "/" + w.Name() }

// Namespace returns the object's namespace, or "default" if it is unset.
func (w *Workload) Namespace() string {
	return cmp.Or(w.Object.GetNamespace(), metav1.NamespaceDefault)
}

// NewPod returns a new pod of the workload, as its controller would submit it.
func (w *Workload) NewPod() *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: *w.Meta.DeepCopy(), Spec: *w.Spec.DeepCopy()}
	pod.Namespace, pod.UID, pod.ResourceVersion, pod.DeletionTimestamp = w.Namespace(), "", "", nil
	if w.Kind.Kind != "Pod" {
		pod.Name, pod.GenerateName = "", w.Name()+"-"
		pod.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: w.Kind.GroupVersion().String(), Kind: w.Kind.Kind, Name: w.Name(), UID: uuid.NewUUID(), Controller: new(true),
		}}
	}
	if w.Kind.Kind == "Job" { // topology spread constraints often select a Job's pods by these labels
		metav1.SetMetaDataLabel(&pod.ObjectMeta, batchv1.JobNameLabel, w.Name())
		metav1.SetMetaDataLabel(&pod.ObjectMeta, "job-name", w.Name())
	}
	return pod
}

// SetPodTemplate replaces the template's labels, annotations and spec with those of the admitted
// pod.
func (w *Workload) SetPodTemplate(pod *corev1.Pod) {
	w.Meta.Labels, w.Meta.Annotations, *w.Spec = pod.Labels, pod.Annotations, pod.Spec
}

// IsAdmitted reports whether the template has passed admission. It checks Spec.Priority, which
// admission sets.
func (w *Workload) IsAdmitted() bool { return w.Spec.Priority != nil }

// ContainsObject reports whether f.OtherObjects has an object with the given kind and name.
func (f *File) ContainsObject(kind, name string) bool {
	return slices.ContainsFunc(f.OtherObjects, func(o manifest.Object) bool { return o.GetKind() == kind && o.GetName() == name })
}
