//go:build bench

package bench

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

const (
	devicesPerNode = 8
	deviceClass    = "accelerator"
)

// createReplicaSets creates one ReplicaSet for each application, and sets it as the controller of
// the application's pods.
func (r *benchRun) createReplicaSets(measuredPods []*corev1.Pod) {
	for replicas := range slices.Chunk(measuredPods, podsPerApp) {
		first := replicas[0]
		set, err := r.cluster.Client.AppsV1().ReplicaSets(metav1.NamespaceDefault).Create(r.Context(), &appsv1.ReplicaSet{
			Name: first.Labels[wellknown.LegacyAppIDLabel],
			Spec: appsv1.ReplicaSetSpec{
				Replicas: new(int32(len(replicas))), Selector: newAppSelector(first),
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: first.Labels}, Spec: first.Spec},
			},
		}, metav1.CreateOptions{})
		r.requireNoError(err)
		for _, p := range replicas {
			p.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
		}
	}
}

// createDevices creates a ResourceSlice for every node, and a ResourceClaim for one device for
// each pod.
func (r *benchRun) createDevices(measuredPods []*corev1.Pod) {
	ctx, api, createOptions := r.Context(), r.cluster.Client.ResourceV1(), metav1.CreateOptions{}
	_, err := api.DeviceClasses().Create(ctx, &resourcev1.DeviceClass{Name: deviceClass}, createOptions)
	r.requireNoError(err)
	devices := make([]resourcev1.Device, devicesPerNode)
	for i := range devices {
		devices[i].Name = fmt.Sprint("device-", i)
	}
	r.requireNoError(runInParallel(*nodeCount, func(i int) error {
		name := formatNodeName(i)
		_, err := api.ResourceSlices().Create(ctx, &resourcev1.ResourceSlice{
			Name: name,
			Spec: resourcev1.ResourceSliceSpec{
				Driver:   "accelerator.example.com",
				NodeName: &name,
				Pool:     resourcev1.ResourcePool{Name: name, ResourceSliceCount: 1},
				Devices:  devices,
			},
		}, createOptions)
		return err
	}))
	singleDeviceClaim := resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
		{Name: "one", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: deviceClass}},
	}}
	r.requireNoError(runInParallel(len(measuredPods), func(i int) error {
		p := measuredPods[i]
		p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: deviceClass, ResourceClaimName: &p.Name}}
		claim := &resourcev1.ResourceClaim{
			Name: p.Name,
			Spec: resourcev1.ResourceClaimSpec{Devices: singleDeviceClaim},
		}
		_, err := api.ResourceClaims(metav1.NamespaceDefault).Create(ctx, claim, createOptions)
		return err
	}))
}
