package scheduler

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/configwatch"
	"github.com/narwhal-scheduler/narwhal/internal/logging"
)

// configReloader passes configuration changes from the ConfigMaps to the engine. latest is the
// most recently loaded configuration, and active is the one that the engine uses. In both, Queues
// is the last valid queue file.
type configReloader struct {
	watcher                    *configwatch.Watcher
	lastGoodStore              *configwatch.LastGoodConfigStore
	logRegistry                *logging.Registry
	latestConfig, activeConfig atomic.Pointer[config.Config]
	changeSignal               chan struct{}
	lastRejection              string // the queue file errors that were last reported

	mu sync.Mutex
	// savedVersion is the value of lastGoodStore.Version when latest.Queues was last loaded.
	savedVersion string
}

// watchConfigs starts watching the ConfigMaps and loads the initial configuration. If the stored
// queue file is rejected or missing, it falls back to the saved last good copy.
func watchConfigs(ctx context.Context, client kubernetes.Interface, opts Options) (*configReloader, error) {
	c := &configReloader{logRegistry: opts.LogRegistry, changeSignal: make(chan struct{}, 1)}
	log := opts.LogRegistry.NewLogger("core.config")
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	c.watcher, err = configwatch.StartWatcher(ctx, client, opts.Namespace, configwatch.SchedulerRole, log, func(*config.Config) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.latestConfig.Load() == nil { // watchConfigs has returned an error
			return
		}
		c.updateLatestConfig()
		select {
		case c.changeSignal <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return nil, err
	}
	if c.lastGoodStore, err = c.watcher.WatchLastGoodConfig(ctx, client, opts.Namespace); err != nil {
		return nil, err
	}
	initial := c.watcher.CurrentConfig()
	c.savedVersion = c.lastGoodStore.ResourceVersion()
	if needsLastGoodConfig(initial) {
		if saved := c.lastGoodStore.ReadConfig(); saved != nil && (initial.IsQueueFileRejected() || !saved.UsesBuiltInQueues()) {
			initial = initial.WithQueuesFrom(saved)
			log.Warn("Starting on the last good queue file, since the stored one is refused or missing",
				"configMap", configwatch.LastGoodConfigMapName, "checksum", saved.Queues.Checksum)
		}
	}
	if initial.Queues == nil {
		return nil, fmt.Errorf("cannot start with an invalid queue file, since no good one has been saved: %s",
			initial.QueueDiagnostics().Errors())
	}
	opts.LogRegistry.SetLevels(initial.Settings.Log)
	c.latestConfig.Store(initial)
	c.activeConfig.Store(initial)
	return c, nil
}

func needsLastGoodConfig(stored *config.Config) bool {
	return stored.IsQueueFileRejected() || stored.IsQueueFileMissing()
}

// usesLastGoodConfig reports whether an earlier queue file is active because the stored one is rejected
// or missing.
func (c *configReloader) usesLastGoodConfig() bool {
	return c.watcher.IsQueueFileRejected() || c.watcher.IsQueueFileMissing() && !c.activeConfig.Load().UsesBuiltInQueues()
}

// updateLatestConfig sets c.latestConfig to the watcher's current configuration. It keeps the previous queues
// if the stored queue file is rejected or missing. The caller must hold c.mu.
func (c *configReloader) updateLatestConfig() {
	next, last := c.watcher.CurrentConfig(), c.latestConfig.Load()
	if needsLastGoodConfig(next) {
		next = next.WithQueuesFrom(last)
	} else {
		c.savedVersion = c.lastGoodStore.ResourceVersion()
	}
	c.logRegistry.SetLevels(next.Settings.Log)
	c.latestConfig.Store(next)
}

// syncConfigForLeadership sets c.latestConfig to the queues that a newly started process would load,
// regardless of the changes that this process missed or ignored as a standby.
func (c *configReloader) syncConfigForLeadership() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watcher.ApplyDeferredChanges()
	c.updateLatestConfig()
	if stored := c.watcher.CurrentConfig(); needsLastGoodConfig(stored) && c.lastGoodStore.ResourceVersion() != c.savedVersion {
		if saved := c.lastGoodStore.ReadConfig(); saved != nil {
			c.latestConfig.Store(stored.WithQueuesFrom(saved))
		}
	}
}

// runConfigReloads applies each configuration change on the event loop until ctx is cancelled.
func (s *scheduler) runConfigReloads(ctx context.Context) {
	// The first iteration only waits for the event loop to start; runAsLeader has already applied
	// the configuration.
	for s.eventLoop.MutateEngine(ctx, s.reloadConfig) == nil {
		s.isScheduling.Store(true)
		if s.opts.OnConfigApplied != nil {
			s.opts.OnConfigApplied(s.configReloader.activeConfig.Load())
		}
		select {
		case <-ctx.Done():
			return
		case <-s.configReloader.changeSignal:
		}
	}
}

// reloadConfig applies the latest configuration to e, makes it the active one, and reports
// warnings about it.
func (s *scheduler) reloadConfig(e *engine.Engine) {
	next := s.configReloader.latestConfig.Load()
	previous := s.configReloader.activeConfig.Swap(next)
	s.configReloader.lastGoodStore.SaveConfig(next)
	if next.Settings.Service.AcceleratorPatterns.String() != previous.Settings.Service.AcceleratorPatterns.String() {
		e.SetOptions(s.buildEngineOptions(next))
	}
	rejection := next.QueueDiagnostics().Errors().String()
	if rejection != "" && rejection != s.configReloader.lastRejection {
		s.reportConfigWarning(next, "QueuesRefused", "Keeping the queues that were in force: "+rejection)
	}
	s.configReloader.lastRejection = rejection
	if next.Queues.Checksum == previous.Queues.Checksum {
		return
	}
	reduced := e.SetPolicy(next.Queues.Partition)
	s.log.Info("Reloaded the queues", "checksum", next.Queues.Checksum)
	if next.Queues.Partition.GroupResolver != previous.Queues.Partition.GroupResolver {
		s.reportConfigWarning(next, "RestartNeeded", "A changed usergroupresolver needs a restart")
	}
	if next.UsesBuiltInQueues() && !previous.UsesBuiltInQueues() {
		s.reportConfigWarning(next, "QueuesRemoved",
			"The queue file is empty, so each namespace gets its own unlimited queue, open to all.")
	}
	if next.Queues.HasGuarantees() {
		if diagnostics := next.Queues.CheckOvercommitOnNodes(e.View().Nodes); len(diagnostics) > 0 {
			s.reportConfigWarning(next, "GuaranteesAboveCapacity", diagnostics.String())
		}
	}
	if len(reduced) > 0 {
		s.reportConfigWarning(next, "QueuesShrunk", describeReducedQueues(reduced))
	}
}

func (s *scheduler) buildEngineOptions(c *config.Config) model.Options {
	options := c.BuildEngineOptions()
	options.DisableReservations = s.opts.DisableReservations
	return options
}

func describeReducedQueues(reduced []model.ReducedQueue) string {
	const maxQueues = 10
	var sentences []string
	for _, q := range reduced[:min(len(reduced), maxQueues)] {
		if q.IsDraining {
			sentences = append(sentences, fmt.Sprintf("Queue %s was removed and is draining.", q.Queue))
		}
		if len(q.ExcessResources) > 0 {
			sentences = append(sentences, fmt.Sprintf("Queue %s is over its new maximum by %s.", q.Queue, q.ExcessResources))
		}
	}
	if len(reduced) > maxQueues {
		sentences = append(sentences, fmt.Sprintf("So are %d more.", len(reduced)-maxQueues))
	}
	return strings.Join(sentences, " ")
}

// reportConfigWarning logs message and records it as a Warning Event on the ConfigMap that
// contains the queue file.
func (s *scheduler) reportConfigWarning(c *config.Config, reason, message string) {
	s.log.Warn(message)
	defaults, overrides := s.configReloader.watcher.StoredConfigMaps()
	target := overrides
	if !containsKey(overrides, c.QueueKey()) && containsKey(defaults, c.QueueKey()) {
		target = defaults
	}
	if target == nil {
		target = &corev1.ConfigMap{Namespace: s.opts.Namespace, Name: config.OverridesConfigMapName}
	}
	s.dispatcher.RecordConfigMapWarning(target, reason, message)
}

// containsKey reports whether configMap, which may be nil, has key in Data or key.gz in
// BinaryData.
func containsKey(configMap *corev1.ConfigMap, key string) bool {
	if configMap == nil {
		return false
	}
	for name := range configMap.BinaryData {
		if suffix, ok := strings.CutPrefix(name, key); ok && strings.EqualFold(suffix, ".gz") {
			return true
		}
	}
	_, ok := configMap.Data[key]
	return ok
}
