package model

// DecisionHandler applies decisions to a real or simulated cluster. It has one
// method for each kind of Decision, so a new kind is a compile error in every
// implementation.
type DecisionHandler interface {
	HandleBindPod(BindPod)
	HandleSetPendingReason(SetPendingReason)
	HandleFailPod(FailPod)
	HandleEvictPod(EvictPod)
	HandleExpirePod(ExpirePod)
	HandleDeleteExpiredPod(DeleteExpiredPod)
	HandleRecordRunTimeLimit(RecordRunTimeLimit)
	HandleRecordBinding(RecordBinding)
	HandleRevertResize(RevertResize)
	HandleCreatePlaceholder(CreatePlaceholder)
	HandleDeletePlaceholder(DeletePlaceholder)
	HandleRecordEvent(RecordEvent)
}

// DispatchDecisions calls the matching method of handler for each of decisions, in order.
func DispatchDecisions(handler DecisionHandler, decisions ...Decision) {
	for _, decision := range decisions {
		decision.dispatchToHandler(handler)
	}
}

func (d BindPod) dispatchToHandler(h DecisionHandler)            { h.HandleBindPod(d) }
func (d SetPendingReason) dispatchToHandler(h DecisionHandler)   { h.HandleSetPendingReason(d) }
func (d FailPod) dispatchToHandler(h DecisionHandler)            { h.HandleFailPod(d) }
func (d EvictPod) dispatchToHandler(h DecisionHandler)           { h.HandleEvictPod(d) }
func (d ExpirePod) dispatchToHandler(h DecisionHandler)          { h.HandleExpirePod(d) }
func (d DeleteExpiredPod) dispatchToHandler(h DecisionHandler)   { h.HandleDeleteExpiredPod(d) }
func (d RecordRunTimeLimit) dispatchToHandler(h DecisionHandler) { h.HandleRecordRunTimeLimit(d) }
func (d RecordBinding) dispatchToHandler(h DecisionHandler)      { h.HandleRecordBinding(d) }
func (d RevertResize) dispatchToHandler(h DecisionHandler)       { h.HandleRevertResize(d) }
func (d CreatePlaceholder) dispatchToHandler(h DecisionHandler)  { h.HandleCreatePlaceholder(d) }
func (d DeletePlaceholder) dispatchToHandler(h DecisionHandler)  { h.HandleDeletePlaceholder(d) }
func (d RecordEvent) dispatchToHandler(h DecisionHandler)        { h.HandleRecordEvent(d) }
