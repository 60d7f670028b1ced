package policy

import (
	"regexp"
	"strings"
	"unicode"
)

var (
	userNamePattern  = regexp.MustCompile(`^[_a-zA-Z][a-zA-Z0-9:#/_.@-]*[$]?$`)
	groupNamePattern = regexp.MustCompile(`^[_a-zA-Z][a-zA-Z0-9:_.-]*$`)
	queueNamePattern = regexp.MustCompile(`^[a-zA-Z0-9_:#/@-]+$`)
)

const maxQueueNameLength = 64

// QueueNameSyntax describes a valid queue name, for use in error messages.
const QueueNameSyntax = "1 to 64 letters, digits or any of _:#/@-"

// MaxQueueDepth is the maximum number of segments in a queue path. It bounds the cost of
// traversing the tree, whether a queue file or a pod's queue label creates the queues.
const MaxQueueDepth = 500

// IsValidSubjectName reports whether name may appear as a user or group in ACLs, limits and
// filters. The user and group names of a pod are not restricted.
func IsValidSubjectName(name string) bool {
	isSeparator := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
	return name != "" && name != Wildcard && !strings.ContainsFunc(name, isSeparator)
}

// IsValidUserName reports whether name is also a valid user name in YuniKorn, whose syntax is
// stricter than IsValidSubjectName.
func IsValidUserName(name string) bool { return userNamePattern.MatchString(name) }

// IsValidGroupName reports whether name is also a valid group name in YuniKorn, whose syntax is
// stricter than IsValidSubjectName.
func IsValidGroupName(name string) bool { return groupNamePattern.MatchString(name) }

// IsValidQueueName reports whether name can be one segment of a queue's path.
func IsValidQueueName(name string) bool {
	return len(name) <= maxQueueNameLength && queueNamePattern.MatchString(name)
}
