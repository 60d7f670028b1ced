package ui_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/ui"
)

func TestSignInPromptsForTokenAndPreservesRoute(t *testing.T) {
	f := newSmallCluster(t)
	f.authError.Store(&httpserver.StatusError{
		Status: http.StatusUnauthorized, Message: "To get a token: kubectl -n batch create token narwhal-reader",
	})
	tab := f.openPage("/#/application?id=warmup")
	tab.WaitForText("pre", "kubectl -n batch create token narwhal-reader")
	tab.ClickElement("#token", "")
	tab.PressKeys("wro")
	tab.EvaluateScript(refreshScript)
	tab.PressKeys("ng", kb.Enter)
	tab.WaitForText("form", "The token was not accepted")
	tab.WaitUntil(`token.value === "wrong"`)
	saveScreenshot(t, tab, "sign-in")

	f.authError.Store(&httpserver.StatusError{Status: http.StatusForbidden, Message: `User "mira" may not get this`})
	tab.PressKeys(kb.Enter)
	tab.WaitForText("form", `User "mira" may not`)

	tab.EvaluateScript("token.select()")
	tab.PressKeys(" Bearer secret ", kb.Enter)
	tab.WaitForText("td", "warmup-1")
	tab.RunActions(chromedp.Reload())
	tab.WaitForText("td", "warmup-1")
	tab.ClickElement("button", "Sign out")
	tab.WaitForText("h1", "Sign in")
}

func TestPagesWorkUnderPathPrefixWithoutTrailingSlash(t *testing.T) {
	f := newSmallCluster(t)
	backend := f.handler
	// Emulate an Ingress that rewrites /tools/narwhal(/|$)(.*) to /$2.
	f.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path, ok := strings.CutPrefix(r.URL.Path, "/tools/narwhal")
		if !ok {
			panic(http.ErrAbortHandler)
		}
		r.URL.Path = "/" + strings.TrimPrefix(path, "/")
		backend.ServeHTTP(w, r)
	})
	tab := f.openPage("/tools/narwhal/logo.svg")
	tab.EvaluateScript(`location.href = "/tools/narwhal#/queues"`)
	tab.ClickElement("td a", "training")
	tab.WaitForText("td", "pretrain")
	tab.ClickElement("nav a", "Overview")
	tab.WaitForText(".chart", "5 now")
}

func TestAssetsHaveContentSecurityPolicyAndETag(t *testing.T) {
	sendGet := func(path, etag string) *httptest.ResponseRecorder {
		request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		request.Header.Set("If-None-Match", etag)
		ui.Handler().ServeHTTP(response, request)
		return response
	}
	for path, contentType := range map[string]string{"/": "text/html", "/pages/nodes.js": "javascript", "/styles/base.css": "text/css"} {
		header := sendGet(path, `"other"`).Header()
		policy := header.Get("Content-Security-Policy")
		isStrictPolicy := strings.HasPrefix(policy, "default-src 'none';") && !strings.Contains(policy, "unsafe")
		if !strings.Contains(header.Get("Content-Type"), contentType) || !isStrictPolicy {
			t.Errorf("GET %s returned headers %v, expected type %s and a strict Content-Security-Policy", path, header, contentType)
		}
		if status := sendGet(path, header.Get("ETag")).Code; status != http.StatusNotModified {
			t.Errorf("GET %s with a matching ETag returned %d, expected 304", path, status)
		}
	}
	for _, path := range []string{"/pages/", "/ui.go"} {
		if status := sendGet(path, "").Code; status != http.StatusNotFound {
			t.Errorf("GET %s returned %d, expected 404", path, status)
		}
	}
}
