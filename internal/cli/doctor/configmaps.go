package doctor

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/configwatch"
)

func (c *checker) checkConfigMaps(ctx context.Context) {
	configMaps := c.client.CoreV1().ConfigMaps(c.namespace)
	defaults := newFetchResult(configMaps.Get(ctx, config.DefaultsConfigMapName, metav1.GetOptions{}))
	overrides := newFetchResult(configMaps.Get(ctx, config.OverridesConfigMapName, metav1.GetOptions{}))
	// Validation requires both ConfigMaps, because one overrides the other.
	readErr := cmp.Or(defaults.err, overrides.err)
	if readErr == nil {
		c.config = config.Load(defaults.object, overrides.object)
	}
	checkConfigMap := func(name string, isMissing bool) {
		rec := c.newRecorder("config", c.formatObjectName("ConfigMap", name))
		if readErr != nil {
			rec.reportSkipped("%v", readErr)
			return
		}
		diagnostics := slices.DeleteFunc(slices.Clone(c.config.Diagnostics),
			func(d diagnostic.Diagnostic) bool { return d.ConfigMap != name })
		for _, d := range diagnostics {
			status, fix := StatusWarning, cmp.Or(d.SuggestedFix, "correct the entry")
			if d.Severity == diagnostic.SeverityError {
				status = StatusFailed
			}
			d.ConfigMap, d.SuggestedFix = "", ""
			rec.addResult(status, fix, "%s", d)
		}
		switch {
		case isMissing:
			rec.reportOK("absent, which is allowed")
		case len(diagnostics) == 0:
			rec.reportOK("valid")
		}
	}
	checkConfigMap(config.DefaultsConfigMapName, defaults.isMissing())
	checkConfigMap(config.OverridesConfigMapName, overrides.isMissing())
	if readErr == nil && (c.config.IsQueueFileRejected() || c.config.IsQueueFileMissing()) {
		c.checkLastGoodConfig(ctx, defaults.object, overrides.object)
	}
}

// checkLastGoodConfig reports which queues the scheduler uses while the stored queue file is
// rejected or missing.
func (c *checker) checkLastGoodConfig(ctx context.Context, defaults, overrides *corev1.ConfigMap) {
	const fix = "correct or restore the stored queue file; the ConfigMap " + configwatch.LastGoodConfigMapName + " has the last good one"
	rec := c.newRecorder("config", c.formatObjectName("ConfigMap", configwatch.LastGoodConfigMapName))
	saved := newFetchResult(c.client.CoreV1().ConfigMaps(c.namespace).Get(ctx, configwatch.LastGoodConfigMapName, metav1.GetOptions{}))
	switch lastGood := configwatch.ReadLastGoodConfig(saved.object, defaults, overrides); {
	case saved.err != nil:
		rec.reportSkipped("%v", saved.err)
	case !c.config.IsQueueFileRejected() && (lastGood == nil || lastGood.UsesBuiltInQueues()): // the install has no queue file to restore
	case lastGood != nil:
		rec.reportWarning(fix,
			"the scheduler runs, and would start, on the last good queue file, which is saved here (checksum %s)", lastGood.Queues.Checksum)
	case c.config.Queues != nil:
		rec.reportWarning(fix, "no good queue file is saved, so the scheduler would start with open, unlimited queues")
	default:
		rec.reportFailure(fix, "no good queue file is saved, so the scheduler cannot start")
	}
}

// admissionSettings returns the configured admission settings, or the defaults if the ConfigMaps
// could not be read.
func (c *checker) admissionSettings() *config.AdmissionSettings {
	if c.config == nil {
		return &config.Load(nil, nil).Settings.Admission
	}
	return &c.config.Settings.Admission
}
