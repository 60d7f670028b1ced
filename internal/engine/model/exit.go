package model

// ExitStatus is the way in which a pod terminated. It determines how the pod's run time is used in
// predictions.
type ExitStatus uint8

// The ways in which a pod terminates.
const (
	ExitSucceeded ExitStatus = iota
	// ExitFailed includes a rejection by the kubelet, and a disruption such as a drain.
	ExitFailed
	ExitDeleted
)
