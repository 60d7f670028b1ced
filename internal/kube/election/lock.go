package election

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
)

// The Lease's annotations, which describe its holder.
const (
	urlAnnotation         = "scheduling.narwhal/url"
	certificateAnnotation = "scheduling.narwhal/certificate-sha256"
	socketAnnotation      = "scheduling.narwhal/socket"
)

// errHolderMayBeAlive prevents a standby from acquiring a Lease that client-go considers free.
var errHolderMayBeAlive = errors.New("the holder may still be there")

// leaseLock implements resourcelock.Interface. Unlike client-go's LeaseLock, it updates the fence
// and writes annotations. It must be called from one goroutine at a time.
type leaseLock struct {
	opts               Options
	leases             coordinationclient.LeaseInterface
	fence              *fence
	identity, socketID string
	readySignal        <-chan struct{}
	cancelLeadership   context.CancelCauseFunc

	lease            *coordinationv1.Lease // as last read or written
	observedAt       time.Time             // when that version was first read
	renewedAt        time.Time             // when the last successful write was sent
	firstFailureTime time.Time             // start of the current series of failures
	// earliestAcquireTime gives the holder time to renew after an API server outage.
	earliestAcquireTime            time.Time
	hasObservedLease, hasLostLease bool

	leader                atomic.Pointer[Leader]
	cancelLeaderCtx       context.CancelFunc // cancels leader.LivenessCtx
	mayHaveHadOtherLeader atomic.Bool
}

func (l *leaseLock) Identity() string   { return l.identity }
func (l *leaseLock) Describe() string   { return l.opts.Namespace + "/" + LeaseName }
func (l *leaseLock) RecordEvent(string) {}

func readHolderIdentity(lease *coordinationv1.Lease) string {
	if lease == nil {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

func (l *leaseLock) hasBeenLeader() bool { return !l.renewedAt.IsZero() }

// Get implements resourcelock.Interface.
func (l *leaseLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	lease, err := l.leases.Get(ctx, LeaseName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		if l.hasBeenLeader() && !l.fence.isOpen() {
			l.markLeaseLost("was deleted")
		}
		return nil, nil, err
	case err != nil:
		return nil, nil, l.logFirstFailure(ctx, err)
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	switch {
	case record.HolderIdentity == l.identity:
	case l.hasBeenLeader():
		l.markLeaseLost(fmt.Sprintf("has passed to %q", record.HolderIdentity))
	default:
		l.observeLease(lease)
		if l.isHolderTerminated(lease) {
			record.LeaseDurationSeconds = int(drainPeriod.Seconds())
		}
	}
	l.lease = lease
	return record, []byte(lease.ResourceVersion), nil
}

// isHolderTerminated reports whether the holder has certainly terminated, because this process now
// listens on the holder's socket.
func (l *leaseLock) isHolderTerminated(lease *coordinationv1.Lease) bool {
	return l.socketID != "" && lease.Annotations[socketAnnotation] == l.socketID+" "+readHolderIdentity(lease)
}

// observeLease updates a standby's leader and mayHaveHadOtherLeader from lease.
func (l *leaseLock) observeLease(lease *coordinationv1.Lease) {
	isHeld := readHolderIdentity(lease) != ""
	if l.lease == nil || l.lease.ResourceVersion != lease.ResourceVersion {
		l.observedAt = time.Now()
		if isHeld || l.hasObservedLease {
			l.mayHaveHadOtherLeader.Store(true)
		}
	}
	if isHeld && readHolderIdentity(lease) != readHolderIdentity(l.lease) {
		l.opts.Log.Info("Standing by", "leader", readHolderIdentity(lease), "identity", l.identity)
	}
	if isHeld && !l.firstFailureTime.IsZero() {
		if time.Since(l.firstFailureTime) > leaderLivenessTimeout {
			l.earliestAcquireTime = time.Now().Add(drainPeriod)
		}
		l.firstFailureTime = time.Time{}
	}

	isAlive := isHeld && time.Since(l.observedAt) < leaderLivenessTimeout && !l.isHolderTerminated(lease)
	knownLeader := l.leader.Load()
	if knownLeader != nil && (!isAlive || knownLeader.Identity != readHolderIdentity(lease)) {
		l.clearLeader()
		knownLeader = nil
	}
	if !isAlive {
		return
	}
	next := &Leader{
		Identity: readHolderIdentity(lease),
		Endpoint: Endpoint{ReadHolderURL(lease), lease.Annotations[certificateAnnotation]},
	}
	if knownLeader != nil {
		next.LivenessCtx = knownLeader.LivenessCtx
	} else {
		next.LivenessCtx, l.cancelLeaderCtx = context.WithCancel(context.Background())
	}
	l.leader.Store(next)
}

func (l *leaseLock) clearLeader() {
	if l.leader.Swap(nil) != nil {
		l.cancelLeaderCtx()
	}
}

// Create implements resourcelock.Interface.
func (l *leaseLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	// The holder of a deleted Lease may still be writing, and will recreate the Lease.
	if last := readHolderIdentity(l.lease); last != "" && last != l.identity && time.Since(l.observedAt) < leaseDuration {
		return errHolderMayBeAlive
	}
	lease := &coordinationv1.Lease{Name: LeaseName}
	return l.acquireOrRenewLease(ctx, lease, record, func() (*coordinationv1.Lease, error) {
		return l.leases.Create(ctx, lease, metav1.CreateOptions{})
	})
}

// Update implements resourcelock.Interface.
func (l *leaseLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	// client-go uses one period for polls and renewals. Renew less often, since writes cost more.
	if time.Since(l.renewedAt) < renewPeriod {
		return nil
	}
	if time.Now().Before(l.earliestAcquireTime) {
		return errHolderMayBeAlive
	}
	lease := l.lease.DeepCopy()
	return l.acquireOrRenewLease(ctx, lease, record, func() (*coordinationv1.Lease, error) {
		return l.leases.Update(ctx, lease, metav1.UpdateOptions{})
	})
}

// acquireOrRenewLease makes this process the holder in lease, calls write to store it, and extends the
// write window on success.
func (l *leaseLock) acquireOrRenewLease(
	ctx context.Context, lease *coordinationv1.Lease, record resourcelock.LeaderElectionRecord,
	write func() (*coordinationv1.Lease, error),
) error {
	if l.hasLostLease {
		return ErrLeadershipLost
	}
	select {
	case <-l.readySignal:
	case <-ctx.Done():
		return ctx.Err()
	}
	sentAt, endpoint := time.Now(), l.opts.GetEndpoint()
	record.RenewTime.Time = sentAt
	lease.Spec = resourcelock.LeaderElectionRecordToLeaseSpec(&record)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, urlAnnotation, endpoint.URL)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, certificateAnnotation, endpoint.CertificateSHA256)
	// Include the identity, so that the annotation is not attributed to a later holder that leaves
	// it unchanged.
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, socketAnnotation, l.socketID+" "+l.identity)
	stored, err := write()
	if err != nil {
		return l.logFirstFailure(ctx, err)
	}
	switch {
	case !l.hasBeenLeader():
		l.opts.Log.Info("Leading", "identity", l.identity)
		l.clearLeader()
	case !l.fence.isOpen():
		l.opts.Log.Warn(
			"Writing again: the Lease had run out, and nobody else took it",
			"unrenewed", time.Since(l.renewedAt).Round(time.Second),
		)
	}
	l.lease, l.renewedAt, l.firstFailureTime = stored, sentAt, time.Time{}
	l.fence.allowWritesUntil(sentAt.Add(writeWindowDuration))
	return nil
}

// logFirstFailure logs the first of a series of failures and returns err. Conflicts with another
// candidate do not count as failures.
func (l *leaseLock) logFirstFailure(ctx context.Context, err error) error {
	if l.firstFailureTime.IsZero() && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		l.firstFailureTime = time.Now()
		l.opts.Log.Warn("Cannot reach the Lease; will keep trying", "lease", l.Describe(), "error", err)
	}
	return err
}

func (l *leaseLock) markLeaseLost(reason string) {
	l.hasLostLease = true
	l.fence.close()
	l.cancelLeadership(fmt.Errorf("%w: Lease %s %s; start again to stand by", ErrLeadershipLost, l.Describe(), reason))
}

// releaseLease closes the fence and releases the Lease if this process holds it.
func (l *leaseLock) releaseLease(ctx context.Context) {
	l.fence.close()
	l.clearLeader()
	ctx, cancel := context.WithTimeout(ctx, drainPeriod)
	defer cancel()
	// A process that never led may still hold the Lease, through a write whose response it did not
	// receive.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lease, err := l.leases.Get(ctx, LeaseName, metav1.GetOptions{})
		if err != nil || readHolderIdentity(lease) != l.identity {
			return err
		}
		lease.Spec.HolderIdentity = new("")
		for _, key := range []string{urlAnnotation, certificateAnnotation, socketAnnotation} {
			delete(lease.Annotations, key)
		}
		_, err = l.leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
	if err != nil && l.hasBeenLeader() && !l.hasLostLease {
		l.opts.Log.Warn("Cannot release the Lease; the next leader must wait for it to run out", "error", err)
	}
}
