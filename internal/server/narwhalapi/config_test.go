package narwhalapi

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

func TestConfigRouteReturnsActiveQueueFile(t *testing.T) {
	newConfigMap := func(text string) *corev1.ConfigMap {
		return &corev1.ConfigMap{Data: map[string]string{"queues.yaml": text}}
	}
	const commented = "# ours" + teamQueuesYAML
	for name, c := range map[string]struct {
		loadedConfig      *config.Config
		expectedSubstring string
	}{
		"empty override": {config.Load(newConfigMap(teamQueuesYAML), newConfigMap("")), "value: namespace"},
		"rejected edit":  {loadConfig("partitions: 3").WithQueuesFrom(loadConfig(commented)), commented},
	} {
		if actual := newEmptyFixture(t, c.loadedConfig).getJSON[apiv1.Config]("config").QueueFile; !strings.Contains(actual, c.expectedSubstring) {
			t.Errorf("%s: %s", name, actual)
		}
	}
}
