// Package wellknown defines the labels, annotations and object names that the scheduler, the
// admission controller and their users share, and derives application IDs from them. Most keys are
// YuniKorn's, so that existing workloads need no change.
package wellknown

// SchedulerName is the spec.schedulerName of the pods that Narwhal places.
const SchedulerName = "yunikorn"

const yunikornPrefix = "yunikorn.apache.org/"

// Pod labels and annotations.
const (
	AppIDKey                    = yunikornPrefix + "app-id" // label or annotation
	LegacyAppIDLabel            = "applicationId"
	SparkAppIDLabel             = "spark-app-selector"
	QueueKey                    = yunikornPrefix + "queue" // label or annotation
	LegacyQueueLabel            = "queue"
	UserInfoAnnotation          = yunikornPrefix + "user.info"
	LegacyUserLabel             = yunikornPrefix + "username"
	AllowPreemptionAnnotation   = yunikornPrefix + "allow-preemption" // also on a PriorityClass
	IgnoreApplicationAnnotation = yunikornPrefix + "ignore-application"
	OriginatorUIDAnnotation     = "scheduling.narwhal/follows" // written with the bind
)

// Restartable is the pod annotation with which an owner accepts an eviction in return for an
// earlier start. Its value is "true" or "false".
const Restartable = "scheduling.narwhal/restartable"

// Pod annotations that describe a gang.
const (
	TaskGroupsAnnotation        = yunikornPrefix + "task-groups"
	TaskGroupNameAnnotation     = yunikornPrefix + "task-group-name"
	GangParametersAnnotation    = yunikornPrefix + "schedulingPolicyParameters"
	PlaceholderAnnotation       = "internal." + yunikornPrefix + "placeholder"
	LegacyPlaceholderAnnotation = yunikornPrefix + "placeholder"
	LegacyPlaceholderLabel      = "placeholder"
	MinMembersAnnotation        = "scheduling.narwhal/min-members"
	RequiredTopologyAnnotation  = "scheduling.narwhal/required-topology"
	PreferredTopologyAnnotation = "scheduling.narwhal/preferred-topology"
	DisruptionModeAnnotation    = "scheduling.narwhal/disruption"
	// These annotations of a placeholder store the member that it was copied from, its
	// ExternalGroup, and that member's subgroup.
	PlaceholderTemplatePod   = "scheduling.narwhal/model"
	PlaceholderExternalGroup = "scheduling.narwhal/stands-in"
	PlaceholderSubgroup      = "scheduling.narwhal/cohort"
)

// The values of the DisruptionModeAnnotation annotation.
const (
	DisruptAll    = "all"
	DisruptSingle = "single"
)

// Namespace annotations.
const (
	NamespaceEnabledAnnotation     = yunikornPrefix + "namespace.enableYuniKorn"
	NamespaceGenerateIDAnnotation  = yunikornPrefix + "namespace.generateAppId"
	NamespaceQuotaAnnotation       = yunikornPrefix + "namespace.quota"
	NamespaceGuaranteedAnnotation  = yunikornPrefix + "namespace.guaranteed"
	NamespaceMaxAppsAnnotation     = yunikornPrefix + "namespace.maxApps"
	NamespaceMaxCPUAnnotation      = yunikornPrefix + "namespace.max.cpu"
	NamespaceMaxMemoryAnnotation   = yunikornPrefix + "namespace.max.memory"
	NamespaceParentQueueAnnotation = yunikornPrefix + "parentqueue"
)

// Names of the objects in an installation.
const (
	SchedulerDeployment = "yunikorn-scheduler"
	SchedulerService    = "yunikorn-service"
	AdmissionDeployment = "yunikorn-admission-controller"
)
