package wellknown

import (
	"fmt"
	"strings"
)

// ParseRestartable parses the value of the Restartable annotation, ignoring case and surrounding
// spaces.
func ParseRestartable(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true":
		return true, nil
	case "false":
		return false, nil
	}
	return false, fmt.Errorf(`%.80q is neither "true" nor "false"`, text)
}
