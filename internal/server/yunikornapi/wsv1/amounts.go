// Package wsv1 renders the engine's views as the objects of the /ws/v1 routes.
// Their names, units and omissions are YuniKorn's, which scripts depend on.
package wsv1

import (
	"math"
	"math/bits"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// PartitionName is the name of the only partition that has nodes and pods.
const PartitionName = "default"

// Percentages maps resources to integer percentages.
type Percentages map[resource.Name]int64

// computePercentages returns used as a percentage of capacity, rounded down, for each resource
// that is in both lists.
func computePercentages(used, capacity resource.List) Percentages {
	result := Percentages{}
	for name, amount := range used {
		if limit, ok := capacity[name]; ok {
			result[name] = computePercent(amount, limit)
		}
	}
	return result
}

func computePercent(used, capacity int64) int64 {
	switch {
	case used <= 0:
		return 0
	case capacity <= 0:
		return 100
	case used/capacity >= math.MaxInt32/100:
		return math.MaxInt32
	}
	high, low := bits.Mul64(uint64(used), 100)
	quotient, _ := bits.Div64(high, low, uint64(capacity))
	return int64(quotient)
}

// toUnixNanos returns t in Unix nanoseconds, or 0 for the zero time, so that omitempty omits it.
func toUnixNanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}
