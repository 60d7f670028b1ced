package ingest_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
)

func TestBoundPodKeepsBackfillTimeLimit(t *testing.T) {
	const maxRunTimeKey, backfillKey, bound = wellknown.MaxRunTimeAnnotation + ": ", wellknown.BackfillTimeLimitAnnotation + ": ", "}}\nspec: {nodeName: one}"
	for pod, expected := range map[string]time.Duration{
		maxRunTimeKey + "1h30m}}":                                           90 * time.Minute,
		maxRunTimeKey + "2000000h}}":                                        wellknown.RunTimeUpperBound,
		maxRunTimeKey + "1h, " + backfillKey + "10m" + bound:                10 * time.Minute,
		maxRunTimeKey + "5m, " + backfillKey + "10m" + bound:                5 * time.Minute,
		maxRunTimeKey + "soon, " + backfillKey + "10m" + bound:              10 * time.Minute,
		maxRunTimeKey + "1h, " + backfillKey + "''" + bound:                 time.Hour,
		backfillKey + "10m" + bound:                                         10 * time.Minute,
		backfillKey + "10m}}":                                               0,
		maxRunTimeKey + "1h}}\nspec: {nodeName: one, schedulerName: other}": 0,
	} {
		input, _ := translatePod("metadata: {annotations: {"+pod, fakeLookups{})
		expectEqual(t, pod, input.MaxRunTime, expected)
		expectEqual(t, pod+" has a backfill limit", input.HasBackfillTimeLimit, expected == 10*time.Minute)
	}
}

func TestInvalidRunTimeLimitIsIgnoredWithWarning(t *testing.T) {
	for _, value := range []string{"", "90", "2d", "0s", "-5m", "9999999999h"} {
		annotated := "metadata: {annotations: {" + wellknown.MaxRunTimeAnnotation + ": '" + value + "'}}\n"
		input, events := translatePod(annotated, fakeLookups{})
		if input.MaxRunTime != 0 || len(events) != 1 || !events[0].IsWarning ||
			!strings.Contains(events[0].Message, `"`+value+`" is not a duration`) {
			t.Errorf("%q: the limit is %s, with %+v", value, input.MaxRunTime, events)
		}
		running, _ := translatePod("spec: {nodeName: one}", fakeLookups{})
		translator := ingest.NewTranslator(config.Settings{}, constraints.APIFeatures{})
		_, events = translator.TranslatePod(newPod("p", annotated+"spec: {nodeName: one}"), running, fakeLookups{})
		expectEqual(t, "warnings for a running pod", len(events), 1)
	}
}

func TestBindTimeDeadlineAndGracePeriodAreTranslated(t *testing.T) {
	const created = "metadata: {creationTimestamp: '2026-01-01T00:00:10Z'}\n"
	const scheduled = "\nstatus: {conditions: [{type: PodScheduled, status: 'True', lastTransitionTime: '2026-01-01T00:00:40Z'}]}"
	type times struct {
		boundAt               int
		deadline, gracePeriod time.Duration
	}
	for pod, expected := range map[string]times{
		"spec: {terminationGracePeriodSeconds: 0}":                                           {},
		"spec: {nodeName: one}":                                                              {10, 0, 30 * time.Second},
		"spec: {nodeName: one, activeDeadlineSeconds: 60}" + scheduled:                       {41, time.Minute, 30 * time.Second},
		"spec: {nodeName: one, activeDeadlineSeconds: 60, schedulerName: other}" + scheduled: {41, time.Minute, 30 * time.Second},
	} {
		input, _ := translatePod(created+pod, fakeLookups{})
		expectEqual(t, pod, times{input.BoundAt.Second(), input.ActiveDeadline, input.GracePeriod}, expected)
	}
	pod := newPod("p", "")
	pod.Spec.TerminationGracePeriodSeconds = new(int64(math.MaxInt64))
	input, _ := ingest.NewTranslator(config.Settings{}, constraints.APIFeatures{}).TranslatePod(pod, nil, fakeLookups{})
	expectEqual(t, "the longest grace period", input.GracePeriod, wellknown.RunTimeUpperBound)
}

func TestRunsOfSameWorkloadShareSeriesName(t *testing.T) {
	job := func(name string) string {
		return "ownerReferences: [{kind: Job, controller: true, name: " + name + "}]"
	}
	for metadata, expected := range map[string]string{
		job("nightly-etl-29384756"): "ns/nightly-etl",
		job("train-x7k2p"):          "ns/train",
		job("train-bcdfg"):          "ns/train",
		job("train-2026-01-01"):     "ns/train",
		job("train7"):               "ns/train",
		job("resnet50-train"):       "ns/resnet50-train",
		"generateName: sweep-":      "ns/sweep",
		"":                          "ns/p",
	} {
		input, _ := translatePod("metadata: {"+metadata+"}", fakeLookups{})
		expectEqual(t, metadata, input.RecurrenceKey, expected)
	}
}
