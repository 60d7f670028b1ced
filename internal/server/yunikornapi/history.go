package yunikornapi

import (
	"context"
	"net/http"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

const (
	historyInterval = time.Minute
	historyLength   = 1440
)

// historySamples holds the samples of the last day. A published value is never modified, so readers need
// no lock.
type historySamples struct {
	apps       []appSample
	containers []containerSample
}

type appSample struct {
	Time  int64 `json:"timestamp"`
	Count int   `json:"totalApplications,string"`
}

type containerSample struct {
	Time  int64 `json:"timestamp"`
	Count int   `json:"totalContainers,string"`
}

func (a *API) sampleHistory(ctx context.Context) {
	view, err := a.options.Views.View(ctx)
	if err != nil {
		return // omit the sample instead of recording a false zero
	}
	apps, pods := aggregate.CountRunningAppsAndPods(view)
	now, old := time.Now().UnixNano(), a.history.Load()
	oldest := max(len(old.apps)+1-historyLength, 0)
	a.history.Store(&historySamples{
		apps:       append(old.apps[oldest:], appSample{now, apps}),
		containers: append(old.containers[oldest:], containerSample{now, pods}),
	})
}

func (a *API) handleAppHistory(w http.ResponseWriter, _ *http.Request) error {
	return httpserver.WriteJSON(w, a.history.Load().apps)
}

func (a *API) handleContainerHistory(w http.ResponseWriter, _ *http.Request) error {
	return httpserver.WriteJSON(w, a.history.Load().containers)
}
