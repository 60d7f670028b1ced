package rules

import (
	"strconv"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Request contains the fields of an AdmissionRequest that the rules read. Skipping the other
// fields makes decoding fast and leaves unknown fields unaffected.
type Request struct {
	UID       types.UID                   `json:"uid"`
	Kind      metav1.GroupVersionKind     `json:"kind"`
	Resource  metav1.GroupVersionResource `json:"resource"`
	Name      string                      `json:"name"`
	Namespace string                      `json:"namespace"`
	Operation admissionv1.Operation       `json:"operation"`
	UserInfo  Requester                   `json:"userInfo"`
	DryRun    bool                        `json:"dryRun"`
	Object    *object                     `json:"object"`
	OldObject *object                     `json:"oldObject"`
}

// Requester is the authenticated user who sent the request to the API server.
type Requester struct {
	Username string   `json:"username"`
	Groups   []string `json:"groups"`
}

// object is the union of the fields that the rules read from all kinds, so that a request can be
// decoded in one pass before its kind is known.
type object struct {
	Metadata   *metadata         `json:"metadata"`
	Spec       *spec             `json:"spec"`
	Data       map[string]string `json:"data"`
	BinaryData map[string][]byte `json:"binaryData"`
}

type metadata struct {
	Name            string                  `json:"name"`
	Namespace       string                  `json:"namespace"`
	ResourceVersion string                  `json:"resourceVersion"`
	Labels          map[string]string       `json:"labels"`
	Annotations     map[string]string       `json:"annotations"`
	OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
}

type spec struct {
	SchedulerName     string  `json:"schedulerName"`
	NodeName          string  `json:"nodeName"`
	PriorityClassName string  `json:"priorityClassName"`
	Template          *object `json:"template"`
	JobTemplate       *object `json:"jobTemplate"`

	SchedulingGroup *corev1.PodSchedulingGroup `json:"schedulingGroup"`
}

func (o *object) metadata() metadata {
	if o == nil || o.Metadata == nil {
		return metadata{}
	}
	return *o.Metadata
}

func (o *object) spec() spec {
	if o == nil || o.Spec == nil {
		return spec{}
	}
	return *o.Spec
}

var (
	podKind        = schema.GroupKind{Kind: "Pod"}
	configMapKind  = schema.GroupKind{Kind: "ConfigMap"}
	replicaSetKind = schema.GroupKind{Group: "apps", Kind: "ReplicaSet"}
	jobKind        = schema.GroupKind{Group: "batch", Kind: "Job"}
	cronJobKind    = schema.GroupKind{Group: "batch", Kind: "CronJob"}

	workloadKinds = map[schema.GroupKind]bool{
		{Kind: "ReplicationController"}:      true,
		{Group: "apps", Kind: "Deployment"}:  true,
		{Group: "apps", Kind: "StatefulSet"}: true,
		{Group: "apps", Kind: "DaemonSet"}:   true,
		jobKind:                              true,
		replicaSetKind:                       true,
		cronJobKind:                          true,
	}
)

func (r *Request) kind() schema.GroupKind {
	return schema.GroupKind{Group: r.Kind.Group, Kind: r.Kind.Kind}
}

// IsKnownKind reports whether the rules read more than the metadata of the request's kind.
func (r *Request) IsKnownKind() bool {
	kind := r.kind()
	return kind == podKind || kind == configMapKind || workloadKinds[kind]
}

func (r *Request) resource() schema.GroupResource {
	return schema.GroupResource{Group: r.Resource.Group, Resource: r.Resource.Resource}
}

func (r *Request) isCreateOrUpdate() bool {
	return r.Operation == admissionv1.Create || r.Operation == admissionv1.Update
}

// hasStaleResourceVersion reports whether the API server will reject the update with 409 Conflict,
// a check that runs after the mutating webhooks. The API server compares the versions as numbers,
// and treats 0 as an unconditional update.
func (r *Request) hasStaleResourceVersion() bool {
	sent, sentErr := strconv.ParseUint(r.Object.metadata().ResourceVersion, 10, 64)
	stored, storedErr := strconv.ParseUint(r.OldObject.metadata().ResourceVersion, 10, 64)
	return sentErr == nil && storedErr == nil && sent != 0 && sent != stored
}
