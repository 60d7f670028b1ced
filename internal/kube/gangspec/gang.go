// Package gangspec parses gang declarations from pod metadata and PodGroups, and builds the
// placeholder pods that represent missing members. Start reading at Reader.ReadAnnotations.
package gangspec

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/lru"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// parseCacheSize is the number of distinct gangs that a Reader caches. The pods of a gang arrive
// together, so the cache need not cover all running gangs.
const parseCacheSize = 256

// Reader parses gang declarations. It caches the results, because every member may carry the same
// declaration. It is safe for concurrent use.
type Reader struct{ cache *lru.Cache }

// NewReader returns a Reader with an empty cache.
func NewReader() *Reader { return &Reader{cache: lru.New(parseCacheSize)} }

// gangOptions contains the annotations that apply to every kind of gang declaration.
type gangOptions struct{ parameters, requiredTopology, preferredTopology, disruptionMode string }

func readGangOptions(annotations map[string]string) gangOptions {
	return gangOptions{
		parameters:        annotations[wellknown.GangParametersAnnotation],
		requiredTopology:  annotations[wellknown.RequiredTopologyAnnotation],
		preferredTopology: annotations[wellknown.PreferredTopologyAnnotation],
		disruptionMode:    annotations[wellknown.DisruptionModeAnnotation],
	}
}

// newGang returns a gang without task groups. Its placeholders carry the annotations in o and the
// annotation key=value.
func (o gangOptions) newGang(source, key, value string) *model.Gang {
	g := &model.Gang{
		Source: source, EvictsAllMembers: o.disruptionMode == wellknown.DisruptAll,
		Annotations: map[string]string{
			key:                                   value,
			wellknown.GangParametersAnnotation:    o.parameters,
			wellknown.RequiredTopologyAnnotation:  o.requiredTopology,
			wellknown.PreferredTopologyAnnotation: o.preferredTopology,
			wellknown.DisruptionModeAnnotation:    o.disruptionMode,
		},
	}
	maps.DeleteFunc(g.Annotations, func(_, value string) bool { return value == "" })
	applyParameters(g, o.parameters)
	setTopology(g, o.requiredTopology, o.preferredTopology)
	return g
}

// newInvalidGang returns a copy of g with InvalidReason set and no task groups.
func newInvalidGang(g *model.Gang, format string, args ...any) *model.Gang {
	g = new(*g)
	g.Groups, g.InvalidReason = nil, fmt.Sprintf(format, args...)
	return g
}

// explicitGangKey is the cache key of a gang declared by the task-groups annotation.
type explicitGangKey struct {
	gangOptions
	taskGroupsJSON string
}

type parsedGang struct {
	gang       *model.Gang // nil if no group has members
	taskGroups []parsedTaskGroup
}

// ReadAnnotations returns the gang that pod's annotations declare, or nil, and the name of pod's
// task group.
func (r *Reader) ReadAnnotations(pod *corev1.Pod) (gang *model.Gang, taskGroup string) {
	taskGroup = ResolveTaskGroup(pod, "")
	switch {
	case pod.Annotations[wellknown.TaskGroupsAnnotation] != "":
		p := r.parseAnnotations(pod.Annotations)
		if slices.ContainsFunc(p.taskGroups, func(g parsedTaskGroup) bool { return g.Name == taskGroup && g.MinMember == 0 }) {
			taskGroup = ""
		}
		return checkAnnotationSize(p.gang, pod, "annotation "+wellknown.TaskGroupsAnnotation), taskGroup
	case pod.Annotations[wellknown.MinMembersAnnotation] != "":
		return r.readMinMembers(pod), taskGroup
	}
	return nil, taskGroup
}

func (r *Reader) parseAnnotations(annotations map[string]string) *parsedGang {
	cacheKey := explicitGangKey{readGangOptions(annotations), annotations[wellknown.TaskGroupsAnnotation]}
	if cached, ok := r.cache.Get(cacheKey); ok {
		return cached.(*parsedGang)
	}
	groups, err := parseTaskGroups(cacheKey.taskGroupsJSON)
	p := &parsedGang{gang: cacheKey.newGang("task groups", wellknown.TaskGroupsAnnotation, cacheKey.taskGroupsJSON), taskGroups: groups}
	switch {
	case err != nil:
		p.gang = newInvalidGang(p.gang, "annotation %s%v", wellknown.TaskGroupsAnnotation, err)
	case !slices.ContainsFunc(groups, func(g parsedTaskGroup) bool { return g.MinMember > 0 }):
		p.gang = nil
	case p.gang.InvalidReason == "":
		for _, g := range groups {
			if g.MinMember > 0 {
				p.gang.Groups = append(p.gang.Groups, g.TaskGroup)
			}
		}
	}
	r.cache.Add(cacheKey, p)
	return p
}

// applyParameters sets gang.Style and gang.Timeout from parameters. It returns a description of
// the first invalid parameter, or "".
func applyParameters(gang *model.Gang, parameters string) (ignored string) {
	for pair := range strings.FieldsSeq(parameters) {
		var hint string
		switch key, value, _ := strings.Cut(pair, "="); key {
		case "gangSchedulingStyle":
			style := policy.GangStyle(value)
			if style == policy.GangStyleSoft || style == policy.GangStyleHard || style == policy.GangStyleWait {
				gang.Style = style
			} else {
				hint = "write Soft, Hard or Wait"
			}
		case "placeholderTimeoutInSeconds":
			// ParseInt returns 0 on a syntax error, and the largest int64 on overflow.
			if seconds, _ := strconv.ParseInt(value, 10, 64); seconds > 0 {
				gang.Timeout = time.Duration(min(seconds, math.MaxInt32)) * time.Second
			} else {
				hint = "write a positive whole number"
			}
		default:
			hint = "write gangSchedulingStyle=… or placeholderTimeoutInSeconds=…, separated by spaces"
		}
		if hint != "" && ignored == "" {
			ignored = fmt.Sprintf("%.80q in annotation %s: %s", pair, wellknown.GangParametersAnnotation, hint)
		}
	}
	return ignored
}

// ListIgnoredAnnotations describes the annotations of a gang's member that have no effect.
func (r *Reader) ListIgnoredAnnotations(annotations map[string]string) (ignored []string) {
	if annotations[wellknown.TaskGroupsAnnotation] != "" {
		groups := r.parseAnnotations(annotations).taskGroups
		if i := slices.IndexFunc(groups, func(g parsedTaskGroup) bool { return g.unknownFieldErr != nil }); i >= 0 {
			reason := strings.TrimPrefix(groups[i].unknownFieldErr.Error(), "json: ")
			ignored = append(ignored, fmt.Sprintf("part of annotation %s[%d]: %.100s", wellknown.TaskGroupsAnnotation, i, reason))
		}
	}
	if parameter := applyParameters(&model.Gang{}, annotations[wellknown.GangParametersAnnotation]); parameter != "" {
		ignored = append(ignored, parameter)
	}
	if value := annotations[wellknown.DisruptionModeAnnotation]; value != "" && value != wellknown.DisruptAll && value != wellknown.DisruptSingle {
		ignored = append(ignored, fmt.Sprintf(
			"annotation %s: %.40q is neither %q nor %q", wellknown.DisruptionModeAnnotation, value, wellknown.DisruptAll,
			wellknown.DisruptSingle,
		))
	}
	if annotations[wellknown.MinMembersAnnotation] != "" && annotations[wellknown.TaskGroupsAnnotation] != "" {
		ignored = append(ignored, fmt.Sprintf("annotation %s, which yields to %s", wellknown.MinMembersAnnotation, wellknown.TaskGroupsAnnotation))
	}
	return ignored
}
