package config

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

// Report is the result of validating a file. Its JSON encoding is the output of narwhal validate
// -o json.
type Report struct {
	FileName     string          `json:"file"`
	Kind         FileKind        `json:"kind"`
	IsValid      bool            `json:"valid"`
	ErrorCount   int             `json:"errors"`
	WarningCount int             `json:"warnings"`
	Diagnostics  diagnostic.List `json:"diagnostics"`
	// RenderedConfigMap is the ConfigMap that the chart renders from the file's Helm values, or nil if it
	// has none.
	RenderedConfigMap *corev1.ConfigMap `json:"-"`
	// IsUnreadable is true if manifests or Helm values have a YAML syntax error or exceed the
	// limits on alias expansion. Such text must not be passed to a parser without those limits.
	IsUnreadable bool `json:"-"`
}

// Err returns nil for a valid file, and otherwise an error with the number of errors and warnings.
func (r *Report) Err() error {
	switch {
	case r.IsValid:
		return nil
	case r.ErrorCount == 0:
		return fmt.Errorf("%s fails the strict check: %s", r.FileName, formatCount(r.WarningCount, "warning"))
	}
	return fmt.Errorf("%s is invalid: %s, %s", r.FileName, formatCount(r.ErrorCount, "error"), formatCount(r.WarningCount, "warning"))
}

// WriteText writes each diagnostic in the file:line:column format that editors recognise, followed
// by a summary line if the file is valid.
func (r *Report) WriteText(out io.Writer) error {
	var text strings.Builder
	for _, d := range r.Diagnostics {
		location := fmt.Sprintf("%s:%d:%d", r.FileName, d.Line, max(d.Column, 1))
		fmt.Fprintf(&text, "%s\n    fix: %s\n", d.FormatWithLocation(location), d.SuggestedFix)
	}
	if r.IsValid {
		fmt.Fprintf(&text, "%s is valid: %s\n", r.FileName, formatCount(r.WarningCount, "warning"))
	}
	_, err := io.WriteString(out, text.String())
	return err
}

// WriteJSON writes the report as one indented JSON object.
func (r *Report) WriteJSON(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

func formatCount(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
