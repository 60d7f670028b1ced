// Package examples embeds the manifests that the sandbox runs by default.
package examples

import _ "embed" // for go:embed

// TwoTeamsManifest is the sandbox's default manifest, in which two teams share a cluster.
//
//go:embed two-teams.yaml
var TwoTeamsManifest string
