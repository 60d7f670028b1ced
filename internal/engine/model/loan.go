package model

// Restartability is what a pod declares about being evicted in return for an earlier start.
type Restartability uint8

// The values of Pod.Restartability.
const (
	// RestartabilityUnset selects the restartable property of the pod's queue.
	RestartabilityUnset Restartability = iota
	Restartable
	NotRestartable
)

// LenderID identifies a pending pod or gang whose reservation a restartable pod has used. It is
// stable across restarts, and reveals no name, because it is stored on another user's pod.
type LenderID string
