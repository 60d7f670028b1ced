package yunikornapi_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/events"
)

type batchResponse struct {
	InstanceUUID        string
	LowestID, HighestID uint64
	EventRecords        []events.Record
}

// recordCordonEvents records one event for each of count nodes, named "n" and a number that starts
// at first.
func (f *fixture) recordCordonEvents(first, count int) {
	changes := make([]model.Change, count)
	for i := range changes {
		changes[i] = model.Change{Kind: model.NodeCordoned, Node: fmt.Sprint("n", first+i), Time: time.Now()}
	}
	f.RecordChanges(changes)
}

func TestEventBatchesPaginateRingBuffer(t *testing.T) {
	f := newFixture(t, "") // record 0 is the creation of the root queue
	f.loadConfig(map[string]string{"event.ringBufferCapacity": "10", "event.RESTResponseSize": "4"})
	f.recordCordonEvents(1, 24)
	for query, expected := range map[string]string{
		"": "", "start=14": "", "start=25": "", "start=18446744073709551615": "",
		"start=15": "n15 n16 n17 n18 ", "start=15&count=2": "n15 n16 ", "start=16&count=99": "n16 n17 n18 n19 ", "start=23": "n23 n24 ",
	} {
		page := decodeResponse[batchResponse](t, f.sendGetRequest("/ws/v1/events/batch?"+query))
		var actual string
		for _, record := range page.EventRecords {
			actual += record.ObjectID + " "
		}
		if actual != expected || page.LowestID != 15 || page.HighestID != 24 || expected == "" && page.EventRecords != nil {
			t.Errorf("%s: %+v, expected %q of 15 to 24", query, page, expected)
		}
	}
	instanceUUID := decodeResponse[batchResponse](t, f.sendGetRequest("/ws/v1/events/batch")).InstanceUUID
	other := newFixture(t, "")
	if instanceUUID == decodeResponse[batchResponse](t, other.sendGetRequest("/ws/v1/events/batch")).InstanceUUID {
		t.Error("two instances have the same InstanceUUID")
	}
}

func TestDisabledTrackingRecordsAndServesNoEvents(t *testing.T) {
	f := newFixture(t, "")
	f.loadConfig(map[string]string{"event.trackingEnabled": "false"})
	f.recordCordonEvents(1, 5)
	expectResponse(t, f.sendGetRequest("/ws/v1/events/batch"), 500, "event.trackingEnabled")
	expectResponse(t, f.sendGetRequest("/ws/v1/events/stream"), 500, "event.trackingEnabled")
	f.loadConfig(nil)
	expectResponse(t, f.sendGetRequest("/ws/v1/events/batch"), 200, `"HighestID":0,`)
}

func TestNodeRemovalEmitsRootMaxAndPodEvents(t *testing.T) {
	f := newFixture(t, "")
	f.addNode("n1", 1)
	f.addPods(newPod("p", "job", "", 100))
	f.addNode("n2", 2)
	start := decodeResponse[batchResponse](t, f.sendGetRequest("/ws/v1/events/batch")).HighestID + 1
	f.applyInputs(func(e *engine.Engine) { e.RemoveNode("n1") })
	f.removePod("p")
	expectResponse(t, f.sendGetRequest(fmt.Sprint("/ws/v1/events/batch?start=", start)), 200, `"eventChangeType":3,"eventChangeDetail":300`,
		`"eventChangeDetail":403,"resource":{"resources":{"memory":{"value":68719476736},"pods":{"value":110},"vcore":{"value":2000}}}`,
		`"eventChangeDetail":504,"referenceID":"p"`)
}

func TestTerminatedApplicationExpiresAfterThreeDays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "")
		f.addNode("n1", 1)
		f.addPods(newPod("p", "job", "", 100))
		f.removePod("p")
		f.advanceTime(30 * time.Second)
		f.advanceTime(72*time.Hour - time.Second)
		expectResponse(t, f.sendGetRequest("/ws/v1/partition/default/applications/completed"), 200, `"applicationID":"job"`)
		start := decodeResponse[batchResponse](t, f.sendGetRequest("/ws/v1/events/batch")).HighestID + 1
		f.advanceTime(time.Second)
		records := decodeResponse[batchResponse](t, f.sendGetRequest(fmt.Sprint("/ws/v1/events/batch?start=", start))).EventRecords
		if len(records) != 1 || records[0].ObjectID != "job" || records[0].Type != 2 || records[0].ChangeType != 1 || records[0].ChangeDetail != 212 {
			t.Errorf("the new records are %+v, expected 2/1/212 for job", records)
		}
		if listed := f.sendGetRequest("/ws/v1/partition/default/applications/completed").Body.String(); strings.Contains(listed, "job") {
			t.Errorf("the expired application is still listed: %s", listed)
		}
	})
}

// pipeListener is a listener of unbuffered in-memory connections: a write blocks until the client
// reads, and deadlines use the synctest clock.
type pipeListener struct {
	net.Listener
	acceptedConns chan net.Conn
}

func (p pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-p.acceptedConns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipeListener) Close() error {
	close(p.acceptedConns)
	return nil
}

// startStreamServer serves the fixture, and returns a function that opens event streams.
func startStreamServer(t *testing.T, f *fixture) func(host, query string) (*http.Response, *bufio.Scanner) {
	listener, stopped := pipeListener{acceptedConns: make(chan net.Conn)}, make(chan error)
	go func() { stopped <- httpserver.Serve(t.Context(), listener, f.Handler(), slog.Default()) }()
	t.Cleanup(func() {
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		listener.acceptedConns <- server
		return client, nil
	}}
	return func(host, query string) (*http.Response, *bufio.Scanner) {
		request := httptest.NewRequestWithContext(t.Context(), "GET", "http://"+host+"/ws/v1/events/stream?"+query, nil)
		response, err := transport.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = response.Body.Close() })
		return response, bufio.NewScanner(response.Body)
	}
}

func expectLines(t *testing.T, lines *bufio.Scanner, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !lines.Scan() || !strings.Contains(lines.Text(), part) {
			t.Fatalf("line %q (%v), expected one with %s", lines.Text(), lines.Err(), part)
		}
	}
}

func TestStreamSendsRecentThenLiveRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "")
		f.loadConfig(map[string]string{"event.ringBufferCapacity": "10"})
		f.recordCordonEvents(1, 5)
		open := startStreamServer(t, f)
		response, recent := open("a", "count=2")
		_, live := open("a", "")
		expectLines(t, recent, `{"InstanceUUID":"`, `"n4"`, `"n5"`)
		expectLines(t, live, `{"InstanceUUID":"`)
		if response.Uncompressed {
			t.Error("the stream was compressed")
		}

		time.Sleep(time.Hour)
		f.recordCordonEvents(6, 20)
		for i := 6; i < 26; i++ {
			expectLines(t, recent, fmt.Sprintf(`"n%d"`, i))
			expectLines(t, live, fmt.Sprintf(`"n%d"`, i))
		}
	})
}

func TestStalledReaderIsDroppedWithoutBlockingWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "")
		f.loadConfig(map[string]string{"event.maxStreams": "1"})
		open := startStreamServer(t, f)
		open("a", "")
		for range 5 {
			f.recordCordonEvents(0, 1000)
			synctest.Wait()
		}
		time.Sleep(4 * time.Second)
		if response, _ := open("b", ""); response.StatusCode != 503 {
			t.Fatalf("status %d while the first stream is open", response.StatusCode)
		}
		time.Sleep(2 * time.Second)
		if response, _ := open("b", ""); response.StatusCode != 200 {
			t.Fatalf("status %d after the first stream has stalled for 5 s", response.StatusCode)
		}
	})
}

func TestLaggingReaderReceivesOverrunMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "")
		f.loadConfig(map[string]string{"event.ringBufferCapacity": "10"})
		response, _ := startStreamServer(t, f)("a", "")
		f.recordCordonEvents(0, 20_000)
		remaining, err := io.ReadAll(response.Body)
		if err != nil || !strings.Contains(string(remaining), `{"status_code":200,"message":"The stream ends`) {
			t.Errorf("%.200s, %v", remaining, err)
		}
	})
}

func TestStreamsAreLimitedPerHostHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "")
		f.loadConfig(map[string]string{"event.maxStreamsPerHost": "1"})
		open := startStreamServer(t, f)
		expectStatus := func(host string, expected int) *http.Response {
			response, _ := open(host, "")
			if response.StatusCode != expected {
				t.Errorf("host %s: status %d, expected %d", host, response.StatusCode, expected)
			}
			return response
		}
		first := expectStatus("a", 200)
		expectStatus("a", 503)
		expectStatus("b", 200)
		_ = first.Body.Close()
		synctest.Wait()
		expectStatus("a", 200)
	})
}
