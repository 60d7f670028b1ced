// Package configwatch watches the ConfigMaps yunikorn-defaults and yunikorn-configs and reloads a
// process's configuration when they change. Start is the entry point. LastGoodConfigStore saves the last
// valid queue file as a fallback.
package configwatch

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// Role identifies the type of process, which determines the keys that apply without a restart.
type Role = config.Role

// The values of Role.
const (
	SchedulerRole = config.SchedulerRole
	AdmissionRole = config.AdmissionRole
)

// Watcher watches both ConfigMaps until the context passed to StartWatcher is cancelled.
type Watcher struct {
	role                      Role
	log                       *slog.Logger
	getDefaults, getOverrides func() *corev1.ConfigMap
	currentConfig             atomic.Pointer[config.Config]
	isQueueFileRejected       atomic.Bool
	isQueueFileMissing        atomic.Bool
	reloadMutex               sync.Mutex
	// eventSignal is notified of every informer event, including events that do not change the
	// configuration. LastGoodConfigStore.Run receives from it.
	eventSignal chan struct{}
}

// StartWatcher creates a Watcher and returns once both ConfigMaps have been read. After each later change
// to the active configuration it calls onChange, which may be nil, always from the same goroutine.
// Changes that arrive during a call are coalesced into the next call.
func StartWatcher(
	ctx context.Context, client kubernetes.Interface, namespace string, role Role, log *slog.Logger, onChange func(*config.Config),
) (*Watcher, error) {
	w := &Watcher{role: role, log: log, eventSignal: make(chan struct{}, 1)}
	changed := make(chan struct{}, 1)
	var err error
	if w.getDefaults, err = watchConfigMap(ctx, client, namespace, config.DefaultsConfigMapName, changed, w.eventSignal); err != nil {
		return nil, err
	}
	if w.getOverrides, err = watchConfigMap(ctx, client, namespace, config.OverridesConfigMapName, changed, w.eventSignal); err != nil {
		return nil, err
	}
	defaults, overrides := w.StoredConfigMaps()
	initialConfig := config.Load(defaults, overrides)
	w.logNewDiagnostics(initialConfig, nil)
	w.currentConfig.Store(initialConfig)
	w.recordQueueState(initialConfig)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-changed:
			}
			latestDefaults, latestOverrides := w.StoredConfigMaps()
			if latestDefaults == defaults && latestOverrides == overrides {
				continue
			}
			defaults, overrides = latestDefaults, latestOverrides
			if w.reloadConfig(false) && onChange != nil {
				onChange(w.CurrentConfig())
			}
		}
	}()
	return w, nil
}

// CurrentConfig returns the active configuration. Its Queues field is nil while the stored queue file is
// invalid; the scheduler then keeps its current queues.
func (w *Watcher) CurrentConfig() *config.Config { return w.currentConfig.Load() }

// StoredConfigMaps returns the latest observed ConfigMaps, whether or not they have been applied. A missing
// ConfigMap is nil. Callers must not modify the results.
func (w *Watcher) StoredConfigMaps() (defaults, overrides *corev1.ConfigMap) {
	return w.getDefaults(), w.getOverrides()
}

// IsQueueFileRejected returns Config.IsQueueFileRejected for the stored ConfigMaps, even while hot refresh
// is disabled.
func (w *Watcher) IsQueueFileRejected() bool { return w.isQueueFileRejected.Load() }

// IsQueueFileMissing returns Config.IsQueueFileMissing for the stored ConfigMaps, even while hot refresh is
// disabled.
func (w *Watcher) IsQueueFileMissing() bool { return w.isQueueFileMissing.Load() }

func (w *Watcher) recordQueueState(stored *config.Config) {
	w.isQueueFileRejected.Store(stored.IsQueueFileRejected())
	w.isQueueFileMissing.Store(stored.IsQueueFileMissing())
}

// ApplyDeferredChanges applies the changes that were ignored because hot refresh is disabled. It
// does not call onChange.
func (w *Watcher) ApplyDeferredChanges() {
	if !w.CurrentConfig().Settings.Service.IsHotRefreshEnabled {
		w.reloadConfig(true)
	}
}

// reloadConfig loads the stored ConfigMaps and reports whether the active configuration changed. While
// hot refresh is disabled, it applies a change only if forced is set.
func (w *Watcher) reloadConfig(forced bool) bool {
	w.reloadMutex.Lock()
	defer w.reloadMutex.Unlock()
	old := w.CurrentConfig()
	defaults, overrides := w.StoredConfigMaps()
	next, restartRequiredKeys := old.Reload(defaults, overrides, w.role)
	w.recordQueueState(next)
	if next.Equal(old) {
		return false
	}
	if !old.Settings.Service.IsHotRefreshEnabled && !forced {
		w.log.Warn("Ignoring a configuration change until restart, because service.enableConfigHotRefresh is off")
		return false
	}
	for _, key := range restartRequiredKeys {
		w.log.Warn("A changed setting needs a restart", "key", key)
	}
	w.logNewDiagnostics(next, old.Diagnostics)
	w.currentConfig.Store(next)
	return true
}

// logNewDiagnostics logs the diagnostics of c that are not in alreadyLogged.
func (w *Watcher) logNewDiagnostics(c *config.Config, alreadyLogged diagnostic.List) {
	for _, d := range c.Diagnostics {
		switch {
		case slices.Contains(alreadyLogged, d):
		case d.Severity == diagnostic.SeverityError:
			w.log.Error("Invalid configuration", "key", d.Key, "problem", d.String())
		default:
			w.log.Warn("Doubtful configuration", "key", d.Key, "problem", d.String())
		}
	}
}

// watchConfigMap starts an informer for one ConfigMap and waits for it to sync. A field selector
// excludes the namespace's other ConfigMaps. Every event notifies listeners. The returned function
// returns the latest version of the ConfigMap, or nil if it does not exist.
func watchConfigMap(
	ctx context.Context, client kubernetes.Interface, namespace, name string, listeners ...chan<- struct{},
) (func() *corev1.ConfigMap, error) {
	informer := coreinformers.NewFilteredConfigMapInformer(client, namespace, 0, cache.Indexers{}, func(options *metav1.ListOptions) {
		options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	})
	notify := func(any) {
		for _, listener := range listeners {
			notifyListener(listener)
		}
	}
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    notify,
		UpdateFunc: func(_, obj any) { notify(obj) },
		DeleteFunc: notify,
	}); err != nil {
		return nil, fmt.Errorf("watching ConfigMap %s/%s: %w", namespace, name, err)
	}
	go informer.RunWithContext(ctx)
	if !cache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
		return nil, fmt.Errorf("reading ConfigMap %s/%s: %w", namespace, name, context.Cause(ctx))
	}
	lister := corelisters.NewConfigMapLister(informer.GetIndexer()).ConfigMaps(namespace)
	return func() *corev1.ConfigMap {
		cm, _ := lister.Get(name) // the only possible error is NotFound
		return cm
	}, nil
}

func notifyListener(listener chan<- struct{}) {
	select {
	case listener <- struct{}{}:
	default:
	}
}
