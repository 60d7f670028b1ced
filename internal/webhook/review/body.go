package review

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	maxBodyBytes = 16 << 20
	// At most maxConcurrentLargeBodies bodies of largeBodyBytes or more are processed at once, so
	// that a burst of requests cannot exhaust memory.
	largeBodyBytes           = 256 << 10
	maxConcurrentLargeBodies = 2
	lingerTimeout            = 5 * time.Second
	// maxJSONValues limits the number of JSON values in a body. A decoded value can use 30 times
	// its encoded size.
	maxJSONValues = 250_000
)

// statusError is an HTTP error response, which is sent instead of an AdmissionReview.
type statusError struct {
	statusCode int
	message    string
}

var (
	errBodyTooLarge   = &statusError{http.StatusRequestEntityTooLarge, "the body is larger than 16 MiB"}
	errBodyIncomplete = &statusError{http.StatusBadRequest, "the body did not arrive whole and in time"}
	errBodyEmpty      = &statusError{http.StatusBadRequest, "the body is empty: POST an AdmissionReview"}
	errNotJSON        = &statusError{http.StatusUnsupportedMediaType, "the Content-Type must be application/json"}
)

// writeResponse sends the error immediately. For errBodyTooLarge over HTTP/1, it then discards the
// rest of the body for up to lingerTimeout. Otherwise a client that reads only after writing would
// get a connection reset instead of the response.
func (e *statusError) writeResponse(w http.ResponseWriter, r *http.Request) {
	controller := http.NewResponseController(w)
	shouldLinger := e == errBodyTooLarge && r.ProtoMajor == 1 && controller.EnableFullDuplex() == nil
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("Content-Length", strconv.Itoa(len(e.message)))
	if shouldLinger {
		w.Header().Set("Connection", "close")
	}
	w.WriteHeader(e.statusCode)
	_, _ = io.WriteString(w, e.message)
	if shouldLinger && controller.Flush() == nil && controller.SetReadDeadline(time.Now().Add(lingerTimeout)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

type bodyReader struct {
	buffers            sync.Pool
	largeBodySemaphore chan struct{}
}

func newBodyReader() *bodyReader {
	return &bodyReader{
		buffers:            sync.Pool{New: func() any { return new(bytes.Buffer) }},
		largeBodySemaphore: make(chan struct{}, maxConcurrentLargeBodies),
	}
}

// readBody reads and validates the body of r, and passes it to handleBody. The buffer is reused, so
// handleBody must not retain it.
func (b *bodyReader) readBody(w http.ResponseWriter, r *http.Request, handleBody func([]byte)) *statusError {
	if r.ContentLength > maxBodyBytes {
		return errBodyTooLarge
	}
	body, buffer := http.MaxBytesReader(w, r.Body, maxBodyBytes), b.buffers.Get().(*bytes.Buffer)
	buffer.Reset()
	n, err := buffer.ReadFrom(io.LimitReader(body, largeBodyBytes))
	if n < largeBodyBytes {
		defer b.buffers.Put(buffer)
	} else {
		select {
		case b.largeBodySemaphore <- struct{}{}:
			defer func() { <-b.largeBodySemaphore }()
		case <-r.Context().Done():
			return errBodyIncomplete
		}
		_, err = buffer.ReadFrom(body)
	}
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return errBodyTooLarge
	case err != nil:
		return errBodyIncomplete
	case n == 0:
		return errBodyEmpty
	case mediaType != "application/json":
		return errNotJSON
	}
	handleBody(buffer.Bytes())
	return nil
}

// exceedsValueLimit reports whether body has more than maxJSONValues JSON values. It estimates the
// count from the delimiters, without decoding.
func exceedsValueLimit(body []byte) bool {
	if len(body) < 2*maxJSONValues {
		return false
	}
	valueCount, inString := 1, false
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && (c == ',' || c == '[' || c == '{'):
			valueCount++
		}
	}
	return valueCount > maxJSONValues
}
