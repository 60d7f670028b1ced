package configwatch

import (
	"bytes"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
)

// LastGoodConfigMapName is the name of the ConfigMap in which the leader saves the active queue
// file.
const LastGoodConfigMapName = config.LastGoodConfigMapName

// sourceUIDsAnnotation lists the UIDs of yunikorn-defaults and yunikorn-configs at the time of the
// save. If at least one of them exists and none has a listed UID, the saved copy belongs to an
// earlier install. If neither exists, there is no newer install and the copy remains valid.
const sourceUIDsAnnotation = "scheduling.narwhal/saved-beside"

const saveTimeout = 15 * time.Second

// ListSavePermissions returns the permissions that LastGoodConfigStore.Run requires.
func ListSavePermissions(namespace string) []clientconfig.Permission {
	permissions := clientconfig.NewPermissions(namespace, "configmaps", "create", "update")
	permissions[1].Name = LastGoodConfigMapName
	return permissions
}

// ReadLastGoodConfig returns a configuration with the queue file in saved. It returns nil if saved has
// no valid queue file or belongs to a different install than defaults and overrides. Any argument
// may be nil.
func ReadLastGoodConfig(saved, defaults, overrides *corev1.ConfigMap) *config.Config {
	if saved == nil {
		return nil
	}
	sourceUIDs, isAnnotated := saved.Annotations[sourceUIDsAnnotation]
	isSourceUID := func(uid string) bool { return slices.Contains(strings.Split(sourceUIDs, ","), uid) }
	currentUIDs := listUIDs(defaults, overrides)
	isFromEarlierInstall := sourceUIDs != "" && len(currentUIDs) > 0 && !slices.ContainsFunc(currentUIDs, isSourceUID)
	if !isAnnotated || isFromEarlierInstall {
		return nil
	}
	if c := config.Load(nil, saved); !c.IsQueueFileRejected() && len(saved.Data)+len(saved.BinaryData) > 0 {
		return c
	}
	return nil
}

func listUIDs(configMaps ...*corev1.ConfigMap) (uids []string) {
	for _, configMap := range configMaps {
		if configMap != nil {
			uids = append(uids, string(configMap.UID))
		}
	}
	return uids
}

// LastGoodConfigStore reads and writes the saved copy of the last valid queue file. A scheduler starts
// with that copy if the stored queue file is rejected or missing.
type LastGoodConfigStore struct {
	watcher           *Watcher
	getSavedConfigMap func() *corev1.ConfigMap
	activeConfig      atomic.Pointer[config.Config]
}

// WatchLastGoodConfig starts watching the saved copy and returns once it has been read. It must be
// called at most once, because the store is the only receiver of w.eventSignal.
func (w *Watcher) WatchLastGoodConfig(ctx context.Context, client kubernetes.Interface, namespace string) (*LastGoodConfigStore, error) {
	saved, err := watchConfigMap(ctx, client, namespace, LastGoodConfigMapName, w.eventSignal)
	return &LastGoodConfigStore{watcher: w, getSavedConfigMap: saved}, err
}

// ReadConfig calls ReadLastGoodConfig with the latest observed ConfigMaps.
func (l *LastGoodConfigStore) ReadConfig() *config.Config {
	defaults, overrides := l.watcher.StoredConfigMaps()
	return ReadLastGoodConfig(l.getSavedConfigMap(), defaults, overrides)
}

// ResourceVersion returns the resourceVersion of the saved copy, or "" if there is none.
func (l *LastGoodConfigStore) ResourceVersion() string {
	if saved := l.getSavedConfigMap(); saved != nil {
		return saved.ResourceVersion
	}
	return ""
}

// SaveConfig asks Run to write the queue file of c. It does not block.
func (l *LastGoodConfigStore) SaveConfig(c *config.Config) {
	l.activeConfig.Store(c)
	notifyListener(l.watcher.eventSignal)
}

// IsSaved reports whether the saved copy matches the configuration most recently passed to SaveConfig.
func (l *LastGoodConfigStore) IsSaved() bool {
	return equalSavedConfigMaps(l.getSavedConfigMap(), l.buildDesiredConfigMap())
}

func (l *LastGoodConfigStore) buildDesiredConfigMap() *corev1.ConfigMap {
	c := l.activeConfig.Load()
	if c == nil {
		return nil
	}
	desired := c.QueueFileConfigMap()
	desired.Name = LastGoodConfigMapName
	sourceUIDs := strings.Join(listUIDs(l.watcher.StoredConfigMaps()), ",")
	if saved := l.getSavedConfigMap(); sourceUIDs == "" && saved != nil {
		// An uninstall deletes both source ConfigMaps. Keep their UIDs, because an empty list
		// would match the next install.
		sourceUIDs = saved.Annotations[sourceUIDsAnnotation]
	}
	desired.Annotations = map[string]string{sourceUIDsAnnotation: sourceUIDs}
	return desired
}

func equalSavedConfigMaps(a, b *corev1.ConfigMap) bool {
	if a == nil || b == nil {
		return false
	}
	hasSameSources := metav1.HasAnnotation(a.ObjectMeta, sourceUIDsAnnotation) &&
		a.Annotations[sourceUIDsAnnotation] == b.Annotations[sourceUIDsAnnotation]
	return hasSameSources && maps.Equal(a.Data, b.Data) && maps.EqualFunc(a.BinaryData, b.BinaryData, bytes.Equal)
}

// Run writes the queue file passed to SaveConfig, and restores the saved copy if another client modifies
// it, until ctx is cancelled. Only the leader may call it. New content is written immediately.
// Repeated writes of the same content use exponential backoff, whether the previous write failed
// or was reverted.
func (l *LastGoodConfigStore) Run(ctx context.Context, configMaps corev1client.ConfigMapInterface) {
	var (
		lastAttempted *corev1.ConfigMap
		backoff       wait.Backoff
		retryTimer    <-chan time.Time // nil when no backoff is in progress
	)
	for {
		if desired := l.buildDesiredConfigMap(); desired != nil && !equalSavedConfigMaps(l.getSavedConfigMap(), desired) {
			if !equalSavedConfigMaps(lastAttempted, desired) {
				lastAttempted, retryTimer = desired, nil
				backoff = wait.Backoff{Duration: time.Second, Factor: 2, Steps: math.MaxInt, Cap: time.Minute}
			}
			if retryTimer == nil {
				if err := createOrUpdateConfigMap(ctx, configMaps, desired); err != nil && ctx.Err() == nil {
					l.watcher.log.Warn("Cannot save the queue file in force; will keep trying",
						"configMap", LastGoodConfigMapName, "error", err)
				}
				retryTimer = time.After(backoff.Step())
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-l.watcher.eventSignal:
		case <-retryTimer:
			retryTimer = nil
		}
	}
}

func createOrUpdateConfigMap(ctx context.Context, configMaps corev1client.ConfigMapInterface, desired *corev1.ConfigMap) error {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	_, err := configMaps.Update(ctx, desired, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = configMaps.Create(ctx, desired, metav1.CreateOptions{})
	}
	return err
}
