package yunikornapi_test

import (
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/wsv1"
)

type maxWriteRecorder struct {
	*httptest.ResponseRecorder
	maxBytes int
}

func (w *maxWriteRecorder) Write(data []byte) (int, error) {
	w.maxBytes = max(w.maxBytes, len(data))
	return w.ResponseRecorder.Write(data)
}

func TestStateDumpIsWrittenInChunks(t *testing.T) {
	for _, size := range []int{0, 1000} {
		f := newFixture(t, teamQueuesYAML)
		f.applyInputs(func(e *engine.Engine) {
			for i := range size {
				name := fmt.Sprint("n", i)
				e.SetNode(newNode(name, 8))
				f.setPod(newPod(name, name, "root.a/b", 100))
			}
		})
		request, w := httptest.NewRequest("GET", "/debug/fullstatedump", nil), &maxWriteRecorder{ResponseRecorder: httptest.NewRecorder()}
		request.RemoteAddr = "127.0.0.1:1"
		f.Handler().ServeHTTP(w, request)
		dump := decodeResponse[struct {
			Applications []wsv1.Application
			Nodes        []struct{ NodesInfo []wsv1.Node }
		}](t, w.ResponseRecorder)
		if len(dump.Applications) != size || len(dump.Nodes[0].NodesInfo) != size || w.maxBytes > 128<<10 {
			t.Errorf("the dump has %d applications and %d nodes, expected %d of each; the largest write is %d bytes",
				len(dump.Applications), len(dump.Nodes[0].NodesInfo), size, w.maxBytes)
		}
	}
}
