package httpserver

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// JSONContentType is the Content-Type of error responses and of YuniKorn's routes.
const JSONContentType = "application/json; charset=UTF-8"

// StatusError is an error that is sent to the client with an HTTP status code.
type StatusError struct {
	Status  int
	Message string
}

// NewStatusError returns a *StatusError whose Message is formatted as by fmt.Sprintf.
func NewStatusError(status int, format string, args ...any) error {
	return &StatusError{Status: status, Message: fmt.Sprintf(format, args...)}
}

func (e *StatusError) Error() string { return e.Message }

// ErrorBody is the JSON form of a StatusError. Description repeats Message, as in YuniKorn.
type ErrorBody struct {
	Status      int    `json:"status_code"`
	Message     string `json:"message"`
	Description string `json:"description"`
}

// Body returns the JSON form of e.
func (e *StatusError) Body() ErrorBody {
	return ErrorBody{Status: e.Status, Message: e.Message, Description: e.Message}
}

// Write sends e as the complete response.
func (e *StatusError) Write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", JSONContentType)
	switch e.Status {
	case http.StatusServiceUnavailable, http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.WriteHeader(e.Status)
	_ = WriteJSON(w, e.Body())
}

// Endpoint is a handler that returns its error instead of writing it.
type Endpoint func(http.ResponseWriter, *http.Request) error

// ServeHTTP calls e and writes the first *StatusError in the error that it returns.
// Other errors are ignored: they result from a failed write or a canceled request,
// so no client can receive them.
func (e Endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := e(w, r)
	if statusErr, ok := errors.AsType[*StatusError](err); ok {
		statusErr.Write(w)
	}
}

// WriteJSON writes body as compact JSON with a final newline. It sets no header.
func WriteJSON[T any](w http.ResponseWriter, body T) error {
	return json.NewEncoder(w).Encode(body)
}
