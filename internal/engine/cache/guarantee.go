package cache

import "github.com/narwhal-scheduler/narwhal/internal/engine/resource"

// CheckGuarantee reports whether the guarantee of q includes a resource of charge, and whether q
// stays within its guarantee once charge is added. A guaranteed amount of zero also includes its
// resource, so any charge for that resource exceeds the guarantee.
func (q *Queue) CheckGuarantee(charge resource.Amounts) (hasGuarantee, isWithin bool) {
	for _, guaranteed := range q.GuaranteedResources {
		if required := charge.At(guaranteed.ID); required > 0 {
			hasGuarantee = true
			if required > guaranteed.Value-q.RetainedUsage(guaranteed.ID) {
				return true, false
			}
		}
	}
	return hasGuarantee, true
}
