package constraints

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// podFeatures records which plugins apply to a pod's own spec. If a field is false, the
// corresponding plugins would return Skip.
type podFeatures struct {
	nodeOnlyHash model.Digest
	// extendedResources is set only by PreFilter.
	extendedResources []corev1.ResourceName

	hasHostPorts, hasVolumes, hasResourceClaims bool
	hasSpread, hasAffinity, hasAntiAffinity     bool // required constraints only
}

func computePodFeatures(pod *corev1.Pod) podFeatures {
	spec := &pod.Spec
	return podFeatures{
		nodeOnlyHash:      computeNodeOnlyHash(spec),
		hasHostPorts:      len(util.GetHostPorts(pod)) > 0,
		hasVolumes:        hasConstrainedVolumes(spec),
		hasResourceClaims: len(spec.ResourceClaims) > 0,
		hasSpread: slices.ContainsFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.WhenUnsatisfiable == corev1.DoNotSchedule
		}),
		hasAffinity:     len(fwk.GetPodAffinityTerms(spec.Affinity)) > 0,
		hasAntiAffinity: len(fwk.GetPodAntiAffinityTerms(spec.Affinity)) > 0,
	}
}

func hasConstrainedVolumes(spec *corev1.PodSpec) bool {
	for i := range spec.Volumes {
		if !isUnconstrainedVolume(&spec.Volumes[i]) {
			return true
		}
	}
	return false
}

// isUnconstrainedVolume reports whether v has a volume type that no plugin reads. Unknown types
// are treated as constrained.
func isUnconstrainedVolume(v *corev1.Volume) bool {
	return v.Projected != nil || v.ConfigMap != nil || v.Secret != nil || v.EmptyDir != nil ||
		v.DownwardAPI != nil || v.HostPath != nil || v.Image != nil || v.NFS != nil || v.CSI != nil
}

// computeNodeOnlyHash hashes the fields of spec that the node-only filters read.
func computeNodeOnlyHash(spec *corev1.PodSpec) model.Digest {
	d := newDigester()
	d.writeLabels(spec.NodeSelector, nil)
	for _, toleration := range spec.Tolerations {
		d.writeString('t', toleration.Key)
		d.writeString('o', string(toleration.Operator))
		d.writeString('=', toleration.Value)
		d.writeString('e', string(toleration.Effect))
	}
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		d.writeMessage('n', a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	info := &nodedeclaredfeatures.PodInfo{Spec: spec}
	for _, feature := range features.AllFeatures {
		if feature.InferForScheduling(info) {
			d.writeString('f', feature.Name())
		}
	}
	return d.finishDigest()
}

// ComputeSignature hashes a pod's constraints for the engine. unshared lists the pod's
// ResourceClaims that no other pod uses. A pod with any other ResourceClaim gets a unique
// signature.
func ComputeSignature(pod *corev1.Pod, unshared ...*resourcev1.ResourceClaim) model.Signature {
	f, spec := computePodFeatures(pod), &pod.Spec
	d := newDigester()
	d.writeDigest(f.nodeOnlyHash)
	hasInterPodTerms := f.hasSpread || f.hasAffinity || f.hasAntiAffinity
	if hasInterPodTerms || f.hasVolumes {
		d.writeString('N', pod.Namespace)
	}
	if hasInterPodTerms {
		spread, affinityTerms := listRequiredSpreadConstraints(pod), fwk.GetPodAffinityTerms(spec.Affinity)
		d.writeMessages('s', spread)
		d.writeMessages('+', affinityTerms)
		d.writeMessages('-', fwk.GetPodAntiAffinityTerms(spec.Affinity))
		// Spread and affinity depend on whether the pod matches its own selector.
		d.writeLabels(pod.Labels, func(key string) bool {
			return termsUseLabelKey(affinityTerms, key) ||
				slices.ContainsFunc(spread, func(c corev1.TopologySpreadConstraint) bool {
					return selectorUsesLabelKey(c.LabelSelector, key) || slices.Contains(c.MatchLabelKeys, key)
				})
		})
	}
	if f.hasHostPorts {
		d.writeMessages('p', util.GetHostPorts(pod))
	}
	for i := range spec.Volumes {
		if volume := &spec.Volumes[i]; !isUnconstrainedVolume(volume) {
			d.writeMessage('V', &volume.VolumeSource)
			if volume.Ephemeral != nil {
				d.writeString('u', string(pod.UID))
			}
		}
	}
	for i := range spec.ResourceClaims {
		d.writeDeviceClaim(pod, &spec.ResourceClaims[i], unshared)
	}
	return model.Signature{
		NodeConstraintsDigest: f.nodeOnlyHash,
		AllConstraintsDigest:  d.finishDigest(),
		DependsOnOtherPods:    f.hasHostPorts || f.hasVolumes || f.hasResourceClaims || hasInterPodTerms,
		RequiresPeerPods:      f.hasSpread || f.hasAffinity,
	}
}

// writeDeviceClaim hashes only the claim's spec if the claim is in unshared, unallocated, not
// being deleted and correctly owned. Otherwise it hashes the claim name and the pod UID.
func (d *digester) writeDeviceClaim(pod *corev1.Pod, ref *corev1.PodResourceClaim, unshared []*resourcev1.ResourceClaim) {
	name, mustOwn, err := resourceclaim.Name(pod, ref)
	if name == nil && err == nil {
		d.writeString('c', "") // the pod's status shows that no claim is needed
		return
	}
	if name != nil {
		for _, claim := range unshared {
			isAllocatable := claim.Status.Allocation == nil && claim.DeletionTimestamp == nil
			if claim.Name == *name && isAllocatable && (!mustOwn || metav1.IsControlledBy(claim, pod)) {
				d.writeMessage('C', &claim.Spec)
				return
			}
		}
		d.writeString('n', *name)
	}
	d.writeString('u', string(pod.UID))
}

// ComputeConstraintsHash hashes the node fields that the plugins read, except the name.
func ComputeConstraintsHash(node *corev1.Node) model.Digest {
	d := newDigester()
	d.writeLabels(node.Labels, nil)
	for _, taint := range node.Spec.Taints {
		d.writeString('t', taint.Key)
		d.writeString('=', taint.Value)
		d.writeString('e', string(taint.Effect))
	}
	for _, feature := range node.Status.DeclaredFeatures {
		d.writeString('f', feature)
	}
	return d.finishDigest()
}
