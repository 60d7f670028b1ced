package engine

import "github.com/narwhal-scheduler/narwhal/internal/engine/model"

// SetPodExitStatus records how a pod terminated. Call it before RemovePod. The default is
// model.ExitSucceeded.
func (e *Engine) SetPodExitStatus(uid model.UID, exit model.ExitStatus) {
	if p := e.cache.Pods[uid]; p != nil {
		p.RecordExit(exit)
	}
}
