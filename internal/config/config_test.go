package config

import (
	"bytes"
	"compress/gzip"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

// newConfigMap builds a ConfigMap from alternating keys and values. A key with the prefix
// "binary:" is stored in binaryData.
func newConfigMap(keysAndValues ...string) *corev1.ConfigMap {
	cm := &corev1.ConfigMap{Data: map[string]string{}, BinaryData: map[string][]byte{}}
	for entry := range slices.Chunk(keysAndValues, 2) {
		if key, binary := strings.CutPrefix(entry[0], "binary:"); binary {
			cm.BinaryData[key] = []byte(entry[1])
		} else {
			cm.Data[key] = entry[1]
		}
	}
	return cm
}

func gzipText(text string) string {
	var buffer bytes.Buffer
	w, _ := gzip.NewWriterLevel(&buffer, gzip.BestSpeed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return buffer.String()
}

func assertEqual[T any](t *testing.T, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual, cmp.Transformer("text", Patterns.String)); diff != "" {
		t.Errorf("(-expected +actual):\n%s", diff)
	}
}

func assertContains(t *testing.T, diagnostics diagnostic.List, expected string) {
	t.Helper()
	if !strings.Contains(diagnostics.String(), expected) {
		t.Errorf("got %q, expected it to contain %q", diagnostics, expected)
	}
}

func TestGangSourcesAcceptEmptyAndRejectUnknown(t *testing.T) {
	assertEqual(t, Load(nil, newConfigMap("service.gangSources", "")).Settings.Service.GangSources, nil)
	misspelt := Load(nil, newConfigMap("service.gangSources", "kueue, vulcano"))
	assertContains(t, misspelt.Diagnostics, "volcano")
	assertEqual(t, misspelt.Settings.Service.GangSources, wellknown.ListGangSources())
}

func TestDefaultsWithoutConfigMaps(t *testing.T) {
	patterns := func(entries ...string) Patterns { return Patterns{entries: entries} }
	c := Load(nil, nil)
	assertEqual(t, c.Settings, Settings{
		Service: ServiceSettings{
			ClusterID: "mycluster", PolicyGroup: "queues", VolumeBindTimeout: 10 * time.Minute, GangSources: wellknown.ListGangSources(), IsHotRefreshEnabled: true,
			PlaceholderImage: "registry.k8s.io/pause:3.7", InstanceTypeLabel: "node.kubernetes.io/instance-type",
			AcceleratorPatterns: patterns("gpu", "tpu", "fpga", "neuron", "gaudi", "/mig-"),
		},
		Kubernetes: KubernetesSettings{QPS: 1000, Burst: 1000},
		Health:     HealthSettings{CheckInterval: 30 * time.Second},
		Event: EventSettings{
			IsTrackingEnabled:  true,
			RingBufferCapacity: 100000,
			RequestCapacity:    1000,
			MaxStreams:         100,
			MaxStreamsPerHost:  15,
			RESTResponseSize:   10000,
		},
		Admission: AdmissionSettings{
			ServiceName: "yunikorn-admission-controller-service", BypassNamespaces: patterns("^kube-system$"),
			TrustsControllers: true, IsValidatingPolicyEnabled: true, IsMutatingPolicyEnabled: true, SystemUsers: patterns("^system:serviceaccount:kube-system:",
				"^system:kube-controller-manager$"),
		},
		Log: LogSettings{LevelByLogger: map[string]slog.Level{}},
	})
	assertEqual(t, c.Queues.Partition.Rules[0].String(), "tag namespace")
	assertEqual(t, len(c.Diagnostics), 0)
}

func TestOverridesTakePrecedencePerKey(t *testing.T) {
	const key = "service.clusterId"
	for name, c := range map[string]struct {
		defaults, overrides *corev1.ConfigMap
		expected            string
	}{
		"overrides take precedence":  {newConfigMap("binary:"+key+".gz", gzipText("a")), newConfigMap(key, "b"), "b"},
		"defaults fill absent keys":  {newConfigMap(key, "a"), newConfigMap("log.level", "warn"), "a"},
		"empty is a value":           {newConfigMap(key, "a"), newConfigMap(key, ""), ""},
		"compressed overrides plain": {nil, newConfigMap(key, "a", "binary:"+key+".GZ", gzipText("b")), "b"},
		"corrupt entry is skipped":   {newConfigMap(key, "a"), newConfigMap("binary:"+key+".gz", "junk"), "a"},
		"other binary key ignored":   {nil, newConfigMap("binary:"+key, "a"), "mycluster"},
		"keys are case-sensitive":    {nil, newConfigMap("service.clusterID", "a"), "mycluster"},
		".gz key in data is ignored": {nil, newConfigMap(key+".gz", "a"), "mycluster"},
	} {
		t.Run(name, func(t *testing.T) {
			assertEqual(t, Load(c.defaults, c.overrides).Settings.Service.ClusterID, c.expected)
		})
	}
}

func TestInvalidSettingIsReportedAndDefaulted(t *testing.T) {
	for key, text := range map[string]string{
		"service.schedulingInterval":                         "5",
		"service.volumeBindTimeout":                          "-1s",
		"health.checkInterval":                               "",
		"service.eventChannelCapacity":                       "2147483648",
		"kubernetes.qps":                                     "1.5",
		"event.maxStreams":                                   "-1",
		"event.ringbufferCapacity":                           "many",
		"log.core.level":                                     "verbose",
		"admissionController.accessControl.trustControllers": "no",
	} {
		c := Load(nil, newConfigMap(key, text))
		assertEqual(t, c.Settings, Load(nil, nil).Settings)
		assertContains(t, c.Diagnostics.Errors(), OverridesConfigMapName+", "+key+": ")
		assertEqual(t, c.Queues != nil, true)
	}
}

func TestZeroAndEmptyValuesDefaultOnlyForNonZeroKeys(t *testing.T) {
	actual := Load(nil, newConfigMap("event.ringBufferCapacity", "0", "event.maxStreams",
		"0", "service.placeholderImage", "", "service.acceleratorResources", "")).Settings
	expected := Load(nil, nil).Settings
	expected.Event.MaxStreams, expected.Service.AcceleratorPatterns = 0, Patterns{}
	assertEqual(t, actual, expected)
}

func TestKeyAliasAppliesOnlyWithoutCanonicalKey(t *testing.T) {
	other := newConfigMap("event.ringbufferCapacity", "7")
	assertEqual(t, Load(nil, other).Settings.Event.RingBufferCapacity, 7)
	assertEqual(t, Load(newConfigMap("event.ringBufferCapacity", "8"), other).Settings.Event.RingBufferCapacity, 8)
}

func TestInvalidPatternMatchesNothingAndKeepsListNonEmpty(t *testing.T) {
	const key = "admissionController.filtering.processNamespaces"
	combined := Load(nil, newConfigMap(key, " ^ml- ,, (open")).Settings.Admission.ProcessNamespaces
	assertEqual(t, []bool{combined.Match("ml-a"), combined.Match("(open"), combined.Match("ML-a")}, []bool{true, false, false})
	assertEqual(t, Load(nil, newConfigMap(key, "(open")).Settings.Admission.ProcessNamespaces.IsEmpty(), false)
}

func TestWebhookSettingsDistinguishUnsetFromInvalid(t *testing.T) {
	const prefix = "admissionController.webHook."
	actual := Load(nil, newConfigMap(prefix+"namespaceSelector", "a=b,a=c,d!=e,!f", prefix+"objectSelector",
		"n>3", prefix+"timeoutSeconds", "31")).Settings.Admission
	assertEqual(t, actual.NamespaceSelector, OptionalSetting[*metav1.LabelSelector]{IsSet: true, Value: &metav1.LabelSelector{
		MatchLabels: map[string]string{"a": "b"},
		MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: "a", Operator: "In", Values: []string{"c"}}, {Key: "d", Operator: "NotIn",
				Values: []string{"e"}}, {Key: "f", Operator: "DoesNotExist"},
		},
	}})
	assertEqual(t, actual.ObjectSelector, OptionalSetting[*metav1.LabelSelector]{IsInvalid: true})
	assertEqual(t, actual.TimeoutSeconds, OptionalSetting[int32]{IsInvalid: true})
	assertEqual(t, actual.FailurePolicy.IsSet || actual.FailurePolicy.IsInvalid, false)
}

func TestLogLevelUsesLongestLoggerPrefix(t *testing.T) {
	log := Load(nil, newConfigMap("log.level", "WARN", "log.core.level", "-9", "log.core.queue.level", "99999999999999999999")).Settings.Log
	for name, expected := range map[string]slog.Level{
		"shim":            slog.LevelWarn,
		"corex":           slog.LevelWarn,
		"core.node":       slog.LevelDebug,
		"core.queue.sort": slog.LevelError + 12,
	} {
		assertEqual(t, log.FindLoggerLevel(name), expected)
	}
}

func TestMisspelledAndUnanchoredSettingsProduceWarnings(t *testing.T) {
	for _, c := range [][3]string{
		{"service.clusterID", "a", `did you mean "service.clusterId"?`},
		{"queues.yml", "a", `did you mean "queues.yaml"?`},
		{"bypassNamespaces", "^a$", `did you mean "admissionController.filtering.bypassNamespaces"?`},
		{"admissionController.filtering.labelNamespaces", "^a-,ml|ai", `write "^(ml|ai)$"`},
		{"service.noSuchKey", "1", ""},
		{"blue.yaml", "[", ""},
		{"service.operatorPlugins", "general", ""},
		{"admissionController.filtering.labelNamespaces", ".*,^a-", ""},
	} {
		diagnostics := Load(nil, newConfigMap(c[0], c[1])).Diagnostics
		assertEqual(t, len(diagnostics), min(len(c[2]), 1))
		assertContains(t, diagnostics.Warnings(), c[2])
	}
}

func TestPolicyGroupSelectsQueueEntry(t *testing.T) {
	c := Load(newConfigMap("service.policyGroup", "blue"), newConfigMap("queues.yaml", "[", "blue.yaml", newQueueFile("{name: a}")))
	assertEqual(t, c.Queues.Partition.Root.Children[0].Name, "a")
	assertEqual(t, c.NonQueueEntries, map[string]string{"service.policyGroup": "blue"})
}

func TestCorruptQueueEntryIsInvalidUnlessOverridden(t *testing.T) {
	corrupt, good := newConfigMap("binary:queues.yaml.gz",
		gzipText(newQueueFile("{name: a}"))[:20]), newConfigMap("queues.yaml", newQueueFile("{name: a}"))
	c := Load(good, corrupt)
	assertEqual(t, c.Queues == nil, true)
	assertContains(t, c.QueueDiagnostics(), "yunikorn-configs, queues.yaml.gz: cannot decompress")
	c = Load(corrupt, good)
	assertEqual(t, c.Queues != nil, true)
	assertEqual(t, c.Diagnostics.Err(), nil) // otherwise the webhook would deny the corrective update
}

func TestCompressedEntriesShareOneSizeLimit(t *testing.T) {
	half := gzipText(strings.Repeat("#", MaxFileSize/2+1))
	c := Load(nil, newConfigMap("binary:a.gz", half, "binary:queues.yaml.gz", half, "binary:z.gz", half))
	assertEqual(t, c.Queues == nil, true)
	assertContains(t, c.Diagnostics, "more than 16 MiB")
}

func TestReloadKeepsSettingsThatRequireRestart(t *testing.T) {
	const unique = "admissionController.filtering.generateUniqueAppId"
	start := Load(nil, newConfigMap("service.instanceTypeNodeLabelKey", "size", "queues.yaml", newQueueFile("{name: a}")))
	update := newConfigMap("service.policyGroup", "blue", "kubernetes.qps", "fast",
		"event.maxStreams", "1", unique, "true", "queues.yaml", newQueueFile("{name: b}"))

	next, restartRequiredKeys := start.Reload(nil, update, SchedulerRole)
	expected := start.Settings
	expected.Event.MaxStreams = 1
	assertEqual(t, next.Settings, expected)
	assertEqual(t, restartRequiredKeys, []string{"service.policyGroup", "service.nodeInstanceTypeNodeLabelKey", "kubernetes.qps", unique})
	assertEqual(t, next.Queues.Partition.Root.Children[0].Name, "b")
	assertContains(t, next.Diagnostics.Errors(), "kubernetes.qps")

	reloaded, _ := next.Reload(nil, update, SchedulerRole)
	assertEqual(t, reloaded.Settings, expected)
	assertEqual(t, reloaded.Equal(next), true)

	admission, _ := start.Reload(nil, update, AdmissionRole)
	assertEqual(t, admission.Settings.Admission.GeneratesUniqueAppID, true)
}
