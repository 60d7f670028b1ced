// Package faults runs the narwhal binary against a real control plane under injected faults, and
// checks invariants on every etcd revision. The tests require the build tag slow and are described
// in CONTRIBUTING.md. Start reading at TestInvariantsHoldUnderInjectedFaults.
package faults
