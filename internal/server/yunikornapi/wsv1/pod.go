package wsv1

import (
	"strconv"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Pod has the fields that Request, Allocation and ForeignAllocation share.
type Pod struct {
	UID      model.UID         `json:"allocationKey"`
	Tags     map[string]string `json:"allocationTags"`
	Resource resource.List     `json:"resource,omitempty"`
	Priority int32             `json:"priority,string"`
}

// ApplicationPod is a pod of an application.
type ApplicationPod struct {
	Pod
	App           string `json:"applicationId,omitempty"`
	TaskGroup     string `json:"taskGroupName,omitempty"`
	IsPlaceholder bool   `json:"placeholder,omitempty"`
	IsOriginator  bool   `json:"originator,omitempty"`
	RequestTime   int64  `json:"requestTime,omitempty"`
}

// Request is a pending pod.
type Request struct {
	ApplicationPod
	RequiredNode           string     `json:"requiredNodeId,omitempty"`
	Log                    []LogEntry `json:"allocationLog,omitempty"`
	WasSchedulingAttempted bool       `json:"schedulingAttempted,omitempty"`
	HasTriggeredPreemption bool       `json:"triggeredPreemption,omitempty"`
	HasTriggeredScaleUp    bool       `json:"triggeredScaleUp,omitempty"`
}

// LogEntry is the reason why a pod is pending.
type LogEntry struct {
	Message        string `json:"message"`
	LastOccurrence int64  `json:"lastOccurrence,omitempty"`
	Count          int32  `json:"count"`
}

// Allocation is a placed pod or placeholder.
type Allocation struct {
	ApplicationPod
	AllocationTime         int64  `json:"allocationTime,omitempty"`
	AllocationDelay        int64  `json:"allocationDelay,omitempty"`
	Node                   string `json:"nodeId,omitempty"`
	HasReplacedPlaceholder bool   `json:"placeholderUsed,omitempty"`
	IsPreempted            bool   `json:"preempted,omitempty"`
}

// ForeignAllocation is a pod that another scheduler has placed.
type ForeignAllocation struct {
	Pod
	AllocationTime int64  `json:"allocationTime,omitempty"`
	Node           string `json:"nodeId,omitempty"`
	IsPreemptible  bool   `json:"preemptable,omitempty"`
}

func newPod(pod *model.PodView) Pod {
	tags := make(map[string]string, len(pod.Labels)+4)
	tags["kubernetes.io/meta/namespace"] = pod.Namespace
	tags["kubernetes.io/meta/podName"] = pod.Name
	tags["creationTime"] = strconv.FormatInt(pod.CreatedAt.Unix(), 10)
	for key, value := range pod.Labels {
		tags["kubernetes.io/label/"+key] = value
	}
	return Pod{UID: pod.UID, Tags: tags, Resource: pod.Charge(), Priority: pod.Priority}
}

func newApplicationPod(pod *model.PodView) ApplicationPod {
	return ApplicationPod{
		Pod: newPod(pod), App: pod.App, TaskGroup: pod.TaskGroup,
		IsPlaceholder: pod.IsPlaceholder, IsOriginator: pod.IsOriginator, RequestTime: toUnixNanos(pod.CreatedAt),
	}
}

func newRequest(pod *model.PodView) Request {
	r := Request{ApplicationPod: newApplicationPod(pod), RequiredNode: pod.RequiredNode, HasTriggeredPreemption: pod.HasPreempted}
	if reason := pod.Reason; reason != nil {
		// An unschedulable pod is retried only after a relevant event, not in every cycle, so
		// Count is always 1.
		r.Log = []LogEntry{{Message: reason.String(), LastOccurrence: toUnixNanos(pod.ReasonSince), Count: 1}}
		r.WasSchedulingAttempted = reason.Limit == nil
		r.HasTriggeredScaleUp = reason.Cause == model.CauseUnschedulable
	}
	return r
}

func newAllocation(pod *model.PodView) Allocation {
	a := Allocation{
		ApplicationPod: newApplicationPod(pod), AllocationTime: toUnixNanos(pod.CreatedAt),
		Node: pod.AssignedNode, IsPreempted: pod.IsEvicted,
	}
	if !pod.PlaceholderCreatedAt.IsZero() {
		a.HasReplacedPlaceholder, a.RequestTime = true, toUnixNanos(pod.PlaceholderCreatedAt)
		a.AllocationDelay = a.AllocationTime - a.RequestTime
	}
	return a
}

func newForeignAllocation(pod *model.PodView) ForeignAllocation {
	f := ForeignAllocation{Pod: newPod(pod), AllocationTime: toUnixNanos(pod.CreatedAt), Node: pod.Node, IsPreemptible: !pod.IsStatic}
	f.Tags["foreign"] = "default"
	if pod.IsStatic {
		f.Tags["foreign"] = "static"
	}
	return f
}
