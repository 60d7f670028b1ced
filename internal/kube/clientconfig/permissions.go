package clientconfig

import (
	"context"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
)

// Permission is one verb on one resource that a process must be authorized for.
type Permission authorizationv1.ResourceAttributes

// NewPermissions returns one Permission for each verb on resource, which is written as for kubectl
// auth can-i: "pods/binding", "priorityclasses.scheduling.k8s.io". An empty namespace means the
// whole cluster.
func NewPermissions(namespace, resource string, verbs ...string) []Permission {
	resource, subresource, _ := strings.Cut(resource, "/")
	parsed := schema.ParseGroupResource(resource)
	permissions := make([]Permission, len(verbs))
	for i, verb := range verbs {
		permissions[i] = Permission{
			Namespace:   namespace,
			Verb:        verb,
			Group:       parsed.Group,
			Resource:    parsed.Resource,
			Subresource: subresource,
		}
	}
	return permissions
}

func (p Permission) String() string {
	text := p.Verb + " " + path.Join(schema.GroupResource{Group: p.Group, Resource: p.Resource}.String(), p.Subresource)
	if p.Name != "" {
		text += " " + p.Name
	}
	if p.Namespace != "" {
		text += " in namespace " + p.Namespace
	}
	return text
}

// CheckPermissions returns one error that lists every permission that client lacks. Without this
// check, the only symptom of a missing permission is an informer that never syncs.
func CheckPermissions(ctx context.Context, client kubernetes.Interface, permissions []Permission) error {
	allowed := make([]bool, len(permissions))
	group, ctx := errgroup.WithContext(ctx)
	for i, permission := range permissions {
		group.Go(func() error {
			attributes := authorizationv1.ResourceAttributes(permission)
			review := &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &attributes},
			}
			review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
			allowed[i] = err == nil && review.Status.Allowed
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("cannot check this account's permissions: %w", err)
	}
	var missing []string
	for i, permission := range permissions {
		if !allowed[i] {
			missing = append(missing, permission.String())
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("this account may not %s: grant that in its Role or ClusterRole", strings.Join(missing, ", "))
	}
	return nil
}
