package eventloop

import (
	"sync"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
)

// Update passes the current state of one object to the engine. It runs on the event loop, so it
// must not block.
type Update func(*engine.Engine)

// ObjectKey identifies the object that an Update applies to.
type ObjectKey struct{ Kind, Name string }

// UpdateQueue buffers updates until the event loop drains them. It is unbounded and never blocks,
// but stores only the latest update for each ObjectKey. It is safe for concurrent use.
type UpdateQueue struct {
	nonEmptySignal chan struct{}

	mu         sync.Mutex
	updates    []Update
	indexByKey map[ObjectKey]int
}

// NewUpdateQueue returns an empty UpdateQueue.
func NewUpdateQueue() *UpdateQueue {
	return &UpdateQueue{nonEmptySignal: make(chan struct{}, 1), indexByKey: map[ObjectKey]int{}}
}

// Enqueue adds update to the queue. If an update with the same key is queued, update replaces it
// at the same index, so that the engine receives objects in creation order.
func (q *UpdateQueue) Enqueue(key ObjectKey, update Update) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i, isQueued := q.indexByKey[key]; isQueued {
		q.updates[i] = update
		return
	}
	q.indexByKey[key] = len(q.updates)
	q.updates = append(q.updates, update)
	select {
	case q.nonEmptySignal <- struct{}{}:
	default:
	}
}

func (q *UpdateQueue) drainUpdates() []Update {
	q.mu.Lock()
	defer q.mu.Unlock()
	updates := q.updates
	if len(updates) > 0 {
		// Allocate a new map: the cost of clear is proportional to the largest batch so far.
		q.updates, q.indexByKey = nil, map[ObjectKey]int{}
	}
	select {
	case <-q.nonEmptySignal:
	default:
	}
	return updates
}
