package ingest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// maxReportedErrors is the maximum number of annotation errors that one warning lists.
const maxReportedErrors = 3

// namespaceQuota is the quota parsed from a namespace's annotations.
type namespaceQuota struct {
	policy.Quota
	warning string // describes the invalid values that were ignored, if any
}

// readNamespaceQuota parses the quota annotations of namespace. The result is cached, and shared
// by pods, until the namespace object changes.
func (t *Translator) readNamespaceQuota(namespace *corev1.Namespace) namespaceQuota {
	if cached, ok := t.quotaCache.Get(namespace); ok {
		return cached.(namespaceQuota)
	}
	r := quotaReader{annotations: namespace.Annotations}
	quota := namespaceQuota{
		MaxResources:        convertResourcesIfNonEmpty(r.readMaxResources()),
		GuaranteedResources: convertResourcesIfNonZero(r.readResourceList(wellknown.NamespaceGuaranteedAnnotation)), MaxApplications: r.readMaxApplications()}
	if len(r.errorMessages) > maxReportedErrors {
		r.errorMessages = append(r.errorMessages[:maxReportedErrors], fmt.Sprintf("and %d more", len(r.errorMessages)-maxReportedErrors))
	}
	if len(r.errorMessages) > 0 {
		quota.warning = fmt.Sprintf("Ignoring part of the quota of namespace %s: %s.", namespace.Name, strings.Join(r.errorMessages, "; "))
	}
	t.quotaCache.Add(namespace, quota)
	return quota
}

// quotaReader parses the valid values of annotations, and records the invalid ones in problems.
type quotaReader struct {
	annotations   map[string]string
	errorMessages []string
}

func (r *quotaReader) addErrorf(format string, args ...any) {
	r.errorMessages = append(r.errorMessages, fmt.Sprintf(format, args...))
}

func (r *quotaReader) readMaxResources() corev1.ResourceList {
	values := r.readResourceList(wellknown.NamespaceQuotaAnnotation)
	readDeprecatedKey := func(name corev1.ResourceName, key string) {
		switch q, err := quantity.ParseQuantity(r.annotations[key]); {
		case r.annotations[key] == "":
		case r.annotations[wellknown.NamespaceQuotaAnnotation] != "":
			r.addErrorf("%s yields to %s", key, wellknown.NamespaceQuotaAnnotation)
		case err != nil:
			r.addErrorf("%s: %v", key, err)
		default:
			values[name] = q
		}
	}
	readDeprecatedKey(corev1.ResourceCPU, wellknown.NamespaceMaxCPUAnnotation)
	readDeprecatedKey(corev1.ResourceMemory, wellknown.NamespaceMaxMemoryAnnotation)
	return values
}

func (r *quotaReader) readResourceList(key string) corev1.ResourceList {
	values := corev1.ResourceList{}
	var raw map[corev1.ResourceName]json.RawMessage // values may be strings or numbers
	if text := r.annotations[key]; text != "" && json.Unmarshal([]byte(text), &raw) != nil {
		r.addErrorf(`%s is not a JSON object such as {"cpu": 8, "memory": "32Gi"}`, key)
	}
	for _, name := range slices.Sorted(maps.Keys(raw)) {
		if q, err := quantity.ParseQuantity(strings.Trim(string(raw[name]), `"`)); err != nil {
			r.addErrorf("%s: %.80s: %v", key, name, err)
		} else {
			values[name] = q
		}
	}
	return values
}

func (r *quotaReader) readMaxApplications() uint64 {
	text := strings.TrimSpace(r.annotations[wellknown.NamespaceMaxAppsAnnotation])
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil && text != "" {
		r.addErrorf("%s: %.40q is not a whole number", wellknown.NamespaceMaxAppsAnnotation, text)
		return 0
	}
	return n
}

func convertResourcesIfNonEmpty(values corev1.ResourceList) resource.List {
	if len(values) == 0 {
		return nil
	}
	return quantity.ToResourceList(values)
}

func convertResourcesIfNonZero(values corev1.ResourceList) resource.List {
	for _, q := range values {
		if !q.IsZero() {
			return quantity.ToResourceList(values)
		}
	}
	return nil
}
