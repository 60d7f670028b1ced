package registration

import (
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
)

// savedScope is stored in an annotation on the Secret, so that a scope survives both the deletion
// of its configuration and a restart.
type savedScope struct {
	Scope            Scope            `json:"scope"`
	AppliedSelectors AppliedSelectors `json:"written,omitzero"`
	EnforcerOptOut   enforcerOptOut   `json:"optOut,omitzero"`
	// AlteredRevision is a revision that a Registrar wrote but the API server stored with a
	// different scope. No administrator chose that scope, so no replica may adopt it.
	AlteredRevision string `json:"altered,omitempty"`
}

// formatRevision returns an identifier that changes whenever the webhooks of c change.
func formatRevision(c *Configuration) string { return fmt.Sprintf("%s/%d", c.UID, c.Generation) }

// ScopeAnnotationKey returns the key of the Secret annotation that stores the hook's scope.
func (h *Hook) ScopeAnnotationKey() string {
	if h == MutatingHook {
		return "admission.narwhal/mutating-scope"
	}
	return "admission.narwhal/validating-scope"
}

// parseSavedScope decodes the hook's scope from the Secret's annotations. It returns nil if none
// is saved.
func (h *Hook) parseSavedScope(annotations map[string]string) (*savedScope, error) {
	text, ok := annotations[h.ScopeAnnotationKey()]
	if !ok {
		return nil, nil
	}
	var saved savedScope
	if json.Unmarshal([]byte(text), &saved) != nil || saved.Scope.FailurePolicy == "" {
		return nil, fmt.Errorf(
			"annotation %s on Secret %s is unreadable: remove it, after putting any selectors in the admissionController.webHook settings",
			h.ScopeAnnotationKey(), certs.SecretName,
		)
	}
	return &saved, nil
}

func (h *Hook) saveScope(ctx context.Context, secrets coreclient.SecretInterface, saved savedScope) error {
	text, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	// The chart grants update on the Secret, but not patch.
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		secret, err := secrets.Get(ctx, certs.SecretName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if stored, _ := h.parseSavedScope(secret.Annotations); equality.Semantic.DeepEqual(stored, &saved) {
			return nil
		}
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, h.ScopeAnnotationKey(), string(text))
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		return err
	})
}
