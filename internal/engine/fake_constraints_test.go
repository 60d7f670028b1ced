package engine

import (
	"fmt"
	"hash/fnv"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// fakeConstraints implements simplified Kubernetes scheduling constraints, which are configured by
// pod labels:
//   - pool=x requires a node with the label pool=x.
//   - avoid=x is anti-affinity, per node, to pods with role=x.
//   - near=x is affinity, per zone, to pods with role=x. The first pod with that role is exempt.
//   - claim=x makes the pod unschedulable while pendingClaim is x.
//
// A pod with a device claim requires a node with enough free devices. A node's device count is the
// length of its label "devices".
type fakeConstraints struct {
	model.NoopConstraints
	cluster   *fakeCluster
	nodeByPod map[model.UID]string
	// podsWithReservedClaims contains the pods for which ReserveClaims was called and that have not
	// been unassigned since.
	podsWithReservedClaims map[model.UID]bool
	pendingClaim           string
	preFilterCount         int
}

const deviceResource resource.Name = "gpu.deviceclass.resource.k8s.io/devices"

func computeDigest(parts ...string) (d model.Digest) {
	hash := fnv.New128a()
	hash.Write([]byte(strings.Join(parts, "/")))
	return model.Digest(hash.Sum(nil))
}

func computeSignature(p *model.Pod) model.Signature {
	pool, avoid, near, claim := p.Labels["pool"]+fmt.Sprint(p.ToleratesCordon), p.Labels["avoid"], p.Labels["near"], p.Labels["claim"]
	return model.Signature{
		NodeConstraintsDigest: computeDigest(pool),
		AllConstraintsDigest: computeDigest(pool, avoid, near, claim,
			fmt.Sprint(p.Devices, near != "" && p.Labels["role"] == near)),
		DependsOnOtherPods: avoid+near+claim != "" || len(p.Devices) > 0, RequiresPeerPods: near != "",
	}
}

func (c *fakeConstraints) AssignPod(pod model.UID, node string) {
	if _, isDuplicate := c.nodeByPod[pod]; isDuplicate {
		c.cluster.t.Fatalf("pod %s is assigned twice", pod)
	}
	c.nodeByPod[pod] = node
}

func (c *fakeConstraints) UnassignPod(pod model.UID) {
	delete(c.nodeByPod, pod)
	delete(c.podsWithReservedClaims, pod)
}

func (c *fakeConstraints) PreFilter(pod model.UID) (model.FilterCycle, *model.FilterFailure) {
	if _, placed := c.nodeByPod[pod]; placed {
		c.cluster.t.Fatalf("PreFilter is called for pod %s, which is assigned to a node", pod)
	}
	c.preFilterCount++
	if claim := c.cluster.pods[pod].Labels["claim"]; claim != "" && claim == c.pendingClaim {
		return nil, &model.FilterFailure{Reason: "the claim is pending", Kind: model.ClaimFailure}
	}
	return fakeFilterCycle{constraints: c, pod: c.cluster.pods[pod]}, nil
}

func (c *fakeConstraints) NodeFilter(pod model.UID) model.NodeFilter {
	pool := &model.Pod{Labels: map[string]string{"pool": c.cluster.pods[pod].Labels["pool"]}}
	return func(node string) *model.FilterFailure { return c.cluster.checkConstraints(pool, node, nil) }
}

func (c *fakeConstraints) AntiAffinityHash(pod model.UID) model.Digest {
	return computeDigest(c.cluster.pods[pod].Labels["role"])
}

func (c *fakeConstraints) RequeueKeys(pod model.UID) []model.EventKey {
	p := c.cluster.pods[pod]
	return computeEventKeys(p, "role="+p.Labels["avoid"], "role="+p.Labels["near"], "avoid="+p.Labels["role"])
}

func (c *fakeConstraints) EventKeys(pod model.UID) []model.EventKey {
	p := c.cluster.pods[pod]
	return computeEventKeys(p, "role="+p.Labels["role"], "avoid="+p.Labels["avoid"])
}

func computeEventKeys(p *model.Pod, labels ...string) (all []model.EventKey) {
	if len(p.Devices) > 0 {
		all = append(all, 0)
	}
	for _, label := range labels {
		if d := computeDigest(label); !strings.HasSuffix(label, "=") {
			all = append(all, model.EventKey(d[15])+1)
		}
	}
	return all
}

type fakeFilterCycle struct {
	model.NoopConstraints
	constraints *fakeConstraints
	pod         *model.Pod
}

func (c fakeFilterCycle) FilterNode(node string) *model.FilterFailure {
	return c.constraints.cluster.checkConstraints(c.pod, node, c.constraints.nodeByPod)
}

func (c fakeFilterCycle) ReserveClaims(string) *model.FilterFailure {
	c.constraints.podsWithReservedClaims[c.pod.UID] = true
	return nil
}

func (fc *fakeCluster) checkConstraints(p *model.Pod, node string, nodeByPod map[model.UID]string) *model.FilterFailure {
	labels := fc.nodes[node].Labels
	if pool := p.Labels["pool"]; pool != "" && labels["pool"] != pool {
		return &model.FilterFailure{Reason: "node(s) were in another pool", Kind: model.NodeFailure}
	}
	avoids := func(a, b *model.Pod) bool { return a.Labels["avoid"] != "" && a.Labels["avoid"] == b.Labels["role"] }
	near, peerCount, hasPeerInZone := p.Labels["near"], 0, false
	remaining := int64(len(labels["devices"]))
	for uid, nodeName := range nodeByPod {
		other := fc.pods[uid]
		if nodeName == node {
			remaining -= other.Devices[deviceResource]
		}
		if nodeName == node && (avoids(p, other) || avoids(other, p)) {
			return &model.FilterFailure{Reason: "node(s) had a pod to avoid", Kind: model.InterPodFailure}
		}
		if n := fc.nodes[nodeName]; near != "" && other.Labels["role"] == near && n != nil {
			peerCount, hasPeerInZone = peerCount+1, hasPeerInZone || n.Labels["zone"] == labels["zone"]
		}
	}
	if near != "" && !hasPeerInZone && (peerCount > 0 || p.Labels["role"] != near) {
		return &model.FilterFailure{Reason: "node(s) had no peer nearby", Kind: model.InterPodFailure}
	}
	if claimed := p.Devices[deviceResource]; claimed > 0 && claimed > remaining {
		return &model.FilterFailure{Reason: "node(s) had too few devices", Kind: model.ClaimFailure}
	}
	return nil
}
