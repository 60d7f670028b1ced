package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/webhook"
)

// checkPermissions checks each Deployment's ServiceAccount against the same list of permissions
// that its process verifies at startup.
func (c *checker) checkPermissions(ctx context.Context, hasLeader bool) {
	if features, err := constraints.DiscoverAPIFeatures(ctx, c.client); err != nil {
		c.newRecorder("permissions", c.formatObjectName("Deployment", wellknown.SchedulerDeployment)).reportSkipped("%v", err)
	} else {
		required := scheduler.Permissions(c.namespace, features)
		if !c.parseSchedulerFlags().usesLeaderElection {
			required = scheduler.PermissionsWithoutElection(c.namespace, features)
		}
		c.checkServiceAccount(ctx, wellknown.SchedulerDeployment, c.schedulerDeployment, required, hasLeader)
	}
	if c.hasAdmissionController() {
		ownerPermissions := webhook.ListOwnerPermissions(c.admissionSettings().WorkloadKinds)
		required := slices.Concat(webhook.ListRequiredPermissions(c.namespace), ownerPermissions)
		c.checkServiceAccount(ctx, wellknown.AdmissionDeployment, c.admissionDeployment, required, c.hasWebhookResponded)
	}
}

// checkServiceAccount sends a SubjectAccessReview for each required permission. isFunctional means
// that the process is known to work; if every permission is denied, it may then be running under
// another account, which is only a warning.
func (c *checker) checkServiceAccount(
	ctx context.Context, name string, deployment fetchResult[appsv1.Deployment], required []clientconfig.Permission, isFunctional bool,
) {
	if deployment.object == nil {
		c.newRecorder("permissions", c.formatObjectName("Deployment", name)).
			reportSkipped("its account is unknown: %v", cmp.Or(deployment.err, errObjectMissing))
		return
	}
	account := cmp.Or(deployment.object.Spec.Template.Spec.ServiceAccountName, "default")
	rec := c.newRecorder("permissions", c.formatObjectName("ServiceAccount", account))
	var denied []string
	for _, permission := range required {
		request := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               serviceaccount.MakeUsername(c.namespace, account),
			Groups:             append(serviceaccount.MakeGroupNames(c.namespace), user.AllAuthenticated),
			ResourceAttributes: (*authorizationv1.ResourceAttributes)(&permission),
		}}
		review, err := c.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, request, metav1.CreateOptions{})
		if err != nil {
			rec.reportSkipped("%v", err)
			return
		}
		if !review.Status.Allowed {
			denied = append(denied, permission.String())
		}
	}
	switch {
	case len(denied) == 0:
		rec.reportOK("it may do all that %s needs", name)
	case len(denied) == len(required) && isFunctional:
		rec.reportWarning("nothing, if the process runs under another account", "it may do nothing that %s needs, yet that works", name)
	default:
		rec.reportFailure(
			"grant that, or run helm upgrade to restore the roles; the value admissionController.workloadKinds grants get on custom resources",
			"%s needs it to %s", name, strings.Join(denied, ", "))
	}
}
