package gangspec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// MaxMembers bounds the minMember of a task group, and the sum over a gang's task groups. Each
// missing member requires a placeholder pod.
const MaxMembers = 10_000

// MaxTaskGroups bounds the number of task groups in a gang.
const MaxTaskGroups = 256

// MaxTotalAnnotationBytes bounds the size of a gang's annotations multiplied by its member count,
// since each placeholder carries all of the annotations.
const MaxTotalAnnotationBytes = 64 << 20

// taskGroupJSON is one element of the task-groups annotation. Numbers are kept as raw JSON, so
// that quotes are optional and errors can include the original text.
type taskGroupJSON struct {
	Name                      string                            `json:"name"`
	MinMember                 json.RawMessage                   `json:"minMember"`
	MinResource               map[string]json.RawMessage        `json:"minResource"`
	Labels                    map[string]string                 `json:"labels,omitempty"`
	Annotations               map[string]string                 `json:"annotations,omitempty"`
	NodeSelector              map[string]string                 `json:"nodeSelector,omitempty"`
	Tolerations               []corev1.Toleration               `json:"tolerations,omitempty"`
	Affinity                  *corev1.Affinity                  `json:"affinity,omitempty"`
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`
}

// parsedTaskGroup is a validated taskGroupJSON.
type parsedTaskGroup struct {
	model.TaskGroup
	rawTaskGroup    taskGroupJSON
	resources       corev1.ResourceList
	unknownFieldErr error // describes an ignored unknown field
}

// parseTaskGroups parses a task-groups annotation. An error starts with the field path or a colon,
// so that it can be appended to the annotation key.
func parseTaskGroups(text string) ([]parsedTaskGroup, error) {
	var entries []json.RawMessage
	if err := decodeJSON([]byte(strings.TrimPrefix(text, "\uFEFF")), &entries); err != nil {
		return nil, err
	}
	if len(entries) > MaxTaskGroups {
		return nil, fmt.Errorf(": has %d groups, and the limit is %d", len(entries), MaxTaskGroups)
	}
	var groups []parsedTaskGroup
	memberCount, seen, total := 0, map[string]bool{}, resource.List{}
	for i, raw := range entries {
		g, err := parseTaskGroup(raw)
		if err != nil {
			return nil, fmt.Errorf("[%d]%w", i, err)
		}
		if seen[g.Name] {
			return nil, fmt.Errorf("[%d].name: another group is called %.80q too", i, g.Name)
		}
		seen[g.Name] = true
		memberCount += g.MinMember
		if memberCount > MaxMembers {
			return nil, fmt.Errorf(
				"[%d].minMember: brings the gang to %d members, and the limit is %d", i, memberCount, MaxMembers,
			)
		}
		for _, name := range g.Request.Names() {
			if g.MinMember > 0 && g.Request[name] >= (quantity.MaxAmount-total[name])/int64(g.MinMember) {
				return nil, fmt.Errorf("[%d].minResource.%s: the gang's total is too large to count", i, name.KubernetesName())
			}
			total[name] += g.Request[name] * int64(g.MinMember)
		}
		groups = append(groups, g)
	}
	return groups, nil
}

// checkAnnotationSize returns g, which may be nil, or an invalid gang if the estimated total size
// of its placeholders exceeds MaxTotalAnnotationBytes.
func checkAnnotationSize(g *model.Gang, pod *corev1.Pod, source string) *model.Gang {
	if g == nil || g.WaitsForAllMembers {
		return g
	}
	const bytesPerContainer = 200 // approximate size of each copied container
	extraContainerCount := max(len(pod.Spec.Containers)+len(pod.Spec.InitContainers)-1, 0)
	size := len(pod.Annotations[wellknown.AppIDKey]) + len(pod.Annotations[wellknown.QueueKey])
	size += bytesPerContainer * extraContainerCount
	for _, value := range g.Annotations {
		size += len(value)
	}
	for _, secret := range pod.Spec.ImagePullSecrets {
		size += len(secret.Name)
	}
	if g.IsImplicit {
		constraints := corev1.PodSpec{
			NodeSelector:              pod.Spec.NodeSelector,
			Tolerations:               pod.Spec.Tolerations,
			Affinity:                  pod.Spec.Affinity,
			TopologySpreadConstraints: pod.Spec.TopologySpreadConstraints,
		}
		size += constraints.Size()
	}
	var memberCount int64
	for _, group := range g.Groups {
		memberCount += int64(group.MinMember)
	}
	if int64(size)*memberCount > MaxTotalAnnotationBytes {
		return newInvalidGang(
			g, "%s: %d bytes for each of %d members is over the limit of %d MiB in all; shorten it or split the gang",
			source, size, memberCount, MaxTotalAnnotationBytes>>20,
		)
	}
	return g
}

func parseTaskGroup(raw json.RawMessage) (g parsedTaskGroup, err error) {
	if err := decodeJSON(raw, &g.rawTaskGroup); err != nil {
		return g, err
	}
	strict := json.NewDecoder(bytes.NewReader(raw))
	strict.DisallowUnknownFields()
	g.unknownFieldErr = strict.Decode(&taskGroupJSON{})
	switch {
	case g.rawTaskGroup.Name == "":
		return g, errors.New(".name: is required")
	case g.rawTaskGroup.MinMember == nil:
		return g, errors.New(".minMember: is required")
	case g.rawTaskGroup.MinResource == nil:
		return g, errors.New(`.minResource: is required, as in {"cpu":"1","memory":"2Gi"}`)
	}
	g.Name = g.rawTaskGroup.Name
	if g.MinMember, err = parseMemberCount(trimQuotes(g.rawTaskGroup.MinMember), 0); err != nil {
		return g, fmt.Errorf(".minMember: %w", err)
	}
	g.resources = corev1.ResourceList{}
	for _, name := range slices.Sorted(maps.Keys(g.rawTaskGroup.MinResource)) {
		if err := g.addResource(name, trimQuotes(g.rawTaskGroup.MinResource[name])); err != nil {
			return g, fmt.Errorf(".minResource.%.80s: %w", name, err)
		}
	}
	g.Request = quantity.NormalizePodRequest(quantity.ToResourceList(g.resources))
	return g, nil
}

func parseMemberCount(text string, minCount int) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < minCount || n > MaxMembers {
		return 0, fmt.Errorf("%.40q is not a whole number from %d to %d", text, minCount, MaxMembers)
	}
	return n, nil
}

// addResource adds a resource to g.resources if a container could request it.
func (g *parsedTaskGroup) addResource(rawName, amount string) error {
	q, err := quantity.ParseQuantity(amount)
	if err != nil {
		return err
	}
	name := corev1.ResourceName(rawName)
	switch lower := corev1.ResourceName(strings.ToLower(rawName)); {
	case lower == corev1.ResourceCPU, lower == corev1.ResourceMemory, lower == corev1.ResourceEphemeralStorage:
		name = lower
	case strings.HasPrefix(rawName, corev1.ResourceHugePagesPrefix):
	case !strings.Contains(rawName, "/") || len(validation.IsQualifiedName(rawName)) > 0:
		return errors.New("is not a resource such as cpu, memory or nvidia.com/gpu")
	case q.MilliValue()%1000 != 0 && q.AsApproximateFloat64() < 1e15:
		return fmt.Errorf("%q is not a whole number", amount)
	}
	if _, repeated := g.resources[name]; repeated {
		return errors.New("is given twice")
	}
	g.resources[name] = q
	return nil
}

func trimQuotes(raw json.RawMessage) string { return strings.Trim(string(raw), `"`) }

func decodeJSON[T any](text []byte, target *T) error {
	err := json.Unmarshal(text, target)
	if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if typeErr.Field == "" {
			return fmt.Errorf(": found a JSON %s; write a list of objects with name, minMember and minResource", typeErr.Value)
		}
		return fmt.Errorf(".%s: cannot be a JSON %s", typeErr.Field, typeErr.Value)
	}
	if syntaxErr, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf(": is not JSON at byte %d: %w", syntaxErr.Offset, err)
	}
	if err != nil {
		return fmt.Errorf(": %w", err)
	}
	return nil
}
