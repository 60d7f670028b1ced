package election

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// fakeCluster contains a Lease and its candidates, and runs in virtual time.
type fakeCluster struct {
	*testing.T
	candidates []*candidate

	mu           sync.Mutex
	lease        *coordinationv1.Lease
	leaseVersion int
}

// candidate is an Elector and its fake Lease client.
type candidate struct {
	*Elector
	coordinationclient.LeaseInterface
	cluster       *fakeCluster
	isPartitioned atomic.Bool
	isLeading     atomic.Bool
	cancelRun     context.CancelFunc
	runResult     chan error
}

var leaseResource = coordinationv1.Resource("leases")

func (c *candidate) Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error) {
	c.cluster.mu.Lock()
	defer c.cluster.mu.Unlock()
	switch {
	case c.isPartitioned.Load():
		return nil, net.ErrClosed
	case c.cluster.lease == nil:
		return nil, apierrors.NewNotFound(leaseResource, LeaseName)
	}
	return c.cluster.lease.DeepCopy(), nil
}

func (c *candidate) Create(ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return c.Update(ctx, lease, metav1.UpdateOptions{})
}

func (c *candidate) Update(_ context.Context, lease *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	cluster := c.cluster
	cluster.mu.Lock()
	defer cluster.mu.Unlock()
	switch {
	case c.isPartitioned.Load():
		return nil, net.ErrClosed
	case cluster.lease == nil && lease.ResourceVersion != "",
		cluster.lease != nil && cluster.lease.ResourceVersion != lease.ResourceVersion:
		return nil, apierrors.NewConflict(leaseResource, LeaseName, errors.New("changed"))
	}
	cluster.leaseVersion++
	cluster.lease = lease.DeepCopy()
	cluster.lease.ResourceVersion = strconv.Itoa(cluster.leaseVersion)
	return cluster.lease.DeepCopy(), nil
}

func runWithFakeCluster(t *testing.T, test func(*fakeCluster)) {
	synctest.Test(t, func(t *testing.T) { test(&fakeCluster{T: t}) })
}

// startCandidate starts a candidate with the listen address port. As leader, it takes one second
// to shut down.
func (cluster *fakeCluster) startCandidate(port int) *candidate {
	c := &candidate{cluster: cluster, runResult: make(chan error, 1)}
	c.Elector = newElector(cluster.Context(), Options{
		GetEndpoint: func() Endpoint { return Endpoint{URL: strconv.Itoa(port)} },
		ListenAddr:  &net.TCPAddr{Port: port},
		Log:         slog.New(slog.DiscardHandler),
	}, c, "host")
	ctx, stop := context.WithCancel(cluster.Context())
	ready, done := make(chan struct{}), make(chan struct{})
	close(ready)
	go func() {
		defer close(done)
		c.runResult <- c.Run(ctx, ready, func(ctx context.Context) error {
			c.isLeading.Store(true)
			defer c.isLeading.Store(false)
			<-ctx.Done()
			time.Sleep(time.Second)
			return nil
		})
	}()
	cluster.Cleanup(func() { <-done })
	c.cancelRun, cluster.candidates = stop, append(cluster.candidates, c)
	synctest.Wait()
	return c
}

// advanceTime advances the clock by d, and fails if two candidates can write at the same time.
func (cluster *fakeCluster) advanceTime(d time.Duration) {
	cluster.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
		synctest.Wait()
		writerCount := 0
		for _, c := range cluster.candidates {
			if c.CanWrite() {
				writerCount++
			}
		}
		cluster.assertTrue(writerCount <= 1, "more than one candidate can write")
	}
}

func (cluster *fakeCluster) assertTrue(ok bool, message string) {
	cluster.Helper()
	if !ok {
		cluster.Fatal(message)
	}
}

func (c *candidate) isActiveLeader() bool { return c.isLeading.Load() && c.CanWrite() }

// waitForExit returns the result of Run.
func (c *candidate) waitForExit() error { return <-c.runResult }

func TestSingleCandidateAcquiresFreeLeaseImmediately(t *testing.T) {
	runWithFakeCluster(t, func(cluster *fakeCluster) {
		for port := range 2 {
			c := cluster.startCandidate(port)
			cluster.assertTrue(c.isActiveLeader() && !c.MayHaveHadOtherLeader(), "expected immediate, uncontested leadership")
			c.cancelRun()
			_ = c.waitForExit()
		}
	})
}

func TestLeaseIsReleasedOnlyAfterWritesStop(t *testing.T) {
	runWithFakeCluster(t, func(cluster *fakeCluster) {
		leader, standby := cluster.startCandidate(1), cluster.startCandidate(2)
		cluster.advanceTime(time.Minute)
		knownLeader := standby.Leader()
		cluster.assertTrue(
			knownLeader != nil && knownLeader.URL == "1" && standby.MayHaveHadOtherLeader(),
			"the standby has not observed the leader",
		)
		leader.cancelRun()
		cluster.advanceTime(990 * time.Millisecond)
		cluster.assertTrue(leader.isActiveLeader() && !standby.isLeading.Load(), "the Lease was released before runAsLeader returned")
		cluster.advanceTime(700 * time.Millisecond)
		cluster.assertTrue(
			standby.isActiveLeader() && standby.Leader() == nil && knownLeader.LivenessCtx.Err() != nil,
			"the standby did not acquire the released Lease",
		)
	})
}

func TestPartitionedLeaderStopsBeforeFailoverAndNeverResumes(t *testing.T) {
	runWithFakeCluster(t, func(cluster *fakeCluster) {
		leader, standby := cluster.startCandidate(1), cluster.startCandidate(2)
		leader.isPartitioned.Store(true)
		cluster.advanceTime(writeWindowDuration)
		cluster.assertTrue(!leader.CanWrite() && standby.Leader() == nil, "the partitioned process is still considered the leader")
		cluster.advanceTime(drainPeriod - 10*time.Millisecond)
		cluster.assertTrue(!standby.isLeading.Load(), "the Lease was acquired before drainPeriod elapsed")
		cluster.advanceTime(time.Second)
		cluster.assertTrue(standby.isActiveLeader(), "the standby did not replace the leader")

		// The old leader must stop even if the Lease is free again, because another process has
		// held it.
		standby.cancelRun()
		_ = standby.waitForExit()
		leader.isPartitioned.Store(false)
		cluster.assertTrue(
			errors.Is(leader.waitForExit(), ErrLeadershipLost) && !leader.CanWrite(),
			"expected ErrLeadershipLost and a closed fence",
		)
	})
}

func TestLeaderResumesAfterAPIServerOutage(t *testing.T) {
	runWithFakeCluster(t, func(cluster *fakeCluster) {
		leader, standby := cluster.startCandidate(1), cluster.startCandidate(2)
		leader.isPartitioned.Store(true)
		standby.isPartitioned.Store(true)
		cluster.advanceTime(time.Minute)
		cluster.assertTrue(!leader.CanWrite(), "the leader can write after the Lease expired")
		standby.isPartitioned.Store(false)
		cluster.advanceTime(time.Second)
		leader.isPartitioned.Store(false)
		cluster.advanceTime(time.Minute)
		cluster.assertTrue(leader.isActiveLeader() && len(leader.runResult) == 0, "the leader did not resume")
	})
}

func TestRestartOnSameSocketDoesNotWaitForLeaseExpiry(t *testing.T) {
	if computeSocketID("host", &net.TCPAddr{}) == "" {
		t.Skip("needs Linux's /proc")
	}
	runWithFakeCluster(t, func(cluster *fakeCluster) {
		killed := cluster.startCandidate(1)
		killed.isPartitioned.Store(true)
		killed.cancelRun()
		_ = killed.waitForExit()
		otherCandidate, restarted := cluster.startCandidate(2), cluster.startCandidate(1)
		cluster.assertTrue(restarted.Leader() == nil, "the restarted process reports its previous instance as the leader")
		cluster.advanceTime(drainPeriod - 10*time.Millisecond)
		cluster.assertTrue(!restarted.isLeading.Load(), "the Lease was acquired before drainPeriod elapsed")
		cluster.advanceTime(time.Second)
		cluster.assertTrue(
			restarted.isActiveLeader() && restarted.MayHaveHadOtherLeader() && !otherCandidate.isLeading.Load(),
			"the restarted process did not acquire the Lease",
		)
	})
}

func TestLeaseDeletionDoesNotElectSecondLeader(t *testing.T) {
	runWithFakeCluster(t, func(cluster *fakeCluster) {
		leader, _ := cluster.startCandidate(1), cluster.startCandidate(2)
		for range 10 {
			cluster.mu.Lock()
			cluster.lease = nil
			cluster.mu.Unlock()
			cluster.advanceTime(3 * time.Second)
			cluster.assertTrue(leader.isActiveLeader(), "the leader was replaced")
		}
	})
}
