package cache

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// A new field must either go into the type's saved state, which a snapshot copies
// as a whole, or be listed here with the way in which a restored engine obtains it.
func TestEveryFieldIsSavedOrRebuilt(t *testing.T) {
	for _, c := range []struct {
		structType reflect.Type
		// These list the fields that a snapshot copies, that the restored engine derives, and that
		// are omitted because no decision depends on them.
		copiedFields, derivedFields, omittedFields string
	}{
		{
			structType:   reflect.TypeFor[Pod](),
			copiedFields: "savedPodState Pod App State AssignedNode IsUnevictable Lenders",
			derivedFields: `NodeResources Priority IsReleasing IsAssumedReleasing IsTerminationOverdue BaseVictimTier Group CreationOrder Index Version
				Charge UnapprovedResources HasSharedClaimDeduction IsPlaceholder Reservation BlockedNominations TerminationKind Reason
				RunTimeLimit RunTimeLimitSource RunTime hasBoundedRunTime forcedDeletionAt overdueTimer appPosition
				victimHeapPosition heapTier baseCharge isOutsideGuarantee IsRestartable countedPriority countedQueue`,
			omittedFields: "ReasonSince",
		},
		{
			structType:   reflect.TypeFor[App](),
			copiedFields: "savedAppState ID DeclaredID Namespace Originator User Group Queue PlacementRule Gang SubmittedAt HasGeneratedID",
			derivedFields: `Index Version Accounts Pools UserShare HasMaxAppsLimit CountsAsRunning State IsClosed Pods MemberCount
				PlaceholderCount AssignedCount UsedResources PendingResources Rank sequenceNumber position queuePosition userPosition pendingPriorities
				pendingCreationTimes completingTimer isBorrowing Driver awaitingReservationCount driverPosition`,
			omittedFields: "History PeakUsage RejectionMessage",
		},
		{
			structType:    reflect.TypeFor[Gang](),
			copiedFields:  "savedGangState Gang Phase Deadline",
			derivedFields: "DeclaredSpec App Groups IncompleteGroupCount Reservation RunTime IsRestartable LenderID",
		},
	} {
		known := strings.Fields(c.copiedFields + " " + c.derivedFields + " " + c.omittedFields)
		for field := range c.structType.Fields() {
			if !slices.Contains(known, field.Name) {
				t.Errorf("%s.%s is neither in the saved state nor listed in this test", c.structType.Name(), field.Name)
			}
		}
	}
}

func TestRestoredGangKeepsPrecedenceOverLaterGangs(t *testing.T) {
	const seniority = 1000
	var c Cache
	a := &App{Queue: &Queue{Spec: &policy.Queue{}}}
	original := &Gang{Gang: &model.Gang{}, precedenceKey: seniority}
	if actual := c.RestoreGang(a, new(original.Snapshot())).precedenceKey; actual != seniority {
		t.Errorf("the restored seniority is %d, expected %d", actual, seniority)
	}
	if next := c.nextSequenceNumber(); next <= seniority {
		t.Errorf("the next seniority is %d, expected more than %d", next, seniority)
	}
}
