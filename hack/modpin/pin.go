//go:build pin

// Package modpin imports the Kubernetes staging modules that no other package imports, so that go
// mod tidy keeps them in go.mod. k8s.io/kubernetes requires them at v0.0.0, which does not exist,
// so `go list -m all` and editors fail unless go.mod requires a real version.
package modpin

import (
	_ "k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/cluster-bootstrap/token/api"
	_ "k8s.io/code-generator/pkg/util"
	_ "k8s.io/cri-api/pkg/errors"
	_ "k8s.io/cri-client/pkg/util"
	_ "k8s.io/cri-streaming/pkg/streaming"
	_ "k8s.io/kube-proxy/config/v1alpha1"
	_ "k8s.io/kubectl/pkg/util/term"
	_ "k8s.io/mount-utils"
	_ "k8s.io/sample-apiserver/pkg/apis/wardle"
)
