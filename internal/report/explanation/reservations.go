package explanation

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// explainReservations adds to result the owners of the reservations that block the pod, and the
// run time limit or annotation with which the pod could use them.
func (ex *explainer) explainReservations(result *apiv1.Why) {
	if ex.status == nil || ex.status.Reservations == nil || ex.reason.NeverFits {
		return
	}
	reservations := ex.status.Reservations
	listedOwners := reservations.Owners[:min(len(reservations.Owners), maxListItems)]
	owners := formatList(listedOwners, func(owner model.ReservationOwner) string {
		if owner.PlannedStartTime.IsZero() {
			return fmt.Sprintf("application %s (queue %s, start unknown)", owner.App, owner.Queue)
		}
		return fmt.Sprintf("application %s (queue %s, to start in about %s)",
			owner.App, owner.Queue, duration.HumanDuration(ex.computeTimeUntil(owner.PlannedStartTime)))
	})
	if omittedCount := len(reservations.Owners) - maxListItems; omittedCount > 0 {
		owners += fmt.Sprintf(", and for %d more", omittedCount)
	}
	result.Summary += " Room that is free now is held for " + owners + "."

	subject := "it"
	if ex.reason.GangSize > 0 {
		subject = "each member"
	}
	// Subtract a margin, because the backfill window shrinks while the user applies the remedy.
	if minutes := int((reservations.MaxBackfillRunTime - time.Minute/2) / time.Minute); minutes > 0 {
		result.Remedies = append(result.Remedies, fmt.Sprintf(
			"If it needs no longer, give %s a limit on run time of %dm or less (annotation %s). It may then use the held room now, by backfill.",
			subject, minutes, wellknown.MaxRunTimeAnnotation))
	}
	if reservations.FitsIfRestartable {
		result.Remedies = append(result.Remedies, fmt.Sprintf(
			`If it can be restarted, give %s the annotation %s: "true". It then starts now on the reserved resources, `+
				"and is evicted if their owner needs them.", subject, wellknown.Restartable))
	}
}
