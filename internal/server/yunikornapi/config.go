package yunikornapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/wsv1"
)

const (
	// maxConcurrentValidations limits concurrent validations, because parsing a queue file uses many times
	// its size in memory.
	maxConcurrentValidations = 4
	validationTimeout        = 10 * time.Second
	// maxDrainBytes is how much of an oversized body is read and discarded, because many clients
	// read the response only after sending the entire body.
	maxDrainBytes = 4 * config.MaxFileSize
)

var fileTooLargeResult = wsv1.ValidationResult{Reason: fmt.Sprintf("the queue file is larger than the limit of %d MiB", config.MaxFileSize>>20)}

func (a *API) handleConfig(w http.ResponseWriter, r *http.Request) error {
	body := wsv1.NewConfig(a.options.Config())
	mediaType := r.Header.Get("Accept")
	if end := strings.IndexAny(mediaType, ",;"); end >= 0 {
		mediaType = mediaType[:end]
	}
	if strings.EqualFold(strings.TrimSpace(mediaType), "application/json") {
		return httpserver.WriteJSON(w, body)
	}
	w.Header().Set("Content-Type", "application/x-yaml; charset=UTF-8")
	encoder := yaml.NewEncoder(w)
	return errors.Join(encoder.Encode(body), encoder.Close())
}

// handleValidateConfig responds with status 200 even if the file is invalid or too large, as
// YuniKorn's clients expect.
func (a *API) handleValidateConfig(w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength > maxDrainBytes {
		return httpserver.WriteJSON(w, fileTooLargeResult)
	}
	ctx, cancel := context.WithTimeout(r.Context(), validationTimeout)
	defer cancel()
	if a.validationSemaphore.Acquire(ctx, 1) != nil {
		return httpserver.NewStatusError(http.StatusTooManyRequests,
			"%d queue files are being validated already; try again shortly", maxConcurrentValidations)
	}
	defer a.validationSemaphore.Release(1)

	text, err := io.ReadAll(io.LimitReader(r.Body, config.MaxFileSize+1))
	if err != nil {
		return httpserver.WriteJSON(w, wsv1.ValidationResult{Reason: "the request's body cannot be read: " + err.Error()})
	}
	if len(text) > config.MaxFileSize {
		_, _ = io.CopyN(io.Discard, r.Body, maxDrainBytes)
		return httpserver.WriteJSON(w, fileTooLargeResult)
	}
	queues, diagnostics := config.ParseQueues(text)
	return httpserver.WriteJSON(w, wsv1.ValidationResult{IsAllowed: queues != nil, Reason: diagnostics.Errors().String()})
}
