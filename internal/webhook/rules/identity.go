package rules

import (
	"context"
	"encoding/json"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

// kubectl create job --from sets InstantiateAnnotation to InstantiateManual.
const (
	InstantiateAnnotation = "cronjob.kubernetes.io/instantiate"
	InstantiateManual     = "manual"
)

// UntrustedIdentityRemediation is the remedy that ends each denial of another user's identity.
const UntrustedIdentityRemediation = "remove it, or have the requester listed in admissionController.accessControl.externalUsers or externalGroups"

// UserInfoChangedMessage is the denial message for a change to a pod's identity annotation.
const UserInfoChangedMessage = "annotation " + wellknown.UserInfoAnnotation + " cannot change once a pod exists: keep its value, or create a new pod"

// encodeUserInfo returns the value of the identity annotation for r.
func (r Requester) encodeUserInfo() string {
	text, _ := json.Marshal(struct { // cannot fail: the value contains only strings
		User   string   `json:"user"`
		Groups []string `json:"groups,omitempty"`
	}{r.Username, r.Groups})
	return string(text)
}

// parseUserInfo returns the user name in an identity annotation, and whether the annotation is
// well formed.
func parseUserInfo(text string) (string, bool) {
	// The pointers distinguish JSON null from an object or a string.
	var userInfo *struct {
		User   string    `json:"user"`
		Groups []*string `json:"groups"`
	}
	if utiljson.Unmarshal([]byte(text), &userInfo) != nil || userInfo == nil {
		return "", false
	}
	return userInfo.User, !slices.Contains(userInfo.Groups, nil)
}

// isTrustedRequester reports whether the requester may set another user's identity.
func (a admissionContext) isTrustedRequester() bool {
	s, requester := a.settings, a.UserInfo
	return s.TrustsControllers && s.SystemUsers.Match(requester.Username) ||
		s.ExternalUsers.Match(requester.Username) ||
		slices.ContainsFunc(requester.Groups, s.ExternalGroups.Match)
}

// isSubjectToIdentityRules reports whether the identity rules apply to a pod or pod template. They
// apply in every namespace if it sets schedulerName to Narwhal's, because Narwhal then schedules
// it. Narwhal's own pods are exempt.
func (a admissionContext) isSubjectToIdentityRules(pod *object) bool {
	if a.kind() == podKind && isNarwhalPod(a.namespace.Name, a.installNamespace, pod.metadata().Labels) {
		return false
	}
	return a.isCustomWorkload || a.namespace.isProcessed(a.settings) || pod.spec().SchedulerName == wellknown.SchedulerName
}

// enforceUserInfo validates the identity annotation of the incoming object and, unless the
// requester is trusted, rewrites it through editor. If the annotation is absent, it is added only
// if addIfAbsent is set.
func (a admissionContext) enforceUserInfo(ctx context.Context, editor *metadataEditor, addIfAbsent bool) Result {
	userInfo, hasUserInfo := editor.annotations.storedEntries[wellknown.UserInfoAnnotation]
	if a.settings.BypassesAuth || !hasUserInfo && !addIfAbsent {
		return Result{}
	}
	isTrusted := hasUserInfo && a.isTrustedRequester()
	if !isTrusted && a.isOperator() {
		ownerUserInfo, err := a.getOwnerUserInfo(ctx)
		if err != nil {
			return DenyRequest(ReasonOwnerReadFailed,
				"cannot read the owner, whose annotation %s this object inherits: "+
					"try again, and let the admission controller get the kinds in admissionController.accessControl.workloadKinds: %v",
				wellknown.UserInfoAnnotation, err)
		}
		if ownerUserInfo != "" {
			editor.annotations.setValue(wellknown.UserInfoAnnotation, ownerUserInfo)
			return Result{}
		}
	}
	if hasUserInfo {
		switch user, wellFormed := parseUserInfo(userInfo); {
		case !wellFormed:
			return DenyRequest(ReasonMalformedUserInfo,
				`annotation %s is malformed: remove it, or write a JSON object such as {"user":"mira","groups":["analysts"]}`,
				wellknown.UserInfoAnnotation)
		case isTrusted:
			return Result{}
		case user != a.UserInfo.Username && !a.isManualJob():
			return DenyRequest(ReasonUntrustedUserInfo, "user %q with groups %q may not set annotation %s to another user: %s",
				a.UserInfo.Username, a.UserInfo.Groups, wellknown.UserInfoAnnotation, UntrustedIdentityRemediation)
		}
	}
	// Rewrite the annotation even if it names the requester, because its groups may be forged.
	editor.annotations.setValue(wellknown.UserInfoAnnotation, a.UserInfo.encodeUserInfo())
	return Result{}
}

// isManualJob reports whether the request creates a Job with kubectl create job --from, which
// copies the identity annotation of the CronJob.
func (a admissionContext) isManualJob() bool {
	return a.Operation == admissionv1.Create && a.kind() == jobKind &&
		a.Object.metadata().Annotations[InstantiateAnnotation] == InstantiateManual
}

// checkUserLabel denies an update that sets the LegacyUserLabel label to another user. It is for
// updates that keep the identity annotation unchanged: if that annotation is absent, the scheduler
// reads the user from the label.
func (a admissionContext) checkUserLabel(previous, current metadata) Result {
	user := current.Labels[wellknown.LegacyUserLabel]
	isLabelIgnored := user == "" || previous.Annotations[wellknown.UserInfoAnnotation] != ""
	isUnchanged := user == previous.Labels[wellknown.LegacyUserLabel]
	if a.settings.BypassesAuth || isLabelIgnored || isUnchanged || user == a.UserInfo.Username || a.isTrustedRequester() {
		return Result{}
	}
	return DenyRequest(ReasonUntrustedUserInfo, "user %q with groups %q may not set label %s to another user: %s",
		a.UserInfo.Username, a.UserInfo.Groups, wellknown.LegacyUserLabel, UntrustedIdentityRemediation)
}
