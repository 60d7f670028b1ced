package webhook

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/clock"

	"github.com/narwhal-scheduler/narwhal/internal/webhook/admissionpolicy"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

const (
	initialRetryDelay, maxRetryDelay = 100 * time.Millisecond, 5 * time.Second
	// reconcileTimeout is long enough to generate two CA keys on a throttled CPU.
	reconcileTimeout = 5 * time.Minute
	// maxResyncInterval bounds the sleep until RenewAt, because timers pause while a machine is
	// suspended but certificates still expire.
	maxResyncInterval = time.Hour
	// The rate limit bounds how often replicas with different desired states, as during a rollout,
	// overwrite each other's changes.
	reconcileQPS, reconcileBurst = 2, 30
	// replicaSyncDelay is the time allowed for other replicas to observe a change to the Secret.
	replicaSyncDelay = time.Second
	// maxConsecutiveConflicts is how many write conflicts with other replicas are retried before
	// this replica becomes unready.
	maxConsecutiveConflicts = 3
)

// reconciler maintains the certificates and the webhook configurations. One goroutine does both,
// so a CA bundle is never registered before its certificate is served.
type reconciler struct {
	certSource       certs.IdentitySource
	registrars       []*registration.Registrar
	policyReconciler *admissionpolicy.Reconciler
	configProvider   rules.ConfigProvider
	clock            clock.Clock
	log              *slog.Logger
	reconcileSignal  chan struct{}

	servingState      atomic.Pointer[servingState]
	conflictCount     int
	lastLoggedOutcome string
}

// servingState is the immutable state that the reconciler publishes to the HTTPS server.
type servingState struct {
	identity    *certs.Identity // nil until the first certificate is available
	notReadyErr error           // nil if the replica is ready
	// unregisteredSince is the time since which the CAs of identity may be missing from the
	// webhook configurations, or zero if they are registered. While it is set, it replaces the
	// current time in getCertificate, so that the transition certificate stays in use.
	unregisteredSince time.Time
}

func (rec *reconciler) triggerReconcile() {
	select {
	case rec.reconcileSignal <- struct{}{}:
	default:
	}
}

// checkHealth returns an error if this replica is not ready to receive admission requests.
func (rec *reconciler) checkHealth() error {
	s := rec.servingState.Load()
	if s.notReadyErr != nil {
		return s.notReadyErr
	}
	return s.identity.CheckExpiry(rec.clock.Now())
}

// runReconcileLoop reconciles until ctx is done: after each notification or signal, when a renewal is due, and
// with exponential backoff after an error.
func (rec *reconciler) runReconcileLoop(ctx context.Context, renewalCheckSignal <-chan os.Signal) {
	limiter := flowcontrol.NewTokenBucketRateLimiter(reconcileQPS, reconcileBurst)
	forceRenewalCheck, delay := true, initialRetryDelay
	for limiter.Wait(ctx) == nil {
		certErr, registerErr := rec.reconcileCertificates(ctx, forceRenewalCheck)
		if ctx.Err() != nil {
			return
		}
		forceRenewalCheck = forceRenewalCheck && certErr != nil
		var retry <-chan time.Time
		sleep := maxResyncInterval
		if certErr != nil || registerErr != nil {
			retry, delay = time.After(delay), min(2*delay, maxRetryDelay)
		} else {
			delay = initialRetryDelay
			if renewAt := rec.servingState.Load().identity.RenewAt; !renewAt.IsZero() {
				sleep = min(sleep, renewAt.Sub(rec.clock.Now()))
			}
		}
		timer := rec.clock.NewTimer(sleep)
		select {
		case <-ctx.Done():
		case <-rec.reconcileSignal:
		case <-retry:
		case <-timer.C():
		case <-renewalCheckSignal:
			rec.log.Info("Checking the certificates on request")
			forceRenewalCheck = true
		}
		timer.Stop()
	}
}

// reconcileCertificates refreshes the certificates, registers their CAs and publishes the servingState.
func (rec *reconciler) reconcileCertificates(ctx context.Context, forceRenewalCheck bool) (certErr, registerErr error) {
	timeoutCtx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	previous := rec.servingState.Load()
	notReadyErr, unregisteredSince := previous.notReadyErr, cmp.Or(previous.unregisteredSince, rec.clock.Now())
	identity, certErr := rec.certSource.RefreshIdentity(timeoutCtx, forceRenewalCheck)
	if identity == nil {
		notReadyErr = certErr
	} else {
		rec.servingState.Store(&servingState{identity, notReadyErr, unregisteredSince})
		if identity.WasPreviousSignerRemoved && certErr == nil {
			time.Sleep(replicaSyncDelay)
		}
		var blockingErr error
		blockingErr, registerErr = rec.syncRegistrations(timeoutCtx, identity)
		if isWriteConflict(blockingErr) && rec.conflictCount < maxConsecutiveConflicts {
			rec.conflictCount++
			return certErr, registerErr
		}
		rec.conflictCount, notReadyErr = 0, blockingErr
	}
	if notReadyErr == nil {
		unregisteredSince = time.Time{}
	}
	rec.servingState.Store(&servingState{identity, notReadyErr, unregisteredSince})
	if ctx.Err() == nil {
		rec.logOutcome(errors.Join(certErr, registerErr))
	}
	return certErr, registerErr
}

// syncRegistrations syncs both webhook configurations and updates the inputs of policyReconciler.
// blockingErr joins the errors that leave a configuration incorrect, and allErrs joins all errors.
func (rec *reconciler) syncRegistrations(ctx context.Context, identity *certs.Identity) (blockingErr, allErrs error) {
	settings := &rec.configProvider.CurrentConfig().Settings.Admission
	buildCABundle := func(registered []byte) []byte { return identity.BuildCABundle(registered, rec.clock.Now()) }
	for _, registrar := range rec.registrars {
		err := registrar.SyncConfiguration(ctx, settings, buildCABundle)
		allErrs = errors.Join(allErrs, err)
		switch {
		case registrar.Hook != registration.MutatingHook:
		case errors.Is(err, registration.ErrScopeUnknown):
			rec.policyReconciler.SetInputs(admissionpolicy.Inputs{Namespace: registrar.Namespace, Settings: settings})
		case err == nil || errors.Is(err, registration.ErrScopeNotSaved):
			rec.policyReconciler.SetInputs(admissionpolicy.Inputs{
				Namespace: registrar.Namespace, Settings: settings, Webhook: registrar.RegisteredWebhook(),
			})
		}
		if !errors.Is(err, registration.ErrScopeNotSaved) {
			blockingErr = errors.Join(blockingErr, err)
		}
		if errors.Is(err, registration.ErrScopeUnknown) {
			break
		}
	}
	return blockingErr, allErrs
}

// isWriteConflict reports whether a write failed because the object was concurrently updated,
// created or deleted.
func isWriteConflict(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

// logOutcome logs the result of a reconciliation, unless it equals the previous result.
func (rec *reconciler) logOutcome(err error) {
	outcome := "ready"
	if err != nil {
		outcome = err.Error()
	}
	switch {
	case outcome == rec.lastLoggedOutcome:
	case err != nil:
		rec.log.Error("Certificates or webhook configurations need attention", "problem", outcome, "ready", rec.checkHealth() == nil)
	default:
		rec.log.Info("Certificates and webhook configurations are in place")
	}
	rec.lastLoggedOutcome = outcome
}
