//go:build slow

package faults

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

// invariantObserver checks invariants on every revision of the API server's objects. It watches etcd
// directly, which provides a total order across all kinds and has no gap when the API server
// restarts. It uses none of Narwhal's code. All amounts are in millicores.
type invariantObserver struct {
	counters *eventCounters
	revision atomic.Int64

	mu sync.Mutex
	clusterState
	firstRevisionByApp map[string]int64 // the revision of each application's first pod
	limitHistory       map[limitScope][]limitVersion
}

// clusterState is the cluster at one revision.
type clusterState struct {
	pods       map[string]observedPod // by name
	limits     map[limitScope]int64
	violations []string
}

// limitScope identifies what a limit applies to: a node, a queue, or a user in a queue.
type limitScope struct{ node, queue, user string }

func (a limitScope) String() string { return strings.TrimSpace(a.node + a.queue + " " + a.user) }

// limitVersion is a current or former value of a limit. A scheduler observes changes with a delay,
// so a former value remains valid for applications created before validUntilRevision, at which
// Narwhal was seen to report the new value. validUntilRevision is 0 until then.
type limitVersion struct{ value, validUntilRevision int64 }

type observedPod struct {
	*corev1.Pod
	app, node     string
	millicores    int64
	gangSize      int64 // 0 if the pod is not in a gang
	isPlaceholder bool
	// quotaScopes are the pod's queue, that queue's ancestors, and the pod's user in each of
	// them.
	quotaScopes []limitScope
}

func (p observedPod) isFinished() bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}
func (p observedPod) isPending() bool   { return p.node == "" && !p.isFinished() }
func (p observedPod) isAllocated() bool { return p.node != "" && !p.isFinished() }

func (p observedPod) listLimitScopes() []limitScope {
	return append([]limitScope{{node: p.node}}, p.quotaScopes...)
}

func (p observedPod) isEvicted() bool {
	return p.Pod != nil && p.DeletionTimestamp != nil &&
		slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget })
}

func newObservedPod(object *corev1.Pod) observedPod {
	p := observedPod{
		Pod:           object,
		app:           object.Labels[appLabel],
		node:          object.Spec.NodeName,
		millicores:    object.Spec.Containers[0].Resources.Requests.Cpu().MilliValue(),
		isPlaceholder: object.Annotations["internal.yunikorn.apache.org/placeholder"] == "true",
	}
	p.gangSize, _ = strconv.ParseInt(object.Labels[gangSizeLabel], 10, 64)
	path := strings.Split(object.Labels[queueLabel], ".")
	for i := range path {
		queue := strings.Join(path[:i+1], ".")
		p.quotaScopes = append(p.quotaScopes, limitScope{queue: queue})
		if user := object.Labels[userLabel]; user != "" {
			p.quotaScopes = append(p.quotaScopes, limitScope{queue: queue, user: user})
		}
	}
	return p
}

func startObserver(t *testing.T, etcdURL string, counters *eventCounters) *invariantObserver {
	o := &invariantObserver{
		counters: counters, pods: map[string]observedPod{}, limits: map[limitScope]int64{},
		firstRevisionByApp: map[string]int64{}, limitHistory: map[limitScope][]limitVersion{},
	}
	etcd := must(clientv3.New(clientv3.Config{Endpoints: []string{etcdURL}}))
	startRevision := must(etcd.Get(t.Context(), "/")).Header.Revision + 1
	var wg sync.WaitGroup
	wg.Go(func() {
		for batch := range etcd.Watch(t.Context(), "/registry/", clientv3.WithPrefix(), clientv3.WithRev(startRevision)) {
			if batch.CompactRevision != 0 {
				t.Errorf("the observer missed compacted revisions: %v", batch.Err())
			}
			for _, event := range batch.Events {
				o.applyRevision(string(event.Kv.Key), event.Kv.Value, event.Kv.ModRevision)
			}
		}
	})
	t.Cleanup(func() {
		wg.Wait()
		_ = etcd.Close()
	})
	return o
}

func (o *invariantObserver) takeSnapshot() *clusterState {
	o.mu.Lock()
	defer o.mu.Unlock()
	return &clusterState{maps.Clone(o.pods), maps.Clone(o.limits), slices.Clone(o.violations)}
}

// applyRevision updates the state with one etcd revision of key. value is empty if the key was
// deleted.
func (o *invariantObserver) applyRevision(key string, value []byte, revision int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.revision.Store(revision)
	o.counters.incrementCounter("revisions observed")
	decode := func() runtime.Object { return must(runtime.Decode(scheme.Codecs.UniversalDeserializer(), value)) }
	path := strings.Split(key, "/")
	switch kind, name, isDeleted := path[2], path[len(path)-1], len(value) == 0; {
	case kind == "pods" && isDeleted:
		delete(o.pods, name)
	case kind == "pods":
		o.setPod(newObservedPod(decode().(*corev1.Pod)))
	case kind == "minions" && isDeleted:
		o.setLimit(limitScope{node: name}, 0)
	case kind == "minions":
		o.setLimit(limitScope{node: name}, decode().(*corev1.Node).Status.Allocatable.Cpu().MilliValue())
	case name == queueConfigMapName:
		var file struct{ Partitions []queueSpec }
		if err := yaml.Unmarshal([]byte(decode().(*corev1.ConfigMap).Data["queues.yaml"]), &file); err != nil {
			o.recordViolation("cannot read the queues: %v", err)
		}
		o.setQueues("", file.Partitions[0].Queues)
	case name == acknowledgementConfigMapName:
		o.expireOldLimits(decode().(*corev1.ConfigMap).Data["node"])
	}
}

type queueSpec struct {
	Name      string
	Resources struct{ Max struct{ Vcore int64 } }
	Limits    []struct {
		Users        []string
		MaxResources struct{ Vcore int64 }
	}
	Queues []queueSpec
}

func (o *invariantObserver) setQueues(prefix string, queues []queueSpec) {
	for _, q := range queues {
		if cores := q.Resources.Max.Vcore; cores > 0 {
			o.setLimit(limitScope{queue: prefix + q.Name}, cores*1000)
		}
		for _, limit := range q.Limits {
			o.setLimit(limitScope{queue: prefix + q.Name, user: limit.Users[0]}, limit.MaxResources.Vcore*1000)
		}
		o.setQueues(prefix+q.Name+".", q.Queues)
	}
}

func (o *invariantObserver) setLimit(a limitScope, value int64) {
	o.limits[a], o.limitHistory[a] = value, append(o.limitHistory[a], limitVersion{value: value})
}

// expireOldLimits records that Narwhal has reported the current limit of node or, if node is "",
// the current limits of all queues and users.
func (o *invariantObserver) expireOldLimits(node string) {
	for a, versions := range o.limitHistory {
		for i := range versions[:len(versions)-1] {
			if a.node == node && versions[i].validUntilRevision == 0 {
				versions[i].validUntilRevision = o.revision.Load()
			}
		}
	}
}

func (o *invariantObserver) setPod(p observedPod) {
	previous, exists := o.pods[p.Name]
	o.pods[p.Name] = p
	if o.firstRevisionByApp[p.app] == 0 {
		o.firstRevisionByApp[p.app] = o.revision.Load()
	}
	switch {
	case !exists && p.isPlaceholder:
		o.counters.incrementCounter("placeholders created")
	case !exists:
		o.counters.incrementCounter("pods created")
	case p.node != previous.node:
		o.checkBind(p)
	case p.isEvicted() && !previous.isEvicted():
		o.counters.incrementCounter("evictions")
	case p.Status.Phase != corev1.PodFailed || previous.isFinished():
	case p.Status.Reason == "ResourceReservationTimeout" && strings.Contains(p.Annotations[parametersAnnotation], "Hard"):
		o.counters.incrementCounter("pods failed by a Hard gang's timeout")
	default:
		o.recordViolation("%s was failed: %s: %s", p.Name, p.Status.Reason, p.Status.Message)
	}
}

// checkBind records a violation if binding p has put one of its accounts above every limit that is
// valid for p's application.
func (o *invariantObserver) checkBind(p observedPod) {
	o.counters.incrementCounter("binds checked")
	usage := o.computeUsage()
	for _, a := range p.listLimitScopes() {
		var allowed int64
		for _, c := range o.limitHistory[a] {
			if c.validUntilRevision == 0 || c.validUntilRevision > o.firstRevisionByApp[p.app] {
				allowed = max(allowed, c.value)
			}
		}
		if _, hasLimit := o.limits[a]; (hasLimit || a.node != "") && usage[a] > allowed {
			o.recordViolation("binding %s took %s to %dm of %dm", p.Name, a, usage[a], allowed)
		}
	}
}

func (o *invariantObserver) recordViolation(format string, args ...any) {
	o.violations = append(o.violations, fmt.Sprintf("revision %d: ", o.revision.Load())+fmt.Sprintf(format, args...))
}

func (state *clusterState) computeUsage() map[limitScope]int64 {
	usage := map[limitScope]int64{}
	for _, p := range state.filterPods(observedPod.isAllocated) {
		for _, a := range p.listLimitScopes() {
			usage[a] += p.millicores
		}
	}
	return usage
}

// filterPods returns the pods that satisfy matches, sorted by name.
func (state *clusterState) filterPods(matches func(observedPod) bool) (pods []observedPod) {
	for _, name := range slices.Sorted(maps.Keys(state.pods)) {
		if matches(state.pods[name]) {
			pods = append(pods, state.pods[name])
		}
	}
	return pods
}
