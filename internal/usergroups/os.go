package usergroups

import (
	"context"
	"errors"
	"os/user"
	"slices"
	"strings"
)

// lookupOSGroups returns the groups of a user account on this host, with the primary group first.
func lookupOSGroups(_ context.Context, name string) ([]string, error) {
	if strings.ContainsRune(name, 0) {
		return nil, user.UnknownUserError(name) // the C library would truncate name at the NUL byte
	}
	account, err := user.Lookup(name)
	if err != nil {
		return nil, err
	}
	ids, err := account.GroupIds()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, id := range slices.Insert(ids, 0, account.Gid) {
		group, err := user.LookupGroupId(id)
		switch {
		case errors.As(err, new(user.UnknownGroupIdError)):
			group = &user.Group{Name: id} // id(1) also prints the numeric ID
		case err != nil:
			return nil, err
		}
		names = appendUniqueName(names, group.Name)
	}
	return names, nil
}

func appendUniqueName(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}
