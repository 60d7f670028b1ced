package scenario

import (
	"cmp"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/input"
)

// DefaultSetup returns the configuration of a cluster without Narwhal's ConfigMaps.
func DefaultSetup() Setup { return Setup{Name: "default configuration", Config: config.Load(nil, nil)} }

// ReadSetup parses text as a queue file, manifests or Helm values. If the diagnostics contain an
// error, the Setup must not be used.
func ReadSetup(name string, text []byte) (Setup, diagnostic.List) {
	file := input.ParseFile(text)
	if len(file.Diagnostics.Errors()) == 0 && !file.HasConfig() {
		file.Diagnostics = diagnostic.List{
			{
				Severity: diagnostic.SeverityError,
				Message:  "there is no ConfigMap named " + config.OverridesConfigMapName + " or " + config.DefaultsConfigMapName,
			},
		}
	}
	for i := range file.Diagnostics {
		d := &file.Diagnostics[i]
		d.Line, d.Message = max(d.Line, 1), escapeNonPrintable(d.Message)
		d.SuggestedFix = cmp.Or(d.SuggestedFix, "give a queue file, ConfigMap manifests or Helm values")
	}
	return Setup{Name: name, Config: file.MergeConfig(nil, nil), Namespaces: file.Namespaces}, file.Diagnostics
}
