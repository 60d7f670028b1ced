package rules

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// OwnerGetter returns the metadata of the object that ref refers to. It returns nil if the object
// does not exist or its kind is not in allowedKinds.
type OwnerGetter func(
	ctx context.Context, allowedKinds config.CustomResourceList, namespace string, ref metav1.OwnerReference,
) (*metav1.PartialObjectMetadata, error)

func (a admissionContext) isOperator() bool {
	return a.settings.OperatorUsers.Match(a.UserInfo.Username)
}

// getOwnerUserInfo returns the identity annotation of the object's controller. It returns "" if
// there is no such controller or its kind is not in the workloadKinds setting.
func (a admissionContext) getOwnerUserInfo(ctx context.Context) (string, error) {
	ref := metav1.GetControllerOfNoCopy(&metav1.ObjectMeta{OwnerReferences: a.Object.metadata().OwnerReferences})
	if ref == nil {
		return "", nil
	}
	owner, err := a.getOwner(ctx, a.settings.WorkloadKinds, a.namespace.Name, *ref)
	if owner == nil || owner.UID != ref.UID {
		return "", err
	}
	return owner.Annotations[wellknown.UserInfoAnnotation], nil
}

// CheckIdentity allows a request only if MutateObject would allow it without changing the identity
// annotation. It replaces the validating policy for requests from operators, because CEL cannot
// read the owner.
func (r *Rules) CheckIdentity(ctx context.Context, request *Request) Result {
	result := r.MutateObject(ctx, request)
	if result.Denial == nil && slices.ContainsFunc(result.Patch, PatchOperation.setsUserInfo) {
		return DenyRequest(ReasonUntrustedUserInfo,
			"annotation %s is not the one that operator %q inherits from the controlling owner, "+
				"so the mutating webhook missed the request: try again",
			wellknown.UserInfoAnnotation, request.UserInfo.Username)
	}
	return Result{Denial: result.Denial}
}

func (o PatchOperation) setsUserInfo() bool {
	entries, _ := o.Value.(map[string]string)
	_, hasUserInfo := entries[wellknown.UserInfoAnnotation]
	return hasUserInfo || strings.HasSuffix(o.Path, "/"+pointerEscaper.Replace(wellknown.UserInfoAnnotation))
}
