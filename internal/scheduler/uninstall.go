package scheduler

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
)

const (
	// uninstallRoleBinding is created by a hook of helm uninstall, so that the
	// leader can save its usage records after the release's roles are deleted.
	uninstallRoleBinding = "narwhal-uninstall"
	revokeTimeout        = 2 * time.Second
)

// revokeUninstallRole deletes uninstallRoleBinding. Only that binding grants
// the deletion, so outside an uninstall it does nothing.
func (s *scheduler) revokeUninstallRole(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), revokeTimeout)
	defer cancel()
	permissions := clientconfig.NewPermissions(s.opts.Namespace, "rolebindings.rbac.authorization.k8s.io", "delete")
	permissions[0].Name = uninstallRoleBinding
	if clientconfig.CheckPermissions(ctx, s.writeClient, permissions) != nil {
		return
	}
	err := s.writeClient.RbacV1().RoleBindings(s.opts.Namespace).Delete(ctx, uninstallRoleBinding, metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		s.log.Warn("Cannot delete the RoleBinding of the uninstall; delete it with kubectl",
			"name", uninstallRoleBinding, "error", err)
	}
}
