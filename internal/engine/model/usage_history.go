package model

import (
	"time"
)

// DecayedUsage is the exponentially decayed usage of a queue, or of one user in that queue, at
// Time.
type DecayedUsage struct {
	Queue, User string
	// Share is a fraction of the cluster, averaged over time with the configured usage half-life.
	Share float64
	Time  time.Time
}
