package rules

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// maxWarnings is about the number of warnings that fit in the API server's limit of 4 KiB.
const maxWarnings = 16

// ValidateConfigMap checks a write to one of the two configuration ConfigMaps by loading the result as the
// scheduler would. It allows all other requests.
func (r *Rules) ValidateConfigMap(_ context.Context, request *Request) Result {
	if !request.isCreateOrUpdate() || request.kind() != configMapKind || request.namespace() != r.InstallNamespace {
		return Result{}
	}
	if request.Object == nil {
		return DenyRequest(ReasonMalformedRequest, "the request lacks the ConfigMap to %s", request.Operation)
	}
	name := cmp.Or(request.Object.metadata().Name, request.Name)
	if name != config.DefaultsConfigMapName && name != config.OverridesConfigMapName {
		return Result{}
	}
	next := r.loadConfig(name, request.Object)
	diagnostics := next.Diagnostics
	var result Result
	if err := diagnostics.Err(); err != nil {
		result = DenyRequest(ReasonInvalidConfig, "%v", err)
	} else if next.UsesBuiltInQueues() {
		replacementDiagnostics := config.CheckQueueReplacement(r.loadConfig(name, request.OldObject), next)
		if len(replacementDiagnostics) > 0 {
			result = DenyRequest(ReasonInvalidConfig,
				"this change to %s leaves entry %s empty or missing, in place of a queue file with content; %s", name,
				next.QueueKey(), replacementDiagnostics[0].SuggestedFix)
		}
	}
	warnings := diagnostics.Warnings()
	for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
		result.Warnings = append(result.Warnings, warning.String())
	}
	return result
}

// loadConfig merges the stored ConfigMaps, substituting replacement for the one called name. If
// replacement is nil, both are used as stored.
func (r *Rules) loadConfig(name string, replacement *object) *config.Config {
	defaults, overrides := r.Config.StoredConfigMaps()
	if replacement == nil {
		return config.Load(defaults, overrides)
	}
	configMap := &corev1.ConfigMap{Data: replacement.Data, BinaryData: replacement.BinaryData}
	if name == config.DefaultsConfigMapName {
		return config.Load(configMap, overrides)
	}
	return config.Load(defaults, configMap)
}
