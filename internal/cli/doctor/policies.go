package doctor

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/webhook/admissionpolicy"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

const policyRepairFix = "a running admission controller that is bound to ClusterRole " + admissionpolicy.OwnerRoleName +
	" repairs this, so run helm upgrade or " + admissionLogFix

// checkPolicies compares each stored admission policy and binding with the object that the
// admission controller would build from the settings and the stored mutating webhook.
func (c *checker) checkPolicies(ctx context.Context) {
	summaryRecorder, mutating := c.newRecorder("policy", "Admission policies"), c.webhookConfigurations[registration.MutatingHook]
	servedResources, err := admissionpolicy.DiscoverResources(ctx, c.client.Discovery())
	inputs := admissionpolicy.Inputs{
		Namespace: c.namespace,
		Settings:  c.admissionSettings(),
		Webhook:   registration.MutatingHook.FindWebhook(mutating.object),
	}
	switch {
	case err != nil:
		summaryRecorder.reportSkipped("%v", err)
		return
	case c.config == nil:
		summaryRecorder.reportSkipped("the settings could not be read")
		return
	case inputs.Webhook == nil || inputs.Webhook.ClientConfig.Service == nil:
		summaryRecorder.reportSkipped("they copy %s, which is not available", registration.MutatingHook)
		return
	}
	for _, o := range admissionpolicy.ManagedObjects {
		rec := c.newRecorder("policy", o.String())
		isIdentityPolicy := o == admissionpolicy.IdentityPolicy
		isPolicy := isIdentityPolicy || o == admissionpolicy.RoutingPolicy
		gvr, isServed := servedResources[o]
		switch {
		case !isServed && isIdentityPolicy && inputs.Settings.IsValidatingPolicyEnabled:
			rec.reportWarning("upgrade to Kubernetes 1.30, or set "+webhookSettingPrefix+`failurePolicy: "Fail"`,
				"it is not served, so any identity is believed while the webhook is down")
		case !isServed && isPolicy:
			rec.reportOK("it is not served, so only the webhook does its work")
		}
		if !isServed {
			continue
		}
		expected := o.BuildDesiredObject(inputs, gvr)
		switch stored := newFetchResult(c.dynamicClient.Resource(gvr).Get(ctx, o.Name, metav1.GetOptions{})); {
		case stored.err != nil:
			rec.reportSkipped("%v", stored.err)
		case stored.isMissing() && expected != nil && isIdentityPolicy && c.isOwnerRoleMissing(ctx):
			summaryRecorder.reportWarning("install the chart, unless this is the sandbox",
				"this install has none, nor the ClusterRole %s that the chart makes for them", admissionpolicy.OwnerRoleName)
			return
		case stored.isMissing() && expected != nil:
			rec.reportFailure(policyRepairFix, "it is missing")
		case stored.isMissing():
			if isPolicy {
				rec.reportOK("it is turned off")
			}
		case expected == nil:
			rec.reportFailure(policyRepairFix, "it is stale: the settings turn it off")
		case !o.IsUpToDate(stored.object, expected):
			rec.reportFailure(policyRepairFix, "it is stale: it differs from what the settings and the webhook's scope call for")
		case admissionpolicy.FindOwnerRoleUID(stored.object) == "":
			rec.reportWarning("install the chart, or delete it when you remove Narwhal",
				"it has no owner, so it would stay in force after an uninstall")
		default:
			rec.reportOK("in force, as %s", gvr.Version)
		}
	}
}

// isOwnerRoleMissing reports whether the ClusterRole that owns the admission policies does not exist.
func (c *checker) isOwnerRoleMissing(ctx context.Context) bool {
	_, err := c.client.RbacV1().ClusterRoles().Get(ctx, admissionpolicy.OwnerRoleName, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}
