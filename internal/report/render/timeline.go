package render

import (
	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// NewSpans converts the first maxCount elements of all to their API type. Total counts all of
// them.
func NewSpans(all []model.TimelineSpan, maxCount int) apiv1.Spans {
	spans := apiv1.Spans{TotalCount: len(all)}
	for _, s := range all[:min(len(all), maxCount)] {
		spans.Items = append(spans.Items, apiv1.Span{
			Application: s.App, Queue: s.Queue, PodCount: s.PodCount, Request: s.Charge, StartTime: s.StartTime, EndTime: s.EndTime,
			Basis: s.Basis,
		})
	}
	return spans
}
