package yunikornapi_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/metrics"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi"
)

const partitionPath = "/ws/v1/partition/default"

const teamQueuesYAML = `
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: a/b
          - name: lab
            resources: {max: {vcore: 4}}
            limits:
              - {limit: named, users: ["sys/mira"], maxapplications: 3}
              - {limit: others, users: ["*"], maxapplications: 2}
              - {limit: team, groups: [optics], maxapplications: 5}
              - {limit: the rest, groups: ["*"], maxapplications: 4}
            queues:
              - name: etl
              - name: train
`

// serverOptions are the inputs of newTestServer.
type serverOptions struct {
	httpserver.Options
	ReadView      func(context.Context) (*model.View, error)
	AuditCache    func(context.Context) ([]string, error)
	PingEventLoop func(context.Context) error
	Config        func() *config.Config
	Logger        *slog.Logger
}

// testServer combines YuniKorn's routes with the probes and metrics, as the scheduler does.
type testServer struct {
	*httpserver.Server
	api     *yunikornapi.API
	metrics *metrics.Metrics
}

func newTestServer(options serverOptions) *testServer {
	views := httpserver.NewViewSource(options.ReadView)
	s := &testServer{Server: httpserver.New(options.Options), metrics: metrics.New(views.ViewIfReady, options.Logger)}
	s.HandleProbes(views, options.PingEventLoop)
	s.HandleMetrics("/metrics", s.metrics.Handler(), s.metrics.AggregatedHandler())
	s.api = yunikornapi.RegisterAPI(s.Server, yunikornapi.Options{
		Views: views, AuditCache: options.AuditCache, Config: options.Config, Metrics: s.metrics, Logger: options.Logger,
	})
	return s
}

func (s *testServer) RecordChanges(changes []model.Change) {
	s.metrics.RecordChanges(changes)
	s.api.RecordChanges(changes)
}

// fixture is a testServer on the real engine. Binds succeed immediately.
type fixture struct {
	*testServer
	t       testing.TB
	options serverOptions
	config  atomic.Pointer[config.Config]

	mu     sync.Mutex
	engine *engine.Engine
	pods   map[model.UID]*model.Pod
	// onDecision is called for each decision other than a bind.
	onDecision func(model.Decision)
}

func newFixture(t testing.TB, queues string, optionFuncs ...func(*serverOptions)) *fixture {
	f := &fixture{t: t, pods: map[model.UID]*model.Pod{}, onDecision: func(model.Decision) {}}
	f.loadConfig(map[string]string{"queues.yaml": queues})
	f.options = serverOptions{
		ReadView: func(context.Context) (*model.View, error) {
			f.mu.Lock()
			defer f.mu.Unlock()
			return f.engine.View(), nil
		},
		AuditCache: func(context.Context) ([]string, error) {
			f.mu.Lock()
			defer f.mu.Unlock()
			return f.engine.CheckConsistency(), nil
		},
		PingEventLoop: func(context.Context) error { return nil },
		Config:        f.config.Load,
		Logger:        slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	for _, applyOption := range optionFuncs {
		applyOption(&f.options)
	}
	f.testServer = newTestServer(f.options)
	constraints := f.metrics.InstrumentConstraints(model.NoopConstraints{})
	f.engine = engine.New(time.Now(), f.config.Load().Queues.Partition, model.Options{}, constraints)
	f.engine.SetStepTimer(f.metrics.NewStepTimer())
	f.applyInputs(func(*engine.Engine) {})
	return f
}

// loadConfig replaces the configuration that the routes read. It does not update the engine's
// queues.
func (f *fixture) loadConfig(data map[string]string) {
	loaded := config.Load(nil, &corev1.ConfigMap{Data: data})
	if err := loaded.Diagnostics.Err(); err != nil {
		f.t.Fatal(err)
	}
	f.config.Store(loaded)
}

func (f *fixture) reloadQueues(queues string) {
	f.loadConfig(map[string]string{"queues.yaml": queues})
	f.applyInputs(func(e *engine.Engine) { e.SetPolicy(f.config.Load().Queues.Partition) })
}

// applyInputs calls setInputs, and then runs the engine until it has no more work or decisions.
func (f *fixture) applyInputs(setInputs func(*engine.Engine)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.engine.SetTime(time.Now())
	setInputs(f.engine)
	for hasMoreWork := true; hasMoreWork; {
		start := time.Now()
		out := f.engine.Schedule(1000)
		f.metrics.ObserveStepDuration(time.Since(start))
		f.RecordChanges(out.Changes)
		for _, decision := range out.Decisions {
			if bind, ok := decision.(model.BindPod); ok {
				bound := *f.pods[bind.Pod.UID]
				bound.Node = bind.Node
				f.engine.SetPod(&bound)
			} else {
				f.onDecision(decision)
			}
		}
		hasMoreWork = out.HasMoreWork || len(out.Decisions) > 0
	}
}

func (f *fixture) setPod(pod *model.Pod) {
	f.pods[pod.UID] = pod
	f.engine.SetPod(pod)
}

func (f *fixture) addNode(name string, cores int64) {
	f.applyInputs(func(e *engine.Engine) { e.SetNode(newNode(name, cores)) })
}

func (f *fixture) addPods(pods ...*model.Pod) {
	f.applyInputs(func(*engine.Engine) {
		for _, pod := range pods {
			f.setPod(pod)
		}
	})
}

func (f *fixture) removePod(name model.UID) {
	f.applyInputs(func(e *engine.Engine) { e.RemovePod(name) })
}

// advanceTime sleeps for d, which is instantaneous under synctest, and then runs the engine.
func (f *fixture) advanceTime(d time.Duration) {
	time.Sleep(d)
	f.applyInputs(func(*engine.Engine) {})
}

func newNode(name string, cores int64) *model.Node {
	return &model.Node{Name: name, Capacity: resource.List{resource.CPU: cores * 1000, resource.Memory: 64 << 30, resource.Pods: 110}}
}

// newPod returns a pod whose UID is its name.
func newPod(name, app, queue string, millicores int64) *model.Pod {
	return &model.Pod{
		UID: model.UID(name), Namespace: "survey", Name: name,
		CreatedAt:  time.Now(),
		Request:    resource.List{resource.CPU: millicores, resource.Pods: 1},
		Submission: model.Submission{App: app, Queue: queue, User: policy.User{Name: "tomas", Groups: []string{"finance"}}},
	}
}

// sendRequest sends a request from a loopback client. headers alternates between names and values.
func (f *fixture) sendRequest(method, path string, body io.Reader, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, path, body)
	request.RemoteAddr = "127.0.0.1:50000"
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return serveRequest(f.Handler(), request)
}

func (f *fixture) sendGetRequest(path string, headers ...string) *httptest.ResponseRecorder {
	return f.sendRequest(http.MethodGet, path, nil, headers...)
}

func serveRequest(handler http.Handler, request *http.Request) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, request)
	return response
}

// startServer runs API.Run until the test ends.
func (f *fixture) startServer() {
	var running sync.WaitGroup
	running.Go(func() { f.api.Run(f.t.Context()) })
	f.t.Cleanup(running.Wait)
}

func decodeResponse[T any](t testing.TB, response *httptest.ResponseRecorder) (body T) {
	t.Helper()
	if response.Code != http.StatusOK {
		t.Fatalf("status %d: %s", response.Code, response.Body)
	}
	if err := json.Unmarshal(response.Body.Bytes(), &body); err != nil {
		t.Fatalf("%v in %s", err, response.Body)
	}
	return body
}

// expectResponse checks that response has the given status, and that its body contains all of
// parts.
func expectResponse(t testing.TB, response *httptest.ResponseRecorder, status int, parts ...string) {
	t.Helper()
	if response.Code != status {
		t.Errorf("status %d, expected %d: %.300s", response.Code, status, response.Body)
	}
	for _, part := range parts {
		if !strings.Contains(response.Body.String(), part) {
			t.Errorf("%s is missing from %.3000s", part, response.Body)
		}
	}
}
