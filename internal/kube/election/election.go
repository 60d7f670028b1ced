// Package election decides which process may write to the cluster: the Narwhal replica that holds
// a Lease, and none while a YuniKorn scheduler runs. Start reading at Elector.Run.
package election

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/klog/v2"

	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
)

// LeaseName is the name of the Lease in the install namespace.
const LeaseName = "narwhal-scheduler"

// ReadHolderURL returns the URL at which the holder of lease serves its REST API.
func ReadHolderURL(lease *coordinationv1.Lease) string { return lease.Annotations[urlAnnotation] }

const (
	// leaseDuration is how long the Lease must remain unchanged, by a standby's own clock, before
	// the standby acquires it.
	leaseDuration = 10 * time.Second
	// drainPeriod separates a leader's last write from its successor's first, so that in-flight
	// requests can complete.
	drainPeriod = 2 * time.Second
	// writeWindowDuration is how long a leader may write after sending a renewal that succeeds.
	writeWindowDuration = leaseDuration - drainPeriod
	renewPeriod         = time.Second
	// pollPeriod is the interval at which a standby reads the Lease. client-go's jitter multiplies
	// it by up to 2.2.
	pollPeriod = 300 * time.Millisecond
	// leaderLivenessTimeout is how long a leader may miss renewals before standbys stop
	// sending it requests.
	leaderLivenessTimeout = 4 * time.Second
	requestTimeout        = 5 * time.Second
)

// ErrLeadershipLost stops a leader whose Lease another process may have held. Its unwritten
// decisions may be stale.
var ErrLeadershipLost = errors.New("lost the leadership")

// ListRequiredPermissions returns the permissions that an Elector needs in namespace.
func ListRequiredPermissions(namespace string) []clientconfig.Permission {
	const leases = "leases.coordination.k8s.io"
	leasePermissions := clientconfig.NewPermissions(namespace, leases, "get", "update")
	for i := range leasePermissions {
		leasePermissions[i].Name = LeaseName
	}
	return append(leasePermissions, clientconfig.NewPermissions(namespace, leases, "create")...)
}

// Endpoint is where a process serves its REST API.
type Endpoint struct {
	URL string
	// CertificateSHA256 is the SHA-256 of its TLS certificate in hex, if it has one.
	CertificateSHA256 string
}

// Leader is another process that holds the Lease.
type Leader struct {
	Identity string
	Endpoint
	// LivenessCtx is cancelled when the leader releases the Lease or stops renewing it.
	LivenessCtx context.Context
}

// Options contains the dependencies of an Elector.
type Options struct {
	RESTConfig *rest.Config
	Namespace  string
	// GetEndpoint is published with each renewal.
	GetEndpoint func() Endpoint
	// ListenAddr is an address that this process listens on until Run has returned.
	ListenAddr net.Addr
	Log        *slog.Logger
}

// Elector runs leader election for one process. It is safe for concurrent use.
type Elector struct {
	lock  *leaseLock
	fence *fence
}

// New returns an Elector after one attempt to read the Lease.
func New(ctx context.Context, opts Options) (*Elector, error) {
	// Setting Dial gives the client its own connection, so that a large list response cannot delay
	// a renewal.
	config := rest.CopyConfig(opts.RESTConfig)
	config.QPS, config.RateLimiter, config.Timeout, config.Dial = -1, nil, requestTimeout, resolveDialer(config)
	client, err := coordinationclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("cannot name this process: %w", err)
	}
	return newElector(ctx, opts, client.Leases(opts.Namespace), host), nil
}

func newElector(ctx context.Context, opts Options, leases coordinationclient.LeaseInterface, host string) *Elector {
	e := &Elector{fence: newFence()}
	e.lock = &leaseLock{
		opts: opts, leases: leases, fence: e.fence,
		identity: host + "_" + strings.ToLower(rand.Text()[:10]), socketID: computeSocketID(host, opts.ListenAddr),
	}
	if _, _, err := e.lock.Get(ctx); err != nil {
		// If the Lease could not be read, assume that another process held it.
		e.lock.mayHaveHadOtherLeader.Store(!apierrors.IsNotFound(err))
	}
	e.lock.hasObservedLease = true
	return e
}

// Leader returns the current leader if it is another live process, and otherwise nil.
func (e *Elector) Leader() *Leader {
	if leader := e.lock.leader.Load(); leader != nil && leader.LivenessCtx.Err() == nil {
		return leader
	}
	return nil
}

// MayHaveHadOtherLeader reports whether another process may have led since New.
func (e *Elector) MayHaveHadOtherLeader() bool { return e.lock.mayHaveHadOtherLeader.Load() }

// CanWrite reports whether this process holds the Lease for at least drainPeriod longer.
func (e *Elector) CanWrite() bool { return e.fence.isOpen() }

// NewFencedConfig returns a copy of config whose clients block each request until CanWrite is true.
func (e *Elector) NewFencedConfig(config *rest.Config) *rest.Config {
	return e.fence.wrapConfig(config)
}

// Run polls the Lease, acquires it once it is free and ready is closed, and calls runAsLeader,
// whose context is cancelled with ctx or with the cause ErrLeadershipLost. The Lease is renewed
// until runAsLeader returns, and then released.
//
// A leader that cannot renew keeps running, and the fence blocks its writes. Each renewal
// specifies the resourceVersion that it replaces, so a successful one, however late, proves that
// no other process has led in between.
func (e *Elector) Run(ctx context.Context, ready <-chan struct{}, runAsLeader func(context.Context) error) error {
	termCtx, cancelTerm := context.WithCancelCause(ctx)
	defer cancelTerm(nil)
	e.lock.readySignal, e.lock.cancelLeadership = ready, cancelTerm
	elected := make(chan struct{})
	markElected := sync.OnceFunc(func() { close(elected) })
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: e.lock, LeaseDuration: leaseDuration, RenewDeadline: writeWindowDuration, RetryPeriod: pollPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { markElected() },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}

	// Discard client-go's log of every attempt. leaseLock logs the outcomes.
	electionCtx, stop := context.WithCancel(klog.NewContext(context.WithoutCancel(ctx), klog.Logger{}))
	var electionLoop sync.WaitGroup
	electionLoop.Go(func() {
		for electionCtx.Err() == nil {
			elector.Run(electionCtx)
		}
	})
	select {
	case <-elected:
		err = runAsLeader(termCtx)
	case <-termCtx.Done():
	}
	stop()
	electionLoop.Wait()
	e.lock.releaseLease(context.WithoutCancel(ctx))
	if termCtx.Err() != nil {
		return context.Cause(termCtx)
	}
	return err
}
