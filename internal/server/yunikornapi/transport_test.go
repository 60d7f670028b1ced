package yunikornapi_test

import (
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

func TestStatusCodesMatchYuniKorn(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	f.addNode("n1", 8)
	f.addPods(newPod("p", "job", "root.lab.etl", 100))
	for _, c := range []struct {
		path   string
		status int
		body   string
	}{
		{"/ws/v1/nothing", 404, "404 page not found"},
		{"/ws/v1/partition/Default/queues", 404,
			`{"status_code":404,"message":"Partition not found","description":"Partition not found"}` + "\n"},
		{"/ws/v1/partition/other/queue/a b/applications", 404, "Partition not found"},
		{"/ws/v1/partition/other/usage/user/tomas", 200, `"userName":"tomas"`},
		{partitionPath + "/queue/ROOT.Lab", 200, `"queuename":"root.lab"`},
		{partitionPath + "/queue/root.lab?subtree=false", 200, `"children"`},
		{partitionPath + "/queue/root.la", 404, "Queue not found"},
		{partitionPath + "/queue/lab", 404, "Queue not found"},
		{partitionPath + "/queue/root..lab", 400, "not a valid queue name"},
		{partitionPath + "/queue/root.a!", 400, "not a valid queue name"},
		{partitionPath + "/queue/root." + strings.Repeat("q", 65), 400, "not a valid queue name"},
		{partitionPath + "/queue/root.%25zz", 400, "not a valid queue name"},
		{partitionPath + "/queue/root.a%252Fb", 200, `"queuename":"root.a/b"`},
		{partitionPath + "/queue/root.a%2Fb", 404, "404 page not found"},
		{partitionPath + "/node/n2", 404, "Node not found"},
		{partitionPath + "/application/other", 404, "Application not found"},
		{partitionPath + "/applications/ACTIVE?status=RUNNING", 200, `"applicationID":"job"`},
		{partitionPath + "/applications/active?status=new", 200, "[]\n"},
		{partitionPath + "/applications/active?status=completed", 400, "status must be"},
		{partitionPath + "/applications/completed?status=nonsense", 200, "[]\n"},
		{partitionPath + "/queue/root.lab/applications", 200, "[]\n"},
		{partitionPath + "/queue/root.lab.etl/applications?status=nonsense", 200, `"applicationID":"job"`},
		{partitionPath + "/queue/root.lab.etl/applications/Active?status=accepted", 200, "[]\n"},
		{partitionPath + "/queue/root.lab.etl/applications/active?status=nonsense", 400, "status must be"},
		{partitionPath + "/queue/root.lab.etl/applications/completed", 400, "state must be active"},
		{partitionPath + "/queue/root.none/applications", 404, "Queue not found"},
		{partitionPath + "/queue/root.lab.train/application/job", 404, "Application not found"},
		{partitionPath + "/usage/user/sys%252Fmira", 200, `"userName":"sys/mira"`},
		{partitionPath + "/usage/user/absent", 404, "User not found"},
		{partitionPath + "/usage/user/1st", 400, "not a valid user name"},
		{partitionPath + "/usage/user/*", 400, "not a valid user name"},
		{partitionPath + "/usage/group/finance", 404, "Group not found"},
		{partitionPath + "/usage/group/*", 400, "not a valid group name"},
		{"/ws/v1/events/batch?count=0", 400, "count"},
		{"/ws/v1/events/batch?count=-1", 400, "count"},
		{"/ws/v1/events/batch?start=1.5", 400, "start"},
		{"/ws/v1/events/stream?count=x", 400, "count"},
		{"/ws/v1/history/apps", 200, "[]\n"},
		{"/ws/v1/scheduler/healthcheck", 404, "no health check"},
		{"/debug/stack", 200, "goroutine "},
		{"/debug/pprof/", 200, "threadcreate"},
		{"/debug/pprof/heap?debug=1", 200, "heap profile"},
	} {
		t.Run(c.path, func(t *testing.T) {
			expectResponse(t, f.sendGetRequest(strings.ReplaceAll(c.path, " ", "%20")), c.status, c.body)
		})
	}
}

func TestMethodHandlingAndRedirectsMatchYuniKorn(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	for _, c := range []struct {
		method, path  string
		status        int
		header, value string
	}{
		{"GET", "/ws/v1/partitions", 200, "Access-Control-Allow-Methods", "GET, OPTIONS"},
		{"GET", partitionPath + "/node/none", 404, "Access-Control-Allow-Headers", "X-Requested-With,Content-Type,Accept,Origin"},
		{"POST", "/ws/v1/validate-conf", 200, "Access-Control-Allow-Methods", "OPTIONS, POST"},
		{"HEAD", "/ws/v1/partitions", 405, "Allow", "GET, OPTIONS"},
		{"GET", "/ws/v1/validate-conf", 405, "Allow", "OPTIONS, POST"},
		{"OPTIONS", partitionPath + "/queues", 200, "Allow", "GET, OPTIONS"},
		{"GET", "/ws/v1/partitions/", 301, "Location", "/ws/v1/partitions"},
		{"GET", "/WS/v1/partition/Default/Queue/Root?subtree", 301, "Location", "/ws/v1/partition/Default/queue/Root?subtree"},
		{"GET", "/ws/v1/stack", 301, "Location", "/debug/stack"},
		{"GET", "/ws/v1/metrics", 200, "Content-Encoding", ""},
		{"GET", "/debug/pprof/cmdline", 200, "Content-Type", "text/plain; charset=utf-8"},
	} {
		response := f.sendRequest(c.method, c.path, nil)
		header := response.Header()
		if response.Code != c.status || header.Get(c.header) != c.value || header.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("%s %s: %d %v, expected %d with %s: %s", c.method, c.path, response.Code, header, c.status, c.header, c.value)
		}
	}
}

func TestLargeBodiesAreCompressedOnce(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	for _, c := range []struct {
		path, acceptEncoding, expectedPrefix string
		expectsCompression                   bool
	}{
		{partitionPath + "/queues", "deflate, gzip", "{", true},
		{"/ws/v1/metrics", "gzip", "# HELP", true},
		{partitionPath + "/queues", "gzip;q=0", "{", false},
		{"/ws/v1/clusters", "gzip", "[", false},
	} {
		response := f.sendGetRequest(c.path, "Accept-Encoding", c.acceptEncoding)
		var body io.Reader = response.Body
		isCompressed := response.Header().Get("Content-Encoding") == "gzip"
		if isCompressed != c.expectsCompression {
			t.Fatalf("%s with %s: compressed is %v", c.path, c.acceptEncoding, isCompressed)
		}
		if isCompressed {
			var err error
			if body, err = gzip.NewReader(body); err != nil || response.Header().Get("Vary") != "Accept-Encoding" {
				t.Fatalf("%s: %v, %v", c.path, err, response.Header())
			}
		}
		if text, err := io.ReadAll(body); err != nil || !strings.HasPrefix(string(text), c.expectedPrefix) {
			t.Errorf("%s: %.40q, %v", c.path, text, err)
		}
	}
}

func TestConfigHonorsAcceptHeaderAndPassesValidation(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	f.loadConfig(map[string]string{"queues.yaml": teamQueuesYAML, "log.level": "WARN"})
	expectResponse(t, f.sendGetRequest("/ws/v1/config", "Accept", "application/json, text/plain, */*"), 200, `"Extra":{"log.level":"WARN"}`)
	expectResponse(t, f.sendGetRequest("/ws/v1/config", "Accept", "text/html, application/json"), 200, "extra:\n    log.level: WARN\n")
	for _, accept := range []string{"application/json", "*/*"} {
		body := f.sendGetRequest("/ws/v1/config", "Accept", accept).Body
		expectResponse(t, f.sendRequest("POST", "/ws/v1/validate-conf", body), 200, `{"allowed":true}`)
	}
}

func TestOversizedQueueFilesAreRejected(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	body := strings.NewReader(strings.Repeat("#", config.MaxFileSize+1))
	expectResponse(t, f.sendRequest("POST", "/ws/v1/validate-conf", body), 200, `"allowed":false`, "limit of 16 MiB")

	declared := httptest.NewRequest("POST", "/ws/v1/validate-conf", nil)
	declared.ContentLength = 1 << 40
	expectResponse(t, serveRequest(f.Handler(), declared), 200, "limit of 16 MiB")
}

func TestConcurrentValidationsAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, teamQueuesYAML)
		stalled, sender := io.Pipe()
		var senders sync.WaitGroup
		for range 4 {
			senders.Go(func() { f.sendRequest("POST", "/ws/v1/validate-conf", stalled) })
		}
		synctest.Wait()
		expectResponse(t, f.sendRequest("POST", "/ws/v1/validate-conf", strings.NewReader(teamQueuesYAML)), 429, "try again")
		_ = sender.Close()
		senders.Wait()
		expectResponse(t, f.sendRequest("POST", "/ws/v1/validate-conf", strings.NewReader(teamQueuesYAML)), 200, `{"allowed":true}`)
	})
}

func TestStartingSchedulerIsLiveButNotReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var isResponsive bool
		f := newFixture(t, teamQueuesYAML, func(o *serverOptions) {
			view := o.ReadView
			o.ReadView = func(ctx context.Context) (*model.View, error) {
				if isResponsive {
					return view(ctx)
				}
				<-ctx.Done()
				return nil, ctx.Err()
			}
			o.PingEventLoop = func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			}
		})
		expectResponse(t, f.sendGetRequest("/healthz"), 200)
		expectResponse(t, f.sendGetRequest("/readyz"), 503, "has not read the cluster")
		expectResponse(t, f.sendGetRequest("/ws/v1/partitions"), 503, `"status_code":503`)
		expectResponse(t, f.sendGetRequest("/metrics"), 200, "narwhal_build_info")

		isResponsive = true
		expectResponse(t, f.sendGetRequest("/readyz"), 200)
		// A view can be cached, so liveness depends on PingEventLoop instead.
		expectResponse(t, f.sendGetRequest("/healthz"), 503, "does not answer")
	})
}

func TestAuthorizationExemptsOnlyProbesAndUI(t *testing.T) {
	f := newFixture(t, teamQueuesYAML, func(o *serverOptions) {
		o.AuthorizeRequest = func(r *http.Request) *httpserver.StatusError {
			if r.Header.Get("Authorization") == "" {
				return &httpserver.StatusError{Status: http.StatusUnauthorized, Message: "no token"}
			}
			return nil
		}
	})
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "echo "+r.URL.Path) })
	f.Mount("/api/v1/", echo)
	handler := f.UIHandler(echo)
	for path, anonymous := range map[string]int{
		"/ws/v1/partitions": 401, "/ws/v1/metrics": 401, "/metrics": 401, "/api/v1/queues": 401,
		"/debug/fullstatedump": 403, "/debug/pprof/heap": 403, "/healthz": 200, "/readyz": 200, "/queues/root": 200,
	} {
		request := httptest.NewRequest("GET", path, nil)
		expectResponse(t, serveRequest(handler, request), anonymous)
		request.Header.Set("Authorization", "Bearer good")
		expectResponse(t, serveRequest(handler, request), 200)
	}
	expectResponse(t, f.sendGetRequest("/ws/v1/events/stream"), 401)
	expectResponse(t, f.sendRequest("POST", "/ws/v1/validate-conf", nil), 401)
	expectResponse(t, f.sendGetRequest("/api/v1/queues", "Authorization", "Bearer good"), 200, "echo /api/v1/queues")
}

func TestDebugRoutesRequireLoopbackClient(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	for client, status := range map[string]int{"127.0.0.1:1": 200, "[::1]:1": 200, "192.0.2.1:1": 403, "[2001:db8::1]:1": 403} {
		request := httptest.NewRequest("GET", "/debug/fullstatedump", nil)
		request.RemoteAddr = client
		request.Header.Set("X-Forwarded-For", "127.0.0.1")
		expectResponse(t, serveRequest(f.Handler(), request), status)
	}
}

func TestMalformedPathsNeitherPanicNorRedirectExternally(t *testing.T) {
	handler := newFixture(t, teamQueuesYAML, func(o *serverOptions) {
		o.AuthorizeRequest = func(*http.Request) *httpserver.StatusError {
			return &httpserver.StatusError{Status: http.StatusUnauthorized}
		}
	}).Handler()
	malformedSegments := []string{"", "/", "//", "/../", ".", "s", "S", "İ", "\u212a", "Ⱥ", "\xff", "\x00", "%", ":", "*", "\\"}
	for _, route := range []string{
		partitionPath + "/queue/root/applications/active", partitionPath + "/usage/user/a", partitionPath + "/node/n",
		"/debug/pprof/heap", "/ws/v1/stack",
	} {
		for splitIndex := range len(route) + 1 {
			for _, insert := range malformedSegments {
				prefix, suffix := route[:splitIndex], route[splitIndex:]
				for _, path := range []string{prefix + insert, prefix + insert + suffix, strings.ToUpper(prefix) + insert} {
					request := httptest.NewRequest("GET", "/", nil)
					request.URL.Path = "/" + strings.TrimPrefix(path, "/")
					response := serveRequest(handler, request)
					if response.Code >= 500 || strings.HasPrefix(response.Header().Get("Location"), "//") {
						t.Errorf("%q: %d %v", path, response.Code, response.Header())
					}
				}
			}
		}
	}
}
