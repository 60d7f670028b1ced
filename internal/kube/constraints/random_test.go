package constraints

import (
	"errors"
	"fmt"
	"math/rand/v2"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	storagehelpers "k8s.io/component-helpers/storage/volume"
)

// objectGenerator generates objects from small value sets, so that their constraints often
// interact.
type objectGenerator struct{ *rand.Rand }

const (
	zoneLabel     = corev1.LabelTopologyZone
	hostnameLabel = corev1.LabelHostname
)

var (
	namespaces = []string{"red", "red", "red", "blue"}
	nodeNames  = []string{"n0", "n1", "n2", "n3", "n4", "n5", "n6"}
	zones      = []string{"z0", "z1", "z2", "z3"}
	claimNames = []string{"zonal", "pinned", "single", "other"}
)

// ownerLabel is the label key in the owners' selectors.
const ownerLabel = "owner"

var ownerReferences = []metav1.OwnerReference{
	{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)},
	{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "db", UID: "db", Controller: new(true)},
	{APIVersion: "v1", Kind: "ReplicationController", Name: "old", UID: "old", Controller: new(true)},
	{APIVersion: "batch/v1", Kind: "Job", Name: "job", UID: "job", Controller: new(true)},
}

func addOwners(t testingT, factory informers.SharedInformerFactory) {
	for _, namespace := range namespaces {
		const text = "{metadata: {namespace: %s, name: %s}, spec: {selector: {matchLabels: {owner: %[2]s}}}}"
		if err := errors.Join(
			factory.Apps().V1().ReplicaSets().Informer().GetStore().Add(parseYAML[appsv1.ReplicaSet](fmt.Sprintf(text, namespace, "web"))),
			factory.Apps().V1().StatefulSets().Informer().GetStore().Add(parseYAML[appsv1.StatefulSet](fmt.Sprintf(text, namespace, "db"))),
			factory.Core().V1().ReplicationControllers().Informer().GetStore().Add(parseYAML[corev1.ReplicationController](
				fmt.Sprintf("{metadata: {namespace: %s, name: old}, spec: {selector: {owner: old}}}", namespace))),
		); err != nil {
			t.Fatalf("adding owners: %v", err)
		}
	}
}

func (g objectGenerator) isOneIn(n int) bool { return g.IntN(n) == 0 }

func (g objectGenerator) pickRandomValue[T any](values ...T) T { return values[g.IntN(len(values))] }

// generateOptionalValues returns one or two values with probability 1/n, and otherwise none.
func (g objectGenerator) generateOptionalValues[T any](n int, generate func() T) (values []T) {
	if g.isOneIn(n) {
		for range g.pickRandomValue(1, 1, 2) {
			values = append(values, generate())
		}
	}
	return values
}

func (g objectGenerator) generateNode(name string) *corev1.Node {
	node := &corev1.Node{
		Name: name, Labels: map[string]string{hostnameLabel: name, "pool": g.pickRandomValue("a", "b")},
	}
	if !g.isOneIn(8) {
		node.Labels[zoneLabel] = g.pickRandomValue(zones...)
	}
	node.Spec.Taints = g.generateOptionalValues(4, func() corev1.Taint {
		return corev1.Taint{
			Key:    g.pickRandomValue("gpu", "spot"),
			Effect: g.pickRandomValue(corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule),
		}
	})
	if g.isOneIn(2) {
		node.Status.DeclaredFeatures = []string{"UserNamespacesHostNetworkSupport"}
	}
	return node
}

func (g objectGenerator) generateLabels() map[string]string {
	labels := map[string]string{"app": g.pickRandomValue("a", "a", "b")}
	if g.isOneIn(2) {
		labels["role"] = g.pickRandomValue("a", "b")
	}
	return labels
}

func (g objectGenerator) generateSelector() *metav1.LabelSelector {
	key := g.pickRandomValue("app", "app", "app", "role", "index")
	expression := func(operator metav1.LabelSelectorOperator, values ...string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
	}
	if g.isOneIn(12) {
		return g.pickRandomValue(nil, &metav1.LabelSelector{}, expression("Nonsense"))
	}
	return g.pickRandomValue(
		&metav1.LabelSelector{MatchLabels: g.generateLabels()}, &metav1.LabelSelector{MatchLabels: map[string]string{key: "a"}},
		expression(metav1.LabelSelectorOpIn, "a", "b"), expression(metav1.LabelSelectorOpNotIn, "b"),
		expression(g.pickRandomValue(metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist)),
	)
}

func (g objectGenerator) generatePodTerm() corev1.PodAffinityTerm {
	term := corev1.PodAffinityTerm{LabelSelector: g.generateSelector(), TopologyKey: g.pickRandomValue(hostnameLabel, hostnameLabel, zoneLabel)}
	switch g.IntN(6) {
	case 0:
		term.Namespaces = namespaces
	case 1, 2:
		term.NamespaceSelector = g.pickRandomValue(&metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: map[string]string{"team": "a"}})
	}
	return term
}

// generateWeightedPodTerm returns only valid terms, because kube-scheduler rejects a pod with an
// invalid preference, whereas SelectBestNode ignores the preference.
func (g objectGenerator) generateWeightedPodTerm() corev1.WeightedPodAffinityTerm {
	for {
		term := g.generatePodTerm()
		if _, err := metav1.LabelSelectorAsSelector(term.LabelSelector); err == nil {
			return corev1.WeightedPodAffinityTerm{Weight: g.pickRandomValue[int32](1, 50), PodAffinityTerm: term}
		}
	}
}

func newInRequirement(key string, values ...string) []corev1.NodeSelectorRequirement {
	return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}
}

func (g objectGenerator) generateNodeTerm() corev1.NodeSelectorTerm {
	if g.isOneIn(4) {
		return corev1.NodeSelectorTerm{MatchFields: newInRequirement(metav1.ObjectNameField, g.pickRandomValue(nodeNames...))}
	}
	return corev1.NodeSelectorTerm{
		MatchExpressions: g.pickRandomValue(
			newInRequirement("pool", "a"), newInRequirement(zoneLabel, zones[:2]...),
			newInRequirement(zoneLabel, zones[1:]...), newInRequirement(zoneLabel),
		),
	}
}

func (g objectGenerator) generateSpreadConstraint() corev1.TopologySpreadConstraint {
	return corev1.TopologySpreadConstraint{
		MaxSkew: g.pickRandomValue[int32](1, 1, 2), TopologyKey: g.pickRandomValue(hostnameLabel, zoneLabel), LabelSelector: g.generateSelector(),
		WhenUnsatisfiable:  g.pickRandomValue(corev1.DoNotSchedule, corev1.DoNotSchedule, corev1.ScheduleAnyway),
		MinDomains:         g.pickRandomValue(nil, nil, nil, new(int32(4))),
		MatchLabelKeys:     g.pickRandomValue(nil, nil, []string{"role"}, []string{"index"}),
		NodeAffinityPolicy: g.pickRandomValue(nil, new(corev1.NodeInclusionPolicyIgnore)),
		NodeTaintsPolicy:   g.pickRandomValue(nil, new(corev1.NodeInclusionPolicyHonor)),
	}
}

func (g objectGenerator) generateVolume() corev1.Volume {
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: g.pickRandomValue(claimNames...)}}
	return corev1.Volume{Name: "v", VolumeSource: g.pickRandomValue(claim, claim, claim, claim, claim,
		corev1.VolumeSource{ISCSI: &corev1.ISCSIVolumeSource{IQN: "disk"}},
		corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}},
		corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: "disks"}},
		corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{}},
		corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
	)}
}

// generatePodTemplate returns a pod without a name, for use as a controller's pod template.
func (g objectGenerator) generatePodTemplate() *corev1.Pod {
	pod := &corev1.Pod{Namespace: g.pickRandomValue(namespaces...), Labels: g.generateLabels()}
	if g.isOneIn(2) {
		owner := g.pickRandomValue(ownerReferences...)
		pod.OwnerReferences, pod.Labels[ownerLabel] = []metav1.OwnerReference{owner}, owner.Name
	}
	spec := &pod.Spec
	ports := g.generateOptionalValues(8, func() corev1.ContainerPort {
		return corev1.ContainerPort{HostPort: g.pickRandomValue[int32](0, 80, 81)}
	})
	spec.Containers = []corev1.Container{{Ports: ports}}
	spec.Tolerations = g.generateOptionalValues(2, func() corev1.Toleration {
		return corev1.Toleration{
			Key:      g.pickRandomValue("gpu", "spot"),
			Operator: corev1.TolerationOpExists,
			Effect:   g.pickRandomValue("", corev1.TaintEffectNoSchedule),
		}
	})
	spec.TopologySpreadConstraints = g.generateOptionalValues(2, g.generateSpreadConstraint)
	spec.Volumes = g.generateOptionalValues(5, g.generateVolume)
	if g.isOneIn(6) {
		spec.NodeSelector = map[string]string{"pool": g.pickRandomValue("a", "b")}
	}
	if g.isOneIn(12) {
		spec.HostNetwork, spec.HostUsers = true, new(false)
	}
	if g.isOneIn(4) {
		return pod
	}
	spec.Affinity = &corev1.Affinity{
		NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: g.generateOptionalValues(3, func() corev1.PreferredSchedulingTerm {
				return corev1.PreferredSchedulingTerm{Weight: g.pickRandomValue[int32](1, 50), Preference: g.generateNodeTerm()}
			}),
		},
		PodAffinity: &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution:  g.generateOptionalValues(5, g.generatePodTerm),
			PreferredDuringSchedulingIgnoredDuringExecution: g.generateOptionalValues(4, g.generateWeightedPodTerm),
		},
		PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution:  g.generateOptionalValues(3, g.generatePodTerm),
			PreferredDuringSchedulingIgnoredDuringExecution: g.generateOptionalValues(4, g.generateWeightedPodTerm),
		},
	}
	if terms := g.generateOptionalValues(6, g.generateNodeTerm); terms != nil {
		spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: terms}
	}
	return pod
}

// addStorage creates a bound PersistentVolumeClaim in namespace red for each of claimNames, and
// limits every node to one attached volume.
func addStorage(t testingT, factory informers.SharedInformerFactory) {
	add := func(store interface{ Add(any) error }, object any) {
		if err := store.Add(object); err != nil {
			t.Fatalf("adding %T: %v", object, err)
		}
	}
	for _, name := range claimNames {
		volume := &corev1.PersistentVolume{Name: fmt.Sprint("pv-", name)}
		volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disks", VolumeHandle: name}
		claim := &corev1.PersistentVolumeClaim{
			Namespace:   "red",
			Name:        name,
			Annotations: map[string]string{storagehelpers.AnnBindCompleted: "yes"},
		}
		claim.Spec.VolumeName = volume.Name
		switch name {
		case "zonal":
			volume.Labels = map[string]string{zoneLabel: "z0__z1"}
		case "pinned":
			volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{
				Required: &corev1.NodeSelector{
					NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: newInRequirement("pool", "a")}},
				},
			}
		case "single":
			claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
		}
		add(factory.Core().V1().PersistentVolumes().Informer().GetStore(), volume)
		add(factory.Core().V1().PersistentVolumeClaims().Informer().GetStore(), claim)
	}
	for _, name := range nodeNames {
		add(factory.Storage().V1().CSINodes().Informer().GetStore(), &storagev1.CSINode{
			Name: name,
			Spec: storagev1.CSINodeSpec{
				Drivers: []storagev1.CSINodeDriver{{Name: "disks", Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(1))}}},
			},
		})
	}
}
