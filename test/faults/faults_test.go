//go:build slow

package faults

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/external"
)

var (
	randomSeed        = flag.Uint64("seed", 1, "random seed for the workload and the faults")
	soakDuration      = flag.Duration("long", 0, "run fault rounds for about this long, including a one-minute outage")
	narwhalBinary     = flag.String("narwhal", "", "the binary to test (default: build it)")
	kubernetesVersion = flag.String("kubernetes", "1.29.4", "the version of the API server")
)

// waitTimeout is long because it elapses only in a failing test. After an outage, client-go can
// take a minute just to re-establish its watches.
const waitTimeout = 3 * time.Minute

func TestInvariantsHoldUnderInjectedFaults(t *testing.T) {
	cluster := external.Start(t, *kubernetesVersion)
	if *narwhalBinary == "" {
		*narwhalBinary = external.BuildNarwhal(t)
	}
	run := func(name string, test func(*fixture)) {
		t.Run(name, func(t *testing.T) { test(newFixture(t, cluster)) })
	}
	run("observer detects violations", testObserverDetectsViolations)
	run("fault rounds with one replica", func(f *fixture) { f.runFaultRounds(1, *soakDuration*2/3) })
	run("fault rounds with two replicas", func(f *fixture) { f.runFaultRounds(2, *soakDuration/3) })
	run("crash after each write of a gang", func(f *fixture) { f.crashAfterEachWrite(f.runGangScenario) })
	run("crash after each write of a preemption", func(f *fixture) { f.crashAfterEachWrite(f.runPreemptionScenario) })
	run("usage persists across crashes", testUsagePersistsAcrossCrashes)
	run("crash after each write of a CA rotation", testCARotationRecoversFromCrash)
}

// fixture gives one test exclusive use of the cluster. Its API calls bypass the fault proxy.
type fixture struct {
	*testing.T
	cluster    *external.Cluster
	coreClient typedcorev1.CoreV1Interface
	namespace  string
	podClient  typedcorev1.PodInterface
	observer   *invariantObserver
	proxy      *faultProxy
	counters   *eventCounters
	replicas   []*replica
}

func newFixture(t *testing.T, cluster *external.Cluster) *fixture {
	f := &fixture{T: t, cluster: cluster, coreClient: cluster.Client.CoreV1(), counters: &eventCounters{countByName: map[string]int{}}}
	f.namespace = must(f.coreClient.Namespaces().Create(t.Context(), &corev1.Namespace{
		GenerateName: "faults-",
	}, metav1.CreateOptions{})).Name
	f.podClient = f.coreClient.Pods(f.namespace)
	f.observer = startObserver(t, cluster.EtcdURL(), f.counters)
	f.proxy = newFaultProxy(f)
	t.Cleanup(func() {
		for _, violation := range f.observer.takeSnapshot().violations {
			t.Error(violation)
		}
		t.Logf("seed %d:%s", *randomSeed, f.counters)
		ctx, deleteOptions := context.Background(), *metav1.NewDeleteOptions(0)
		f.requireNoError(f.podClient.DeleteCollection(ctx, deleteOptions, metav1.ListOptions{}))
		f.requireNoError(f.coreClient.Nodes().DeleteCollection(ctx, deleteOptions, metav1.ListOptions{}))
	})
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func discardValue[T any](_ T, err error) error { return err }

func (f *fixture) requireNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// pollUntil polls check until it returns nil. After waitTimeout, or when the test ends, it returns
// the last error.
func (f *fixture) pollUntil(check func() error) error {
	deadline := time.Now().Add(waitTimeout)
	for {
		err := check()
		if err == nil || time.Now().After(deadline) || !sleepWithContext(f.Context(), 50*time.Millisecond) {
			return err
		}
	}
}

func (f *fixture) waitUntil(check func() error) {
	f.Helper()
	f.requireNoError(f.pollUntil(check))
}

// retryWrite retries call, for example across a restart of the API server. AlreadyExists, NotFound
// and Conflict count as success, because an earlier attempt or another client may have made the
// change. It is safe to call from any goroutine.
func (f *fixture) retryWrite(call func(context.Context) error) {
	err := f.pollUntil(func() error {
		err := call(f.Context())
		if apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
		return err
	})
	if err != nil && f.Context().Err() == nil {
		f.Error(err)
	}
}

// upsertConfigMap creates or replaces a ConfigMap, and waits until the observer has processed that
// revision.
func (f *fixture) upsertConfigMap(name string, data map[string]string) {
	configMaps, object := f.coreClient.ConfigMaps(f.namespace), &corev1.ConfigMap{Name: name, Data: data}
	f.retryWrite(func(ctx context.Context) error {
		stored, err := configMaps.Update(ctx, object, metav1.UpdateOptions{})
		if apierrors.IsNotFound(err) {
			stored, err = configMaps.Create(ctx, object, metav1.CreateOptions{})
		}
		if err != nil {
			return err
		}
		return f.pollUntil(func() error {
			return newErrorUnless(f.observer.revision.Load() >= must(strconv.ParseInt(stored.ResourceVersion, 10, 64)), "the observer lags")
		})
	})
}

// fetchClusterState returns a snapshot that includes every write that the API server has
// acknowledged. It writes a ConfigMap as a barrier.
func (f *fixture) fetchClusterState() *clusterState {
	f.upsertConfigMap("barrier", map[string]string{"at": time.Now().String()})
	return f.observer.takeSnapshot()
}

func newErrorUnless(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// sleepWithContext waits for d and returns true, or returns false if ctx is cancelled first.
func sleepWithContext(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func listenOnLoopback() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

// randomSource is a random number stream derived from -seed and a name. Each consumer has its own,
// so that its values do not depend on the timing of other goroutines.
type randomSource struct{ *rand.Rand }

func newRandomSource(name string) randomSource {
	var key [32]byte
	copy(key[:], fmt.Sprint(*randomSeed, name))
	return randomSource{rand.New(rand.NewChaCha8(key))}
}

func (rng randomSource) drawBool(p float64) bool { return rng.Float64() < p }

func (rng randomSource) drawDuration(limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)))
}

func drawElement[T any](rng randomSource, choices ...T) T { return choices[rng.IntN(len(choices))] }

// eventCounters counts the injected faults and observed events of one test, by name.
type eventCounters struct {
	mu          sync.Mutex
	countByName map[string]int
}

func (c *eventCounters) incrementCounter(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countByName[name]++
}

func (c *eventCounters) getCount(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.countByName[name]
}

func (c *eventCounters) String() (text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.countByName)) {
		text += fmt.Sprintf("\n%7d %s", c.countByName[name], name)
	}
	return text
}
