// Package admit assigns each pod to an existing or new application, selects the queue of new
// applications, and closes finished ones. Start at Admitter.AdmitPod (admit.go); reject.go handles
// the pods that cannot be admitted.
package admit

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/gang"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/view"
)

// Admitter groups pods into applications.
type Admitter struct {
	cache       *cache.Cache
	gangManager *gang.Manager
	viewBuilder *view.Builder

	// appsByName indexes the non-provisional applications that have a user-specified ID, oldest first.
	// appsByKey indexes the others. appsByID indexes all applications by their unique App.ID.
	appsByName map[applicationName][]*cache.App
	appsByKey  map[AppKey]*cache.App
	appsByID   map[string]*cache.App
	appStates  collections.PagedArray[appState]
	rejectionState
}

// AppKey identifies the pods that form one application. If the ID is generated or the application
// is provisional, the pods must also have the same queue, user and group. Otherwise those fields
// are empty, and findApplication chooses among the applications of that name.
type AppKey struct {
	applicationName
	queue, user, group string
	// isProvisional is true for an application of bound pods that would have been rejected or left
	// unadmitted if they were unbound. Unbound pods cannot join it, so it is no way to bypass
	// admission.
	isProvisional bool
}

type appState struct {
	appKey AppKey
	// requestedQueue is the Submission.Queue of the application's first pod.
	requestedQueue string
	// serviceAccounts contains the user names of the ServiceAccounts that the application's pods
	// run as.
	serviceAccounts map[string]bool
}

// New returns an Admitter for c, which must not contain pods yet.
func New(c *cache.Cache, gangs *gang.Manager, views *view.Builder) *Admitter {
	return &Admitter{
		cache: c, gangManager: gangs, viewBuilder: views, rejectionState: newRejectionState(),
		appsByName: map[applicationName][]*cache.App{}, appsByKey: map[AppKey]*cache.App{}, appsByID: map[string]*cache.App{},
	}
}

// FindAppByID returns the application with the given App.ID, or nil.
func (ad *Admitter) FindAppByID(id string) *cache.App { return ad.appsByID[id] }

// AdmitPod adds p to an existing or new application as AddPodToApp does, or rejects p.
func (ad *Admitter) AdmitPod(p *cache.Pod) {
	a, rej := ad.findOrCreateApp(p)
	if rej != nil {
		ad.rejectPod(p, rej)
	} else {
		ad.AddPodToApp(p, a)
	}
}

// AddPodToApp adds p to a. It then charges p to its node if p is bound, and otherwise enqueues p
// if it is ready.
func (ad *Admitter) AddPodToApp(p *cache.Pod, a *cache.App) {
	ad.cache.AddPodToApp(p, a)
	ad.addServiceAccount(p, a)
	ad.gangManager.AddPod(p)
	if p.Node != "" {
		ad.cache.AddBoundPod(p)
	} else {
		ad.cache.EnqueuePodIfReady(p)
	}
}

// DetachPod removes p from its application, or from the unadmitted pods.
func (ad *Admitter) DetachPod(p *cache.Pod) {
	ad.removeUnadmittedPod(p)
	ad.cache.DetachPod(p)
}

// findOrCreateApp returns the application for p, or a rejection. It never rejects a bound pod.
func (ad *Admitter) findOrCreateApp(p *cache.Pod) (*cache.App, *rejection) {
	s, bound := &p.Submission, p.Node != ""
	a := ad.findApplication(p)
	if s.GangLookupError != "" && !bound {
		return nil, &rejection{cause: model.CauseWaitingForGang, message: s.GangLookupError}
	}
	if a == nil || s.HasGeneratedID {
		if rej := ad.findRecentGangRejection(p); rej != nil && !bound {
			return nil, rej
		}
		return ad.createOrReuseApp(p, nil, false)
	}
	ad.gangManager.DetachStalePods(a, p.Pod)
	switch {
	case bound && mayBeOriginator(p, a) && ad.requestsOtherQueue(a, p) && a.Gang == nil:
		return ad.createOrReuseApp(p, nil, true)
	case declaresGang(p) && ad.canStartNewRun(a):
		return ad.createOrReuseApp(p, a, false)
	case a.State == model.AppFailing && !bound:
		return nil, newGangTimeoutRejection(a)
	case !bound:
		ad.warnIfQueueIgnored(p, a)
	}
	// Update the gang if the object that declares it, such as a PodGroup, has started to declare
	// one, or has stopped while the gang has no active members.
	isGangAdded := a.Gang == nil && declaresGang(p) && s.Gang.Version != ""
	isGangRemoved := a.Gang != nil && a.Gang.Version != "" && s.Gang == nil && s.GangLookupError == "" && !p.IsPlaceholder
	if isGangAdded || isGangRemoved && ad.gangManager.IsRunFinished(a.Gang) {
		ad.gangManager.UpdateDeclaration(a, p.Pod)
	}
	return a, nil
}

// mayBeOriginator reports whether the bound pod p may be the real first pod of a. After a restart,
// the order of two pods that were created in the same second is unknown unless it was recorded
// when they were bound.
func mayBeOriginator(p *cache.Pod, a *cache.App) bool {
	return p.Attribution == nil && p.OriginatorUID == "" && !p.IsPlaceholder && p.CreatedAt.Equal(a.SubmittedAt)
}

// canStartNewRun reports whether a pod that declares a gang starts a new run instead of joining
// the current pods of a.
func (ad *Admitter) canStartNewRun(a *cache.App) bool {
	if a.Gang == nil {
		return !slices.ContainsFunc(a.Pods.Items, isActiveMember)
	}
	return a.State == model.AppFailing || ad.gangManager.IsRunFinished(a.Gang)
}

// declaresGang reports whether p has a gang declaration and can start a run of that gang.
func declaresGang(p *cache.Pod) bool {
	return p.Submission.Gang != nil && !p.IsPlaceholder && !p.IsTerminating
}

func isActiveMember(p *cache.Pod) bool { return !p.IsPlaceholder && !p.IsTerminating && !p.IsReleasing }

// hasOnlyNonGangPods reports whether a has active members, none of which refers to a gang or task
// group, and has no placeholder on a node.
func hasOnlyNonGangPods(a *cache.App) bool {
	isGangPod := func(p *cache.Pod) bool {
		if p.IsPlaceholder {
			return p.AssignedNode != nil
		}
		return isActiveMember(p) && (p.Submission.Gang != nil || p.TaskGroup != "" || p.Submission.GangLookupError != "")
	}
	return !slices.ContainsFunc(a.Pods.Items, isGangPod) && slices.ContainsFunc(a.Pods.Items, isActiveMember)
}

// selectQueue returns the leaf queue for p's application, creating it if necessary, and a
// description of the rule that selected it. A restorable queue in p.Attribution overrides the
// placement rules.
func (ad *Admitter) selectQueue(p *cache.Pod) (*cache.Queue, string, error) {
	s, c := &p.Submission, ad.cache
	if s.InvalidReason != "" && p.Node == "" {
		return nil, "", errors.New(s.InvalidReason)
	}
	submission := policy.Submission{
		User: s.User, Queue: s.Queue, Namespace: p.Namespace, NamespaceParent: s.NamespaceParent, IsBound: p.Node != "",
	}
	restorable := ad.canRestoreQueue(p.Attribution)
	if p.Attribution != nil && !restorable {
		submission.Queue = p.Attribution.Queue
	}
	selection, err := c.Policy.SelectQueue(&c.QueueTree, submission)
	if err != nil {
		return nil, "", err
	}
	if restorable && selection.Path != p.Attribution.Queue {
		selection = policy.QueueSelection{Path: p.Attribution.Queue, Rule: "the record of the pod's bind"}
	}
	return c.EnsureLeafQueue(selection.Path, s.NamespaceQuota), selection.Rule, nil
}

// createOrReuseApp returns an application for p in the queue that selectQueue returns.
// previousRun, if not nil, is the application of the gang's previous run. It is reused if it has
// the same queue and user and is not failing, and is retired otherwise.
func (ad *Admitter) createOrReuseApp(p *cache.Pod, previousRun *cache.App, provisional bool) (*cache.App, *rejection) {
	c, s, bound := ad.cache, &p.Submission, p.Node != ""
	if s.GroupLookupError != "" && !bound {
		return nil, &rejection{cause: model.CauseWaitingForGroups, message: s.GroupLookupError}
	}
	q, rule, err := ad.selectQueue(p)
	if err != nil {
		return nil, newAppRejection(s.App, err)
	}
	group, unverified := q.FindChargedGroup(s.User), s.InvalidReason+s.GroupLookupError != ""
	if ad.canRestoreQueue(p.Attribution) {
		group, unverified = cmp.Or(p.Attribution.Group, group), false
	}
	key := AppKey{applicationName: getApplicationName(p), isProvisional: provisional || q.Path == policy.RecoveryQueue || unverified}
	if key.isProvisional || s.HasGeneratedID {
		key.queue, key.user, key.group, previousRun = q.Path, s.User.Name, group, nil
		if a := ad.appsByKey[key]; a != nil {
			return a, nil
		}
	}
	a := c.NewApp(p.Pod)
	reusesApp := previousRun != nil && previousRun.Queue == q &&
		previousRun.User.Name == s.User.Name && previousRun.State != model.AppFailing
	if reusesApp {
		a = previousRun
	}
	var g *cache.Gang
	if s.Gang != nil {
		g = c.NewGang(a, q, s.Gang)
		if err := ad.gangManager.ValidateQuota(g, q); err != nil && !bound {
			return nil, newAppRejection(s.App, err)
		}
	}
	if reusesApp {
		c.ResubmitApp(a, p.Pod)
	} else {
		a.AssignQueue(q, rule, group)
		ad.releasePreviousRunID(previousRun)
		ad.AddApp(a, key)
	}
	ad.appStates.At(a.Index).requestedQueue = s.Queue
	if g != nil {
		ad.gangManager.StartRun(g, p.Pod)
	}
	return a, nil
}

// AddApp adds a to the cache and indexes it under key. If another application has a.ID, a gets a
// unique ID with a hash suffix.
func (ad *Admitter) AddApp(a *cache.App, key AppKey) {
	if ad.appsByID[a.ID] != nil {
		ad.cache.RenameApp(a, ad.generateUniqueID(key))
	}
	ad.cache.AddApp(a)
	*ad.appStates.At(a.Index) = appState{appKey: key}
	ad.addToIndexes(a)
	delete(ad.rejectedApps, key.applicationName)
}

func (ad *Admitter) addToIndexes(a *cache.App) {
	ad.appsByID[a.ID] = a
	if key := ad.AppKey(a); key.isProvisional || a.HasGeneratedID {
		ad.appsByKey[key] = a
	} else {
		ad.appsByName[key.applicationName] = append(ad.appsByName[key.applicationName], a)
	}
}

// removeFromMatchIndexes removes a from appsByKey and appsByName, so that no new pod joins it.
func (ad *Admitter) removeFromMatchIndexes(a *cache.App) {
	key := ad.AppKey(a)
	delete(ad.appsByKey, key)
	if others := collections.RemoveItem(ad.appsByName[key.applicationName], a); len(others) > 0 {
		ad.appsByName[key.applicationName] = others
	} else {
		delete(ad.appsByName, key.applicationName)
	}
}

// AppKey returns the key of a, which a snapshot stores to restore a with AddApp.
func (ad *Admitter) AppKey(a *cache.App) AppKey { return ad.appStates.At(a.Index).appKey }

func (ad *Admitter) generateUniqueID(key AppKey) string {
	id, hash := key.id, fnv.New32a()
	for ad.appsByID[id] != nil {
		hash.Write(fmt.Append(nil, key))
		id = fmt.Sprintf("%s~%08x", key.id, hash.Sum32())
	}
	return id
}

// releasePreviousRunID releases the name and ID of a, which may be nil, for the gang's next run. The
// bound pods of a remain charged to its accounts, and its unbound pods are admitted again.
func (ad *Admitter) releasePreviousRunID(a *cache.App) {
	if a == nil {
		return
	}
	c, s := ad.cache, ad.appStates.At(a.Index)
	ad.removeFromMatchIndexes(a)
	s.appKey.isProvisional, s.appKey.user = true, strconv.FormatUint(a.SequenceNumber(), 10)
	ad.gangManager.UpdateDeclaration(a, &model.Pod{})
	for _, p := range slices.Concat(a.ListPodsInState(cache.PodStatePending), a.ListPodsInState(cache.PodStateUnready)) {
		c.DetachPod(p)
		ad.podsToReadmit = append(ad.podsToReadmit, p)
	}
	if len(a.Pods.Items) == 0 {
		ad.closeApp(a)
		return
	}
	oldID := a.ID
	c.RenameApp(a, ad.generateUniqueID(s.appKey))
	delete(ad.appsByID, oldID)
	ad.addToIndexes(a)
}

// ReconcileApp closes a if it has terminated, removes its gang if none of its pods refers to it,
// or readmits its unbound pods so that they start a new run of a finished gang.
func (ad *Admitter) ReconcileApp(a *cache.App) {
	switch {
	case a.IsClosed:
	case len(a.Pods.Items) == 0 && (a.State == model.AppFailing || a.HasCompletingTimedOut()):
		ad.closeApp(a)
	case a.Gang.IsPending() && hasOnlyNonGangPods(a):
		ad.gangManager.UpdateDeclaration(a, &model.Pod{})
	case ad.hasUnassignedMembersAfterRun(a):
		pods := slices.Concat(a.ListPodsInState(cache.PodStatePending), a.ListPodsInState(cache.PodStateUnready))
		canStartRun := func(p *cache.Pod) bool { return declaresGang(p) && !ad.gangManager.HasStaleController(p) }
		// If no member of the previous run was ever placed, new placeholders benefit only a pod
		// whose task group has a minimum.
		isRequiredMember := func(p *cache.Pod) bool { return p.Group != nil && p.Group.TaskGroup.MinMember > 0 }
		needsNewRun := func(p *cache.Pod) bool {
			return canStartRun(p) && (isRequiredMember(p) || ad.gangManager.HasPlacedMember(a.Gang))
		}
		if slices.ContainsFunc(pods, needsNewRun) {
			// Readmit the oldest pod that declares the gang first, so that it starts the run.
			slices.SortStableFunc(pods, func(x, y *cache.Pod) int {
				return cmp.Or(model.CompareBool(canStartRun(y), canStartRun(x)), x.CreationOrder.Compare(y.CreationOrder))
			})
			for _, p := range pods {
				ad.cache.DetachPod(p)
			}
			ad.podsToReadmit = append(ad.podsToReadmit, pods...)
		}
	}
}

// hasUnassignedMembersAfterRun reports whether the run of a's gang has finished while some members
// of a have no node. It is false for a provisional application.
func (ad *Admitter) hasUnassignedMembersAfterRun(a *cache.App) bool {
	if a.Gang == nil || a.Gang.IsPending() {
		return false
	}
	hasUnassignedMembers := a.MemberCount > a.AssignedCount-a.PlaceholderCount
	return hasUnassignedMembers && !ad.AppKey(a).isProvisional && ad.gangManager.IsRunFinished(a.Gang)
}

// ReadmitDetachedPods admits the pods that were detached for a gang's new run, and reports
// whether there were any.
func (ad *Admitter) ReadmitDetachedPods() bool {
	pods := collections.DrainSlice(&ad.podsToReadmit)
	for _, p := range pods {
		ad.AdmitPod(p)
	}
	return len(pods) > 0
}

func (ad *Admitter) closeApp(a *cache.App) {
	key, state := ad.AppKey(a), model.AppCompleted
	if a.State == model.AppFailing {
		state = model.AppFailed
		if !key.isProvisional {
			ad.recordGangRejection(key.applicationName, newGangTimeoutRejection(a))
		}
	}
	ad.removeFromMatchIndexes(a)
	ad.gangManager.HandleAppClosed(a)
	ad.cache.CloseApp(a, state)
	delete(ad.appsByID, a.ID)
	ad.viewBuilder.AddTerminatedApp(a)
}
