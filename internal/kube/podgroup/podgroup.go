// Package podgroup parses the PodGroups of Kubernetes, Volcano and the coscheduling plugin
// (ParsePodGroup), and watches the kinds that a cluster serves (Catalog).
package podgroup

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

const resourceName = "podgroups"

// apiGroup is the API group and versions of a source's PodGroups.
type apiGroup struct {
	group    string
	versions []string // in order of preference
}

var apiGroups = map[wellknown.GangSource]apiGroup{
	wellknown.SourceKubernetes:   {"scheduling.k8s.io", []string{"v1beta1", "v1alpha3", "v1alpha2"}},
	wellknown.SourceVolcano:      {"scheduling.volcano.sh", []string{"v1beta1"}},
	wellknown.SourceCoscheduling: {"scheduling.x-k8s.io", []string{"v1alpha1"}},
}

// FindSource returns the source that defines kind, or false if kind is not a supported PodGroup.
func FindSource(kind schema.GroupVersionKind) (wellknown.GangSource, bool) {
	for source, api := range apiGroups {
		if kind.Kind == "PodGroup" && kind.Group == api.group && slices.Contains(api.versions, kind.Version) {
			return source, true
		}
	}
	return "", false
}

// PodGroup contains the fields that Narwhal reads from a PodGroup of any source.
type PodGroup struct {
	metav1.ObjectMeta // only the name, namespace, UID, resource version and creation time
	Source            wellknown.GangSource
	Spec
	// Version is a hash of Spec and the UID, so it also changes when the object is recreated.
	Version string

	Phase      string             // Volcano only
	Conditions []metav1.Condition // Kubernetes only
}

// Spec contains the scheduling requirements of a PodGroup.
type Spec struct {
	// MinMembers is the size of the gang, and MinMembersField is the path of the field that sets
	// it.
	MinMembers      int64
	MinMembersField string
	// MinMembersByTask contains the per-task minimums, which are part of MinMembers. No value is
	// zero.
	MinMembersByTask map[string]int64
	MinResources     resource.List
	Queue            string
	RequiredTopology string // a node label key
	EvictsAllMembers bool
	// ValidationError, if not empty, starts with the path of the invalid field.
	ValidationError string
	// IgnoredFields lists the fields that are set and have no effect.
	IgnoredFields []string
}

// Group returns the reference by which pods identify the PodGroup.
func (g *PodGroup) Group() wellknown.ExternalGroup {
	return wellknown.ExternalGroup{Source: g.Source, Namespace: g.Namespace, Name: g.Name}
}

// ParsePodGroup converts object to a PodGroup. It accepts any content, because a CRD need not validate its
// fields, and reports the first invalid field in ValidationError.
func ParsePodGroup(source wellknown.GangSource, object *unstructured.Unstructured) *PodGroup {
	g := &PodGroup{Source: source,
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
		ResourceVersion: object.GetResourceVersion(), CreationTimestamp: object.GetCreationTimestamp()}
	r := &specReader{object: object.Object, spec: &g.Spec}
	r.readField[map[string]any]("an object", "spec")
	switch source {
	case wellknown.SourceKubernetes:
		r.readKubernetesSpec()
		var status struct {
			Conditions []metav1.Condition `json:"conditions"`
		}
		stored, ok := object.Object["status"].(map[string]any)
		if ok && runtime.DefaultUnstructuredConverter.FromUnstructured(stored, &status) == nil {
			g.Conditions = status.Conditions
		}
	case wellknown.SourceVolcano:
		r.readMinMembersAndResources()
		r.readVolcanoSpec()
		g.Phase, _, _ = unstructured.NestedString(object.Object, "status", "phase") // a non-string phase will be overwritten
	default:
		r.readMinMembersAndResources()
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %#v", g.UID, g.Spec))
	g.Version = fmt.Sprintf("%x", sum[:8])
	return g
}

// specReader reads an unstructured object into spec, and records the first error in
// spec.ValidationError.
type specReader struct {
	object map[string]any
	spec   *Spec
}

func (r *specReader) recordError(path []string, format string, args ...any) {
	r.spec.ValidationError = cmp.Or(
		r.spec.ValidationError, fmt.Sprintf("%.200s: ", strings.Join(path, "."))+fmt.Sprintf(format, args...),
	)
}

// readField returns the field at path, or the zero value if it is absent. It also returns the zero
// value, and records an error, if the field has another type.
func (r *specReader) readField[T any](expectedType string, path ...string) T {
	value, _, err := unstructured.NestedFieldNoCopy(r.object, path...)
	typed, ok := value.(T)
	if err != nil {
		r.recordError(path[:len(path)-1], "is not an object")
	} else if !ok && value != nil {
		r.recordError(path, "%.40q is not %s", fmt.Sprint(value), expectedType)
	}
	return typed
}

func (r *specReader) readCount(path ...string) int64 {
	n := r.readField[int64]("a whole number", path...)
	if n < 0 {
		r.recordError(path, "%d is negative", n)
	}
	return max(n, 0)
}

func (r *specReader) recordIgnoredFields(fields ...string) {
	for _, name := range fields {
		if r.readField[any]("", "spec", name) != nil {
			r.spec.IgnoredFields = append(r.spec.IgnoredFields, "spec."+name)
		}
	}
}

func (r *specReader) readKubernetesSpec() {
	r.spec.MinMembersField = "spec.schedulingPolicy.gang.minCount"
	r.spec.MinMembers = r.readCount(strings.Split(r.spec.MinMembersField, ".")...)
	switch mode := r.readField[any]("", "spec", "disruptionMode").(type) {
	case string: // in Kubernetes 1.36
		r.spec.EvictsAllMembers = mode == "PodGroup"
	case map[string]any:
		r.spec.EvictsAllMembers = mode["all"] != nil
	}
	if topology := r.readField[[]any]("a list", "spec", "schedulingConstraints", "topology"); len(topology) > 0 {
		first, _ := topology[0].(map[string]any)
		r.spec.RequiredTopology, _ = first["key"].(string)
		if r.spec.RequiredTopology == "" {
			r.recordError([]string{"spec.schedulingConstraints.topology[0].key"}, "is required")
		}
	}
	r.recordIgnoredFields("parentCompositePodGroupName", "resourceClaims")
}

func (r *specReader) readMinMembersAndResources() {
	r.spec.MinMembersField, r.spec.MinMembers = "spec.minMember", r.readCount("spec", "minMember")
	amounts, list := r.readField[map[string]any]("an object", "spec", "minResources"), corev1.ResourceList{}
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		q, err := quantity.ParseQuantity(fmt.Sprint(amounts[name]))
		if err != nil {
			r.recordError([]string{"spec.minResources", name}, "%v", err)
		} else if !q.IsZero() && !isQuotaOnlyName(name) {
			list[corev1.ResourceName(name)] = q
		}
	}
	if len(list) > 0 {
		r.spec.MinResources = quantity.ToResourceList(list)
	}
}

// isQuotaOnlyName reports whether name is valid only in a ResourceQuota. Volcano's Job controller
// writes such names in addition to the resource names.
func isQuotaOnlyName(name string) bool {
	return strings.HasPrefix(name, "requests.") || strings.HasPrefix(name, "limits.") || strings.HasPrefix(name, "count/")
}

func (r *specReader) readVolcanoSpec() {
	// Ignore "default", which the CRD sets if the field is omitted.
	if queue := r.readField[string]("a string", "spec", "queue"); queue != "default" {
		r.spec.Queue = queue
	}
	tasks, remaining := map[string]int64{}, r.spec.MinMembers
	for _, task := range slices.Sorted(maps.Keys(r.readField[map[string]any]("an object", "spec", "minTaskMember"))) {
		if n := r.readCount("spec", "minTaskMember", task); n > 0 && remaining >= 0 {
			tasks[task], remaining = n, remaining-n
		}
	}
	// Like Volcano, ignore minTaskMember if its sum exceeds minMember: Volcano's Job controller
	// writes every task's replica count there.
	if len(tasks) > 0 && remaining >= 0 {
		r.spec.MinMembersByTask = tasks
	}
	r.recordIgnoredFields("subGroupPolicy", "networkTopology")
}
