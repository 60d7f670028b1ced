package admissionpolicy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"
)

const (
	initialRetryDelay, maxRetryDelay = 100 * time.Millisecond, 4 * time.Second
	// discoveryInterval is how often API discovery is repeated, to detect a Kubernetes upgrade.
	discoveryInterval = 3 * time.Minute
	reconcileTimeout  = time.Minute
	// The rate limit bounds how often replicas with different desired states, as during a rollout,
	// overwrite each other's changes.
	reconcileQPS, reconcileBurst = 2, 10
)

// Reconciler creates, updates and deletes ManagedObjects. Its errors never make a replica unready,
// because the webhooks work without the policies.
type Reconciler struct {
	client          kubernetes.Interface
	dynamicClient   dynamic.Interface
	log             *slog.Logger
	inputs          atomic.Pointer[Inputs]
	reconcileSignal chan struct{}

	hasSeenOwnerRole  bool
	servedResources   ServedResources
	lastDiscoveryTime time.Time
	stopWatches       context.CancelFunc
	lastLoggedOutcome string
}

// NewReconciler returns a Reconciler that is idle until both Run and SetInputs are called.
func NewReconciler(client kubernetes.Interface, dynamicClient dynamic.Interface, log *slog.Logger) *Reconciler {
	return &Reconciler{client: client, dynamicClient: dynamicClient, log: log, reconcileSignal: make(chan struct{}, 1), stopWatches: func() {}}
}

// SetInputs replaces the inputs and triggers an asynchronous reconciliation.
func (r *Reconciler) SetInputs(inputs Inputs) {
	r.inputs.Store(&inputs)
	r.triggerReconcile()
}

func (r *Reconciler) triggerReconcile() {
	select {
	case r.reconcileSignal <- struct{}{}:
	default:
	}
}

// Run reconciles the objects until ctx is done. It does not delete them when it returns.
func (r *Reconciler) Run(ctx context.Context) {
	limiter := flowcontrol.NewTokenBucketRateLimiter(reconcileQPS, reconcileBurst)
	for delay := initialRetryDelay; limiter.Wait(ctx) == nil; {
		sleep := discoveryInterval
		if inputs := r.inputs.Load(); inputs != nil {
			err := r.reconcileObjects(ctx, *inputs)
			if err == nil {
				delay, sleep = initialRetryDelay, discoveryInterval-time.Since(r.lastDiscoveryTime)
			} else {
				sleep, delay = delay, min(2*delay, maxRetryDelay)
			}
			// A conflict with another replica's write is normal, so it is logged only if it persists.
			isConflict := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
			if ctx.Err() == nil && (!isConflict || delay == maxRetryDelay) {
				r.logOutcome(err)
			}
		}
		select {
		case <-ctx.Done():
		case <-r.reconcileSignal:
		case <-time.After(sleep):
		}
	}
}

// logOutcome logs the result of a reconciliation, unless it equals the previous result.
func (r *Reconciler) logOutcome(err error) {
	switch outcome := fmt.Sprint(err); {
	case outcome == r.lastLoggedOutcome:
	case err != nil:
		r.log.Warn("The admission policies need attention; the webhooks work without them", "problem", outcome)
	default:
		r.log.Info("The admission policies are in place",
			"validating", r.servedResources[IdentityPolicy].Version, "mutating", r.servedResources[RoutingPolicy].Version)
	}
	r.lastLoggedOutcome = fmt.Sprint(err)
}

func (r *Reconciler) reconcileObjects(runCtx context.Context, inputs Inputs) error {
	ctx, cancel := context.WithTimeout(runCtx, reconcileTimeout)
	defer cancel()
	ownerRefs, err := r.getOwnerReferences(ctx)
	if err != nil {
		return err
	}
	if time.Since(r.lastDiscoveryTime) >= discoveryInterval {
		served, err := DiscoverResources(ctx, r.client.Discovery())
		if err != nil {
			return err
		}
		if !maps.Equal(served, r.servedResources) {
			r.restartWatches(runCtx, served)
		}
		r.servedResources, r.lastDiscoveryTime = served, time.Now()
	}
	var allErrs error
	for _, o := range ManagedObjects {
		if gvr, ok := r.servedResources[o]; ok {
			if err := r.reconcileObject(ctx, o, o.BuildDesiredObject(inputs, gvr), ownerRefs); err != nil {
				allErrs = errors.Join(allErrs, fmt.Errorf("%s: %w", o, err))
			}
		}
	}
	if apierrors.IsNotFound(allErrs) { // an API version may have been removed, so repeat discovery
		r.lastDiscoveryTime = time.Time{}
	}
	return allErrs
}

// getOwnerReferences returns a reference to OwnerRoleName, or nil if this process has never found the
// role, as in an installation without the chart.
func (r *Reconciler) getOwnerReferences(ctx context.Context) ([]metav1.OwnerReference, error) {
	role, err := r.client.RbacV1().ClusterRoles().Get(ctx, OwnerRoleName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && !r.hasSeenOwnerRole:
		return nil, nil
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err), err == nil && role.DeletionTimestamp != nil:
		return nil, fmt.Errorf(
			"the ClusterRole %s is gone or not granted, so none is written: unless this is an uninstall or a rollback, run helm upgrade",
			OwnerRoleName,
		)
	case err != nil:
		return nil, err
	}
	r.hasSeenOwnerRole = true
	return []metav1.OwnerReference{{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole", Name: role.Name, UID: role.UID}}, nil
}

func (r *Reconciler) restartWatches(ctx context.Context, served ServedResources) {
	r.stopWatches()
	ctx, r.stopWatches = context.WithCancel(ctx)
	for o, gvr := range served {
		informer := dynamicinformer.NewFilteredDynamicInformer(r.dynamicClient, gvr, "", 0, nil, func(options *metav1.ListOptions) {
			options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, o.Name).String()
		}).Informer()
		handle, _ := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{ // fails only once the informer has stopped
			AddFunc:    func(any) { r.triggerReconcile() },
			UpdateFunc: func(_, _ any) { r.triggerReconcile() },
			DeleteFunc: func(any) { r.triggerReconcile() },
		})
		go informer.RunWithContext(ctx)
		go func() { // an object deleted before the initial list produces no event
			cache.WaitForCacheSync(ctx.Done(), handle.HasSynced)
			r.triggerReconcile()
		}()
	}
}

func (r *Reconciler) reconcileObject(
	ctx context.Context, o *ManagedObject, desired *unstructured.Unstructured, ownerRefs []metav1.OwnerReference,
) error {
	client := r.dynamicClient.Resource(r.servedResources[o])
	stored, err := client.Get(ctx, o.Name, metav1.GetOptions{})
	isMissing := apierrors.IsNotFound(err)
	switch {
	case isMissing && desired == nil:
		return nil
	case err != nil && !isMissing:
		return err
	case desired == nil:
		return r.deleteObject(ctx, o)
	}
	isUpToDate := !isMissing && o.IsUpToDate(stored, desired)
	if isUpToDate && (ownerRefs == nil || FindOwnerRoleUID(stored) == string(ownerRefs[0].UID)) {
		return nil
	}
	next := desired.DeepCopy()
	writeObject := func(next *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
		if isMissing {
			return client.Create(ctx, next, metav1.CreateOptions{DryRun: dryRun})
		}
		return client.Update(ctx, next, metav1.UpdateOptions{DryRun: dryRun})
	}
	if !isMissing {
		next.Object["metadata"] = stored.Object["metadata"]
		next.SetLabels(labels.Merge(stored.GetLabels(), desired.GetLabels()))
		next.SetAnnotations(labels.Merge(stored.GetAnnotations(), desired.GetAnnotations()))
	}
	if ownerRefs != nil {
		next.SetOwnerReferences(ownerRefs)
	}
	// Use a dry run first, because an older API server drops unknown fields, such as the
	// matchConditions that exclude most requests from a fail-closed webhook.
	dryRunResult, err := writeObject(next, metav1.DryRunAll)
	isAltered := err == nil && !o.IsUpToDate(dryRunResult, desired)
	if isAltered {
		err = errors.New("it would be stored differently from how it is written")
	}
	if isAltered || apierrors.IsInvalid(err) || apierrors.IsRequestEntityTooLargeError(err) {
		// Delete the stored object, whose scope may be wider than the webhook's current scope.
		return errors.Join(fmt.Errorf("left out, since the API server does not take it: %.500s", err.Error()), r.deleteObject(ctx, o))
	}
	if err != nil {
		return err
	}
	if _, err := writeObject(next); err != nil {
		return err
	}
	r.log.Info("Wrote an object", "kind", o.Kind, "name", o.Name)
	return nil
}

func (r *Reconciler) deleteObject(ctx context.Context, o *ManagedObject) error {
	err := r.dynamicClient.Resource(r.servedResources[o]).Delete(ctx, o.Name, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil {
		r.log.Info("Deleted an object", "kind", o.Kind, "name", o.Name)
	}
	return err
}

// FindOwnerRoleUID returns the UID in object's owner reference to OwnerRoleName, or "" if there is
// none.
func FindOwnerRoleUID(object *unstructured.Unstructured) string {
	for _, ref := range object.GetOwnerReferences() {
		if ref.Kind == "ClusterRole" && ref.Name == OwnerRoleName {
			return string(ref.UID)
		}
	}
	return ""
}
