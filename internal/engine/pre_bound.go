package engine

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// preBoundPodDeletionInterval is the minimum time between two rounds of deletions of one
// controller's pre-bound pods. A ReplicaSet replaces a deleted pod without any backoff.
const preBoundPodDeletionInterval = 10 * time.Second

// deletionBackoff holds the pre-bound pods of one controller that exceed a limit, until
// preBoundPodDeletionInterval after startedAt.
type deletionBackoff struct {
	startedAt time.Time
	pods      []*cache.Pod
	timer     collections.Timer
}

// deferPreBoundPodDeletion reports whether the deletion of p must wait for its controller's backoff,
// after which p is checked again. Otherwise it starts that backoff.
func (e *Engine) deferPreBoundPodDeletion(p *cache.Pod) bool {
	if !p.IsRecreatedOnFailure {
		return false
	}
	owner, backoff := p.Owner, e.deletionBackoffs[p.Owner]
	if backoff == nil {
		backoff = &deletionBackoff{startedAt: e.cache.Now}
		if e.deletionBackoffs == nil {
			e.deletionBackoffs = map[model.UID]*deletionBackoff{}
		}
		e.deletionBackoffs[owner] = backoff
		e.cache.ArmTimer(&backoff.timer, e.cache.Now.Add(preBoundPodDeletionInterval), func() {
			delete(e.deletionBackoffs, owner)
			e.podsAwaitingLimitCheck = append(e.podsAwaitingLimitCheck, backoff.pods...)
		})
	}
	if backoff.startedAt.Equal(e.cache.Now) {
		return false
	}
	backoff.pods = append(backoff.pods, p)
	return true
}
