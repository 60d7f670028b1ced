package policy

import "slices"

// User is the identity under which an application runs.
type User struct {
	Name   string
	Groups []string
}

// ACL is an access control list of user names and group names. The zero ACL denies all users.
type ACL struct {
	AllowsAll bool
	Users     []string
	Groups    []string
}

// AllowsUser reports whether AllowsAll is set, or the ACL lists u or one of u's groups.
func (a ACL) AllowsUser(u User) bool {
	return a.AllowsAll || slices.Contains(a.Users, u.Name) ||
		slices.ContainsFunc(u.Groups, func(g string) bool { return slices.Contains(a.Groups, g) })
}

// AllowsSubmission reports whether the submit ACL or the admin ACL of the queue at path, or of one
// of its ancestors in tree, allows user.
func AllowsSubmission(tree QueueTree, path string, user User) bool {
	for ; path != ""; path = ParentPath(path) {
		state, _ := tree.Lookup(path)
		if state.Spec != nil && (state.Spec.SubmitACL.AllowsUser(user) || state.Spec.AdminACL.AllowsUser(user)) {
			return true
		}
	}
	return false
}
