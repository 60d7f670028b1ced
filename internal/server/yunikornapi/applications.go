package yunikornapi

import (
	"net/http"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/wsv1"
)

var activeStates = []string{"new", "accepted", "running", "completing", "failing", "resuming"}

func (a *API) handleApplications(w http.ResponseWriter, r *http.Request, view *model.View) error {
	switch state := strings.ToLower(r.PathValue("state")); state {
	case "active":
		return a.writeActiveApplications(w, r, view.Apps)
	case "rejected", "completed":
		return a.writeApplications(w, filterApps(view.TerminatedApps, func(app *model.AppView) bool {
			return (app.State == model.AppRejected) == (state == "rejected")
		}))
	}
	return httpserver.NewStatusError(http.StatusBadRequest, "The state must be active, rejected or completed")
}

func (a *API) handleApplication(w http.ResponseWriter, r *http.Request, view *model.View) error {
	return a.writeApplication(w, r, view.Apps)
}

// withQueueApplications calls next with the active applications of the requested queue, excluding
// those of its descendants.
func withQueueApplications(next func(http.ResponseWriter, *http.Request, []*model.AppView) error) viewHandler {
	return func(w http.ResponseWriter, r *http.Request, view *model.View) error {
		chain, err := findQueue(r, view)
		if err != nil {
			return err
		}
		return next(w, r, filterApps(view.Apps, func(app *model.AppView) bool { return app.Queue == chain.Queue().Path }))
	}
}

func (a *API) handleQueueApplications(w http.ResponseWriter, r *http.Request, apps []*model.AppView) error {
	switch strings.ToLower(r.PathValue("state")) {
	case "":
		return a.writeApplications(w, apps)
	case "active":
		return a.writeActiveApplications(w, r, apps)
	}
	return httpserver.NewStatusError(http.StatusBadRequest, "The state must be active, since ended applications are in no queue")
}

func (a *API) writeActiveApplications(w http.ResponseWriter, r *http.Request, apps []*model.AppView) error {
	if status := strings.ToLower(r.URL.Query().Get("status")); status != "" {
		if !slices.Contains(activeStates, status) {
			return httpserver.NewStatusError(http.StatusBadRequest, "The status must be one of %s", strings.Join(activeStates, ", "))
		}
		apps = filterApps(apps, func(app *model.AppView) bool { return strings.EqualFold(string(app.State), status) })
	}
	return a.writeApplications(w, apps)
}

func (a *API) writeApplications(w http.ResponseWriter, apps []*model.AppView) error {
	encode := newJSONEncoder(func(app *model.AppView) wsv1.Application { return wsv1.NewApplication(app, &a.resourceTracker) })
	return writeList(w, apps, func(app *model.AppView) ([]byte, error) { return a.appJSONCache.getOrEncodeJSON(app.ID, app, encode) })
}

func (a *API) writeApplication(w http.ResponseWriter, r *http.Request, apps []*model.AppView) error {
	id := r.PathValue("application")
	i := slices.IndexFunc(apps, func(app *model.AppView) bool { return app.ID == id })
	if i < 0 {
		return newNotFoundError("Application")
	}
	return httpserver.WriteJSON(w, wsv1.NewApplication(apps[i], &a.resourceTracker))
}

// filterApps returns the applications that satisfy predicate. It does not modify apps, which
// belongs to a shared view.
func filterApps(apps []*model.AppView, predicate func(*model.AppView) bool) []*model.AppView {
	return slices.DeleteFunc(slices.Clone(apps), func(app *model.AppView) bool { return !predicate(app) })
}
