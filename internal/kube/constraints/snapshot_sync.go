package constraints

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
	"k8s.io/kubernetes/pkg/scheduler/util"
)

// snapshotSync maintains kube-scheduler's cache and snapshot of pod assignments. Changes are
// deferred until a plugin needs the snapshot, because most are rolled back before that, and no
// plugin reads it in a cluster of unconstrained pods.
type snapshotSync struct {
	log      klog.Logger
	cache    cache.Cache
	snapshot *cache.Snapshot
	// dirtyPods lists the pods whose entry in cache is out of date.
	dirtyPods []*podState
	// needsRebuild is true if the snapshot must be rebuilt from scratch. An incremental update
	// miscounts the claims of pods whose node is or was missing.
	needsRebuild bool
}

func newSnapshotSync(ctx context.Context) *snapshotSync {
	metrics.Register() // the cache and the plugins always record metrics
	return &snapshotSync{
		log:      klog.FromContext(ctx),
		cache:    cache.New(ctx, nil, false, false),
		snapshot: cache.NewEmptySnapshot(),
	}
}

func (s *snapshotSync) setNode(old, node *corev1.Node) {
	if old != nil {
		s.cache.UpdateNode(s.log, old, node)
	} else {
		s.cache.AddNode(s.log, node)
	}
}

func (s *snapshotSync) removeNode(node *corev1.Node) {
	s.logCacheError(s.cache.RemoveNode(s.log, node))
	s.needsRebuild = true
}

// markDirty updates dirtyPods after p is assigned or unassigned. It drops a pod that is neither
// assigned nor cached, so that dirtyPods does not retain pods that are added and removed between
// two updateSnapshot calls.
func (s *snapshotSync) markDirty(p *podState) {
	switch isDirty := p.nodeName != "" || p.cachedPod != nil; {
	case isDirty && p.dirtyIndex == 0:
		s.dirtyPods = append(s.dirtyPods, p)
		p.dirtyIndex = len(s.dirtyPods)
	case !isDirty && p.dirtyIndex != 0:
		end := len(s.dirtyPods) - 1
		last := s.dirtyPods[end]
		s.dirtyPods[p.dirtyIndex-1], last.dirtyIndex = last, p.dirtyIndex
		s.dirtyPods[end], p.dirtyIndex = nil, 0
		s.dirtyPods = s.dirtyPods[:end]
	}
}

// updateSnapshot applies dirtyPods to the cache and refreshes the snapshot.
func (s *snapshotSync) updateSnapshot() {
	for _, p := range s.dirtyPods {
		// The cache exits the process if a pod's node differs from the node that it was added
		// with. Therefore never call UpdatePod, and remove the exact object that was added, which
		// no other code can modify.
		if p.cachedPod != nil {
			s.removePod(p.cachedPod)
			p.cachedPod = nil
		}
		p.dirtyIndex = 0
	}
	// Additions follow all removals, because a removed pod may have been added again under the
	// same UID.
	for _, p := range s.dirtyPods {
		if p.nodeName != "" {
			p.cachedPod = p.getOrCreatePodInfo().Pod
			s.handleCacheUpdate(p.cachedPod, s.cache.AddPod(s.log, p.cachedPod))
		}
	}
	clear(s.dirtyPods)
	s.dirtyPods = s.dirtyPods[:0]
	if s.needsRebuild {
		*s.snapshot, s.needsRebuild = *cache.NewEmptySnapshot(), false
	}
	s.logCacheError(s.cache.UpdateSnapshot(s.log, s.snapshot))
}

// handleCacheUpdate logs err after pod was added to or removed from the cache. It sets
// needsRebuild if pod has volumes and its node is not in the snapshot.
func (s *snapshotSync) handleCacheUpdate(pod *corev1.Pod, err error) {
	s.logCacheError(err)
	if len(pod.Spec.Volumes) > 0 && !s.needsRebuild {
		_, lookupErr := s.snapshot.Get(pod.Spec.NodeName)
		s.needsRebuild = lookupErr != nil
	}
}

// removePod removes pod from the cache. The cache then frees its host ports even if another pod on
// the node also uses them, so the node's other pods with host ports are re-added.
func (s *snapshotSync) removePod(pod *corev1.Pod) {
	s.handleCacheUpdate(pod, s.cache.RemovePod(s.log, pod))
	if len(util.GetHostPorts(pod)) == 0 {
		return
	}
	node, err := s.cache.GetNode(pod.Spec.NodeName)
	if err != nil {
		return // the node does not exist and its last pod was removed
	}
	for _, info := range node.Pods {
		if other := info.GetPod(); len(util.GetHostPorts(other)) > 0 {
			s.logCacheError(s.cache.RemovePod(s.log, other))
			s.logCacheError(s.cache.AddPod(s.log, other))
		}
	}
}

func (s *snapshotSync) logCacheError(err error) {
	if err != nil {
		s.log.Error(err, "The scheduling plugins' cache is inconsistent")
	}
}

// getOrCreatePodInfo returns the assigned pod, reduced to the fields that other pods' constraints
// read.
func (p *podState) getOrCreatePodInfo() *framework.PodInfo {
	if p.podInfo != nil {
		return p.podInfo
	}
	pod := p.object
	trimmed := &corev1.Pod{
		Name:              pod.Name,
		Namespace:         pod.Namespace,
		UID:               pod.UID,
		Labels:            pod.Labels,
		DeletionTimestamp: pod.DeletionTimestamp,
		Spec:              corev1.PodSpec{NodeName: p.nodeName, Affinity: pod.Spec.Affinity, Volumes: pod.Spec.Volumes},
	}
	if ports := util.GetHostPorts(pod); len(ports) > 0 {
		trimmed.Spec.Containers = []corev1.Container{{Ports: ports}}
	}
	p.podInfo, _ = framework.NewPodInfo(trimmed) // as in kube-scheduler, invalid terms are ignored
	return p.podInfo
}
