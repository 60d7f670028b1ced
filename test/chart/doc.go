// Package chart tests the Helm chart, the image, the monitoring files and the manual's commands
// with real Helm, buildah, promtool, kubectl and curl. Its tests require the build tag slow. Start
// reading at helmRelease in release_test.go, the fixture of the cluster tests.
package chart
