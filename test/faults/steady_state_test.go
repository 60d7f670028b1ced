//go:build slow

package faults

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// reportedState is the scheduler's state as reported by its REST API.
type reportedState struct {
	limits, usage      map[limitScope]int64
	pendingMillicores  int64
	reservationsByNode map[string][]string // the IDs of the applications with a reservation on each node
}

type resourceAmount struct{ Vcore int64 }

type queueReport struct {
	QueueName                                       string
	MaxResource, AllocatedResource, PendingResource resourceAmount
	Children                                        []queueReport
}

func (f *fixture) fetchReportedState() (*reportedState, error) {
	var root queueReport
	var nodes []struct {
		NodeID              string
		Capacity, Allocated resourceAmount
		Reservations        []string
	}
	if err := errors.Join(f.fetchPartitionJSON("queues", &root), f.fetchPartitionJSON("nodes", &nodes)); err != nil {
		return nil, err
	}
	reported := &reportedState{
		limits:             map[limitScope]int64{},
		usage:              map[limitScope]int64{},
		pendingMillicores:  root.PendingResource.Vcore,
		reservationsByNode: map[string][]string{},
	}
	for queues := []queueReport{root}; len(queues) > 0; queues = append(queues[1:], queues[0].Children...) {
		a := limitScope{queue: queues[0].QueueName}
		reported.limits[a], reported.usage[a] = queues[0].MaxResource.Vcore, queues[0].AllocatedResource.Vcore
	}
	for _, n := range nodes {
		a := limitScope{node: n.NodeID}
		reported.limits[a], reported.usage[a], reported.reservationsByNode[n.NodeID] = n.Capacity.Vcore, n.Allocated.Vcore, n.Reservations
	}
	return reported, nil
}

func (f *fixture) fetchPartitionJSON(route string, target any) error {
	return f.fetchJSON("/ws/v1/partition/default/"+route, target)
}

func (f *fixture) fetchJSON(route string, target any) error {
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get("http://" + f.replicas[0].address + route)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", route, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(target)
}

// checkSteadyState returns an error for each violated invariant of an idle cluster: the reported
// state matches etcd, no placeholder is orphaned, and no pending pod fits.
func (f *fixture) checkSteadyState() error {
	state := f.fetchClusterState()
	reported, err := f.fetchReportedState()
	if err != nil {
		return err
	}
	return errors.Join(state.checkReportedState(reported), state.checkNoOrphanedPlaceholders(),
		state.checkNoPendingPodFits(reported.reservationsByNode))
}

func (state *clusterState) checkReportedState(reported *reportedState) (err error) {
	usage := state.computeUsage()
	for a, used := range reported.usage {
		err = errors.Join(err, newErrorUnless(used == usage[a], "Narwhal reports that %s uses %dm, but it uses %dm", a, used, usage[a]))
	}
	for a, limit := range state.limits {
		err = errors.Join(err, newErrorUnless(a.user != "" || reported.limits[a] == limit,
			"the reported limit of %s is %dm, expected %dm", a, reported.limits[a], limit))
	}
	var pending int64
	for _, p := range state.filterPods(observedPod.isPending) {
		pending += p.millicores
	}
	return errors.Join(err, newErrorUnless(reported.pendingMillicores == pending,
		"Narwhal reports %dm pending, expected %dm", reported.pendingMillicores, pending))
}

// checkNoOrphanedPlaceholders checks that each placeholder represents a missing member of a gang
// that has an unfinished member.
func (state *clusterState) checkNoOrphanedPlaceholders() (err error) {
	for _, p := range state.filterPods(func(p observedPod) bool { return p.isPlaceholder }) {
		gang := state.filterPods(func(q observedPod) bool { return q.app == p.app && !q.isFinished() })
		member := slices.IndexFunc(gang, func(q observedPod) bool { return !q.isPlaceholder })
		err = errors.Join(err, newErrorUnless(member >= 0 && int64(len(gang)) <= gang[member].gangSize, "placeholder %s is orphaned", p.Name))
	}
	return err
}

// checkNoPendingPodFits checks that no pending pod fits in the free resources. For a gang that has
// not started, it checks the whole gang. Nodes reserved for another pending application, and
// quotas under which another gang is pending, count as unavailable.
func (state *clusterState) checkNoPendingPodFits(reservationsByNode map[string][]string) (err error) {
	usage, pendingPods := state.computeUsage(), state.filterPods(observedPod.isPending)
	for _, p := range pendingPods {
		requiredPodCount := int64(1)
		if placed := state.filterPods(func(q observedPod) bool { return q.app == p.app && q.isAllocated() }); len(placed) == 0 {
			requiredPodCount = max(p.gangSize, 1)
		}
		competingPods := slices.DeleteFunc(slices.Clone(pendingPods), func(q observedPod) bool { return q.app == p.app })
		isBlocked := slices.ContainsFunc(p.quotaScopes, func(a limitScope) bool {
			limit, hasLimit := state.limits[a]
			if !hasLimit {
				return false
			}
			exceedsLimit := usage[a]+requiredPodCount*p.millicores > limit
			isGangInAccount := func(q observedPod) bool { return q.gangSize > 0 && slices.Contains(q.quotaScopes, a) }
			return exceedsLimit || slices.ContainsFunc(competingPods, isGangInAccount)
		})
		var fittingPodCount int64
		for a := range state.limits {
			isReserved := slices.ContainsFunc(competingPods, func(q observedPod) bool {
				return slices.Contains(reservationsByNode[a.node], q.app)
			})
			if a.node != "" && !isReserved {
				fittingPodCount += max(state.limits[a]-usage[a], 0) / p.millicores
			}
		}
		err = errors.Join(err, newErrorUnless(isBlocked || fittingPodCount < requiredPodCount,
			"%s fits but is pending, with %+v; node reservations: %v", p.Name, p.Status.Conditions, reservationsByNode))
	}
	return err
}

// testObserverDetectsViolations acts as a faulty scheduler that violates every invariant, and
// checks that each violation is reported.
func testObserverDetectsViolations(f *fixture) {
	f.setQueues(10)
	f.setNode("large", 99)
	f.setNode("small", 4)
	f.setNode("small", 1)
	f.acknowledgeLimit("small")
	for node, j := range map[string]job{
		"small": {app: "a", queue: "root.prod", coresPerPod: 2},
		"large": {app: "b", queue: "root.prod", user: "ann", coresPerPod: 7},
	} {
		f.createPod(j.newPod(0))
		f.requireNoError(f.podClient.Bind(f.Context(), &corev1.Binding{
			Name: j.newPod(0).Name, Target: corev1.ObjectReference{Name: node},
		}, metav1.CreateOptions{}))
	}
	orphan := job{app: "c", queue: "root.shared.a", coresPerPod: 1, memberCount: 2}.newPod(0)
	orphan.Annotations["internal.yunikorn.apache.org/placeholder"] = "true"
	f.createPod(orphan)

	state := f.fetchClusterState()
	findings := fmt.Sprint(state.violations, state.checkNoOrphanedPlaceholders(), state.checkNoPendingPodFits(nil),
		state.checkReportedState(&reportedState{usage: map[limitScope]int64{{queue: "root"}: 0}}))
	for _, expected := range []string{
		"took small to 2000m of 1000m",
		"took root.prod ann to 7000m of 6000m",
		"c-0 is orphaned",
		"c-0 fits but is pending",
		"it uses 9000m",
	} {
		if !strings.Contains(findings, expected) {
			f.Errorf("%q is not among the findings: %s", expected, findings)
		}
	}
	f.observer.mu.Lock()
	defer f.observer.mu.Unlock()
	f.observer.violations = nil
}
