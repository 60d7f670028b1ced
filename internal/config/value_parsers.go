package config

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

func parseString(text string) (string, *valueError) { return text, nil }

func parseBool(text string) (bool, *valueError) {
	b, err := strconv.ParseBool(text)
	if err != nil {
		return false, valueErrorf(`write "true" or "false"`, "%s is not a boolean", quoteTruncated(text))
	}
	return b, nil
}

func parseIntInRange(text string, minValue, maxValue int64) (int64, *valueError) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < minValue || n > maxValue {
		return 0, valueErrorf(fmt.Sprintf("write a whole number from %d to %d", minValue, maxValue),
			"%s is not a valid number", quoteTruncated(text))
	}
	return n, nil
}

func parseInt64(text string) (int64, *valueError) {
	return parseIntInRange(text, math.MinInt64, math.MaxInt64)
}

func parseInt32(text string) (int, *valueError) {
	n, valueErr := parseIntInRange(text, math.MinInt32, math.MaxInt32)
	return int(n), valueErr
}

func parseTimeoutSeconds(text string) (int32, *valueError) {
	n, valueErr := parseIntInRange(text, 1, 30)
	return int32(n), valueErr
}

func parseUint(text string) (uint64, *valueError) {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, valueErrorf("write a whole number, 0 or more", "%s is not a valid number", quoteTruncated(text))
	}
	return n, nil
}

func parseDuration(text string) (time.Duration, *valueError) {
	d, err := time.ParseDuration(text)
	if err == nil {
		return d, nil
	}
	fix := "write a number and a unit, such as 500ms, 30s or 1h30m"
	if _, err := strconv.ParseUint(text, 10, 32); err == nil {
		fix = formatSuggestion(text + "s")
	}
	return 0, valueErrorf(fix, "%s is not a duration", quoteTruncated(text))
}

func parseNonNegativeDuration(text string) (time.Duration, *valueError) {
	d, valueErr := parseDuration(text)
	if d < 0 {
		return 0, valueErrorf("write a duration of 0s or more", "%s is negative", quoteTruncated(text))
	}
	return d, valueErr
}

// parseLogLevel parses a log level from its name or number, where debug is -1. Numbers are clamped to
// the valid range.
func parseLogLevel(text string) (slog.Level, *valueError) {
	names := []string{"debug", "info", "warn", "error", "dpanic", "panic", "fatal"}
	const step = slog.LevelWarn - slog.LevelInfo
	if i := slices.Index(names, strings.ToLower(text)); i >= 0 {
		return slog.Level(i-1) * step, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, valueErrorf(suggestChoice(text, names...), "%s is not a log level", quoteTruncated(text))
	}
	return slog.Level(min(max(n, -1), len(names)-2)) * step, nil
}

func parseFailurePolicy(text string) (admissionv1.FailurePolicyType, *valueError) {
	policy := admissionv1.FailurePolicyType(text)
	if policy != admissionv1.Ignore && policy != admissionv1.Fail {
		return "", valueErrorf(suggestChoice(text, "Ignore", "Fail"), "%s is not a failure policy", quoteTruncated(text))
	}
	return policy, nil
}

// parseSelector parses a label selector. It does not use metav1.ParseToLabelSelector, which drops
// one of two equality requirements on the same key and so can widen the webhook's scope.
func parseSelector(text string) (*metav1.LabelSelector, *valueError) {
	const fix = `write it as for kubectl -l, such as "team=ml" or "env in (dev,test),!legacy"`
	if len(text) > maxValueLength {
		return nil, valueErrorf("select by a label that the objects share", "the selector is longer than %d KiB", maxValueLength>>10)
	}
	requirements, err := labels.ParseToRequirements(text)
	if err != nil {
		return nil, valueErrorf(fix,
			"%s is not a label selector: %.200s",
			quoteTruncated(text), strings.Join(strings.Fields(err.Error()), " "))
	}
	operators := map[selection.Operator]metav1.LabelSelectorOperator{
		selection.Equals: metav1.LabelSelectorOpIn, selection.DoubleEquals: metav1.LabelSelectorOpIn, selection.In: metav1.LabelSelectorOpIn,
		selection.NotEquals: metav1.LabelSelectorOpNotIn, selection.NotIn: metav1.LabelSelectorOpNotIn,
		selection.Exists: metav1.LabelSelectorOpExists, selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
	}
	selector := &metav1.LabelSelector{}
	for _, r := range requirements {
		operator, ok := operators[r.Operator()]
		if !ok {
			return nil, valueErrorf(fix, "a webhook cannot select with < or >, as in %s", quoteTruncated(r.String()))
		}
		values := slices.Sorted(slices.Values(r.ValuesUnsorted()))
		_, hasLabel := selector.MatchLabels[r.Key()]
		if operator == metav1.LabelSelectorOpIn && r.Operator() != selection.In && !hasLabel {
			metav1.AddLabelToSelector(selector, r.Key(), values[0])
			continue
		}
		selector.MatchExpressions = append(selector.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: r.Key(), Operator: operator, Values: values})
	}
	return selector, nil
}
