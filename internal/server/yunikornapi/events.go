package yunikornapi

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/events"
)

const (
	// streamWriteTimeout is how long a client may block one write before it is disconnected.
	streamWriteTimeout = 5 * time.Second
	streamBatchSize    = 1024
)

type instanceInfo struct {
	InstanceUUID string
}

type eventBatch struct {
	instanceInfo
	LowestID, HighestID uint64
	EventRecords        []events.Record
}

// getEventSettings returns the event settings, and an error with status 500 if event tracking is
// disabled.
func (a *API) getEventSettings() (config.EventSettings, error) {
	settings := a.options.Config().Settings.Event
	if !settings.IsTrackingEnabled {
		return settings, httpserver.NewStatusError(http.StatusInternalServerError,
			"Event tracking is off; set event.trackingEnabled to true")
	}
	return settings, nil
}

func parseUintParam(r *http.Request, name string, fallback uint64) (uint64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return fallback, nil
	}
	value, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, httpserver.NewStatusError(http.StatusBadRequest, "%s must be an unsigned integer, not %.40q", name, text)
	}
	return value, nil
}

func (a *API) handleEventBatch(w http.ResponseWriter, r *http.Request) error {
	settings, trackingErr := a.getEventSettings()
	start, startErr := parseUintParam(r, "start", 0)
	count, countErr := parseUintParam(r, "count", settings.RESTResponseSize)
	if err := errors.Join(trackingErr, startErr, countErr); err != nil {
		return err
	}
	if count == 0 {
		return httpserver.NewStatusError(http.StatusBadRequest, "count must be at least 1")
	}
	ring := a.eventRing.Snapshot(settings.RingBufferCapacity)
	batch := eventBatch{instanceInfo: a.instance, LowestID: ring.LowestID, HighestID: max(ring.NextID, 1) - 1}
	if start >= ring.LowestID {
		entries, _ := ring.ListEntriesFrom(start, min(count, settings.RESTResponseSize))
		for _, entry := range entries {
			batch.EventRecords = append(batch.EventRecords, entry.ToRecord())
		}
	}
	return httpserver.WriteJSON(w, batch)
}

// handleEventStream streams the entries of the ring buffer. Each stream has its own cursor, so a
// slow client never blocks the scheduler; the stream ends if its next entry has been dropped.
func (a *API) handleEventStream(w http.ResponseWriter, r *http.Request) error {
	settings, trackingErr := a.getEventSettings()
	count, countErr := parseUintParam(r, "count", 0)
	if err := errors.Join(trackingErr, countErr); err != nil {
		return err
	}
	stream := &streamInfo{Name: r.Host, CreatedAt: time.Now()}
	if err := a.streams.registerStream(stream, settings); err != nil {
		return err
	}
	defer a.streams.unregisterStream(stream)

	ring := a.eventRing.Snapshot(settings.RingBufferCapacity)
	next := ring.NextID - min(count, ring.NextID-ring.LowestID)
	if err := writeJSONLine(w, a.instance); err != nil {
		return err
	}
	controller := http.NewResponseController(w)
	for {
		// Only writes have a deadline; a stream may be idle for any time.
		if err := errors.Join(controller.Flush(), controller.SetWriteDeadline(time.Time{})); err != nil {
			return err
		}
		select {
		case <-r.Context().Done():
			return nil
		case <-a.eventRing.NotifyOnEntry(next):
		}
		ring = a.eventRing.Snapshot(a.options.Config().Settings.Event.RingBufferCapacity)
		entries, ok := ring.ListEntriesFrom(next, streamBatchSize)
		if !ok {
			overrun := httpserver.StatusError{Status: http.StatusOK, Message: "The stream ends because its reader fell behind"}
			return writeJSONLine(w, overrun.Body())
		}
		for _, entry := range entries {
			if err := writeJSONLine(w, entry.ToRecord()); err != nil {
				return err
			}
		}
		next += uint64(len(entries))
	}
}

func writeJSONLine[T any](w http.ResponseWriter, line T) error {
	if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(streamWriteTimeout)); err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(line)
}

// streamInfo describes an open event stream. Name is the Host header of its request.
type streamInfo struct {
	Name      string
	CreatedAt time.Time
}

// streamRegistry enforces the limits on open streams.
type streamRegistry struct {
	mu            sync.Mutex
	activeStreams []*streamInfo
}

func (s *streamRegistry) registerStream(stream *streamInfo, limits config.EventSettings) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var sameHostCount uint64
	for _, other := range s.activeStreams {
		if other.Name == stream.Name {
			sameHostCount++
		}
	}
	switch {
	case uint64(len(s.activeStreams)) >= limits.MaxStreams:
		return httpserver.NewStatusError(http.StatusServiceUnavailable,
			"Too many event streams are open: event.maxStreams is %d", limits.MaxStreams)
	case sameHostCount >= limits.MaxStreamsPerHost:
		return httpserver.NewStatusError(http.StatusServiceUnavailable,
			"Too many event streams are open for this host: event.maxStreamsPerHost is %d", limits.MaxStreamsPerHost)
	}
	s.activeStreams = append(s.activeStreams, stream)
	return nil
}

func (s *streamRegistry) unregisterStream(stream *streamInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.activeStreams = slices.DeleteFunc(s.activeStreams, func(other *streamInfo) bool { return other == stream })
}

func (s *streamRegistry) listStreams() []*streamInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.activeStreams)
}
