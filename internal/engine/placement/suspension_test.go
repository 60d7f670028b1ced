package placement

import (
	"testing"
	"time"
)

func TestReservationCostIsWeighedAgainstElapsedWait(t *testing.T) {
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		cost     reservationCost
		expected bool
	}{
		"nothing is idle or pending": {reservationCost{remainingWait: 100 * day}, false},
		"idle for a day":             {reservationCost{remainingWait: day, idleRatio: 1}, false},
		"idle for five days":         {reservationCost{remainingWait: 5 * day, idleRatio: 1}, true},
		"owner has waited two days":  {reservationCost{elapsedWait: 2 * day, remainingWait: 5 * day, idleRatio: 1}, false},
		"large backlog":              {reservationCost{remainingWait: day, backlog: 10}, true},
		"imminent start":             {reservationCost{remainingWait: time.Hour, backlog: 1e6}, false},
	} {
		if actual := c.cost.exceedsBenefit(); actual != c.expected {
			t.Errorf("%s: exceedsBenefit is %v, expected %v", name, actual, c.expected)
		}
	}
}
