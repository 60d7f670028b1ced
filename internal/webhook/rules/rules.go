// Package rules contains the admission logic: it mutates pods and workloads, enforces the identity
// annotation (wellknown.UserInfo) and validates the configuration ConfigMaps. Start reading at
// Rules.MutateObject and Rules.ValidateConfigMap.
package rules

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// ProbeAnnotation marks the dry-run objects that narwhal doctor sends. The response to such a
// request includes a warning that consists of ProbeWarningPrefix and the version.
const (
	ProbeAnnotation    = "admission.narwhal/probe"
	ProbeWarningPrefix = "answered by narwhal "
)

// ConfigProvider provides the active configuration and the two stored ConfigMaps.
type ConfigProvider interface {
	CurrentConfig() *config.Config
	StoredConfigMaps() (defaults, overrides *corev1.ConfigMap)
}

// AnnotationGetter returns the annotations of the cluster-scoped object called name, or nil if it
// does not exist.
type AnnotationGetter func(ctx context.Context, name string) map[string]string

// Rules evaluates admission requests. Its fields provide the cluster state that the evaluation
// reads.
type Rules struct {
	InstallNamespace            string
	Config                      ConfigProvider
	GetNamespaceAnnotations     AnnotationGetter
	GetPriorityClassAnnotations AnnotationGetter
	GetOwner                    OwnerGetter
}

// Result is the result of evaluating a request. The zero value allows the request without changes.
type Result struct {
	Denial   *Denial
	Patch    []PatchOperation
	Warnings []string
}

// Denial is the reason and the message for a denied request.
type Denial struct {
	Reason  DenialReason
	Message string
}

// DenialReason classifies a Denial. It is the value of the reason label in the metrics.
type DenialReason string

// The reasons for a Denial.
const (
	ReasonMalformedRequest  DenialReason = "malformed_request"
	ReasonMalformedUserInfo DenialReason = "malformed_user_info"
	ReasonUntrustedUserInfo DenialReason = "untrusted_user_info"
	ReasonChangedUserInfo   DenialReason = "changed_user_info"
	ReasonOwnerReadFailed   DenialReason = "unread_owner"
	ReasonInvalidRunTime    DenialReason = "invalid_run_time"
	ReasonInvalidConfig     DenialReason = "invalid_configuration"

	ReasonReservedPriorityClass DenialReason = "reserved_priority_class"
	ReasonProtectedMetadata     DenialReason = "protected_metadata"
)

// DenyRequest returns a Result that denies the request with a formatted message.
func DenyRequest(reason DenialReason, format string, args ...any) Result {
	return Result{Denial: &Denial{reason, fmt.Sprintf(format, args...)}}
}

// IsProbe reports whether the request comes from narwhal doctor.
func (r *Request) IsProbe() bool {
	return r.DryRun && r.Object.metadata().Annotations[ProbeAnnotation] != ""
}

// admissionContext is one pod or workload request, with a snapshot of the settings.
type admissionContext struct {
	*Request
	settings         *config.AdmissionSettings
	gangSources      []wellknown.GangSource
	namespace        Namespace
	installNamespace string
	getOwner         OwnerGetter
	// isCustomWorkload is true if the request's resource is in the workloadKinds setting.
	isCustomWorkload bool
}

// MutateObject validates and patches a pod or workload that is created or updated. It allows all other
// requests.
func (r *Rules) MutateObject(ctx context.Context, request *Request) Result {
	kind, settings := request.kind(), &r.Config.CurrentConfig().Settings
	isCustomWorkload := slices.Contains(settings.Admission.WorkloadKinds, request.resource())
	isHandledKind := kind == podKind || workloadKinds[kind] || isCustomWorkload
	if !request.isCreateOrUpdate() || !isHandledKind {
		return Result{}
	}
	lacksOldObject := request.Operation == admissionv1.Update && request.OldObject == nil
	if request.Object == nil || lacksOldObject {
		return DenyRequest(ReasonMalformedRequest, "the request lacks the %s to %s", kind.Kind, request.Operation)
	}
	namespaceName := request.namespace()
	a := admissionContext{
		Request:          request,
		settings:         &settings.Admission,
		gangSources:      settings.Service.EnabledGangSources(),
		namespace:        Namespace{namespaceName, r.GetNamespaceAnnotations(ctx, namespaceName)},
		installNamespace: r.InstallNamespace,
		getOwner:         r.GetOwner,
		isCustomWorkload: isCustomWorkload,
	}
	// Allow a stale update so that the API server returns 409 Conflict, which controllers retry.
	// They do not retry a denial.
	if kind == podKind && request.hasStaleResourceVersion() {
		return Result{}
	}
	denial := cmp.Or(a.checkPriorityClass().Denial, a.checkRunTime().Denial, a.checkProtectedMetadata().Denial)
	if denial != nil {
		return Result{Denial: denial}
	}
	if kind != podKind {
		return a.admitWorkload(ctx)
	}
	if request.Operation == admissionv1.Update {
		return a.admitPodUpdate()
	}
	shouldRoute := a.namespace.ShouldRoutePod(a.settings, r.InstallNamespace, request.Object.metadata().Labels)
	return a.admitPodCreate(ctx, shouldRoute, r.GetPriorityClassAnnotations)
}

func (r *Request) namespace() string {
	return cmp.Or(r.Namespace, r.Object.metadata().Namespace, metav1.NamespaceDefault)
}

// Namespace contains the fields of a namespace that determine how its pods are mutated.
type Namespace struct {
	Name        string
	Annotations map[string]string
}

// ShouldRoutePod reports whether the webhook sets schedulerName on a pod with podLabels. Narwhal's
// own pods are excluded, because they could otherwise never be scheduled.
func (n Namespace) ShouldRoutePod(settings *config.AdmissionSettings, installNamespace string, podLabels map[string]string) bool {
	return n.isProcessed(settings) && !isNarwhalPod(n.Name, installNamespace, podLabels)
}

func isNarwhalPod(namespace, installNamespace string, podLabels map[string]string) bool {
	return namespace == installNamespace && podLabels["app"] == wellknown.SchedulerName
}

func (n Namespace) isProcessed(settings *config.AdmissionSettings) bool {
	return settings.ShouldProcessNamespace(n.Name, n.Annotations)
}

func (n Namespace) shouldLabelPods(settings *config.AdmissionSettings) bool {
	return settings.ShouldLabelNamespace(n.Name, n.Annotations)
}
