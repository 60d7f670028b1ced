package dispatcher

import (
	"sync/atomic"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// decisionBatch is the model.DecisionHandler for one call to Dispatcher.Dispatch.
// It enqueues a job for each decision.
type decisionBatch struct {
	*Dispatcher
	// isRejectedByApp is shared by the placeholder jobs of each application, and set once the API server rejects one.
	isRejectedByApp map[string]*atomic.Bool
	// bindsByGang collects the binds of each gang until all its members have one.
	bindsByGang map[string][]*bindJob
}

func (b *decisionBatch) HandleBindPod(d model.BindPod) {
	b.startBind(d, b.bindsByGang)
}

func (b *decisionBatch) HandleSetPendingReason(d model.SetPendingReason) {
	b.updateStatus(d.Pod, &desiredStatus{reason: d.Reason})
}

func (b *decisionBatch) HandleFailPod(d model.FailPod) {
	b.updateStatus(d.Pod, &desiredStatus{failure: &d})
}

func (b *decisionBatch) HandleEvictPod(d model.EvictPod) {
	b.urgentQueue.addJob(&evictionJob{dispatcher: b.Dispatcher, EvictPod: d})
}

func (b *decisionBatch) HandleExpirePod(d model.ExpirePod) {
	b.urgentQueue.addJob(&expirationJob{dispatcher: b.Dispatcher, ExpirePod: d})
}

func (b *decisionBatch) HandleRecordBinding(d model.RecordBinding) {
	b.statusQueue.addJob(&recordBindingJob{dispatcher: b.Dispatcher, RecordBinding: d})
}

func (b *decisionBatch) HandleRevertResize(d model.RevertResize) {
	b.urgentQueue.addJob(&resizeRevertJob{dispatcher: b.Dispatcher, RevertResize: d})
}

func (b *decisionBatch) HandleDeleteExpiredPod(d model.DeleteExpiredPod) {
	b.urgentQueue.addJob(&deleteExpiredPodJob{dispatcher: b.Dispatcher, DeleteExpiredPod: d})
}

func (b *decisionBatch) HandleRecordRunTimeLimit(d model.RecordRunTimeLimit) {
	b.urgentQueue.addJob(&recordRunTimeLimitJob{dispatcher: b.Dispatcher, RecordRunTimeLimit: d})
}

func (b *decisionBatch) HandleCreatePlaceholder(d model.CreatePlaceholder) {
	if b.isRejectedByApp[d.UniqueAppID] == nil {
		b.isRejectedByApp[d.UniqueAppID] = new(atomic.Bool)
	}
	b.urgentQueue.addJob(&createPlaceholderJob{dispatcher: b.Dispatcher, decision: d, isBatchRejected: b.isRejectedByApp[d.UniqueAppID]})
}

func (b *decisionBatch) HandleDeletePlaceholder(d model.DeletePlaceholder) {
	b.urgentQueue.addJob(&deletePlaceholderJob{dispatcher: b.Dispatcher, pod: d.Pod})
}

func (b *decisionBatch) HandleRecordEvent(d model.RecordEvent) {
	b.RecordEvent(d)
}
