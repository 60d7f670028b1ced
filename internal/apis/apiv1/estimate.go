package apiv1

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Estimate is the expected start time of a pending pod or gang.
type Estimate struct {
	StartTime     time.Time           `json:"start,omitzero" doc:"Absent if it is unknown."`
	Basis         model.EstimateBasis `json:"basis" doc:"What it rests on: limits, history or unknown."`
	Message       string              `json:"message" doc:"The basis, for people."`
	UnboundedPods []PodRef            `json:"endless,omitempty" doc:"Some of the pods that make it unknown, since no end is expected of them."`
}

// RunLimit is a pod's run time limit.
type RunLimit struct {
	Seconds  float64   `json:"seconds"`
	Source   string    `json:"source" doc:"What sets it."`
	Deadline time.Time `json:"ends,omitzero" doc:"When it runs out; absent until the pod has a node."`
}

// Timeline lists the running and the pending pods of a queue's subtree, with their expected start
// and end times.
type Timeline struct {
	Time          time.Time `json:"time"`
	Queue         string    `json:"queue"`
	RunningSpans  Spans     `json:"running" doc:"By their end, with unknown ones last."`
	UpcomingSpans Spans     `json:"next" doc:"By their start, with unknown ones last."`
}

// Spans is a truncated list of a Timeline's running or pending spans. Total is the length before
// truncation.
type Spans struct {
	Items      []Span `json:"items,omitempty"`
	TotalCount int    `json:"total"`
}

// Span is a group of pods of one application that start and end at about the same time.
type Span struct {
	Application string              `json:"application"`
	Queue       string              `json:"queue"`
	PodCount    int                 `json:"pods"`
	Request     resource.List       `json:"request,omitempty" doc:"Of all of them."`
	StartTime   time.Time           `json:"start,omitzero" doc:"Absent if it is unknown."`
	EndTime     time.Time           `json:"end,omitzero" doc:"Absent if it is unknown."`
	Basis       model.EstimateBasis `json:"basis" doc:"What the end of running pods rests on, or the start of waiting ones: limits, history or unknown."`
}
