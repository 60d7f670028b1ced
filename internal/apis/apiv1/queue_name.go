package apiv1

import (
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// NormalizeQueuePath converts user input to a queue path: it lowercases name and adds the prefix
// "root." if it is missing. It returns "" for "".
func NormalizeQueuePath(name string) string {
	name = strings.ToLower(name)
	if name == "" || policy.IsInSubtree(name, policy.RootQueue) {
		return name
	}
	return policy.RootQueue + "." + name
}
