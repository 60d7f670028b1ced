package config

import (
	"log/slog"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

// Settings contains the ConfigMap entries other than the queue file. Settings.bindKeys defines the
// key and default of each field.
type Settings struct {
	Service    ServiceSettings
	Kubernetes KubernetesSettings
	Health     HealthSettings
	Event      EventSettings
	Admission  AdmissionSettings
	Log        LogSettings
}

// ServiceSettings contains the service.* settings.
type ServiceSettings struct {
	ClusterID                string
	PolicyGroup              string
	VolumeBindTimeout        time.Duration
	IsGangSchedulingDisabled bool
	GangSources              []wellknown.GangSource
	IsHotRefreshEnabled      bool
	PlaceholderImage         string
	PlaceholderRunAsUser     int64 // 0 means unset, here and in the next two fields
	PlaceholderRunAsGroup    int64
	PlaceholderFSGroup       int64
	InstanceTypeLabel        string
	AcceleratorPatterns      Patterns
	AllowedOrigins           Origins
}

// EnabledGangSources returns GangSources, or nil if gang scheduling is disabled.
func (s *ServiceSettings) EnabledGangSources() []wellknown.GangSource {
	if s.IsGangSchedulingDisabled {
		return nil
	}
	return s.GangSources
}

// KubernetesSettings contains the rate limits of the Kubernetes API client.
type KubernetesSettings struct {
	QPS   int
	Burst int
}

// HealthSettings contains the health.* settings.
type HealthSettings struct {
	CheckInterval time.Duration // zero or less disables the checks
}

// EventSettings contains the event.* settings.
type EventSettings struct {
	IsTrackingEnabled  bool
	RingBufferCapacity uint64
	RequestCapacity    uint64
	MaxStreams         uint64
	MaxStreamsPerHost  uint64
	RESTResponseSize   uint64
}

// AdmissionSettings contains the admissionController.* settings.
type AdmissionSettings struct {
	ServiceName       string
	NamespaceSelector OptionalSetting[*metav1.LabelSelector]
	ObjectSelector    OptionalSetting[*metav1.LabelSelector]
	FailurePolicy     OptionalSetting[admissionv1.FailurePolicyType]
	TimeoutSeconds    OptionalSetting[int32]

	ProcessNamespaces    Patterns
	BypassNamespaces     Patterns
	LabelNamespaces      Patterns
	NoLabelNamespaces    Patterns
	GeneratesUniqueAppID bool

	BypassesAuth      bool
	TrustsControllers bool
	SystemUsers       Patterns
	ExternalUsers     Patterns
	ExternalGroups    Patterns
	WorkloadKinds     CustomResourceList
	OperatorUsers     Patterns

	IsValidatingPolicyEnabled bool
	IsMutatingPolicyEnabled   bool
}

// SelectsNamespace reports whether the webhook is called for a namespace with these labels.
func (a *AdmissionSettings) SelectsNamespace(namespace map[string]string) bool {
	if !a.NamespaceSelector.IsSet {
		return true
	}
	selector, err := metav1.LabelSelectorAsSelector(a.NamespaceSelector.Value)
	return err == nil && selector.Matches(labels.Set(namespace))
}

// ShouldProcessNamespace reports whether admission routes a namespace's pods to Narwhal.
func (a *AdmissionSettings) ShouldProcessNamespace(namespace string, annotations map[string]string) bool {
	return matchesNamespaceFilter(namespace, annotations, wellknown.NamespaceEnabledAnnotation, a.ProcessNamespaces, a.BypassNamespaces)
}

// ShouldLabelNamespace reports whether admission adds an application ID to a namespace's pods.
func (a *AdmissionSettings) ShouldLabelNamespace(namespace string, annotations map[string]string) bool {
	return matchesNamespaceFilter(namespace, annotations, wellknown.NamespaceGenerateIDAnnotation, a.LabelNamespaces, a.NoLabelNamespaces)
}

func matchesNamespaceFilter(namespace string, annotations map[string]string, override string, include, exclude Patterns) bool {
	if value, ok := annotations[override]; ok {
		return value == "true"
	}
	return (include.IsEmpty() || include.Match(namespace)) && !exclude.Match(namespace)
}

// OptionalSetting is a setting without a default. Its key is absent if IsSet and IsInvalid are both
// false.
type OptionalSetting[T any] struct {
	Value     T
	IsSet     bool // the key is present, and Value is its parsed value
	IsInvalid bool // the key is present, but its value is invalid
}

// LogSettings contains the log.* settings.
type LogSettings struct {
	Level         slog.Level
	LevelByLogger map[string]slog.Level
}

// FindLoggerLevel returns the level of the longest dot-separated prefix of name in LevelByLogger, or
// l.Level if there is none.
func (l LogSettings) FindLoggerLevel(name string) slog.Level {
	for {
		if level, ok := l.LevelByLogger[name]; ok {
			return level
		}
		dot := strings.LastIndexByte(name, '.')
		if dot < 0 {
			return l.Level
		}
		name = name[:dot]
	}
}
