package yunikornapi

import (
	"net/http"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/wsv1"
)

func handleUsers(w http.ResponseWriter, _ *http.Request, view *model.View) error {
	subjects := aggregate.IndexUsers(view)
	return writeList(w, subjects.Names(), newJSONEncoder(func(name string) wsv1.UserUsage {
		return wsv1.NewUserUsage(subjects, name)
	}))
}

func handleGroups(w http.ResponseWriter, _ *http.Request, view *model.View) error {
	subjects := aggregate.IndexGroups(view)
	return writeList(w, subjects.Names(), newJSONEncoder(func(name string) wsv1.GroupUsage {
		return wsv1.NewGroupUsage(subjects, name)
	}))
}

func handleUser(w http.ResponseWriter, r *http.Request, view *model.View) error {
	subjects := aggregate.IndexUsers(view)
	// A pod can run under a user name that YuniKorn rejects as invalid.
	name, err := parseNameParam(r, "user", func(name string) bool { return policy.IsValidUserName(name) || subjects.Has(name) })
	if err != nil {
		return err
	}
	if !subjects.Has(name) {
		return newNotFoundError("User")
	}
	return httpserver.WriteJSON(w, wsv1.NewUserUsage(subjects, name))
}

func handleGroup(w http.ResponseWriter, r *http.Request, view *model.View) error {
	subjects := aggregate.IndexGroups(view)
	name, err := parseNameParam(r, "group", func(name string) bool {
		return policy.IsValidGroupName(name) || policy.IsValidSubjectName(name) && subjects.Has(name)
	})
	if err != nil {
		return err
	}
	if !subjects.Has(name) {
		return newNotFoundError("Group")
	}
	return httpserver.WriteJSON(w, wsv1.NewGroupUsage(subjects, name))
}
