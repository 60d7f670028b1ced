package gangspec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// Task group names of implicit gangs, which declare only member counts.
const (
	allMembersGroup   = "members"
	otherMembersGroup = "other members" // members outside Volcano's minTaskMember
	leaderGroup       = "leader"
	workerGroup       = "worker"
)

// ResolveTaskGroup returns the name of pod's task group. source is the source of pod's external
// group, or "" if it has none.
func ResolveTaskGroup(pod *corev1.Pod, source wellknown.GangSource) string {
	switch {
	case source == wellknown.SourceLeaderWorkerSet && pod.Labels[wellknown.LWSWorkerIndex] == "0":
		return leaderGroup
	case source == wellknown.SourceLeaderWorkerSet:
		return workerGroup
	case source == wellknown.SourceVolcano:
		return cmp.Or(pod.Annotations[wellknown.VolcanoTask], pod.Labels[wellknown.VolcanoTask], allMembersGroup)
	case source != "", pod.Annotations[wellknown.MinMembersAnnotation] != "" && pod.Annotations[wellknown.TaskGroupsAnnotation] == "":
		return allMembersGroup
	}
	return pod.Annotations[wellknown.TaskGroupNameAnnotation]
}

// implicitGangKey is the cache key of an implicit gang, whose task groups are derived from its
// pods.
type implicitGangKey struct {
	gangOptions
	source string
	// sizeOrVersion is the unparsed member count, or a PodGroup's Version.
	sizeOrVersion      string
	waitsForAllMembers bool
	resourceRequest    string
}

// getOrBuildImplicitGang returns the gang cached for cacheKey and pod's options and request, so
// that equivalent members share it. On a cache miss it calls build with a gang without task
// groups, and with pod's request as the estimated request of each member.
func (r *Reader) getOrBuildImplicitGang(
	pod *corev1.Pod, cacheKey implicitGangKey, key, value string, build func(*model.Gang, resource.List) *model.Gang,
) *model.Gang {
	request := quantity.ComputePodRequest(pod)
	cacheKey.gangOptions, cacheKey.resourceRequest = readGangOptions(pod.Annotations), fmt.Sprint(map[resource.Name]int64(request))
	cached, ok := r.cache.Get(cacheKey)
	if !ok {
		g := cacheKey.newGang(cacheKey.source, key, value)
		g.IsImplicit, g.WaitsForAllMembers = true, cacheKey.waitsForAllMembers
		g = build(g, request)
		if g != nil && g.InvalidReason != "" {
			g.Groups = nil
		}
		r.cache.Add(cacheKey, g)
		cached = g
	}
	return checkAnnotationSize(cached.(*model.Gang), pod, cacheKey.source)
}

func (r *Reader) readMinMembers(pod *corev1.Pod) *model.Gang {
	size := pod.Annotations[wellknown.MinMembersAnnotation]
	cacheKey := implicitGangKey{source: "min-members", sizeOrVersion: size}
	buildGang := func(g *model.Gang, request resource.List) *model.Gang {
		n, err := parseMemberCount(size, 1)
		if err != nil {
			return newInvalidGang(g, "annotation %s: %v", wellknown.MinMembersAnnotation, err)
		}
		g.Groups = []model.TaskGroup{{Name: allMembersGroup, MinMember: n, Request: request}}
		return g
	}
	return r.getOrBuildImplicitGang(pod, cacheKey, wellknown.MinMembersAnnotation, size, buildGang)
}

// ReadPodMetadata returns the gang of a LeaderWorkerSet or Kueue group, which is declared on its
// pods and has no PodGroup. It returns nil for a group of one pod.
func (r *Reader) ReadPodMetadata(pod *corev1.Pod, group wellknown.ExternalGroup) *model.Gang {
	annotation := wellknown.LWSSize
	if group.Source == wellknown.SourceKueue {
		annotation = wellknown.KueueTotalCount
	}
	cacheKey := implicitGangKey{source: group.String(), sizeOrVersion: pod.Annotations[annotation]}
	cacheKey.waitsForAllMembers = group.Source == wellknown.SourceKueue && pod.Annotations[wellknown.KueueFastAdmission] != "true"
	description := fmt.Sprintf("%s, size %.10s", group, cacheKey.sizeOrVersion)
	buildGang := func(g *model.Gang, request resource.List) *model.Gang {
		switch n, err := parseMemberCount(cacheKey.sizeOrVersion, 1); {
		case err != nil:
			return newInvalidGang(g, "%s: annotation %s: %v", group, annotation, err)
		case n == 1:
			return nil
		case group.Source == wellknown.SourceKueue:
			g.Groups = []model.TaskGroup{{Name: allMembersGroup, MinMember: n, Request: request}}
		default:
			g.Groups = []model.TaskGroup{
				{Name: leaderGroup, MinMember: 1, Request: request},
				{Name: workerGroup, MinMember: n - 1, Request: request},
			}
		}
		return g
	}
	return r.getOrBuildImplicitGang(pod, cacheKey, wellknown.PlaceholderExternalGroup, description, buildGang)
}

// ReadPodGroup returns the gang that object declares for its member pod, or nil if the group's
// pods are scheduled individually.
func (r *Reader) ReadPodGroup(pod *corev1.Pod, object *podgroup.PodGroup) *model.Gang {
	if object.MinMembers < 2 && object.ValidationError == "" {
		return nil
	}
	cacheKey := implicitGangKey{source: object.Group().String(), sizeOrVersion: object.Version, waitsForAllMembers: true}
	return r.getOrBuildImplicitGang(pod, cacheKey, "", "", func(g *model.Gang, request resource.List) *model.Gang {
		g.Version, g.MinResources = object.Version, object.MinResources
		g.EvictsAllMembers = g.EvictsAllMembers || object.EvictsAllMembers
		switch {
		case object.ValidationError != "":
			return newInvalidGang(g, "%s: %s", cacheKey.source, object.ValidationError)
		case object.MinMembers > MaxMembers:
			return newInvalidGang(
				g, "%s: %s: is %d, and the limit is %d", cacheKey.source, object.MinMembersField, object.MinMembers,
				MaxMembers,
			)
		case len(object.MinMembersByTask) > MaxTaskGroups:
			return newInvalidGang(
				g, "%s: spec.minTaskMember: has %d tasks, and the limit is %d", cacheKey.source,
				len(object.MinMembersByTask), MaxTaskGroups,
			)
		case object.RequiredTopology != "":
			setTopology(g, object.RequiredTopology, pod.Annotations[wellknown.PreferredTopologyAnnotation])
		}
		catchAll := model.TaskGroup{
			Name:       allMembersGroup,
			MinMember:  int(object.MinMembers),
			Request:    request,
			IsCatchAll: object.Source == wellknown.SourceVolcano,
		}
		for _, task := range slices.Sorted(maps.Keys(object.MinMembersByTask)) {
			if task == "" || len(validation.IsValidLabelValue(task)) > 0 {
				return newInvalidGang(g, "%s: spec.minTaskMember: %.80q is not the name of a task", cacheKey.source, task)
			}
			n := int(object.MinMembersByTask[task])
			g.Groups = append(g.Groups, model.TaskGroup{Name: task, MinMember: n, Request: request})
			catchAll.Name, catchAll.MinMember = otherMembersGroup, catchAll.MinMember-n
		}
		if catchAll.MinMember > 0 {
			g.Groups = append(g.Groups, catchAll)
		}
		return g
	})
}
