package yunikornapi_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestHistoryRetainsMinuteSamplesForOneDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, teamQueuesYAML)
		f.loadConfig(map[string]string{"health.checkInterval": "0s"})
		start := time.Now()
		f.startServer()
		f.addNode("n1", 8)
		f.addPods(newPod("p1", "job", "root.a/b", 100), newPod("p2", "job", "root.a/b", 100), newPod("p3", "waits", "root.a/b", 9000))
		f.advanceTime(59 * time.Second)
		expectResponse(t, f.sendGetRequest("/ws/v1/history/containers"), 200, "[]")
		f.advanceTime(2 * time.Second)
		expectResponse(t, f.sendGetRequest("/ws/v1/history/apps"), 200, `"totalApplications":"1"}]`)
		expectResponse(t, f.sendGetRequest("/ws/v1/history/containers"), 200, `"totalContainers":"2"}]`)

		f.advanceTime(24 * time.Hour)
		samples := decodeResponse[[]struct{ Timestamp int64 }](t, f.sendGetRequest("/ws/v1/history/apps"))
		if len(samples) != 1440 || samples[0].Timestamp != start.Add(2*time.Minute).UnixNano() {
			t.Errorf("%d samples from %v", len(samples), samples[0])
		}
	})
}

func TestHealthReflectsAuditBindErrorsAndCheckInterval(t *testing.T) {
	const path = "/ws/v1/scheduler/healthcheck"
	synctest.Test(t, func(t *testing.T) {
		type outcome struct {
			findings []string
			failure  error
		}
		var audit atomic.Pointer[outcome]
		audit.Store(&outcome{})
		f := newFixture(t, teamQueuesYAML, func(o *serverOptions) {
			o.AuditCache = func(context.Context) ([]string, error) { return audit.Load().findings, audit.Load().failure }
		})
		waitForNextCheck := func() {
			time.Sleep(30 * time.Second)
			synctest.Wait()
		}
		f.startServer()
		synctest.Wait()
		expectResponse(t, f.sendGetRequest(path), 200, `"Healthy":true`)

		audit.Store(&outcome{findings: []string{"root is off by one"}})
		expectResponse(t, f.sendGetRequest(path), 200, `"Healthy":true`)
		waitForNextCheck()
		expectResponse(t, f.sendGetRequest(path), 200, `"Healthy":false`, "root is off by one")

		audit.Store(&outcome{failure: errors.New("stuck")})
		waitForNextCheck()
		expectResponse(t, f.sendGetRequest(path), 200, `"Healthy":false`, "does not answer: stuck")

		audit.Store(&outcome{})
		f.metrics.ObserveBindError()
		waitForNextCheck()
		expectResponse(t, f.sendGetRequest(path), 200, `"Healthy":true`)
		f.metrics.ObserveBindError()
		waitForNextCheck()
		expectResponse(t, f.sendGetRequest(path), 200, `"Healthy":false`, "binds failed")
		waitForNextCheck()
		expectResponse(t, f.sendGetRequest(path), 200, `"Healthy":true`)

		f.loadConfig(map[string]string{"health.checkInterval": "-1s"})
		waitForNextCheck()
		expectResponse(t, f.sendGetRequest(path), 404)
	})
}
