package config

import (
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// BuildEngineOptions returns the engine options that are derived from c.Settings. The caller sets
// the remaining options.
func (c *Config) BuildEngineOptions() model.Options {
	var options model.Options
	if patterns := c.Settings.Service.AcceleratorPatterns; !patterns.IsEmpty() {
		// Only an extended resource, whose name has a domain prefix, can be an accelerator.
		options.IsAccelerator = func(name resource.Name) bool {
			return strings.Contains(string(name), "/") && patterns.Match(string(name))
		}
	}
	return options
}
