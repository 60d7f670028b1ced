package ingest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
)

const defaultUser = "nobody"

// Only annotations can exceed these limits. They exist because names are repeated in messages and
// views, and each group is looked up in every ACL and limit on a queue's path.
const (
	maxNameBytes = 1024
	maxGroups    = 4096
)

// Event reasons.
const (
	reasonScheduling = "Scheduling" // also an action
	// Events with these two reasons are identical for many pods, so EventHandlers deduplicates
	// them.
	reasonAnnotationIgnored          = "AnnotationIgnored"
	reasonNamespaceAnnotationIgnored = "NamespaceAnnotationIgnored"
)

// The keys that a Submission is read from.
var (
	submissionLabels = []string{
		wellknown.AppIDKey, wellknown.LegacyAppIDLabel, wellknown.SparkAppIDLabel, wellknown.QueueKey, wellknown.LegacyQueueLabel, wellknown.LegacyUserLabel,
		wellknown.VolcanoTask, wellknown.CoschedulingGroup, wellknown.LWSName,
		wellknown.LWSGroupIndex, wellknown.LWSWorkerIndex, wellknown.KueueGroup,
	}
	submissionAnnotations = []string{
		wellknown.AppIDKey, wellknown.QueueKey, wellknown.UserInfoAnnotation, wellknown.TaskGroupsAnnotation, wellknown.TaskGroupNameAnnotation, wellknown.GangParametersAnnotation,
		wellknown.MinMembersAnnotation, wellknown.RequiredTopologyAnnotation, wellknown.PreferredTopologyAnnotation, wellknown.DisruptionModeAnnotation,
		wellknown.VolcanoGroup, wellknown.VolcanoTask, wellknown.LWSSize,
		wellknown.KueueGroup, wellknown.KueueTotalCount, wellknown.KueueFastAdmission,
	}
)

// IsResubmitted reports whether an update changes a label or annotation that an unbound pod's
// Submission is read from. If so, the pod must be translated without its previous input.
func IsResubmitted(oldObj, newObj *corev1.Pod) bool {
	return newObj.Spec.NodeName == "" &&
		(slices.ContainsFunc(submissionLabels, func(key string) bool { return oldObj.Labels[key] != newObj.Labels[key] }) ||
			slices.ContainsFunc(submissionAnnotations, func(key string) bool { return oldObj.Annotations[key] != newObj.Annotations[key] }))
}

// readSubmission sets Submission, TaskGroup and Placeholder in input, and returns warnings about
// the pod's metadata.
func (t *Translator) readSubmission(input *model.Pod, pod *corev1.Pod, lookups Lookups) (events []model.RecordEvent) {
	input.IsPlaceholder = gangspec.IsPlaceholder(pod)
	warn := func(reason, action, message string) {
		if !input.IsPlaceholder { // the originator pod has received the same warnings
			events = append(events, model.RecordEvent{Pod: input.PodRef, IsWarning: true, Reason: reason, Action: action, Message: message})
		}
	}
	warnOnConflict := func(description string, values []string) {
		selected := cmp.Or(values...)
		if i := slices.IndexFunc(values, func(value string) bool { return value != "" && value != selected }); i >= 0 {
			message := fmt.Sprintf("The pod's labels and annotations disagree on its %s: using %.200q and ignoring %.200q.",
				description, selected, values[i])
			warn(reasonScheduling, reasonScheduling, message)
		}
	}
	warnOnConflict("application id", wellknown.ListAppIDCandidates(pod.Labels, pod.Annotations))
	warnOnConflict("queue", wellknown.ListQueueCandidates(pod.Labels, pod.Annotations))

	s := &input.Submission
	var wellFormed bool
	*s, wellFormed = t.parseIdentity(pod)
	if !wellFormed {
		message := fmt.Sprintf(`The user is %s, because annotation %s is not a JSON object such as {"user":"mira","groups":["analysts"]}.`,
			defaultUser, wellknown.UserInfoAnnotation)
		warn(reasonAnnotationIgnored, reasonScheduling, message)
	}
	if input.IsPlaceholder {
		t.inheritOwnerIdentity(s, pod, lookups)
	}
	rejectOversizedIdentity(s)
	if len(s.User.Groups) == 0 && s.InvalidReason == "" {
		resolveGroups(s, lookups)
	}
	if value := pod.Annotations[wellknown.AllowPreemptionAnnotation]; value != "" && value != "true" && value != "false" {
		warn(reasonAnnotationIgnored, reasonScheduling,
			fmt.Sprintf(`Ignoring annotation %s: %.40q is neither "true" nor "false".`, wellknown.AllowPreemptionAnnotation, value))
	}
	if namespace := lookups.Namespace(pod.Namespace); namespace != nil && len(namespace.Annotations) > 0 {
		quota := t.readNamespaceQuota(namespace)
		s.NamespaceParent, s.NamespaceQuota = namespace.Annotations[wellknown.NamespaceParentQueueAnnotation], quota.Quota
		if quota.warning != "" {
			warn(reasonNamespaceAnnotationIgnored, reasonScheduling, quota.warning)
		}
	}
	t.readGangSpec(input, pod, lookups, warn)
	return events
}

// ReadIdentity returns the application ID, queue and user of a pod in any phase, without looking
// up other objects.
func (t *Translator) ReadIdentity(pod *corev1.Pod) model.Submission {
	s, _ := t.parseIdentity(pod)
	rejectOversizedIdentity(&s)
	return s
}

// parseIdentity returns the application ID, queue and user of pod, and whether its user.info
// annotation is well formed. A binding record overrides the ID and the user.
func (t *Translator) parseIdentity(pod *corev1.Pod) (s model.Submission, wellFormed bool) {
	s.Queue = cmp.Or(wellknown.ListQueueCandidates(pod.Labels, pod.Annotations)...)
	s.User, wellFormed = parseUser(pod)
	id := cmp.Or(wellknown.ListAppIDCandidates(pod.Labels, pod.Annotations)...)
	namespaceAppID := wellknown.GenerateAppID(pod.Namespace, false)
	if id == "" {
		id = wellknown.GenerateAppID(pod.Namespace, t.usesUniqueAppIDs)
	}
	if t.gangReader != nil {
		if gangAppID := wellknown.ComputeGangAppID(&pod.ObjectMeta, pod.Spec.SchedulingGroup, t.gangSources); gangAppID != "" {
			id = gangAppID
		} else if id == namespaceAppID && wellknown.HasGangAnnotations(pod.Annotations) {
			id = wellknown.ComputeAppIDWithoutOwner(pod.Namespace, s.Queue, s.User.Name)
		}
	}
	s.App, s.HasGeneratedID = wellknown.ResolveAppID(id, pod.UID), id == namespaceAppID
	if record := wellknown.ReadBinding(pod); record != nil {
		s.App, s.HasGeneratedID = record.Application, record.Application == namespaceAppID
		if record.User != s.User.Name {
			s.User = policy.User{Name: record.User}
		}
	}
	return s, wellFormed
}

// inheritOwnerIdentity copies to s the application and user of the member that owns placeholder.
// The placeholder's own user.info identifies the scheduler, and its application ID may have been
// generated by another release.
func (t *Translator) inheritOwnerIdentity(s *model.Submission, placeholder *corev1.Pod, lookups Lookups) {
	for _, ref := range placeholder.OwnerReferences {
		owner := lookups.Pod(placeholder.Namespace, ref.Name)
		if owner == nil || owner.UID != ref.UID {
			continue
		}
		ownerIdentity, _ := t.parseIdentity(owner)
		if ownerIdentity.App == s.App || t.gangReader != nil && wellknown.IsInUnnamedGang(&owner.ObjectMeta) {
			s.App, s.HasGeneratedID, s.User = ownerIdentity.App, ownerIdentity.HasGeneratedID, ownerIdentity.User
			return
		}
	}
}

// rejectOversizedIdentity sets s.InvalidReason if a name exceeds maxNameBytes or the group count
// exceeds maxGroups. It also truncates the name or drops the groups, because a bound pod is
// tracked even if it is invalid.
func rejectOversizedIdentity(s *model.Submission) {
	enforceMaxLength := func(description string, name *string) {
		if len(*name) > maxNameBytes {
			s.InvalidReason = fmt.Sprintf("the %s has %d bytes, and the limit is %d", description, len(*name), maxNameBytes)
			*name = strings.ToValidUTF8((*name)[:maxNameBytes], "") + "...." // longer than any valid name
		}
	}
	enforceMaxLength("application id", &s.App)
	enforceMaxLength("user's name", &s.User.Name)
	if n := len(s.User.Groups); n > maxGroups {
		s.InvalidReason = fmt.Sprintf("annotation %s has %d groups, and the limit is %d", wellknown.UserInfoAnnotation, n, maxGroups)
		s.User.Groups = nil
	}
}

func parseUser(pod *corev1.Pod) (user policy.User, wellFormed bool) {
	text := pod.Annotations[wellknown.UserInfoAnnotation]
	if text == "" {
		return policy.User{Name: cmp.Or(pod.Labels[wellknown.LegacyUserLabel], defaultUser)}, true
	}
	var info struct {
		User   string   `json:"user"`
		Groups []string `json:"groups"`
	}
	if json.Unmarshal([]byte(text), &info) != nil || info.User == "" {
		return policy.User{Name: defaultUser}, false
	}
	return policy.User{Name: info.User, Groups: info.Groups}, true
}

// resolveGroups looks up the groups of a user whose pod specifies none. A temporary error sets
// s.GroupLookupError, and any other error sets s.InvalidReason.
func resolveGroups(s *model.Submission, lookups Lookups) {
	found := lookups.Groups(s.User.Name)
	s.User.Groups, s.GroupLookupError = found.Groups, ""
	switch {
	case found.Err == nil:
	case found.IsTemporary:
		s.GroupLookupError = found.Err.Error()
	default:
		s.InvalidReason = found.Err.Error()
	}
}
