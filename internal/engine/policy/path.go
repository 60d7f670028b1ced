package policy

import "strings"

// ParentPath returns the path of the parent of the queue at path. It returns "" for RootQueue.
func ParentPath(path string) string {
	parent, _, hasParent := strings.CutLast(path, ".")
	if !hasParent {
		return ""
	}
	return parent
}

// IsInSubtree reports whether the queue at path is the queue at ancestorPath or one of its descendants.
func IsInSubtree(path, ancestorPath string) bool {
	suffix, hasPrefix := strings.CutPrefix(path, ancestorPath)
	return hasPrefix && (suffix == "" || suffix[0] == '.')
}

// MatchesRequestedQueue reports whether the queue at path is the one that a pod's queue label,
// requestedName, refers to. The comparison ignores the case of requestedName. Because a placement
// rule puts an unqualified name under a parent queue and escapes its dots, requestedName may also
// match the last segments of path, or the last segment in its escaped form.
func MatchesRequestedQueue(path, requestedName string) bool {
	requestedName = strings.ToLower(requestedName)
	return path == requestedName ||
		strings.HasSuffix(path, "."+requestedName) ||
		strings.HasSuffix(path, "."+escapeDots(requestedName))
}

// escapeDots converts name to a single path segment.
func escapeDots(name string) string { return strings.ReplaceAll(name, ".", "_dot_") }
