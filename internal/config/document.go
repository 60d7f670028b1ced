package config

// Document is the unvalidated structure of a queue file, with the root queue inserted if it is
// implicit. Its struct tags define the YAML and JSON responses of GET /ws/v1/config.
type Document struct {
	Partitions []PartitionSpec `yaml:"partitions"`
	Checksum   string          `yaml:"checksum,omitempty" json:",omitempty"`
}

// PartitionSpec is an entry of partitions.
type PartitionSpec struct {
	Name              string         `yaml:"name"`
	Queues            []QueueSpec    `yaml:"queues"`
	PlacementRules    []RuleSpec     `yaml:"placementrules,omitempty" json:",omitempty"`
	Limits            []LimitSpec    `yaml:"limits,omitempty" json:",omitempty"`
	Preemption        PreemptionSpec `yaml:"preemption,omitempty"`
	NodeSortPolicy    NodeSortSpec   `yaml:"nodesortpolicy,omitempty"`
	UserGroupResolver ResolverSpec   `yaml:"usergroupresolver,omitempty"`
}

// PreemptionSpec is a partition's preemption section.
type PreemptionSpec struct {
	Enabled                *bool `yaml:"enabled,omitempty" json:",omitempty"`
	QuotaPreemptionEnabled *bool `yaml:"quotapreemptionenabled,omitempty" json:",omitempty"`
}

// NodeSortSpec is a partition's nodesortpolicy section.
type NodeSortSpec struct {
	Type            string             `yaml:"type"`
	ResourceWeights map[string]float64 `yaml:"resourceweights,omitempty" json:",omitempty"`
}

// ResolverSpec is a partition's usergroupresolver section.
type ResolverSpec struct {
	Type string `yaml:"type,omitempty" json:",omitempty"`
}

// QueueSpec is an entry of queues.
type QueueSpec struct {
	Name            string            `yaml:"name"`
	Parent          bool              `yaml:"parent,omitempty" json:",omitempty"`
	Resources       ResourcesSpec     `yaml:"resources,omitempty"`
	MaxApplications uint64            `yaml:"maxapplications,omitempty" json:",omitempty"`
	Properties      map[string]string `yaml:"properties,omitempty" json:",omitempty"`
	AdminACL        string            `yaml:"adminacl,omitempty" json:",omitempty"`
	SubmitACL       string            `yaml:"submitacl,omitempty" json:",omitempty"`
	ChildTemplate   TemplateSpec      `yaml:"childtemplate,omitempty"`
	Queues          []QueueSpec       `yaml:"queues,omitempty" json:",omitempty"`
	Limits          []LimitSpec       `yaml:"limits,omitempty" json:",omitempty"`
}

// ResourcesSpec is a resources section, with quantities as unparsed strings.
type ResourcesSpec struct {
	Guaranteed map[string]string `yaml:"guaranteed,omitempty" json:",omitempty"`
	Max        map[string]string `yaml:"max,omitempty" json:",omitempty"`
}

// TemplateSpec is a childtemplate section.
type TemplateSpec struct {
	MaxApplications uint64            `yaml:"maxapplications,omitempty" json:",omitempty"`
	Properties      map[string]string `yaml:"properties,omitempty" json:",omitempty"`
	Resources       ResourcesSpec     `yaml:"resources,omitempty"`
}

// LimitSpec is an entry of limits.
type LimitSpec struct {
	Limit           string            `yaml:"limit"`
	Users           []string          `yaml:"users,omitempty" json:",omitempty"`
	Groups          []string          `yaml:"groups,omitempty" json:",omitempty"`
	MaxResources    map[string]string `yaml:"maxresources,omitempty" json:",omitempty"`
	MaxApplications uint64            `yaml:"maxapplications,omitempty" json:",omitempty"`
}

// RuleSpec is an entry of placementrules, or a rule's parent.
type RuleSpec struct {
	Name   string     `yaml:"name"`
	Create bool       `yaml:"create,omitempty" json:",omitempty"`
	Filter FilterSpec `yaml:"filter,omitempty"`
	Parent *RuleSpec  `yaml:"parent,omitempty" json:",omitempty"`
	Value  string     `yaml:"value,omitempty" json:",omitempty"`
}

// FilterSpec is a rule's filter.
type FilterSpec struct {
	Type   string   `yaml:"type"`
	Users  []string `yaml:"users,omitempty" json:",omitempty"`
	Groups []string `yaml:"groups,omitempty" json:",omitempty"`
}
