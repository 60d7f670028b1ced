package config

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

// Role is the type of process that uses the configuration. Roles are bit flags.
type Role int

// The values of Role.
const (
	SchedulerRole Role = 1 << iota
	AdmissionRole
)

// Values for settingKey.hotReloadRoles, the roles in which a change applies without a restart.
const (
	noHotReloadRoles  Role = 0
	allHotReloadRoles      = SchedulerRole | AdmissionRole
)

const policyGroupKey, defaultPolicyGroup = "service.policyGroup", "queues"

// AllowedOriginsKey is the ConfigMap key of Service.AllowedOrigins.
const AllowedOriginsKey = "service.allowedOrigins"

// settingKey defines one setting.
type settingKey struct {
	name           string
	hotReloadRoles Role
	// setValue stores text in the key's field, or the default if text is nil or invalid.
	setValue func(text *string) *valueError
}

// bindKeys returns the table of all settings except log.<name>.level, with setters that write to
// s.
func (s *Settings) bindKeys() []settingKey {
	const (
		webhook   = "admissionController.webHook."
		filtering = "admissionController.filtering."
		access    = "admissionController.accessControl."
	)
	service, event, admission := &s.Service, &s.Event, &s.Admission
	newPatternsSetter := new(regexpCompiler).newPatternsSetter
	return []settingKey{
		{"service.clusterId", noHotReloadRoles, newSetter(&service.ClusterID, parseString, "mycluster")},
		{policyGroupKey, noHotReloadRoles, newSetter(&service.PolicyGroup, parseString, defaultPolicyGroup)},
		{"service.volumeBindTimeout", noHotReloadRoles, newSetter(&service.VolumeBindTimeout, parseNonNegativeDuration, 10*time.Minute)},
		{"service.disableGangScheduling", noHotReloadRoles, newSetter(&service.IsGangSchedulingDisabled, parseBool, false)},
		{"service.gangSources", noHotReloadRoles, newSetter(&service.GangSources, parseGangSources, wellknown.ListGangSources())},
		{"service.enableConfigHotRefresh", allHotReloadRoles, newSetter(&service.IsHotRefreshEnabled, parseBool, true)},
		{"service.placeholderImage", noHotReloadRoles,
			newNonZeroSetter(&service.PlaceholderImage, parseString, "registry.k8s.io/pause:3.7")},
		{"service.placeholderRunAsUser", noHotReloadRoles, newSetter(&service.PlaceholderRunAsUser, parseInt64, 0)},
		{"service.placeholderRunAsGroup", noHotReloadRoles, newSetter(&service.PlaceholderRunAsGroup, parseInt64, 0)},
		{"service.placeholderFsGroup", noHotReloadRoles, newSetter(&service.PlaceholderFSGroup, parseInt64, 0)},
		{"service.nodeInstanceTypeNodeLabelKey", noHotReloadRoles,
			newSetter(&service.InstanceTypeLabel, parseString, "node.kubernetes.io/instance-type")},
		{"service.acceleratorResources", allHotReloadRoles, newPatternsSetter(&service.AcceleratorPatterns, "gpu, tpu, fpga, neuron, gaudi, /mig-")},
		{AllowedOriginsKey, allHotReloadRoles, newSetter(&service.AllowedOrigins, parseOrigins, nil)},
		{"kubernetes.qps", noHotReloadRoles, newSetter(&s.Kubernetes.QPS, parseInt32, 1000)},
		{"kubernetes.burst", noHotReloadRoles, newSetter(&s.Kubernetes.Burst, parseInt32, 1000)},
		{"health.checkInterval", allHotReloadRoles, newSetter(&s.Health.CheckInterval, parseDuration, 30*time.Second)},
		{"event.trackingEnabled", allHotReloadRoles, newSetter(&event.IsTrackingEnabled, parseBool, true)},
		{"event.ringBufferCapacity", allHotReloadRoles, newNonZeroSetter(&event.RingBufferCapacity, parseUint, 100000)},
		{"event.requestCapacity", allHotReloadRoles, newNonZeroSetter(&event.RequestCapacity, parseUint, 1000)},
		{"event.maxStreams", allHotReloadRoles, newSetter(&event.MaxStreams, parseUint, 100)},
		{"event.maxStreamsPerHost", allHotReloadRoles, newSetter(&event.MaxStreamsPerHost, parseUint, 15)},
		{"event.RESTResponseSize", allHotReloadRoles, newNonZeroSetter(&event.RESTResponseSize, parseUint, 10000)},
		{webhook + "amServiceName", noHotReloadRoles,
			newSetter(&admission.ServiceName, parseString, "yunikorn-admission-controller-service")},
		{webhook + "namespaceSelector", allHotReloadRoles, newOptionalSetter(&admission.NamespaceSelector, parseSelector)},
		{webhook + "objectSelector", allHotReloadRoles, newOptionalSetter(&admission.ObjectSelector, parseSelector)},
		{webhook + "failurePolicy", allHotReloadRoles, newOptionalSetter(&admission.FailurePolicy, parseFailurePolicy)},
		{webhook + "timeoutSeconds", allHotReloadRoles, newOptionalSetter(&admission.TimeoutSeconds, parseTimeoutSeconds)},
		{filtering + "processNamespaces", allHotReloadRoles, newPatternsSetter(&admission.ProcessNamespaces, "")},
		{filtering + "bypassNamespaces", allHotReloadRoles, newPatternsSetter(&admission.BypassNamespaces, "^kube-system$")},
		{filtering + "labelNamespaces", allHotReloadRoles, newPatternsSetter(&admission.LabelNamespaces, "")},
		{filtering + "noLabelNamespaces", allHotReloadRoles, newPatternsSetter(&admission.NoLabelNamespaces, "")},
		{filtering + "generateUniqueAppId", AdmissionRole, newSetter(&admission.GeneratesUniqueAppID, parseBool, false)},
		{access + "bypassAuth", allHotReloadRoles, newSetter(&admission.BypassesAuth, parseBool, false)},
		{access + "trustControllers", allHotReloadRoles, newSetter(&admission.TrustsControllers, parseBool, true)},
		{access + "systemUsers", allHotReloadRoles,
			newPatternsSetter(&admission.SystemUsers, "^system:serviceaccount:kube-system:,^system:kube-controller-manager$")},
		{access + "externalUsers", allHotReloadRoles, newPatternsSetter(&admission.ExternalUsers, "")},
		{access + "externalGroups", allHotReloadRoles, newPatternsSetter(&admission.ExternalGroups, "")},
		{access + "workloadKinds", allHotReloadRoles, newKindsSetter(&admission.WorkloadKinds)},
		{access + "operatorUsers", allHotReloadRoles, newPatternsSetter(&admission.OperatorUsers, "")},
		{"admissionController.policy.validating", allHotReloadRoles, newSetter(&admission.IsValidatingPolicyEnabled, parseBool, true)},
		{"admissionController.policy.mutating", allHotReloadRoles, newSetter(&admission.IsMutatingPolicyEnabled, parseBool, true)},
		{"log.level", allHotReloadRoles, newSetter(&s.Log.Level, parseLogLevel, slog.LevelInfo)},

		// These keys are validated and then ignored. They are accepted because existing installs
		// set them.
		{"service.schedulingInterval", noHotReloadRoles, newIgnoredSetter(parseDuration)},
		{"service.eventChannelCapacity", noHotReloadRoles, newIgnoredSetter(parseInt32)},
		{"service.dispatchTimeout", noHotReloadRoles, newIgnoredSetter(parseDuration)},
		{"service.operatorPlugins", allHotReloadRoles, newIgnoredSetter(parseString)},
		{webhook + "schedulerServiceAddress", allHotReloadRoles, newIgnoredSetter(parseString)},
		{filtering + "defaultQueue", allHotReloadRoles, newIgnoredSetter(parseString)},
	}
}

// keyAliases maps a key to its alternative spelling in YuniKorn's manual. The alias applies only
// if the key is absent.
var keyAliases = map[string]string{
	"service.nodeInstanceTypeNodeLabelKey": "service.instanceTypeNodeLabelKey",
	"event.ringBufferCapacity":             "event.ringbufferCapacity",
}

type valueParser[T any] func(text string) (T, *valueError)

func newSetter[T any](field *T, parse valueParser[T], fallback T) func(*string) *valueError {
	return func(text *string) *valueError {
		*field = fallback
		if text == nil {
			return nil
		}
		parsed, valueErr := parse(*text)
		if valueErr == nil {
			*field = parsed
		}
		return valueErr
	}
}

// newNonZeroSetter is like newSetter, but a parsed zero value also selects fallback.
func newNonZeroSetter[T comparable](field *T, parse valueParser[T], fallback T) func(*string) *valueError {
	return newSetter(field, func(text string) (T, *valueError) {
		parsed, valueErr := parse(text)
		return cmp.Or(parsed, fallback), valueErr
	}, fallback)
}

func newOptionalSetter[T any](field *OptionalSetting[T], parse valueParser[T]) func(*string) *valueError {
	return func(text *string) *valueError {
		valueErr := newSetter(&field.Value, parse, field.Value)(text)
		field.IsSet, field.IsInvalid = text != nil && valueErr == nil, valueErr != nil
		return valueErr
	}
}

// newPatternsSetter returns a setter for a list of regular expressions. If some entries are
// invalid, the setter returns an error and keeps the valid ones.
func (c *regexpCompiler) newPatternsSetter(field *Patterns, fallback string) func(*string) *valueError {
	return func(text *string) (valueErr *valueError) {
		if text == nil { // use a new compiler, so that other lists cannot exhaust the default's size budget
			*field, valueErr = new(regexpCompiler).parsePatterns(fallback)
		} else {
			*field, valueErr = c.parsePatterns(*text)
		}
		return valueErr
	}
}

func newIgnoredSetter[T any](parse valueParser[T]) func(*string) *valueError {
	var field T
	return newSetter(&field, parse, field)
}

// readSettings parses every entry except the queue file, and warns about misspelled keys.
func readSettings(entries configEntries) (Settings, diagnostic.List) {
	var s Settings
	var diagnostics diagnostic.List
	var knownKeys []string
	report := func(severity diagnostic.Severity, e configEntry, valueErr *valueError) {
		if valueErr != nil {
			diagnostics = append(diagnostics, e.newDiagnostic(severity, valueErr))
		}
	}
	for _, k := range s.bindKeys() {
		knownKeys = append(knownKeys, k.name)
		e, ok := entries.lookupSetting(k.name)
		if !ok {
			k.setValue(nil)
			continue
		}
		if valueErr := k.setValue(&e.text); valueErr != nil {
			report(diagnostic.SeverityError, e, valueErr)
		} else {
			report(diagnostic.SeverityWarning, e, checkPatternsAnchored(k.name, e.text))
		}
	}
	knownKeys = slices.AppendSeq(knownKeys, maps.Values(keyAliases))
	s.Log.LevelByLogger = map[string]slog.Level{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if slices.Contains(knownKeys, name) {
			continue
		}
		e := entries[name]
		if logger, ok := parseLoggerName(name); ok {
			if level, valueErr := parseLogLevel(e.text); valueErr != nil {
				report(diagnostic.SeverityError, e, valueErr)
			} else {
				s.Log.LevelByLogger[logger] = level
			}
			continue
		}
		baseKey, hasGzipSuffix := strings.CutSuffix(name, gzipSuffix)
		isKnownBaseKey := slices.Contains(knownKeys, baseKey) || baseKey == s.Service.PolicyGroup+queueKeySuffix
		if hasGzipSuffix && isKnownBaseKey {
			report(diagnostic.SeverityWarning, e, valueErrorf("store the output of gzip under binaryData",
				"only binaryData holds compressed entries, so this one has no effect"))
		} else if suggestion, ok := suggestKey(name, knownKeys, s.Service.PolicyGroup); ok {
			report(diagnostic.SeverityWarning, e, valueErrorf(formatSuggestion(suggestion), "unknown key, which has no effect"))
		}
	}
	return s, diagnostics
}

// parseLoggerName returns the name in log.<name>.level.
func parseLoggerName(key string) (string, bool) {
	rest, prefixed := strings.CutPrefix(key, "log.")
	name, suffixed := strings.CutSuffix(rest, ".level")
	return name, prefixed && suffixed
}

// suggestKey returns the known key of which name is probably a misspelling, or whose last segment
// equals that of name.
func suggestKey(name string, knownKeys []string, policyGroup string) (string, bool) {
	queueKey := policyGroup + queueKeySuffix
	if name == queueKey {
		return "", false
	}
	if suggestion, ok := FindClosestMatch(name, append(slices.Clip(knownKeys), queueKey)); ok {
		return suggestion, true
	}
	last := name[strings.LastIndexByte(name, '.')+1:]
	for _, k := range knownKeys {
		if k != "log.level" && strings.EqualFold(last, k[strings.LastIndexByte(k, '.')+1:]) {
			return k, true
		}
	}
	return "", false
}
