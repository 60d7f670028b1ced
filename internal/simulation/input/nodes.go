package input

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
)

// maxNodes is the size of the largest cluster that Kubernetes supports.
const maxNodes = 5000

// addNode validates the Node o, applies the defaults that its kubelet and the API server would
// set, and appends it to f.Nodes.
func (f *File) addNode(o manifest.Object) error {
	status, _ := o.Object["status"].(map[string]any)
	for _, key := range []string{"capacity", "allocatable"} {
		if err := checkQuantities(status[key], "status."+key, true); err != nil {
			return err
		}
	}
	node, err := decodeObject[corev1.Node](o)
	if err != nil {
		return err
	}
	if len(node.Status.Allocatable) == 0 {
		node.Status.Allocatable = maps.Clone(node.Status.Capacity)
	}
	if node.Name == "" {
		node.Name = fmt.Sprint(node.GenerateName, "new-", len(f.Nodes)+1)
	}
	switch {
	case node.Kind != "Node":
		return errors.New("there is no such kind; write kind: Node")
	case len(validation.IsDNS1123Subdomain(node.Name)) > 0:
		return errors.New("that cannot name a node; use lower-case letters, digits, dots and dashes")
	case len(node.Status.Allocatable) == 0:
		return errors.New("it has no room; add status.allocatable, such as {cpu: 32, memory: 128Gi}")
	case len(f.Nodes) == maxNodes:
		return fmt.Errorf("the file has more than %d Nodes, which is the limit for a dry run", maxNodes)
	case slices.ContainsFunc(f.Nodes, func(other *corev1.Node) bool { return other.Name == node.Name }):
		return errors.New("the file has it twice; give each Node its own name")
	}
	if _, isSet := node.Status.Allocatable[corev1.ResourcePods]; !isSet {
		node.Status.Allocatable[corev1.ResourcePods] = apiresource.MustParse("110")
	}
	for key, value := range map[string]string{corev1.LabelHostname: node.Name, corev1.LabelOSStable: string(corev1.Linux)} {
		if !metav1.HasLabel(node.ObjectMeta, key) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
		}
	}
	node.ManagedFields, node.Status.Images = nil, nil
	f.Nodes = append(f.Nodes, node)
	return nil
}
