package admit

import (
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// applicationName is an application ID qualified by its namespace. Users who are not allowed to
// join each other's application get separate applications with the same applicationName.
type applicationName struct{ namespace, id string }

func getApplicationName(p *cache.Pod) applicationName {
	return applicationName{p.Namespace, p.Submission.App}
}

// findApplication returns the application that p joins, or nil if p needs a new one. Among those
// with p's applicationName, it prefers one of p's user, then one whose pods run as p's user, then
// one in a queue that p's user may submit to.
func (ad *Admitter) findApplication(p *cache.Pod) *cache.App {
	s, candidates := &p.Submission, ad.appsByName[getApplicationName(p)]
	findNewest := func(matches func(*cache.App) bool) *cache.App {
		for _, a := range slices.Backward(candidates) {
			if matches(a) {
				return a
			}
		}
		return nil
	}
	if recorded := p.Attribution; recorded != nil {
		// If the recorded queue cannot be restored, the first of these pods has selected another
		// queue for all of them.
		isRestorable := ad.canRestoreQueue(recorded)
		return findNewest(func(a *cache.App) bool {
			return a.User.Name == recorded.User && (!isRestorable || a.Queue.Path == recorded.Queue)
		})
	}
	if a := findNewest(func(a *cache.App) bool { return a.User.Name == s.User.Name }); a != nil {
		return a
	}
	// A driver creates its executors as the ServiceAccount that it runs as.
	if a := findNewest(func(a *cache.App) bool { return ad.appStates.At(a.Index).serviceAccounts[s.User.Name] }); a != nil {
		return a
	}
	if s.InvalidReason != "" || s.GroupLookupError != "" {
		return nil
	}
	return findNewest(func(a *cache.App) bool { return policy.AllowsSubmission(&ad.cache.QueueTree, a.Queue.Path, s.User) })
}

func (ad *Admitter) addServiceAccount(p *cache.Pod, a *cache.App) {
	if p.ServiceAccount == "" || p.IsPlaceholder || a.HasGeneratedID {
		return
	}
	s := ad.appStates.At(a.Index)
	if s.serviceAccounts == nil {
		s.serviceAccounts = map[string]bool{}
	}
	s.serviceAccounts["system:serviceaccount:"+p.Namespace+":"+p.ServiceAccount] = true
}

// NewAttribution returns the Attribution to store in the binding record of p. p.App must not be
// nil.
func NewAttribution(p *cache.Pod) model.Attribution {
	a := p.App
	attribution := model.Attribution{
		Application: a.DeclaredID, Queue: a.Queue.Path, User: a.User.Name, Group: a.Group, IsDaemonSet: p.RequiredNode != "",
	}
	if a.Queue.IsDynamic {
		attribution.QueueKind = model.DynamicQueue
	}
	return attribution
}

// canRestoreQueue reports whether the queue of recorded is a leaf, or can be created as one.
func (ad *Admitter) canRestoreQueue(recorded *model.Attribution) bool {
	if recorded == nil || strings.Count(recorded.Queue, ".") >= policy.MaxQueueDepth {
		return false
	}
	if recorded.Queue == policy.RecoveryQueue {
		return true
	}
	if q := ad.cache.Queues[recorded.Queue]; q != nil {
		return !q.Spec.IsParent
	}
	for path := recorded.Queue; recorded.QueueKind == model.DynamicQueue; {
		parent, name, hasParent := strings.CutLast(path, ".")
		if !hasParent || !policy.IsValidQueueName(name) {
			return false
		}
		if q := ad.cache.Queues[parent]; q != nil {
			return q.Spec.IsParent
		}
		path = parent
	}
	return false
}
