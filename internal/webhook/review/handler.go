// Package review implements the admission controller's HTTP endpoints: AdmissionReview requests,
// health and metrics. Start reading at NewHandler.
package review

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/narwhal-scheduler/narwhal/internal/version"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

// The URL paths that NewHandler serves.
const (
	MutatePath    = "/mutate"
	ValidatePath  = "/validate-conf"
	OperatorsPath = "/validate-operator"
	HealthPath    = "/health"
	MetricsPath   = "/metrics"
)

// NotReadyPrefix precedes the error message in the body of a failed health check.
const NotReadyPrefix = "not ready: "

// NewHandler returns the handler for all paths, and registers its metrics with registry.
func NewHandler(r *rules.Rules, checkHealth func() error, registry *prometheus.Registry, log *slog.Logger) http.Handler {
	metrics, bodies := newMetrics(registry), newBodyReader()
	mux := http.NewServeMux()
	mux.Handle(MutatePath, &endpoint{r.MutateObjectWithWarnings, bodies, metrics.newEndpointMetrics("mutate"), log})
	mux.Handle(ValidatePath, &endpoint{r.ValidateConfigMap, bodies, metrics.newEndpointMetrics("validate"), log})
	mux.Handle(OperatorsPath, &endpoint{r.CheckIdentity, bodies, metrics.newEndpointMetrics("operators"), log})
	mux.Handle(MetricsPath, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc(HealthPath, func(w http.ResponseWriter, _ *http.Request) {
		if err := checkHealth(); err != nil {
			http.Error(w, NotReadyPrefix+err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, "OK\r\n")
	})
	return mux
}

// endpoint is the HTTP handler of one webhook.
type endpoint struct {
	admitRequest func(context.Context, *rules.Request) rules.Result
	bodyReader   *bodyReader
	metrics      *endpointMetrics
	log          *slog.Logger
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	var request *rules.Request
	var result rules.Result
	statusErr := e.bodyReader.readBody(w, r, func(body []byte) {
		var err error
		if request, err = decodeRequest(body); err != nil {
			result = rules.DenyRequest(rules.ReasonMalformedRequest, "cannot read the body as an admission.k8s.io/v1 AdmissionReview: %.300v", err)
			return
		}
		result = e.admitRequest(r.Context(), request)
	})
	if statusErr != nil {
		e.metrics.httpErrors.Inc()
		statusErr.writeResponse(w, r)
		return
	}
	if request.IsProbe() {
		// Prepend the warning, because the API server drops those beyond its size limit.
		result.Warnings = append([]string{rules.ProbeWarningPrefix + version.String()}, result.Warnings...)
	}
	e.logResult(r.Context(), request, result)
	e.metrics.observeResult(result, time.Since(start))
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(buildReviewResponse(request, result)) // fails only if the client has disconnected
}

// decodeRequest decodes an AdmissionReview. The request is non-nil even with an error, so that the
// denial includes the UID if one was decoded.
func decodeRequest(body []byte) (*rules.Request, error) {
	if exceedsValueLimit(body) {
		// Decode only the UID: an HTTP error or a response without the UID would fail open.
		var review struct {
			Request struct {
				UID types.UID `json:"uid"`
			} `json:"request"`
		}
		err := cmp.Or(utiljson.Unmarshal(body, &review), fmt.Errorf("it has more than %d values", maxJSONValues))
		return &rules.Request{UID: review.Request.UID}, err
	}
	var review struct {
		Request *rules.Request `json:"request"`
	}
	err := utiljson.Unmarshal(body, &review)
	if review.Request == nil {
		if err == nil {
			err = errors.New("it has no request")
		}
		return &rules.Request{}, err
	}
	// Ignore type errors in an object of an unknown kind, whose fields may have the same names as
	// those of the known kinds but other types.
	if isObjectTypeError(err) && !review.Request.IsKnownKind() {
		err = nil
	}
	return review.Request, err
}

// isObjectTypeError reports whether err is a JSON type mismatch inside object or oldObject.
func isObjectTypeError(err error) bool {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return false
	}
	return strings.HasPrefix(mismatch.Field, "request.object.") || strings.HasPrefix(mismatch.Field, "request.oldObject.")
}

func buildReviewResponse(request *rules.Request, result rules.Result) *admissionv1.AdmissionReview {
	response := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: result.Denial == nil, Warnings: result.Warnings}
	switch {
	case result.Denial != nil:
		response.Result = &metav1.Status{Message: result.Denial.Message}
	case len(result.Patch) > 0:
		response.Patch, _ = json.Marshal(result.Patch) // cannot fail: the patch contains only strings
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	return &admissionv1.AdmissionReview{
		APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview",
		Response: response,
	}
}

func (e *endpoint) logResult(ctx context.Context, request *rules.Request, result rules.Result) {
	level, message, outcome := slog.LevelDebug, "Allowed a request", slog.Int("changes", len(result.Patch))
	if result.Denial != nil {
		level, message, outcome = slog.LevelInfo, "Denied a request", slog.String("reason", result.Denial.Message)
	}
	e.log.LogAttrs(ctx, level, message, slog.String("operation", string(request.Operation)), slog.String("kind", request.Kind.Kind),
		slog.String("namespace", request.Namespace), slog.String("name", request.Name),
		slog.String("user", request.UserInfo.Username), outcome)
}
