// Package export converts a cluster's state to a scenario file for narwhal simulate. Start at
// Write.
package export

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Cluster is the state to export. Write modifies its objects in place.
type Cluster struct {
	Time       time.Time
	Config     *apiv1.Config
	Namespaces []*corev1.Namespace
	Nodes      []*corev1.Node
	Pods       []*corev1.Pod
	// Gangs lists the applications that are gangs, with all their pods.
	Gangs []*apiv1.ApplicationDetail
	// DefaultDuration is the run time assumed for pods that are not long-running and have no run
	// time limit.
	DefaultDuration time.Duration
}

// scenarioFile is the YAML document that package scenario reads.
type scenarioFile struct {
	Queues     string                       `yaml:"queues"`
	Settings   map[string]string            `yaml:"settings,omitempty"`
	Namespaces map[string]map[string]string `yaml:"namespaces,omitempty"`
	Nodes      []*nodeEntry                 `yaml:"nodes"`
	Jobs       []*jobEntry                  `yaml:"jobs"`
}

// exporter holds the state of one export: the node properties that the jobs depend on, and the
// simplifications made.
type exporter struct {
	*Cluster
	config *config.Config
	// relevantLabels and relevantResources contain the node labels and resources that a pod or
	// queue refers to.
	relevantLabels    map[string]bool
	relevantResources map[resource.Name]bool
	// otherSchedulerUsage is the sum of the requests of other schedulers' pods, by node name.
	otherSchedulerUsage map[string]resource.List
	taints              []corev1.Taint // the distinct taints of all nodes
	// labelByAffinity maps each required node affinity to the generated node label that replaces
	// it.
	labelByAffinity map[string]string
	// simplificationCounts counts the affected pods for each property that a scenario cannot
	// express.
	simplificationCounts map[string]int
}

// WriteScenario writes c to out as a scenario. It returns notes that list the simplifications, and also
// writes them as a header comment.
func WriteScenario(out io.Writer, c *Cluster) (notes []string, _ error) {
	s := scenarioFile{
		Queues:     c.Config.QueueFile,
		Settings:   filterSchedulingSettings(c.Config.Settings),
		Namespaces: collectNamespaceAnnotations(c.Namespaces),
	}
	data := map[string]string{"queues.yaml": s.Queues}
	maps.Copy(data, s.Settings)
	e := &exporter{
		Cluster: c, config: config.Load(nil, &corev1.ConfigMap{Data: data}),
		relevantLabels:      map[string]bool{corev1.LabelTopologyZone: true, corev1.LabelInstanceTypeStable: true},
		relevantResources:   map[resource.Name]bool{resource.CPU: true, resource.Memory: true, resource.Pods: true},
		otherSchedulerUsage: map[string]resource.List{}, labelByAffinity: map[string]string{}, simplificationCounts: map[string]int{},
	}
	if e.config.Queues == nil {
		return nil, fmt.Errorf("cannot read the scheduler's queue file; use the scheduler's version of narwhal: %w",
			e.config.QueueDiagnostics().Err())
	}
	e.relevantLabels[e.config.Queues.Partition.Root.Properties.RawValues["pool.label"]] = true
	e.collectTaints()
	s.Jobs = e.buildJobEntries()
	s.Nodes = e.buildNodeEntries()

	for _, description := range slices.Sorted(maps.Keys(e.simplificationCounts)) {
		notes = append(notes, fmt.Sprintf("Pods %s: %d.", description, e.simplificationCounts[description]))
	}
	header := append(
		[]string{"The cluster at " + c.Time.UTC().Format(time.RFC3339) + ". Play it with: narwhal simulate FILE"},
		notes...,
	)
	if _, err := io.WriteString(out, "# "+strings.Join(header, "\n# ")+"\n"); err != nil {
		return nil, err
	}
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	if err := encoder.Encode(s); err != nil {
		return nil, err
	}
	return notes, encoder.Close()
}

// filterSchedulingSettings returns the "service." settings other than service.policyGroup. It
// omits the admission controller's settings and keys that are not settings.
func filterSchedulingSettings(all map[string]string) map[string]string {
	filtered := maps.Clone(all)
	maps.DeleteFunc(filtered, func(key, _ string) bool { return !strings.HasPrefix(key, "service.") || key == "service.policyGroup" })
	return filtered
}

// collectNamespaceAnnotations returns, by namespace name, the annotations that set a quota or a
// parent queue.
func collectNamespaceAnnotations(namespaces []*corev1.Namespace) map[string]map[string]string {
	byNamespace := map[string]map[string]string{}
	for _, namespace := range namespaces {
		maps.DeleteFunc(namespace.Annotations, func(key, _ string) bool {
			return !slices.Contains([]string{
				wellknown.NamespaceQuotaAnnotation,
				wellknown.NamespaceGuaranteedAnnotation,
				wellknown.NamespaceMaxAppsAnnotation,
				wellknown.NamespaceMaxCPUAnnotation,
				wellknown.NamespaceMaxMemoryAnnotation,
				wellknown.NamespaceParentQueueAnnotation,
			}, key)
		})
		if len(namespace.Annotations) > 0 {
			byNamespace[namespace.Name] = namespace.Annotations
		}
	}
	return byNamespace
}

// formatQuantities formats list by Kubernetes resource name, clamping each amount to the range
// that a scenario accepts.
func formatQuantities(list resource.List) map[string]string {
	formatted := map[string]string{}
	for name, amount := range list {
		const maxAmount = 500e12
		formatted[name.KubernetesName()] = name.FormatAmount(min(max(amount, 0), maxAmount))
	}
	return formatted
}

// formatDuration formats d without trailing zero units, such as 1h for 1h0m0s.
func formatDuration(d time.Duration) string {
	text := d.String()
	if d%time.Hour == 0 {
		return cmp.Or(strings.TrimSuffix(text, "0m0s"), text)
	}
	if d%time.Minute == 0 {
		return strings.TrimSuffix(text, "0s")
	}
	return text
}
