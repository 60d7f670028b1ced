package admission

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	regv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

func TestOnlyNarwhalConfigMapsReachValidatingWebhook(t *testing.T) {
	f := newFixture(t)
	r := f.startHealthyReplica()
	// With failurePolicy Fail and no running replica, a write fails if and only if it is sent to
	// the webhook.
	configurations := f.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	updateObject(f, configurations, registration.ValidatingHook.ConfigurationName, func(c *regv1.ValidatingWebhookConfiguration) {
		c.Webhooks[0].FailurePolicy = new(regv1.Fail)
		c.Webhooks[0].MatchConditions = []regv1.MatchCondition{{Name: "custom", Expression: "request.userInfo.username != 'exempt'"}}
	})
	r.stop()
	f.startHealthyReplica().stop()
	expectCall := func(user, name string, expected bool) error {
		_, err := f.newUserClient(user, "system:masters").CoreV1().ConfigMaps(f.installNamespace).Create(t.Context(),
			&corev1.ConfigMap{ObjectMeta: newObjectMeta(name)}, dryRunOptions)
		return newErrorUnless(strings.Contains(fmt.Sprint(err), "failed calling webhook") == expected,
			"ConfigMap %s from %s gives %v", name, user, err)
	}
	f.waitUntil(func() error {
		return errors.Join(
			expectCall("ines", config.DefaultsConfigMapName, true), expectCall("ines", config.OverridesConfigMapName, true),
			expectCall("ines", "narwhal-usage", false), expectCall("exempt", config.OverridesConfigMapName, false),
		)
	})
}

func TestUnsupportedMatchConditionsCauseNoRewriteLoop(t *testing.T) {
	f := newFixture(t)
	var writeCount atomic.Int64
	// Rename the field so that the API server drops it as unknown, as an older version does.
	r := f.startHealthyReplica(withRequestInterceptor(func(r *http.Request) error {
		if r.Method == http.MethodGet || !strings.Contains(r.URL.Path, "/validatingwebhookconfigurations") {
			return nil
		}
		writeCount.Add(1)
		body, err := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), `"matchConditions"`, `"matchCondition_"`)))
		return err
	}))
	f.waitForWebhookCalls(f.installNamespace)
	before := writeCount.Load()
	f.setOverrides(map[string]string{namespaceSelectorKey: "batch=yes"})
	f.waitForMutatingWebhook(hasBatchSelector)
	f.setOverrides(map[string]string{namespaceSelectorKey: ""})
	f.waitForMutatingWebhook(func(w *regv1.MutatingWebhook) bool { return !hasBatchSelector(w) })
	r.waitForHealth(http.StatusOK, "OK")
	if after := writeCount.Load(); after != before {
		t.Errorf("the validating configuration was written %d more times", after-before)
	}
}
