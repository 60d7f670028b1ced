package ingest_test

import (
	"slices"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/dispatcher"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

func TestRestartableAnnotationIsParsed(t *testing.T) {
	for annotations, expected := range map[string]struct {
		value        model.Restartability
		warningCount int
	}{
		"":                                  {model.RestartabilityUnset, 0},
		wellknown.Restartable + ": ''":      {model.RestartabilityUnset, 0},
		wellknown.Restartable + ": 'true'":  {model.Restartable, 0},
		wellknown.Restartable + ": 'False'": {model.NotRestartable, 0},
		wellknown.Restartable + ": 'no'":    {model.NotRestartable, 1},
	} {
		input, events := translatePod("metadata: {annotations: {"+annotations+"}}", fakeLookups{})
		expectEqual(t, annotations, input.Restartability, expected.value)
		expectEqual(t, annotations+" warnings", len(events), expected.warningCount)
	}
}

func TestLendersAreRecoveredFromBindingRecord(t *testing.T) {
	lenders := []model.LenderID{"first", "second"}
	pod := newPod("p", "metadata: {}")
	expectLenders := func(description string, expected []model.LenderID) {
		t.Helper()
		input, _ := ingest.NewTranslator(config.Settings{}, constraints.APIFeatures{}).TranslatePod(pod, nil, fakeLookups{})
		if !slices.Equal(input.RecordedLenders, expected) {
			t.Errorf("%s has the lenders %v, expected %v", description, input.RecordedLenders, expected)
		}
	}
	pod.Annotations = dispatcher.BuildBindAnnotations(model.BindPod{Lenders: lenders}, pod)
	expectLenders("an unbound pod", nil)
	pod.Spec.NodeName = "one"
	pod.Annotations[wellknown.Restartable] = "false"
	expectLenders("a bound pod with an edited annotation", lenders)
	resources := quantity.EncodeResources(&pod.Spec)
	pod.Annotations[wellknown.BindingAnnotation] = dispatcher.EncodeBindingAnnotation(pod, model.Attribution{}, resources)
	expectLenders("a pod with a rewritten record", lenders)
}
