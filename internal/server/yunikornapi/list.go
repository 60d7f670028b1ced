package yunikornapi

import (
	"encoding/json"
	"net/http"
	"runtime"
	"sync"
)

// encoderSemaphore limits the goroutines that encode lists concurrently, so that polling clients
// leave one CPU available for scheduling.
var encoderSemaphore = make(chan struct{}, max(runtime.GOMAXPROCS(0)-1, 1))

// writeList encodes items as a JSON array and writes it in chunks, so that a request's memory use
// does not grow with the cluster.
func writeList[T any](w http.ResponseWriter, items []T, encode func(T) ([]byte, error)) error {
	const chunkSize = 64 << 10
	chunk := []byte{'['}
	fillChunk := func() error {
		encoderSemaphore <- struct{}{}
		defer func() { <-encoderSemaphore }()
		for len(items) > 0 && len(chunk) < chunkSize {
			text, err := encode(items[0])
			if err != nil {
				return err
			}
			chunk, items = append(chunk, text...), items[1:]
			if len(items) > 0 {
				chunk = append(chunk, ',')
			}
		}
		return nil
	}
	for {
		if err := fillChunk(); err != nil {
			return err
		}
		if len(items) == 0 {
			chunk = append(chunk, "]\n"...)
		}
		if _, err := w.Write(chunk); err != nil || len(items) == 0 {
			return err
		}
		chunk = chunk[:0]
	}
}

// newJSONEncoder returns a function that encodes the result of render as JSON.
func newJSONEncoder[T, R any](render func(T) R) func(T) ([]byte, error) {
	return func(item T) ([]byte, error) { return json.Marshal(render(item)) }
}

// jsonCache caches the JSON of objects for polling clients. Successive views share an unchanged
// object, so an entry is valid while the object's pointer is the same. There is one entry per
// name, until evictUnusedEntries deletes it.
type jsonCache[V any] struct {
	mu      sync.Mutex
	entries map[string]*cachedJSON[V]
}

type cachedJSON[V any] struct {
	view     *V
	text     []byte
	isUnused bool // not read since the last call of evictUnusedEntries
}

func (c *jsonCache[V]) getOrEncodeJSON(name string, view *V, encode func(*V) ([]byte, error)) ([]byte, error) {
	c.mu.Lock()
	if entry := c.entries[name]; entry != nil && entry.view == view {
		entry.isUnused = false
		c.mu.Unlock()
		return entry.text, nil
	}
	c.mu.Unlock()

	text, err := encode(view)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[string]*cachedJSON[V]{}
	}
	c.entries[name] = &cachedJSON[V]{view: view, text: text}
	return text, nil
}

// evictUnusedEntries deletes the entries that were not used since its previous call.
func (c *jsonCache[V]) evictUnusedEntries() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, entry := range c.entries {
		if entry.isUnused {
			delete(c.entries, name)
		}
		entry.isUnused = true
	}
}
