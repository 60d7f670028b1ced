package scenario

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// Size limits and defaults of a scenario.
const (
	MaxVirtualTime = 5 * 365 * 24 * time.Hour

	maxPods              = 1_000_000
	maxNodes             = 20_000
	maxResources         = 32 // distinct resource names across all nodes
	MaxCollectionEntries = 64 // per map, and per list of taints, tolerations or groups

	podsPerNode = 110 // the kubelet's default

	// infiniteDuration exceeds the end time of every pod that has a finite duration.
	infiniteDuration = 3 * MaxVirtualTime
)

// Scenario is the input of a simulation: the nodes and the job arrivals.
type Scenario struct {
	seed     uint64
	nodes    []*corev1.Node
	capacity map[resource.Name]float64
	arrivals []jobArrival
	podCount int
	// swfCluster is the cluster size from an SWF log's header. It is used if no file lists nodes.
	swfCluster swfClusterSize
	// nodeNameCounts and jobNameCounts hold the last numeric suffix of each name, across all
	// entries and files.
	nodeNameCounts, jobNameCounts map[string]int
	nodeNameSet                   map[string]bool
	// config is the embedded configuration, or nil.
	config     *config.Config
	namespaces map[string]*corev1.Namespace
}

// job is an entry of a scenario's "jobs" list. Its pods differ only in duration.
type job struct {
	name, namespace string
	annotations     map[string]string
	priority        int32
	requests        corev1.ResourceList
	selector        map[string]string
	tolerations     []corev1.Toleration
	gracePeriod     time.Duration
	maxRunTime      time.Duration // 0 means no limit
	initialNodes    []string      // the nodes of the pods that are running at time zero
}

// jobArrival is one application of a job, with a duration for each of its pods.
type jobArrival struct {
	*job
	app         string
	arrivalTime time.Duration
	durations   []time.Duration
}

type durationRange struct{ minDuration, maxDuration time.Duration }

// sampleDuration returns a uniformly random duration in the range. The step is one second, or one
// millisecond if the range's length is not a whole number of seconds.
func (s durationRange) sampleDuration(random *rand.Rand) time.Duration {
	unit := time.Second
	if (s.maxDuration-s.minDuration)%unit != 0 {
		unit = time.Millisecond
	}
	return s.minDuration + unit*time.Duration(random.Int64N(int64((s.maxDuration-s.minDuration)/unit)+1))
}

// NewScenario returns an empty scenario. seed determines the values that are sampled from duration
// ranges.
func NewScenario(seed uint64) *Scenario {
	return &Scenario{
		seed: seed, capacity: map[resource.Name]float64{}, nodeNameCounts: map[string]int{}, jobNameCounts: map[string]int{},
		nodeNameSet: map[string]bool{}, namespaces: map[string]*corev1.Namespace{},
	}
}

// ReadInput adds the nodes and jobs in text, which is a YAML file or a Standard Workload Format (SWF)
// log, optionally gzip-compressed. If the result contains an error, s must not be used.
func (s *Scenario) ReadInput(text []byte) diagnostic.List {
	f := &fileParser{}
	if len(text) > config.MaxFileSize {
		f.reportFileError("split it, use count and every, or gzip a log", "the file has more than %d MiB", config.MaxFileSize>>20)
		return f.diagnostics
	}
	content, err := openContent(text)
	switch {
	case err != nil:
		f.reportReadError(err)
	case isSWFLog(content):
		s.readSWFLog(f, content)
	default:
		s.readYAML(f, content)
	}
	return f.diagnostics
}

func (s *Scenario) readYAML(f *fileParser, content io.Reader) {
	text, err := io.ReadAll(io.LimitReader(content, config.MaxFileSize+1))
	if err != nil {
		f.reportReadError(err)
		return
	}
	if len(text) > config.MaxFileSize {
		f.reportFileError("split it, or use count and every", "the file decodes to more than %d MiB of YAML", config.MaxFileSize>>20)
		return
	}
	isEmpty := true
	for document := range f.parseDocuments(text) {
		isEmpty = false
		if slices.ContainsFunc(document.readEntries(strings.ToLower), func(e mapEntry) bool {
			return e.key == "partitions" || e.key == "kind" || e.key == "yunikorndefaults"
		}) {
			document.recordErrorf("give a queue configuration with --config; a scenario lists nodes and jobs", "this is not a scenario")
			break
		}
		field := document.readFields("nodes", "jobs", "queues", "settings", "namespaces")
		s.readConfig(field("queues"), field("settings"), field("namespaces"))
		for _, v := range field("nodes").readItems() {
			if !f.shouldAbort() {
				s.readNodes(v)
			}
		}
		for _, v := range field("jobs").readItems() {
			if !f.shouldAbort() && s.podCount <= maxPods {
				s.readJob(v)
			}
		}
	}
	if isEmpty && len(f.diagnostics) == 0 {
		f.reportFileError("list nodes, jobs or both", "the file is empty")
	}
	slices.SortStableFunc(f.diagnostics, func(a, b diagnostic.Diagnostic) int { return cmp.Compare(a.Line, b.Line) })
}

func (s *Scenario) readNodes(v yamlValue) {
	field := v.readFields("name", "count", "names", "capacity", "labels", "taints")
	nodeNames, labels := s.readNodeNames(field), readLabels(field("labels"))
	capacity := readResources(field("capacity"))
	if len(capacity) == 0 {
		field("capacity").recordErrorf("add capacity: {cpu: 32, memory: 128Gi}", "the nodes have no capacity")
	}
	if _, isSet := capacity[corev1.ResourcePods]; !isSet {
		capacity[corev1.ResourcePods] = *apiresource.NewQuantity(podsPerNode, apiresource.DecimalSI)
	}
	var taints []corev1.Taint
	for _, item := range checkEntryLimit(field("taints"), field("taints").readItems()) {
		t := readToleration(item)
		taints = append(taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: cmp.Or(t.Effect, corev1.TaintEffectNoSchedule)})
	}
	if !s.addNodes(nodeNames, capacity, labels, taints) {
		v.recordErrorf("simulate a part of the cluster", "this makes more than %d nodes or %d kinds of resource", maxNodes, maxResources)
	}
}

// addNodes adds a node for each of nodeNames. It returns false if that would exceed maxNodes or
// maxResources.
func (s *Scenario) addNodes(nodeNames []string, capacity corev1.ResourceList, labels map[string]string, taints []corev1.Taint) bool {
	for name, amount := range quantity.ToResourceList(capacity) {
		s.capacity[name] += float64(amount) * float64(len(nodeNames))
	}
	if len(s.nodes)+len(nodeNames) > maxNodes || len(s.capacity) > maxResources {
		return false
	}
	for _, name := range nodeNames {
		node := &corev1.Node{Spec: corev1.NodeSpec{Taints: taints}, Status: corev1.NodeStatus{Allocatable: capacity}}
		node.Name = name
		node.Labels = map[string]string{corev1.LabelHostname: node.Name}
		maps.Copy(node.Labels, labels)
		s.nodes = append(s.nodes, node)
	}
	return true
}

func generateNumberedName(counts map[string]int, name string) string {
	counts[name]++
	return name + "-" + strconv.Itoa(counts[name])
}

func (s *Scenario) readJob(v yamlValue) {
	field := v.readFields("name", "at", "every", "count", "until", "pods", "requests", "duration", "gang",
		"namespace", "queue", "user", "groups", "priority", "nodeSelector", "tolerations", "gracePeriod", "maxRunTime",
		"application", "running", "restartable")
	j := &job{
		name:      field("name").readText("job"),
		namespace: field("namespace").validateText("a namespace", field("namespace").readText("default"), validation.IsDNS1123Label),
		annotations: map[string]string{
			wellknown.QueueKey: field("queue").readText(""), wellknown.UserInfoAnnotation: readUser(field("user"), field("groups")),
		},
		priority:    int32(field("priority").readInt(0, math.MinInt32, math.MaxInt32)),
		requests:    readResources(field("requests")),
		selector:    readLabels(field("nodeSelector")),
		gracePeriod: field("gracePeriod").readDuration("30s", 0),
	}
	if limit := field("maxRunTime"); limit.isSet() {
		j.maxRunTime = limit.readDuration("1s", time.Millisecond)
	}
	if restartable := field("restartable"); restartable.isSet() {
		j.annotations[wellknown.Restartable] = strconv.FormatBool(restartable.readBool())
	}
	if _, isSet := j.requests[corev1.ResourcePods]; isSet {
		field("requests").recordErrorf("move pods up, beside requests", "a pod cannot request pods")
	}
	for _, item := range checkEntryLimit(field("tolerations"), field("tolerations").readItems()) {
		j.tolerations = append(j.tolerations, readToleration(item))
	}
	j.initialNodes = s.readInitialNodes(field)
	minimum, application := max(len(j.initialNodes), 1), field("application").readText("")
	pods := field("pods").readInt(minimum, minimum, maxPods)
	isGang := readGang(field("gang"), pods, application != "", j.annotations)
	duration := durationRange{infiniteDuration, infiniteDuration}
	if d := field("duration"); !d.isSet() {
		d.recordErrorf("add duration: 10m, a range such as 5m..20m, or forever", "the job has no duration")
	} else if !strings.EqualFold(d.readText(""), "forever") {
		duration = d.readDurationRange("1s", time.Millisecond)
	}

	// Each job has a separate random stream, so that editing one job does not change the samples
	// of the others.
	seedHash := fnv.New64a()
	_, _ = fmt.Fprint(seedHash, j.name, "-", s.jobNameCounts[j.name])
	random := rand.New(rand.NewPCG(s.seed, seedHash.Sum64()))
	for _, at := range readArrivalTimes(field, random, (maxPods-s.podCount)/pods+1) {
		s.podCount += pods
		if s.podCount > maxPods {
			v.recordErrorf("simulate a shorter time, or a part of the cluster", "this makes more than %d pods", maxPods)
			return
		}
		durations := slices.Repeat([]time.Duration{duration.sampleDuration(random)}, pods)
		for i := 1; i < pods && !isGang; i++ {
			durations[i] = duration.sampleDuration(random)
		}
		s.arrivals = append(s.arrivals, jobArrival{j, cmp.Or(application, generateNumberedName(s.jobNameCounts, j.name)), at, durations})
	}
}

// readArrivalTimes returns at most maximum arrival times from a job's "at", "every", "count" and
// "until" fields.
func readArrivalTimes(field func(string) yamlValue, random *rand.Rand, maximum int) (times []time.Duration) {
	at, count := field("at").readDuration("0s", 0), field("count").readInt(1, 0, maxPods)
	interval, until := durationRange{}, infiniteDuration
	if field("every").isSet() {
		interval = field("every").readDurationRange("1s", time.Millisecond)
	}
	switch repeats, hasUntil := field("every").isSet(), field("until").isSet(); {
	case repeats && !hasUntil && !field("count").isSet():
		field("every").recordErrorf("add count or until", "the job would repeat without end")
	case hasUntil && !repeats:
		field("until").recordErrorf("add every, or use duration for how long pods run", "until ends a series, but the job does not repeat")
	case hasUntil:
		until = field("until").readDuration("1s", at+time.Millisecond)
		if !field("count").isSet() {
			count = maximum
		}
	}
	for ; len(times) < min(count, maximum) && at < until; at += interval.sampleDuration(random) {
		if at > MaxVirtualTime {
			field("count").recordErrorf(
				"lower count or every",
				"the job would still arrive after %s, the longest simulation",
				formatDuration(MaxVirtualTime),
			)
			break
		}
		times = append(times, at)
	}
	return times
}

func readUser(user, groups yamlValue) string {
	var list []string
	for _, group := range checkEntryLimit(groups, groups.readItems()) {
		list = append(list, group.readText(""))
	}
	return formatUserInfo(user.readText("nobody"), list)
}

// formatUserInfo returns the value of the identity annotation that the admission controller would
// set.
func formatUserInfo(user string, groups []string) string {
	info := struct {
		User   string   `json:"user"`
		Groups []string `json:"groups"`
	}{user, groups}
	text, _ := json.Marshal(info) // marshaling strings cannot fail
	return string(text)
}

// readGang adds the gang annotations for v to annotations, and reports whether the job is a gang.
// If sharesApplication is true, minMembers may exceed pods, because other jobs can provide
// members.
func readGang(v yamlValue, pods int, sharesApplication bool, annotations map[string]string) bool {
	if !v.isSet() || v.node.Kind != yaml.MappingNode && !v.readBool() {
		return false
	}
	if v.node.Kind != yaml.MappingNode {
		v.node = nil
	}
	field := v.readFields("minMembers", "timeout", "style", "hard", "disruption", "requiredTopology", "preferredTopology")
	if pods > gangspec.MaxMembers {
		v.recordErrorf("lower pods", "a gang has at most %d pods", gangspec.MaxMembers)
	}
	maximum := pods
	if sharesApplication {
		maximum = gangspec.MaxMembers
	}
	annotations[wellknown.MinMembersAnnotation] = strconv.Itoa(field("minMembers").readInt(pods, 1, maximum))
	if timeout := field("timeout"); timeout.isSet() {
		annotations[wellknown.GangParametersAnnotation] = fmt.Sprintf("placeholderTimeoutInSeconds=%.0f",
			timeout.readDuration("1s", time.Second).Seconds())
	}
	style := readChoice(field("style"), string(policy.GangStyleSoft), string(policy.GangStyleHard), string(policy.GangStyleWait))
	if hard := field("hard"); hard.isSet() && style != "" {
		hard.recordErrorf("keep only style", "hard and style both give the gang's style")
	} else if hard.readBool() {
		style = string(policy.GangStyleHard)
	} else if hard.isSet() {
		style = string(policy.GangStyleSoft)
	}
	if style != "" {
		annotations[wellknown.GangParametersAnnotation] += " gangSchedulingStyle=" + style
	}
	if disruption := readChoice(field("disruption"), wellknown.DisruptSingle, wellknown.DisruptAll); disruption != "" {
		annotations[wellknown.DisruptionModeAnnotation] = disruption
	}
	for _, pair := range [][2]string{{"requiredTopology", wellknown.RequiredTopologyAnnotation}, {"preferredTopology", wellknown.PreferredTopologyAnnotation}} {
		if label := field(pair[0]); label.isSet() {
			annotations[pair[1]] = label.readText("")
			for key := range strings.SplitSeq(label.readText(""), ",") {
				label.validateText("a label's key", strings.TrimSpace(key), validation.IsQualifiedName)
			}
		}
	}
	return true
}

// readChoice returns the entry of choices that v matches case-insensitively, or "" if v is unset.
// It records an error for any other value.
func readChoice(v yamlValue, choices ...string) string {
	text := normalizeCase(v.readText(""), choices...)
	if text != "" && !slices.Contains(choices, text) {
		v.recordErrorf("use one of "+strings.Join(choices, ", "), "%.80q is not known", text)
	}
	return text
}

func checkEntryLimit[T any](v yamlValue, items []T) []T {
	if len(items) > MaxCollectionEntries {
		v.recordErrorf("keep those that matter", "there are more than %d entries", MaxCollectionEntries)
		return nil
	}
	return items
}

func readLabels(v yamlValue) map[string]string {
	labels := map[string]string{}
	for _, e := range checkEntryLimit(v, v.readEntries(strings.TrimSpace)) {
		key := e.validateText("a label's key", e.key, validation.IsQualifiedName)
		labels[key] = e.validateText("a label's value", e.readText(""), validation.IsValidLabelValue)
	}
	return labels
}

func readResources(v yamlValue) corev1.ResourceList {
	standardNames := []string{"cpu", "memory", "ephemeral-storage", "pods"}
	list := corev1.ResourceList{}
	for _, e := range checkEntryLimit(v, v.readEntries(func(key string) string { return normalizeCase(key, standardNames...) })) {
		q, err := quantity.ParseQuantity(e.readText(""))
		switch hasValidPrefix := strings.Contains(e.key, "/") || strings.HasPrefix(e.key, corev1.ResourceHugePagesPrefix); {
		case !slices.Contains(standardNames, e.key) && (!hasValidPrefix || len(validation.IsQualifiedName(e.key)) > 0):
			e.recordErrorf("name it as a pod does, such as cpu, memory or nvidia.com/gpu", "%.80q is not a resource", e.key)
		case err != nil:
			e.recordErrorf("write it as in a pod's spec", "%v", err)
		case q.AsApproximateFloat64() > 1e15/2:
			e.recordErrorf("write at most 500T", "%q is too large", e.readText(""))
		case e.key != "cpu" && q.MilliValue()%1000 != 0 && (e.key != "memory" || q.Format != apiresource.BinarySI):
			e.recordErrorf("write a whole number; m means thousandths, and Mi mebibytes", "%q is not a whole number", e.readText(""))
		}
		list[corev1.ResourceName(e.key)] = q
	}
	return list
}

// readToleration parses KEY[=VALUE][:EFFECT], the syntax of kubectl taint.
func readToleration(v yamlValue) corev1.Toleration {
	if !v.checkKind(yaml.ScalarNode, "write KEY[=VALUE][:EFFECT], without spaces") {
		return corev1.Toleration{}
	}
	keyValue, effect, _ := strings.Cut(v.readText(""), ":")
	key, text, hasValue := strings.Cut(keyValue, "=")
	effects := []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
	effect = normalizeCase(effect, effects...)
	if effect != "" && !slices.Contains(effects, effect) {
		v.recordErrorf("use one of "+strings.Join(effects, ", "), "%q is not a taint's effect", effect)
	}
	t := corev1.Toleration{
		Key:      v.validateText("a taint's key", key, validation.IsQualifiedName),
		Value:    v.validateText("a taint's value", text, validation.IsValidLabelValue),
		Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffect(effect),
	}
	if hasValue {
		t.Operator = corev1.TolerationOpEqual
	}
	return t
}

// buildPod returns a pod of the job, with the fields that admission would set.
func (j *job) buildPod() *corev1.Pod {
	return &corev1.Pod{
		Namespace: j.namespace, Annotations: j.annotations,
		Spec: corev1.PodSpec{
			SchedulerName: wellknown.SchedulerName, Priority: &j.priority, NodeSelector: j.selector, Tolerations: j.tolerations,
			Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: j.requests}}},
		},
	}
}
