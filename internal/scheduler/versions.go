package scheduler

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// minServerVersion is the first Kubernetes version that serves the APIs of all required informers.
// The most recent of those is CSIStorageCapacity in storage.k8s.io/v1.
var minServerVersion = version.MajorMinor(1, 24)

// CheckServerVersion returns an error if the API server version, such as v1.30.3-eks-a737599,
// cannot be parsed or is older than minServerVersion.
func CheckServerVersion(server string) error {
	release, err := version.ParseGeneric(server)
	switch {
	case err != nil:
		return fmt.Errorf("cannot read the API server's version: %w", err)
	case release.LessThan(minServerVersion):
		return fmt.Errorf("the API server runs Kubernetes %s, which is too old: upgrade to %s or later, "+
			"the first to serve the storage API that placing volumes needs", server, minServerVersion)
	}
	return nil
}
