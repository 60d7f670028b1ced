package yunikornapi_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"uuid"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
)

// newLargeCluster returns a fixture with 5,000 nodes, and 50,000 placed pods in 5,000
// applications.
func newLargeCluster(b *testing.B) *fixture {
	f := newFixture(b, "")
	f.applyInputs(func(e *engine.Engine) {
		for i := range 5000 {
			e.SetNode(newNode(fmt.Sprint("node-", i), 32))
		}
		for i := range 50_000 {
			pod := newPod(fmt.Sprint("pod-", i), fmt.Sprint("app-", i/10), "", 500)
			pod.UID = model.UID(uuid.New().String())
			pod.Namespace, pod.Submission.User.Name = fmt.Sprint("team-", i/10%100), fmt.Sprint("user-", i/10%500)
			pod.Labels = map[string]string{"applicationId": pod.Submission.App, "queue": pod.Namespace, "role": "executor"}
			pod.Request["memory"] = 1 << 30
			f.setPod(pod)
		}
	})
	return f
}

// countingWriter is a ResponseWriter that counts and discards the bytes of the body.
type countingWriter struct {
	*httptest.ResponseRecorder
	byteCount int
}

func (s *countingWriter) Write(p []byte) (int, error) {
	s.byteCount += len(p)
	return len(p), nil
}

func BenchmarkRoutes(b *testing.B) {
	f := newLargeCluster(b)
	for _, route := range []struct{ name, path, encoding string }{
		{"clusters", "/ws/v1/clusters", ""}, // the baseline: it reads no view
		{"nodes-cold", partitionPath + "/nodes", ""},
		{"applications-cold", partitionPath + "/applications/active", ""},
		{"nodes", partitionPath + "/nodes", ""},
		{"nodes-gzip", partitionPath + "/nodes", "gzip"},
		{"applications", partitionPath + "/applications/active", ""},
		{"queues", partitionPath + "/queues", ""},
		{"users", partitionPath + "/usage/users", ""},
		{"utilizations", "/ws/v1/scheduler/node-utilizations", ""},
		{"events", fmt.Sprint("/ws/v1/events/batch?start=", decodeResponse[batchResponse](b, f.sendGetRequest("/ws/v1/events/batch")).LowestID), ""},
		{"metrics", "/metrics", ""},
	} {
		b.Run(route.name, func(b *testing.B) {
			handler := f.Handler()
			request := httptest.NewRequest(http.MethodGet, route.path, nil)
			request.Header.Set("Accept-Encoding", route.encoding)
			b.ReportAllocs()
			for b.Loop() {
				if strings.HasSuffix(route.name, "-cold") {
					handler = newTestServer(f.options).Handler()
				}
				client := &countingWriter{ResponseRecorder: httptest.NewRecorder()}
				handler.ServeHTTP(client, request)
				if client.Code != http.StatusOK {
					b.Fatal("status ", client.Code)
				}
				b.ReportMetric(float64(client.byteCount)/1e6, "MB")
			}
		})
	}
}

// BenchmarkRecordChanges measures the event loop's cost of recording the changes of one pod's lifecycle.
func BenchmarkRecordChanges(b *testing.B) {
	f := newFixture(b, "")
	var changes []model.Change
	for _, kind := range []model.ChangeKind{model.PodQueued, model.PodPlaced, model.PodReleased} {
		for i := range 1000 {
			changes = append(changes, model.Change{
				Kind: kind, Time: time.Unix(60, 0), PodStateChangedAt: time.Unix(0, 0), Pod: newPod(fmt.Sprint("pod-", i), "app", "", 100),
				App: "app", User: "tomas", Queue: "root.survey", Node: "n1",
			})
		}
	}
	for b.Loop() {
		f.RecordChanges(changes)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/1000, "ns/pod")
}

// churnDispatcher is a fake dispatcher that immediately replaces each placed pod with a new
// pending pod.
type churnDispatcher struct {
	*testServer
	updates     *eventloop.UpdateQueue
	placedCount *atomic.Int64
}

func (churnDispatcher) AvailableBinds() int            { return 1000 }
func (churnDispatcher) BindSlotFreed() <-chan struct{} { return nil }
func (c churnDispatcher) ObserveStepDuration(elapsed time.Duration) {
	c.metrics.ObserveStepDuration(elapsed)
}

func (c churnDispatcher) Dispatch(decisions []model.Decision) {
	for _, decision := range decisions {
		if bind, ok := decision.(model.BindPod); ok {
			c.submitPod(bind.Pod.Name)
			c.placedCount.Add(1)
		}
	}
}

func (c churnDispatcher) submitPod(app string) {
	c.updates.Enqueue(eventloop.ObjectKey{Kind: app}, func(e *engine.Engine) {
		e.RemovePod(model.UID(app))
		e.SetPod(newPod(app, app, "", 100))
	})
}

// BenchmarkPlacementWhilePolled places pods on the real event loop while ten clients poll the most
// expensive routes. In the baseline they poll a second, idle scheduler, which uses the same share
// of the CPUs without accessing the first.
func BenchmarkPlacementWhilePolled(b *testing.B) {
	busy, idle := newLargeCluster(b), newLargeCluster(b)
	var running *eventloop.Loop
	options := busy.options
	options.ReadView = func(ctx context.Context) (*model.View, error) { return running.View(ctx) }
	c := churnDispatcher{newTestServer(options), eventloop.NewUpdateQueue(), new(atomic.Int64)}
	running = eventloop.New(busy.engine, c.updates, c, c)
	for i := range 1000 {
		c.submitPod(fmt.Sprint("app-", i))
	}
	go running.Run(b.Context())
	staticView := idle.engine.View()
	options.ReadView = func(context.Context) (*model.View, error) { return staticView, nil }

	servers := []*testServer{newTestServer(options), c.testServer}

	var polled atomic.Pointer[testServer]
	polled.Store(servers[0])
	for i := range 10 {
		request := httptest.NewRequest(http.MethodGet, partitionPath+[]string{"/nodes", "/applications/active"}[i%2], nil)
		go func() {
			for b.Context().Err() == nil {
				polled.Load().Handler().ServeHTTP(&countingWriter{ResponseRecorder: httptest.NewRecorder()}, request)
			}
		}()
	}
	// Alternate between the two servers, so that other load on the machine affects both equally.
	var pods, seconds [2]float64
	for b.Loop() {
		for i, server := range servers {
			polled.Store(server)
			before, start := c.placedCount.Load(), time.Now()
			time.Sleep(2 * time.Second)
			pods[i], seconds[i] = pods[i]+float64(c.placedCount.Load()-before), seconds[i]+time.Since(start).Seconds()
		}
	}
	b.ReportMetric(pods[0]/seconds[0], "baseline-pods/s")
	b.ReportMetric(pods[1]/seconds[1], "polled-pods/s")
}
