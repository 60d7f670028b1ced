package apiv1

// Outcome classifies how a pod terminated.
type Outcome string

// The values of Outcome.
const (
	OutcomeSucceeded Outcome = "Succeeded"
	OutcomeFailed    Outcome = "Failed"
	OutcomeEvicted   Outcome = "Evicted"
	OutcomeExpired   Outcome = "Expired"  // the pod reached its run time limit
	OutcomeNodeLost  Outcome = "Lost"     // the pod's node was removed from the cluster
	OutcomeTimedOut  Outcome = "TimedOut" // the pod's gang timed out
	OutcomeRejected  Outcome = "Rejected"
	OutcomeDeleted   Outcome = "Deleted"
	OutcomeUnknown   Outcome = "Ended" // the pod's last status does not show the cause
)

// IsFailure reports whether o shows that the pod was prevented from completing.
func (o Outcome) IsFailure() bool {
	return o != OutcomeSucceeded && o != OutcomeDeleted && o != OutcomeUnknown
}
