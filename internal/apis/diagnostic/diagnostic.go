// Package diagnostic defines the errors and warnings that validation reports
// about a configuration or another input file. Their JSON form is part of
// /api/v1 and of the output of narwhal validate.
package diagnostic

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Severity determines whether a Diagnostic makes the input invalid.
type Severity string

// An SeverityError makes the input invalid, and a SeverityWarning does not.
const (
	SeverityError   Severity = "error"
	SeverityWarning Severity = "warning"
)

// Diagnostic is one error or warning, with its location and a suggested fix.
type Diagnostic struct {
	Severity Severity `json:"severity"`
	// ConfigMap and Key identify the ConfigMap entry. Both are empty for a standalone queue file.
	ConfigMap string `json:"configMap,omitempty"`
	Key       string `json:"key,omitempty"`
	// Line and Column are 1-based, or 0 if unknown.
	Line   int `json:"line,omitempty"`
	Column int `json:"column,omitempty"`
	// Path is the path of a field in the queue file, such as
	// partitions[default].queues[root].submitacl.
	Path         string `json:"path,omitempty"`
	Message      string `json:"message"`
	SuggestedFix string `json:"fix,omitempty"`
}

// String formats the location, Message and SuggestedFix on one line.
func (d Diagnostic) String() string {
	var line string
	if d.Line > 0 {
		line = fmt.Sprint("line ", d.Line)
	}
	return joinNonEmpty(": ", joinNonEmpty(", ", d.ConfigMap, d.Key, line), d.Path, joinNonEmpty("; ", d.Message, d.SuggestedFix))
}

// FormatWithLocation formats d as a compiler does, after location, which is normally
// file:line:column. The result does not include SuggestedFix.
func (d Diagnostic) FormatWithLocation(location string) string {
	return joinNonEmpty(": ", location, string(d.Severity), d.Key, d.Path, d.Message)
}

// joinNonEmpty is strings.Join without the empty parts.
func joinNonEmpty(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), separator)
}

// List is a sequence of diagnostics in display order.
type List []Diagnostic

// Errors returns the diagnostics whose Severity is SeverityError.
func (l List) Errors() List { return l.FilterBySeverity(SeverityError) }

// Warnings returns the diagnostics whose Severity is SeverityWarning.
func (l List) Warnings() List { return l.FilterBySeverity(SeverityWarning) }

// FilterBySeverity returns the diagnostics that have the given severity.
func (l List) FilterBySeverity(severity Severity) List {
	return slices.DeleteFunc(slices.Clone(l), func(d Diagnostic) bool { return d.Severity != severity })
}

// Err combines the result of Errors into one error, or returns nil if it is empty.
func (l List) Err() error {
	if errs := l.Errors(); len(errs) > 0 {
		return errors.New(errs.String())
	}
	return nil
}

// String formats the diagnostics on one line. The list is truncated after 20
// entries, because the result is used in Events and admission responses.
func (l List) String() string {
	const maxListed = 20
	var parts []string
	for _, d := range l[:min(len(l), maxListed)] {
		parts = append(parts, d.String())
	}
	if len(l) > maxListed {
		parts = append(parts, fmt.Sprintf("and %d more, which narwhal validate lists", len(l)-maxListed))
	}
	return strings.Join(parts, " | ")
}
