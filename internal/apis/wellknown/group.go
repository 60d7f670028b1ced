package wellknown

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// GangSource identifies an external API whose pod groups Narwhal schedules as gangs.
type GangSource string

// The values of the setting service.gangSources.
const (
	SourceKubernetes      GangSource = "kubernetes"
	SourceVolcano         GangSource = "volcano"
	SourceCoscheduling    GangSource = "coscheduling"
	SourceLeaderWorkerSet GangSource = "leaderworkerset"
	SourceKueue           GangSource = "kueue"
)

// ListGangSources returns all sources, highest precedence first.
func ListGangSources() []GangSource {
	return []GangSource{SourceKubernetes, SourceVolcano, SourceCoscheduling, SourceLeaderWorkerSet, SourceKueue}
}

// HasPodGroup reports whether the source declares a gang in a PodGroup.
func (s GangSource) HasPodGroup() bool {
	return s == SourceKubernetes || s == SourceVolcano || s == SourceCoscheduling
}

// Labels and annotations that other projects set on their pods.
const (
	VolcanoGroup       = "scheduling.k8s.io/group-name" // annotation
	VolcanoTask        = "volcano.sh/task-spec"         // annotation or label
	CoschedulingGroup  = "scheduling.x-k8s.io/pod-group"
	LWSName            = "leaderworkerset.sigs.k8s.io/name"
	LWSGroupIndex      = "leaderworkerset.sigs.k8s.io/group-index"
	LWSWorkerIndex     = "leaderworkerset.sigs.k8s.io/worker-index"
	LWSSize            = "leaderworkerset.sigs.k8s.io/size"        // annotation
	LWSLeaderName      = "leaderworkerset.sigs.k8s.io/leader-name" // annotation
	KueueGroup         = "kueue.x-k8s.io/pod-group-name"           // label or annotation
	KueueTotalCount    = "kueue.x-k8s.io/pod-group-total-count"
	KueueFastAdmission = "kueue.x-k8s.io/pod-group-fast-admission"
)

// ExternalGroup identifies a group of pods that is declared through a GangSource.
type ExternalGroup struct {
	Source          GangSource
	Namespace, Name string
	// Index distinguishes the groups of a LeaderWorkerSet.
	Index string
}

func (g ExternalGroup) String() string {
	switch g.Source {
	case SourceVolcano:
		return fmt.Sprintf("Volcano PodGroup %.253s", g.Name)
	case SourceCoscheduling:
		return "coscheduling PodGroup " + g.Name
	case SourceLeaderWorkerSet:
		return fmt.Sprintf("group %s of LeaderWorkerSet %s", g.Index, g.Name)
	case SourceKueue:
		return fmt.Sprintf("Kueue pod group %.253s", g.Name)
	}
	return "Kubernetes PodGroup " + g.Name
}

// AppID returns the ID of the group's application. It is a valid label value.
func (g ExternalGroup) AppID() string {
	name := g.Name
	if g.Index != "" {
		name = truncateString(name, 40) + "-" + g.Index
	}
	return ComputeOwnerAppID(g.Namespace, name, types.UID(string(g.Source)+"/"+g.Name+"/"+g.Index))
}

// ReadExternalGroup returns the group that pod references through source, even if a declaration
// with higher precedence overrides it. Name is empty if there is none.
func ReadExternalGroup(source GangSource, pod *metav1.ObjectMeta, schedulingGroup *corev1.PodSchedulingGroup) ExternalGroup {
	g := ExternalGroup{Source: source, Namespace: pod.Namespace}
	switch source {
	case SourceKubernetes:
		if schedulingGroup != nil && schedulingGroup.PodGroupName != nil {
			g.Name = *schedulingGroup.PodGroupName
		}
	case SourceVolcano:
		g.Name = pod.Annotations[VolcanoGroup]
	case SourceCoscheduling:
		g.Name = pod.Labels[CoschedulingGroup]
	case SourceLeaderWorkerSet:
		g.Index = pod.Labels[LWSGroupIndex]
		if g.Index != "" {
			g.Name = pod.Labels[LWSName]
		}
	case SourceKueue:
		g.Name = cmp.Or(pod.Labels[KueueGroup], pod.Annotations[KueueGroup])
	}
	return g
}

// FindExternalGroup returns the group that declares the pod's gang, among enabledSources. It
// returns false if there is none, or if the pod has gang annotations, which take precedence.
func FindExternalGroup(
	pod *metav1.ObjectMeta, schedulingGroup *corev1.PodSchedulingGroup, enabledSources []GangSource,
) (ExternalGroup, bool) {
	if !HasGangAnnotations(pod.Annotations) {
		for _, source := range ListGangSources() {
			if g := ReadExternalGroup(source, pod, schedulingGroup); g.Name != "" && slices.Contains(enabledSources, source) {
				return g, true
			}
		}
	}
	return ExternalGroup{}, false
}

// ComputeGangAppID returns the application ID of a pod that declares or joins a gang. It returns
// "" if the pod keeps its own or generated ID.
func ComputeGangAppID(pod *metav1.ObjectMeta, schedulingGroup *corev1.PodSchedulingGroup, enabledSources []GangSource) string {
	if g, ok := FindExternalGroup(pod, schedulingGroup, enabledSources); ok {
		return g.AppID()
	}
	if !IsInUnnamedGang(pod) {
		return ""
	}
	if g := ReadExternalGroup(SourceLeaderWorkerSet, pod, nil); g.Name != "" {
		return g.AppID()
	}
	if pod.Labels[LWSName] != "" {
		return "" // a leader pod, to which a later webhook adds the group index
	}
	name, uid := ResolveWorkload(pod)
	switch job := FindRayJobName(pod); {
	case uid == "":
		return ""
	case job != "":
		name, uid = job, types.UID("RayJob/"+job)
	case pod.Labels[JobSetName] != "" && pod.Annotations[MinMembersAnnotation] != "" && pod.Annotations[TaskGroupsAnnotation] == "":
		uid += types.UID("/" + pod.Annotations[MinMembersAnnotation]) // Jobs with different MinMembersAnnotation form separate gangs
	}
	return ComputeOwnerAppID(pod.Namespace, name, uid)
}

// IsInUnnamedGang reports whether pod has gang annotations, and an application ID that is absent
// or generated.
func IsInUnnamedGang(pod *metav1.ObjectMeta) bool {
	if !HasGangAnnotations(pod.Annotations) {
		return false
	}
	id := cmp.Or(ListAppIDCandidates(pod.Labels, pod.Annotations)...)
	return id == "" || IsGeneratedAppID(id, pod.Namespace) || isLegacyControllerAppID(id, pod)
}

// isLegacyControllerAppID reports whether id is the application ID that earlier releases set on
// pod. That ID differs for each ReplicaSet or Job, so replacement pods would not share it.
func isLegacyControllerAppID(id string, pod *metav1.ObjectMeta) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && pod.Annotations[MinMembersAnnotation] != "" && id == ComputeOwnerAppID(pod.Namespace, owner.Name, owner.UID)
}
