package controlplane

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	"k8s.io/kubernetes/pkg/features"

	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
)

// enablePodGroupAPI enables the native PodGroup API. Feature gates are global to the process, so
// they remain enabled for clusters that are started later.
func enablePodGroupAPI(s *options.ServerRunOptions) error {
	s.APIEnablement.RuntimeConfig["scheduling.k8s.io/v1beta1"] = "true"
	s.APIEnablement.RuntimeConfig["scheduling.k8s.io/v1alpha3"] = "true"
	return utilfeature.DefaultMutableFeatureGate.SetFromMap(map[string]bool{
		string(features.GenericWorkload): true, string(features.TopologyAwareWorkloadScheduling): true,
	})
}

// InstallStubCRD installs a CRD for kind whose schema accepts any fields, as a substitute for
// another project's CRD.
func (c *Cluster) InstallStubCRD(ctx context.Context, kind schema.GroupVersionKind) error {
	subresources := `{"status": {}}`
	if strings.HasSuffix(kind.Group, "volcano.sh") {
		subresources = "{}" // Volcano's CRD has no status subresource
	}
	definition, err := manifest.ReadObjects("the stand-in for "+kind.Kind, strings.NewReader(fmt.Sprintf(
		`{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": {"name": "%[1]s.%[2]s", "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}},
		"spec": {"group": %[2]q, "scope": "Namespaced", "names": {"kind": %[3]q, "plural": %[1]q}, "versions": [{
			"name": %[4]q, "served": true, "storage": true, "subresources": %[5]s,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`,
		strings.ToLower(kind.Kind)+"s", kind.Group, kind.Kind, kind.Version, subresources)))
	if err != nil {
		return err
	}
	return c.ApplyObjects(ctx, definition...)
}
