package narwhalapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

const teamQueuesYAML = `
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        limits: [{limit: teams, groups: [optics, finance], maxapplications: 50}]
        queues:
          - {name: lab, resources: {max: {vcore: 4}}, queues: [{name: etl}, {name: train}]}
          - {name: lab-b}
`

// fixture serves the routes from a real engine. newFixture creates three nodes and seven
// applications: app/0 to app/3 use all of the quota of root.lab, app/4, app/5 and a second pod of
// app/0 are pending, and app/6 is rejected.
type fixture struct {
	*testing.T
	engine  *engine.Engine
	options Options
	handler http.Handler
}

func newFixture(t *testing.T) *fixture { return newFixtureWithQueues(t, teamQueuesYAML) }

func newFixtureWithQueues(t *testing.T, queues string) *fixture {
	loaded := loadConfig(queues)
	if err := loaded.Diagnostics.Err(); err != nil {
		t.Fatal(err)
	}
	f := &fixture{T: t, engine: engine.New(time.Now(), loaded.Queues.Partition, model.Options{}, model.NoopConstraints{})}
	f.initHandler(loaded)
	f.addNode("node-0")
	for i, queue := range []string{"lab.etl", "lab.etl", "lab.train", "lab.train", "lab.etl", "lab.etl", "absent"} {
		f.addPod(fmt.Sprint("pod-", i), fmt.Sprint("app/", i), "root."+queue, i)
	}
	f.addPod("pod-7", "app/0", "root.lab.etl", 0)
	f.addNode("node-1")
	f.addNode("node-2")
	f.runScheduler()
	return f
}

func (f *fixture) initHandler(loaded *config.Config) {
	f.options = Options{
		BuildUsageReport: func(_ context.Context, q usage.Query) (*apiv1.UsageReport, error) {
			builder, dailyUsage := usage.NewReportBuilder(q), &usage.DailyUsage{StartTime: q.LastDay}
			dailyUsage.GetOrCreateRow(usage.Owner{Queue: "root.web"}).UsedHours.Add(resource.CPU, 1.5)
			builder.AddDailyUsage(dailyUsage)
			return builder.Build(), nil
		},
		ReadView:    func(context.Context) (*model.View, error) { return f.engine.View(), nil },
		QueryEngine: func(_ context.Context, query func(*engine.Engine)) error { query(f.engine); return nil },
		Config:      func() *config.Config { return loaded },
		DryRun:      f.simulateDryRun,
		ComputePlan: func(_ context.Context, _ []byte, limit int) (*apiv1.Plan, error) {
			return &apiv1.Plan{IsValid: true, StartedPods: apiv1.Moves{Items: make([]apiv1.Move, min(limit, 2)), TotalCount: 2}}, nil
		},
	}
	f.handler = New(f.options)
}

func (f *fixture) addNode(name string) {
	f.engine.SetNode(&model.Node{Name: name, Capacity: resource.List{resource.CPU: 8000, resource.Pods: 110}})
}

func (f *fixture) addPod(name, app, queue string, i int) {
	user := []policy.User{{Name: "mira", Groups: []string{"optics"}}, {Name: "tomas", Groups: []string{"finance"}}}[i%2]
	f.engine.SetPod(&model.Pod{
		UID: model.UID(name), Namespace: "survey", Name: name, CreatedAt: time.Now(),
		Request: resource.List{resource.CPU: 1000, resource.Pods: 1}, Submission: model.Submission{App: app, Queue: queue, User: user},
	})
	f.runScheduler()
}

// runScheduler advances the clock by 2 s, so that the engine also computes pending reasons, and runs
// the engine until it is idle.
func (f *fixture) runScheduler() {
	f.engine.SetTime(f.engine.View().Time.Add(2 * time.Second))
	for f.engine.Schedule(1000).HasMoreWork {
		continue
	}
}

func (f *fixture) sendRequest(method, route string, body io.Reader) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	f.handler.ServeHTTP(response, httptest.NewRequest(method, apiv1.PathPrefix+route, body))
	return response
}

func (f *fixture) getJSON[T any](route string) (body T) {
	f.Helper()
	response := f.sendRequest(http.MethodGet, route, nil)
	if err := json.Unmarshal(response.Body.Bytes(), &body); err != nil || response.Code != http.StatusOK {
		f.Fatalf("%s: %d %s: %v", route, response.Code, response.Body, err)
	}
	return body
}

func (f *fixture) expectResponse(response *httptest.ResponseRecorder, status int, text string) {
	f.Helper()
	if response.Code != status || !strings.Contains(response.Body.String(), text) {
		f.Errorf("got %d %.300s, expected %d with %s", response.Code, response.Body, status, text)
	}
}

func TestPaginationReturnsAllItems(t *testing.T) {
	type list struct {
		apiv1.Page[json.RawMessage]
		Pods *apiv1.Page[json.RawMessage]
	}
	f := newFixture(t)
	getPage := func(route string) apiv1.Page[json.RawMessage] {
		body := f.getJSON[list](route)
		if body.Pods != nil {
			return *body.Pods
		}
		return body.Page
	}
	for route, total := range map[string]int{
		"queues?": 5, "applications?": 7, "application?id=app/0": 2, "nodes?": 3, "nodes/node-0?": 4, "users?": 2, "groups?": 2,
	} {
		fullList := getPage(route)
		for limit := 1; limit <= total; limit++ {
			var items []json.RawMessage
			for token, hasMore := "", true; hasMore; hasMore = token != "" {
				page := getPage(fmt.Sprintf("%s&limit=%d&continue=%s", route, limit, token))
				if page.TotalCount != total || len(page.Items) != min(limit, total-len(items)) {
					t.Fatalf("%s with limit %d: page has %d of %d items at offset %d, expected a total of %d",
						route, limit, len(page.Items), page.TotalCount, len(items), total)
				}
				items, token = append(items, page.Items...), page.ContinueToken
			}
			if actual, expected := fmt.Sprintf("%s", items), fmt.Sprintf("%s", fullList.Items); actual != expected {
				t.Errorf("%s with limit %d: got %s, expected %s", route, limit, actual, expected)
			}
		}
	}
}

func TestPaginationIsStableWhenListChanges(t *testing.T) {
	f := newFixture(t)
	first := f.getJSON[apiv1.Page[apiv1.Node]]("nodes?limit=2")
	f.engine.RemoveNode("node-1")
	f.addNode("a-node")
	f.addNode("b-node")
	f.runScheduler()
	next := f.getJSON[apiv1.Page[apiv1.Node]]("nodes?continue=" + first.ContinueToken)
	if len(next.Items) != 1 || next.Items[0].Name != "node-2" {
		t.Errorf("the page after %+v is %+v, expected only node-2", first.Items, next.Items)
	}
}

func TestQueuesAreListedDepthFirstWithEffectiveMax(t *testing.T) {
	var actual []string
	for _, q := range newFixture(t).getJSON[apiv1.Page[apiv1.Queue]]("queues").Items {
		actual = append(actual, fmt.Sprint(q.Path, " ", q.EffectiveMax[resource.CPU], q.Pods))
	}
	expected := []string{
		"root 24000 {4 3}", "root.lab 4000 {4 3}", "root.lab.etl 4000 {2 3}", "root.lab.train 4000 {2 0}", "root.lab-b 24000 {0 0}",
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func TestApplicationsAreFiltered(t *testing.T) {
	f := newFixture(t)
	for query, expected := range map[string]string{
		"queue=ROOT.lab.train": "23", "queue=root.la": "", "user=tomas&state=active": "135", "group=optics": "024", "state=Waiting": "045",
		"state=rejected": "6", "cause=queuelimit": "045", "search=" + url.QueryEscape(" APP/3"): "3",
	} {
		var ids []string
		for _, app := range f.getJSON[apiv1.Page[apiv1.Application]]("applications?" + query).Items {
			ids = append(ids, strings.TrimPrefix(app.ID, "app/"))
		}
		slices.Sort(ids)
		if strings.Join(ids, "") != expected {
			t.Errorf("%s: got %v, expected %s", query, ids, expected)
		}
	}
}

func TestErrorResponsesSuggestFix(t *testing.T) {
	f := newFixture(t)
	for route, expected := range map[string]string{
		"nodes?limit=0": "from 1 to 10000", "nodes?limit=10001": "from 1 to 10000", "nodes?limit=all": "from 1 to 10000",
		"nodes?continue=2": "the page before", "applications?state=idle": "pass one of", "application": "the parameter id",
	} {
		f.expectResponse(f.sendRequest(http.MethodGet, route, nil), http.StatusBadRequest, expected)
	}
	for route, expected := range map[string]string{
		"nodes/absent": "no node", "application?id=absent": "no application", "queues?queue=absent": "no queue",
		"namespaces/survey/pods/absent/why": "knows no pod", "pods": "openapi.json",
	} {
		f.expectResponse(f.sendRequest(http.MethodGet, route, nil), http.StatusNotFound, expected)
	}
}

type infiniteReader struct{ bytesRead int }

func (r *infiniteReader) Read(p []byte) (int, error) { r.bytesRead += len(p); return len(p), nil }

func TestDryRunFileSizeIsLimited(t *testing.T) {
	f, body := newFixture(t), &infiniteReader{}
	f.expectResponse(f.sendRequest(http.MethodPost, "plan", io.LimitReader(body, apiv1.MaxPlanSize)), http.StatusOK, `"valid":true`)
	f.expectResponse(f.sendRequest(http.MethodPost, "plan", io.LimitReader(body, apiv1.MaxPlanSize+1)),
		http.StatusRequestEntityTooLarge, "3 MiB")
	body.bytesRead = 0
	f.expectResponse(f.sendRequest(http.MethodPost, "plan", body), http.StatusRequestEntityTooLarge, "3 MiB")
	if body.bytesRead > config.MaxFileSize {
		t.Errorf("read %d bytes", body.bytesRead)
	}
}

func TestDryRunsAreSerializedAndLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, running, finish := newFixture(t), make(chan struct{}, maxConcurrentDryRuns), make(chan struct{})
		f.options.ComputePlan = func(ctx context.Context, _ []byte, _ int) (*apiv1.Plan, error) {
			running <- struct{}{}
			defer func() { <-running }()
			select {
			case <-finish:
				return &apiv1.Plan{IsValid: true}, nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		f.handler = New(f.options)
		postPlan := func() *httptest.ResponseRecorder {
			return f.sendRequest(http.MethodPost, "plan", strings.NewReader(teamQueuesYAML))
		}

		var clients sync.WaitGroup
		for range maxConcurrentDryRuns {
			clients.Go(func() { f.expectResponse(postPlan(), http.StatusOK, `"valid":true`) })
		}
		synctest.Wait()
		rejected := postPlan()
		f.expectResponse(rejected, http.StatusTooManyRequests, "4 dry runs")
		if rejected.Header().Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
		f.expectResponse(f.sendRequest(http.MethodGet, "queues", nil), http.StatusOK, "root.lab")
		for range maxConcurrentDryRuns {
			synctest.Wait()
			if len(running) != 1 {
				t.Errorf("%d dry runs are executing concurrently, expected 1", len(running))
			}
			finish <- struct{}{}
		}
		clients.Wait()
		f.expectResponse(postPlan(), http.StatusServiceUnavailable, "stopped after 25s")
	})
}
