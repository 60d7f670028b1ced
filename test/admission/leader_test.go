package admission

import (
	"context"
	"log/slog"
	"net"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/kube/election"
)

// grantRolesAndElectLeader makes doctor's ServiceAccount and leader checks pass. Those checks are
// tested in test/scheduling.
func (f *fixture) grantRolesAndElectLeader() {
	f.requireSuccess(f.RbacV1().ClusterRoleBindings().Create(f.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: newObjectMeta(f.installNamespace + "-deployments"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: f.installNamespace, Name: "default"}},
	}, metav1.CreateOptions{}))
	elector, err := election.New(f.Context(), election.Options{
		RESTConfig: f.adminConfig, Namespace: f.installNamespace, GetEndpoint: func() election.Endpoint { return election.Endpoint{} },
		ListenAddr: &net.TCPAddr{}, Log: slog.New(slog.DiscardHandler),
	})
	f.requireNoError(err)
	ready := make(chan struct{})
	close(ready)
	go func() {
		_ = elector.Run(f.Context(), ready, func(ctx context.Context) error { <-ctx.Done(); return nil })
	}()
}
