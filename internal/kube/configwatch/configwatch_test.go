package configwatch

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

const namespace = "yunikorn"

type fixture struct {
	*testing.T
	*Watcher
	client         *fake.Clientset
	logOutput      strings.Builder
	changedConfigs []*config.Config
}

// runWithFixture starts a watcher on a cluster where yunikorn-defaults sets event.maxStreams to 1.
func runWithFixture(t *testing.T, test func(f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{
			T:      t,
			client: fake.NewSimpleClientset(newConfigMap(config.DefaultsConfigMapName, "event.maxStreams", "1"), newConfigMap(config.OverridesConfigMapName)),
		}
		var err error
		f.Watcher, err = StartWatcher(t.Context(), f.client, namespace, SchedulerRole,
			slog.New(slog.NewTextHandler(&f.logOutput, nil)), func(next *config.Config) {
				f.changedConfigs = append(f.changedConfigs, next)
			})
		f.checkErrorAndWait(err)
		test(f)
	})
}

func newConfigMap(name string, keysAndValues ...string) *corev1.ConfigMap {
	cm := &corev1.ConfigMap{Namespace: namespace, Name: name, Data: map[string]string{}}
	for entry := range slices.Chunk(keysAndValues, 2) {
		cm.Data[entry[0]] = entry[1]
	}
	return cm
}

// checkErrorAndWait fails the test if err is not nil, and waits until all goroutines are blocked.
// It does not advance the fake clock, so a debounce delay in Watcher would fail these tests.
func (f *fixture) checkErrorAndWait(err error) {
	if err != nil {
		f.Fatal(err)
	}
	synctest.Wait()
}

func (f *fixture) updateOverrides(keysAndValues ...string) {
	_, err := f.client.CoreV1().ConfigMaps(namespace).Update(f.Context(),
		newConfigMap(config.OverridesConfigMapName, keysAndValues...), metav1.UpdateOptions{})
	f.checkErrorAndWait(err)
}

func (f *fixture) expectState(changeCount int, maxStreams uint64, logText string) {
	f.Helper()
	if actual := f.CurrentConfig().Settings.Event.MaxStreams; len(f.changedConfigs) != changeCount || actual != maxStreams {
		f.Errorf("got %d changes and maxStreams %d, expected %d and %d", len(f.changedConfigs), actual, changeCount, maxStreams)
	}
	if !strings.Contains(f.logOutput.String(), logText) {
		f.Errorf("the log lacks %q:\n%s", logText, &f.logOutput)
	}
}

func TestOnlyEffectiveChangesCallOnChange(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.expectState(0, 1, "")
		f.updateOverrides("event.maxStreams", "2")
		f.expectState(1, 2, "")
		f.updateOverrides("event.maxStreams", "2", "unselected.yaml", "[")
		f.expectState(1, 2, "")
		f.checkErrorAndWait(f.client.CoreV1().ConfigMaps(namespace).Delete(f.Context(), config.OverridesConfigMapName, metav1.DeleteOptions{}))
		f.expectState(2, 1, "")
		if defaults, overrides := f.StoredConfigMaps(); defaults == nil || overrides != nil {
			f.Errorf("stored %v and %v, expected only the defaults", defaults, overrides)
		}
	})
}

func TestKeyThatRequiresRestartKeepsValue(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.updateOverrides("kubernetes.qps", "5", "event.maxStreams", "2")
		f.expectState(1, 2, `needs a restart" key=kubernetes.qps`)
		if actual := f.CurrentConfig().Settings.Kubernetes.QPS; actual != 1000 {
			f.Errorf("QPS is %d, expected 1000", actual)
		}
	})
}

func TestInvalidQueuesAreLoggedOnceAndSettingsStillApply(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.updateOverrides("queues.yaml", "[", "event.maxStreams", "2")
		f.updateOverrides("queues.yaml", "[", "event.maxStreams", "3")
		f.expectState(2, 3, "key=queues.yaml")
		if n := strings.Count(f.logOutput.String(), "level=ERROR"); n != 1 || f.CurrentConfig().Queues != nil {
			f.Errorf("logged %d errors, with queues %v", n, f.CurrentConfig().Queues)
		}
	})
}

func TestUpdatesAfterDisablingHotRefreshAreIgnored(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.updateOverrides("service.enableConfigHotRefresh", "false", "event.maxStreams", "2")
		f.updateOverrides("service.enableConfigHotRefresh", "true", "event.maxStreams", "3")
		f.expectState(1, 2, "enableConfigHotRefresh is off")
		if _, overrides := f.StoredConfigMaps(); overrides.Data["event.maxStreams"] != "3" {
			f.Errorf("stored %v, expected the latest update", overrides.Data)
		}
	})
}

func TestStartReturnsOnContextCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := StartWatcher(ctx, fake.NewSimpleClientset(), namespace, AdmissionRole, slog.Default(), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("error is %v, expected context.Canceled", err)
	}
}
