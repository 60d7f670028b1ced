// Package config parses and validates Narwhal's settings and queue file. It returns the parsed
// value and diagnostics with source positions. The scheduler, the webhook and narwhal validate all
// use it, so they accept the same input.
//
// Start reading at Load for the ConfigMaps, ParseQueues for the queue file, and ValidateFile for
// manifests and Helm values. The table of settings is in keys.go.
package config

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

// The names of the ConfigMaps in the install namespace. A key in OverridesConfigMapName takes precedence
// over the same key in DefaultsConfigMapName.
const (
	DefaultsConfigMapName  = "yunikorn-defaults"
	OverridesConfigMapName = "yunikorn-configs"
)

// LastGoodConfigMapName is the name of the ConfigMap in which the leader saves the active queue
// file.
const LastGoodConfigMapName = "narwhal-last-good-queues"

const queueKeySuffix = ".yaml"

// Config is the parsed result of merging both ConfigMaps. It is immutable.
type Config struct {
	Settings Settings
	// Queues is nil when the queue entry is invalid.
	Queues *Queues
	// NonQueueEntries contains every stored entry whose key does not end in .yaml.
	NonQueueEntries map[string]string
	Diagnostics     diagnostic.List

	activeEntries configEntries
	queueEntry    configEntry // the entry that Queues was parsed from
	// isQueueFileMissing describes the stored ConfigMaps, not Queues, so WithQueuesFrom preserves it.
	isQueueFileMissing bool
}

// Load merges and parses the ConfigMaps, either of which may be nil. An invalid setting takes its
// default value and adds an error to Diagnostics.
func Load(defaults, overrides *corev1.ConfigMap) *Config {
	loadMutex.Lock()
	defer loadMutex.Unlock()
	m := mergeConfigMaps(defaults, overrides)
	return m.buildConfig(m.entries)
}

// Reload is like Load, for a process in the given role whose active configuration is c. Settings
// that require a restart keep their values from c; restartRequiredKeys lists those whose stored
// value differs.
func (c *Config) Reload(defaults, overrides *corev1.ConfigMap, role Role) (next *Config, restartRequiredKeys []string) {
	loadMutex.Lock()
	defer loadMutex.Unlock()
	m := mergeConfigMaps(defaults, overrides)
	activeEntries := maps.Clone(m.entries)
	for _, k := range new(Settings).bindKeys() {
		old, wasSet := c.activeEntries.lookupSetting(k.name)
		stored, isSet := activeEntries.lookupSetting(k.name)
		isUnchanged := wasSet == isSet && old.text == stored.text
		if k.hotReloadRoles&role != 0 || isUnchanged {
			continue
		}
		restartRequiredKeys = append(restartRequiredKeys, k.name)
		delete(activeEntries, k.name)
		delete(activeEntries, keyAliases[k.name])
		if wasSet {
			activeEntries[k.name] = old
		}
	}
	next = m.buildConfig(activeEntries)
	if len(restartRequiredKeys) > 0 {
		// Report diagnostics for the stored values, which are the ones that an administrator can
		// fix.
		_, activeDiagnostics := readSettings(activeEntries)
		_, storedDiagnostics := readSettings(m.entries)
		isStale := func(d diagnostic.Diagnostic) bool { return slices.Contains(activeDiagnostics, d) }
		next.Diagnostics = append(slices.DeleteFunc(next.Diagnostics, isStale), storedDiagnostics...)
	}
	return next, restartRequiredKeys
}

// Equal reports whether c and other were loaded from the same values.
func (c *Config) Equal(other *Config) bool {
	hasSameQueues := (c.Queues == nil) == (other.Queues == nil) &&
		(c.Queues == nil || c.Queues.Checksum == other.Queues.Checksum)
	return hasSameQueues && c.isQueueFileMissing == other.isQueueFileMissing &&
		maps.Equal(c.NonQueueEntries, other.NonQueueEntries) && slices.Equal(c.Diagnostics, other.Diagnostics)
}

// QueueKey returns the ConfigMap key of the queue file, by default queues.yaml.
func (c *Config) QueueKey() string { return c.Settings.Service.PolicyGroup + queueKeySuffix }

// QueueDiagnostics returns the diagnostics of the queue entry. If that entry is missing, it
// returns those of queue files that are stored under other keys.
func (c *Config) QueueDiagnostics() diagnostic.List {
	return slices.DeleteFunc(slices.Clone(c.Diagnostics), func(d diagnostic.Diagnostic) bool {
		suffix, ok := strings.CutPrefix(d.Key, c.QueueKey())
		isQueueEntry := ok && (suffix == "" || strings.EqualFold(suffix, gzipSuffix))
		return !isQueueEntry && !isOnlyQueueFileIgnored(d)
	})
}

// IsQueueFileRejected reports whether the queue entry is invalid, or the only queue file is stored
// under the wrong key. A scheduler then keeps its current queues.
func (c *Config) IsQueueFileRejected() bool {
	return c.Queues == nil || slices.ContainsFunc(c.Diagnostics, isOnlyQueueFileIgnored)
}

// IsQueueFileMissing reports whether neither ConfigMap has the queue entry. A scheduler then keeps its
// current queues, which initially are the built-in queues.
func (c *Config) IsQueueFileMissing() bool { return c.isQueueFileMissing }

// UsesBuiltInQueues reports whether the queue entry is missing or has no content.
func (c *Config) UsesBuiltInQueues() bool { return c.Queues != nil && c.Queues.isBuiltIn }

// WithQueuesFrom returns a copy of c with the queues of other. If the queue file of c is missing
// and other has one, it adds an error diagnostic about the missing file.
func (c *Config) WithQueuesFrom(other *Config) *Config {
	combined := *c
	if c.isQueueFileMissing && !c.IsQueueFileRejected() && !other.UsesBuiltInQueues() {
		combined.Diagnostics = append(slices.Clip(c.Diagnostics), c.newMissingQueuesDiagnostic(diagnostic.SeverityError))
	}
	combined.Queues, combined.queueEntry = other.Queues, other.queueEntry
	return &combined
}

// QueueFileConfigMap returns a ConfigMap from which Load parses the same Queues. It contains the
// entry exactly as stored, compressed or not, so it is within the ConfigMap size limit.
func (c *Config) QueueFileConfigMap() *corev1.ConfigMap {
	const key = defaultPolicyGroup + queueKeySuffix
	if compressed := c.queueEntry.compressedData; compressed != nil {
		return &corev1.ConfigMap{BinaryData: map[string][]byte{key + gzipSuffix: compressed}}
	}
	return &corev1.ConfigMap{Data: map[string]string{key: c.queueEntry.text}}
}

func (m mergedConfigMaps) buildConfig(activeEntries configEntries) *Config {
	settings, diagnostics := readSettings(activeEntries)
	c := &Config{
		Settings:        settings,
		NonQueueEntries: map[string]string{},
		Diagnostics:     slices.Concat(m.diagnostics, diagnostics),
		activeEntries:   activeEntries,
	}
	for key, e := range m.entries {
		if !strings.HasSuffix(key, queueKeySuffix) {
			c.NonQueueEntries[key] = e.text
		}
	}
	if _, corrupt := m.corruptEntries[c.QueueKey()]; corrupt {
		return c
	}
	e, isStored := m.entries[c.QueueKey()]
	c.queueEntry, c.isQueueFileMissing = e, !isStored
	c.reportMisplacedQueueFiles(m)
	c.Queues, diagnostics = parseQueues([]byte(e.text))
	for _, d := range diagnostics {
		d.ConfigMap, d.Key = e.configMapName, e.key
		c.Diagnostics = append(c.Diagnostics, d)
	}
	return c
}

// QueueText returns the text that Queues was parsed from.
func (c *Config) QueueText() string {
	if c.UsesBuiltInQueues() {
		return strings.TrimPrefix(builtInQueues, "\n")
	}
	return string(DecodeToUTF8([]byte(c.queueEntry.text)))
}
