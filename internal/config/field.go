package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

// fieldLocation is the source position of a value in a Document. Locations form a tree with the
// same shape as the Document, so that each diagnostic has a line, a column and a path.
type fieldLocation struct {
	parent       *fieldLocation
	name         string // a map key, or a list item's name or index
	isListItem   bool
	line, column int
	children     []*fieldLocation
	// hasTypeError is set once a type error has been reported for the value. It suppresses further
	// diagnostics, which would only be consequences of that error.
	hasTypeError bool
}

// child returns the location of the key name. If the file lacks that key, the result has the line
// and column of f.
func (f *fieldLocation) child(name string) *fieldLocation {
	for _, child := range f.children {
		if child.name == name {
			return child
		}
	}
	return &fieldLocation{parent: f, name: name, line: f.line, column: f.column, hasTypeError: f.hasTypeError}
}

func (f *fieldLocation) hasChild(name string) bool {
	return slices.ContainsFunc(f.children, func(child *fieldLocation) bool { return child.name == name })
}

func (f *fieldLocation) path() string {
	var steps []string
	for ; f.parent != nil; f = f.parent {
		name := f.name
		if quoted := quoteTruncated(name); name == "" || quoted != `"`+name+`"` {
			name = quoted
		}
		if f.isListItem {
			steps = append(steps, "["+name+"]")
		} else {
			steps = append(steps, "."+name)
		}
	}
	slices.Reverse(steps)
	if len(steps) > 2*maxPathSegmentsPerEnd {
		steps = slices.Replace(steps, maxPathSegmentsPerEnd, len(steps)-maxPathSegmentsPerEnd, "..")
	}
	return strings.TrimPrefix(strings.Join(steps, ""), ".")
}

// maxPathSegmentsPerEnd is the number of segments kept at each end of a truncated path.
const maxPathSegmentsPerEnd = 16

// maxDiagnostics is the maximum number of diagnostics of each severity that are listed for a file.
const maxDiagnostics = 1000

// diagnosticCollector collects the errors and warnings for a YAML document.
type diagnosticCollector struct {
	locatedErrors   []locatedError
	countBySeverity map[diagnostic.Severity]int
}

type locatedError struct {
	severity diagnostic.Severity
	location *fieldLocation
	*valueError
}

// addDiagnostic records valueErr at location. It does nothing if valueErr is nil or location has a type
// error.
func (dc *diagnosticCollector) addDiagnostic(severity diagnostic.Severity, location *fieldLocation, valueErr *valueError) {
	if valueErr == nil || location.hasTypeError {
		return
	}
	if dc.countBySeverity == nil {
		dc.countBySeverity = map[diagnostic.Severity]int{}
	}
	dc.countBySeverity[severity]++
	if dc.countBySeverity[severity] <= maxDiagnostics {
		dc.locatedErrors = append(dc.locatedErrors, locatedError{severity, location, valueErr})
	}
}

func (dc *diagnosticCollector) addErrorf(location *fieldLocation, fix, format string, args ...any) {
	dc.addDiagnostic(diagnostic.SeverityError, location, valueErrorf(fix, format, args...))
}

func (dc *diagnosticCollector) addWarningf(location *fieldLocation, fix, format string, args ...any) {
	dc.addDiagnostic(diagnostic.SeverityWarning, location, valueErrorf(fix, format, args...))
}

func (dc *diagnosticCollector) sortedDiagnostics() diagnostic.List {
	var ds diagnostic.List
	for _, f := range dc.locatedErrors {
		ds = append(ds, diagnostic.Diagnostic{
			Severity:     f.severity,
			Line:         f.location.line,
			Column:       f.location.column,
			Path:         f.location.path(),
			Message:      f.message,
			SuggestedFix: f.fix,
		})
	}
	sortDiagnosticsByLine(ds)
	for _, severity := range []diagnostic.Severity{diagnostic.SeverityError, diagnostic.SeverityWarning} {
		if omittedCount := dc.countBySeverity[severity] - maxDiagnostics; omittedCount > 0 {
			ds = append(ds, diagnostic.Diagnostic{
				Severity:     severity,
				Line:         ds[len(ds)-1].Line,
				Message:      fmt.Sprintf("%d more %ss are not listed", omittedCount, severity),
				SuggestedFix: "correct these and check again",
			})
		}
	}
	return ds
}

func sortDiagnosticsByLine(ds diagnostic.List) {
	slices.SortStableFunc(ds, func(a, b diagnostic.Diagnostic) int { return cmp.Compare(a.Line, b.Line) })
}
