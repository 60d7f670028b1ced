package admit

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/gang"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// requestsOtherQueue reports whether p requests a queue that is neither a's queue nor the one that
// a's first pod requested.
func (ad *Admitter) requestsOtherQueue(a *cache.App, p *cache.Pod) bool {
	requestedQueue := p.Submission.Queue
	return requestedQueue != "" && requestedQueue != ad.appStates.At(a.Index).requestedQueue &&
		!policy.MatchesRequestedQueue(a.Queue.Path, requestedQueue)
}

func (ad *Admitter) warnIfQueueIgnored(p *cache.Pod, a *cache.App) {
	if ad.requestsOtherQueue(a, p) && !p.IsPlaceholder {
		hint := "To use another queue, give it an application id of its own."
		requestedQueue := strings.ToLower(p.Submission.Queue)
		if ad.cache.Queues[requestedQueue] == nil && ad.cache.Queues["root."+requestedQueue] == nil {
			hint = "No such queue exists now: check its name. If a placement rule creates it, give the pod an application id of its own."
		}
		ad.cache.RecordWarningEvent(p, "The pod asks for queue %.200q, but its application %s is in queue %s. %s",
			p.Submission.Queue, a.ID, a.Queue.Path, hint)
	}
}

// FindAmbiguousOriginator returns the UID of the originator of p's application if, after a
// restart, p could be mistaken for it and cause the application to be charged differently. That is
// the case if both were created in the same second with different submissions. Otherwise it
// returns "".
func (ad *Admitter) FindAmbiguousOriginator(p *cache.Pod) model.UID {
	first := ad.cache.Pods[p.App.Originator.UID]
	if first == nil || p.IsPlaceholder || p.Submission.HasGeneratedID || !first.CreatedAt.Equal(p.CreatedAt) {
		return ""
	}
	if isSameSubmission(&first.Submission, &p.Submission) && (first.Submission.Gang == nil) == (p.Submission.Gang == nil) {
		return ""
	}
	return first.UID
}

// isSameSubmission compares the fields that determine a pod's application and queue.
func isSameSubmission(a, b *model.Submission) bool {
	return a.App == b.App && a.Queue == b.Queue &&
		a.User.Name == b.User.Name && slices.Equal(a.User.Groups, b.User.Groups) &&
		a.NamespaceParent == b.NamespaceParent && a.InvalidReason == b.InvalidReason &&
		a.GroupLookupError == b.GroupLookupError && a.GangLookupError == b.GangLookupError
}

// HandleSubmissionChange handles a change of p.Submission from previous; the update has already
// been applied to p. Depending on the change, it readmits p, moves its application to another
// queue, or updates its gang.
func (ad *Admitter) HandleSubmissionChange(p *cache.Pod, previous *model.Submission) {
	a, s, unbound := p.App, &p.Submission, p.State != cache.PodStatePlaced
	changed, redeclared := !isSameSubmission(previous, s), !gang.IsSameDeclaration(previous.Gang, s.Gang)
	switch {
	case a == nil && (changed || redeclared || p.Node != ""),
		a != nil && changed && ad.needsReadmission(p, previous):
		ad.DetachPod(p)
		ad.AdmitPod(p)
		return
	case a == nil:
		return
	}
	isFirstPod := !a.HasRun && a.AssignedCount == 0 && (changed || redeclared) && a.OldestMember() == p
	if changed && isFirstPod {
		if err := ad.moveAppToSelectedQueue(a, p); err != nil {
			ad.cache.RecordWarningEvent(p, "Application %s stays in queue %s: %v.", a.ID, a.Queue.Path, err)
		}
	} else if changed && unbound {
		ad.warnIfQueueIgnored(p, a)
	}
	// If the object that declares the gang cannot be looked up, the gang keeps its declaration,
	// and new pods stay unadmitted.
	isDeclaredByObject := s.GangLookupError == "" && cmp.Or(s.Gang, previous.Gang, &model.Gang{}).Version != ""
	if redeclared && (isFirstPod || isDeclaredByObject) && !p.IsPlaceholder {
		ad.gangManager.UpdateDeclaration(a, p.Pod)
	}
}

// needsReadmission reports whether p, whose submission has changed from previous, may belong to
// an application other than p.App.
func (ad *Admitter) needsReadmission(p *cache.Pod, previous *model.Submission) bool {
	a, s := p.App, &p.Submission
	if ad.AppKey(a).isProvisional && previous.GroupLookupError != "" && p.Node != "" {
		return true
	}
	return p.State != cache.PodStatePlaced && (s.HasGeneratedID || s.App != a.DeclaredID || s.GangLookupError != "")
}

// moveAppToSelectedQueue selects the queue of a again, from the submission of its first pod. a must not have
// started.
func (ad *Admitter) moveAppToSelectedQueue(a *cache.App, first *cache.Pod) error {
	s := &first.Submission
	if s.GroupLookupError != "" {
		return errors.New(s.GroupLookupError)
	}
	q, rule, err := ad.selectQueue(first)
	if err == nil && s.Gang != nil {
		err = ad.gangManager.ValidateQuota(ad.cache.NewGang(a, q, s.Gang), q)
	}
	if err != nil {
		return err
	}
	ad.appStates.At(a.Index).requestedQueue = s.Queue
	ad.cache.MoveApp(a, q, rule, s.User)
	if a.Gang != nil && s.Gang != nil {
		ad.gangManager.StartRun(ad.cache.NewGang(a, q, s.Gang), first.Pod)
	}
	return nil
}
