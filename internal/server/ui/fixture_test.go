package ui_test

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/recommendation"
	"github.com/narwhal-scheduler/narwhal/internal/report/termination"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/metrics"
	"github.com/narwhal-scheduler/narwhal/internal/server/narwhalapi"
	"github.com/narwhal-scheduler/narwhal/internal/server/ui"
	"github.com/narwhal-scheduler/narwhal/internal/server/ui/uitest"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi"
)

const gpu resource.Name = "nvidia.com/gpu"

//go:embed testdata/queues.yaml
var departmentQueuesYAML string

func TestMain(m *testing.M) {
	defer uitest.CloseBrowser()
	m.Run()
}

// fixture serves the UI with the real REST API and engine. Binds succeed immediately.
type fixture struct {
	t           testing.TB
	yunikornAPI *yunikornapi.API
	handler     http.Handler
	// authError, if set, is the response to every request without the token "secret".
	authError atomic.Pointer[httpserver.StatusError]
	// computePlan is a stub for the dry run, which requires a cluster. The sandbox's tests cover the real
	// one.
	computePlan func(file string) *apiv1.Plan
	// buildUsageReport and dryRun must be set before the first API request, which copies them.
	buildUsageReport func(context.Context, usage.Query) (*apiv1.UsageReport, error)
	dryRun           recommendation.DryRunFunc

	terminations      *termination.History
	gatedPods         []*model.Pod
	disconnectedSince atomic.Pointer[time.Time]

	mu     sync.Mutex
	engine *engine.Engine
	pods   map[model.UID]*model.Pod
	// unadmittedPods are prepended to the UnadmittedPods of every View.
	unadmittedPods []*model.PodView
}

func newFixture(t testing.TB, data map[string]string) *fixture {
	stored := &corev1.ConfigMap{Data: data}
	loaded := config.Load(nil, stored)
	if err := loaded.Diagnostics.Err(); err != nil {
		t.Fatal(err)
	}
	f := &fixture{t: t, terminations: termination.New(), pods: map[model.UID]*model.Pod{}, buildUsageReport: newFakeUsageReport}
	// Recommendations are covered by the API's tests, so the dry run is a stub.
	f.dryRun = func(context.Context, *policy.Partition, model.PodRef) (*recommendation.DryRunResult, error) {
		return &recommendation.DryRunResult{}, nil
	}
	f.engine = engine.New(time.Now(), loaded.Queues.Partition, model.Options{}, model.NoopConstraints{})
	getView := func(ctx context.Context) (view *model.View, err error) {
		err = f.queryEngine(ctx, func(e *engine.Engine) {
			extended := *e.View()
			extended.UnadmittedPods, view = slices.Concat(f.unadmittedPods, extended.UnadmittedPods), &extended
		})
		return view, err
	}
	getConfig := func() *config.Config { return loaded }
	server := httpserver.New(httpserver.Options{
		AuthorizeRequest: func(r *http.Request) *httpserver.StatusError {
			if r.Header.Get(apiv1.TokenHeader) == "secret" {
				return nil
			}
			return f.authError.Load()
		},
	})
	views, logger := httpserver.NewViewSource(getView), slog.New(slog.DiscardHandler)
	f.yunikornAPI = yunikornapi.RegisterAPI(server, yunikornapi.Options{
		Views: views, Config: getConfig, Metrics: metrics.New(views.ViewIfReady, logger), Logger: logger,
		AuditCache: func(context.Context) ([]string, error) { return nil, nil },
	})
	// The handler is created lazily, because a channel that is created inside a synctest bubble
	// cannot be used outside it.
	getAPIHandler := sync.OnceValue(func() http.Handler {
		return narwhalapi.New(narwhalapi.Options{
			ReadView: getView, QueryEngine: f.queryEngine, Config: getConfig, BuildUsageReport: f.buildUsageReport, DryRun: f.dryRun,
			Terminations: f.terminations, GatedPods: func() []*model.Pod { return f.gatedPods },
			DisconnectedSince: func() time.Time { return *cmp.Or(f.disconnectedSince.Load(), &time.Time{}) },
			ComputePlan: func(_ context.Context, file []byte, _ int) (*apiv1.Plan, error) {
				return f.computePlan(string(file)), nil
			},
		})
	})
	server.Mount(apiv1.PathPrefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { getAPIHandler().ServeHTTP(w, r) }))
	f.handler = server.UIHandler(ui.Handler())
	return f
}

func (f *fixture) queryEngine(_ context.Context, query func(*engine.Engine)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	query(f.engine)
	return nil
}

func newConfigData(file string) map[string]string { return map[string]string{"queues.yaml": file} }

// openPage starts a server for the fixture and opens path, such as /#/queues, in a new tab.
func (f *fixture) openPage(path string) *uitest.Tab {
	server := httptest.NewServer(f.handler)
	f.t.Cleanup(server.Close)
	return uitest.OpenTab(f.t, server.URL+path)
}

// applyInputs calls setInputs to update the engine, then schedules until every pod is bound or has
// a pending reason.
func (f *fixture) applyInputs(setInputs func()) { f.applyInputsAt(time.Now(), setInputs) }

func (f *fixture) applyInputsAt(now time.Time, setInputs func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.engine.SetTime(now)
	setInputs()
	for hasMoreWork := true; hasMoreWork; {
		result := f.engine.Schedule(1000)
		f.terminations.RecordEnginePass(now, result.Decisions, result.Changes)
		for _, decision := range result.Decisions {
			switch d := decision.(type) {
			case model.BindPod:
				bound := *f.pods[d.Pod.UID]
				bound.Node = d.Node
				f.setPod(&bound)
			case model.EvictPod:
				f.removePod(d.Pod.UID)
			case model.FailPod:
				f.removePod(d.Pod.UID)
			}
		}
		hasMoreWork = result.HasMoreWork || len(result.Decisions) > 0
		isDeadlineNear := !result.NextDeadline.IsZero() && result.NextDeadline.Sub(now) < time.Second
		if !hasMoreWork && isDeadlineNear {
			f.engine.SetTime(result.NextDeadline)
			hasMoreWork = true
		}
	}
}

func (f *fixture) setPod(pod *model.Pod) {
	f.pods[pod.UID] = pod
	f.engine.SetPod(pod)
}

func (f *fixture) removePod(uid model.UID) {
	delete(f.pods, uid)
	f.engine.RemovePod(uid)
}

func (f *fixture) finishPod(uid model.UID, phase corev1.PodPhase) {
	f.terminations.RecordFinalState(&corev1.Pod{UID: types.UID(uid), Status: corev1.PodStatus{Phase: phase}})
	f.removePod(uid)
}

func newNode(name string, cores, gpus int64) *model.Node {
	node := &model.Node{
		Name: name, Labels: map[string]string{corev1.LabelHostname: name},
		Capacity: resource.List{resource.CPU: cores * 1000, resource.Memory: cores * 6 << 30, resource.Pods: 110},
	}
	if gpus > 0 {
		node.Capacity[gpu] = gpus
	}
	return node
}

// job describes an application of identical pods, which are named ID-0, ID-1 and so on.
type job struct {
	id, namespace, queue, user, group string
	podCount                          int
	cores, gpus                       int64
	isGang                            bool
	runTimeLimit                      time.Duration
}

func (j job) podUID(i int) model.UID { return model.UID(fmt.Sprint(j.id, "-", i)) }

func (f *fixture) submitJob(j job) {
	request := resource.List{resource.CPU: j.cores * 1000, resource.Memory: j.cores * 3 << 30, resource.Pods: 1}
	if j.gpus > 0 {
		request[gpu] = j.gpus
	}
	pod := model.Pod{
		CreatedAt: time.Now(), Request: request, MaxRunTime: j.runTimeLimit,
		Submission: model.Submission{App: j.id, Queue: j.queue, User: policy.User{Name: j.user, Groups: []string{j.group}}},
	}
	if j.isGang {
		pod.TaskGroup = j.id + "-workers"
		pod.Submission.Gang = &model.Gang{
			Timeout: 15 * time.Minute,
			Groups:  []model.TaskGroup{{Name: pod.TaskGroup, MinMember: j.podCount, Request: request}},
		}
	}
	for i := range j.podCount {
		member := pod
		member.PodRef = model.PodRef{UID: j.podUID(i), Namespace: j.namespace, Name: string(j.podUID(i))}
		f.setPod(&member)
	}
}
