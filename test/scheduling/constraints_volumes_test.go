package scheduling

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// The tests in this file simulate the PersistentVolume controller and the provisioner.

func (f *fixture) addStorageClass(provisioner string) {
	f.applyManifest("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: %s, volumeBindingMode: WaitForFirstConsumer}", provisioner)
}

func (f *fixture) addVolumeClaim(name, mode string) {
	f.applyManifest(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
  spec: {storageClassName: $NS, accessModes: [%s], resources: {requests: {storage: 1Gi}}}}`, name, mode)
}

// addVolume creates a PersistentVolume in the phase Available. metadata and spec are additional
// YAML entries for those fields.
func (f *fixture) addVolume(name, metadata, spec string) {
	f.applyManifest(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NS-%s, %s},
  spec: {storageClassName: $NS, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: $NS, volumeHandle: %[1]s}, %[3]s}}`, name, metadata, spec)
	must(f.client.CoreV1().PersistentVolumes().Patch(f.Context(), f.namespace+"-"+name, types.MergePatchType,
		[]byte(`{"status": {"phase": "Available"}}`), metav1.PatchOptions{}, "status"))
}

// completeVolumeBinding binds the claim name to the volume that addVolume created for the same name.
func (f *fixture) completeVolumeBinding(name string) {
	patch := fmt.Sprintf(`{"metadata": {"annotations": {%q: "yes"}}, "spec": {"volumeName": "%s-%s"}}`,
		storagehelpers.AnnBindCompleted, f.namespace, name)
	must(f.client.CoreV1().PersistentVolumeClaims(f.namespace).Patch(f.Context(),
		name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (f *fixture) addBoundClaim(name, mode, metadata string) {
	f.addVolume(name, metadata, "")
	f.addVolumeClaim(name, mode)
	f.completeVolumeBinding(name)
}

// waitForSelectedNode waits until the claim name has the selected-node annotation, and returns its
// value.
func (f *fixture) waitForSelectedNode(name string) (node string) {
	f.Helper()
	clustertest.WaitUntil(f, func() error {
		claim := must(f.client.CoreV1().PersistentVolumeClaims(f.namespace).Get(f.Context(), name, metav1.GetOptions{}))
		node = claim.Annotations[storagehelpers.AnnSelectedNode]
		if node == "" {
			return fmt.Errorf("no node is selected for claim %s", name)
		}
		return nil
	})
	return node
}

func (f *fixture) expectPodUnbound(name string) {
	f.Helper()
	if pod := must(f.podClient.Get(f.Context(), name, metav1.GetOptions{})); isBound(pod) {
		f.Fatalf("%s was bound to %s too early", name, pod.Spec.NodeName)
	}
}

func withVolumeClaim(claim string) string {
	return "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: " + claim + "}}]}"
}

func TestPodIsScheduledInVolumeZone(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues)
	f.addBoundClaim("data", "ReadWriteOnce", "labels: {topology.kubernetes.io/zone: west}")
	f.startScheduler()
	f.createPod("stray", "", "1", withVolumeClaim("data"), withZoneSelector("east"))
	f.waitForPendingMessage("stray", "no available volume zone")
	f.createPod("user", "", "1", withVolumeClaim("data"))
	f.waitForPodsOnNode("west", "user")
}

func TestReadWriteOncePodClaimIsUsedSequentially(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues)
	f.addBoundClaim("data", "ReadWriteOncePod", "")
	f.startScheduler()
	f.createPod("first", "", "1", withVolumeClaim("data"), withZoneSelector("east"))
	f.waitForPod("first", isBound)
	f.createPod("second", "", "1", withVolumeClaim("data"), withZoneSelector("west"))
	f.waitForPendingMessage("second", "ReadWriteOncePod")
	f.deletePod("first")
	f.waitForPodsOnNode("west", "second")
}

func TestNodeVolumeLimitAppliesUntilRaised(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "4")
	csiNodes := f.client.StorageV1().CSINodes()
	t.Cleanup(func() { f.requireNoError(csiNodes.Delete(context.Background(), "node-0", metav1.DeleteOptions{})) })
	setLimit := func(count int) {
		f.applyManifest("{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: node-0}, spec: {drivers: [{name: $NS, nodeID: id, allocatable: {count: %d}}]}}", count)
	}
	setLimit(1)
	f.addBoundClaim("one", "ReadWriteOnce", "")
	f.addBoundClaim("two", "ReadWriteOnce", "")
	f.startScheduler()
	f.createPod("first", "", "1", withVolumeClaim("one"))
	f.waitForPod("first", isBound)
	f.createPod("second", "", "1", withVolumeClaim("two"))
	f.waitForPendingMessage("second", "exceed max volume count")
	setLimit(2)
	f.waitForPod("second", isBound)
}

func TestStaticVolumeIsClaimedBeforePodIsBound(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues)
	f.addStorageClass("kubernetes.io/no-provisioner")
	f.addVolumeClaim("data", "ReadWriteOnce")
	f.addVolumeClaim("other", "ReadWriteOnce")
	f.startScheduler()
	f.createPod("user", "", "1", withVolumeClaim("data"))
	f.waitForPendingMessage("user", "didn't find available persistent volumes")

	f.addVolume("data", "", "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [west]}]}]}}")
	clustertest.WaitUntil(t, func() error {
		volume := must(f.client.CoreV1().PersistentVolumes().Get(t.Context(), f.namespace+"-data", metav1.GetOptions{}))
		if ref := volume.Spec.ClaimRef; ref == nil || ref.Name != "data" {
			return fmt.Errorf("the volume is claimed by %v", ref)
		}
		return nil
	})
	f.createPod("rival", "", "1", withVolumeClaim("other"))
	f.waitForPendingMessage("rival", "didn't find available persistent volumes")
	f.expectPodUnbound("user")
	f.completeVolumeBinding("data")
	f.waitForPodsOnNode("west", "user")
}

func TestVolumeIsProvisionedForSelectedNodeAndRetriedOnFailure(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues)
	f.addStorageClass(f.namespace)
	f.addVolumeClaim("data", "ReadWriteOnce")
	f.startScheduler()
	f.createPod("user", "", "1", withVolumeClaim("data"), withZoneSelector("west"))
	if node := f.waitForSelectedNode("data"); node != "west" {
		t.Fatalf("the selected node is %s, expected west", node)
	}

	// A provisioner reports a failure by removing the selected-node annotation.
	patch := fmt.Sprintf(`{"metadata": {"annotations": {%q: null}}}`, storagehelpers.AnnSelectedNode)
	must(f.client.CoreV1().PersistentVolumeClaims(f.namespace).Patch(t.Context(),
		"data", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
	f.waitForEvent("user", corev1.EventTypeWarning+" PodVolumesBindFailure", "selectedNode annotation reset")
	f.waitForSelectedNode("data")
	f.expectPodUnbound("user")

	f.addVolume("data", "", "")
	f.completeVolumeBinding("data")
	f.waitForPodsOnNode("west", "user")
}

// gangOfTwoYAML makes a pod a member of a gang with min-members 2.
const gangOfTwoYAML = `metadata: {labels: {applicationId: pair}, annotations: {scheduling.narwhal/min-members: "2"}}`

func TestGangSpansNodesWhileSharedVolumeIsUnprovisioned(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues)
	f.addStorageClass(f.namespace)
	f.addVolumeClaim("data", "ReadWriteMany")
	f.createPod("one", "", "3", gangOfTwoYAML, withVolumeClaim("data"))
	f.createPod("two", "", "3", gangOfTwoYAML, withVolumeClaim("data"))
	f.startScheduler()
	f.waitForSelectedNode("data")
	f.expectPodUnbound("one")
	f.expectPodUnbound("two")
	f.addVolume("data", "", "")
	f.completeVolumeBinding("data")
	f.waitForPod("one", isBound)
	f.waitForPod("two", isBound)
}
