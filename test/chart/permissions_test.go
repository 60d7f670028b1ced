//go:build slow

package chart

import (
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/webhook"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/admissionpolicy"
)

// listGrantedPermissions renders the chart with values and returns the permissions of the Role and
// the ClusterRole with the given name.
func listGrantedPermissions(t *testing.T, values, name string) (permissions []clientconfig.Permission) {
	objects, err := renderChart(t, values)
	requireNoError(t, err)
	for _, object := range objects {
		isRole := object.GetKind() == "Role" || object.GetKind() == "ClusterRole"
		if !isRole || object.GetName() != name {
			continue
		}
		var role rbacv1.Role
		requireNoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role))
		for _, rule := range role.Rules {
			for _, singleRule := range validation.BreakdownRule(rule) {
				permission := clientconfig.NewPermissions(role.Namespace, singleRule.Resources[0], singleRule.Verbs[0])[0]
				permission.Group = singleRule.APIGroups[0]
				if len(singleRule.ResourceNames) > 0 {
					permission.Name = singleRule.ResourceNames[0]
				}
				permissions = append(permissions, permission)
			}
		}
	}
	return permissions
}

func TestRolesGrantExactlyRequiredPermissions(t *testing.T) {
	schedulerPermissions := scheduler.Permissions("install", constraints.APIFeatures{HasDRA: true, HasDeviceTaintRules: true})
	formatPermissions := func(permissions []clientconfig.Permission) []string {
		texts := sets.New[string]()
		for _, permission := range permissions {
			texts.Insert(permission.String())
		}
		return sets.List(texts)
	}
	assertEqual(t, "the scheduler", formatPermissions(listGrantedPermissions(t, "", "narwhal-scheduler")),
		formatPermissions(schedulerPermissions))
	assertEqual(t, "the policies", formatPermissions(listGrantedPermissions(t, "", admissionpolicy.OwnerRoleName)),
		formatPermissions(admissionpolicy.ListRequiredPermissions()))
	assertEqual(t, "with listed kinds",
		formatPermissions(listGrantedPermissions(t, "admissionController: {workloadKinds: [rayjobs.ray.io]}", "narwhal-admission")),
		formatPermissions(slices.Concat(webhook.ListRequiredPermissions("install"),
			webhook.ListOwnerPermissions(config.CustomResourceList{{Group: "ray.io", Resource: "rayjobs"}}))))
	assertEqual(t, "the admission controller", formatPermissions(listGrantedPermissions(t, "", "narwhal-admission")),
		formatPermissions(webhook.ListRequiredPermissions("install")))
}
