// Package bench benchmarks schedulers as black boxes against a released Kubernetes control plane.
// It requires the build tag bench, and scripts/bench runs it. Start reading at TestCompareSchedulers.
package bench
