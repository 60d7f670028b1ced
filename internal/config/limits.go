package config

import (
	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// limitSubject is the user or group to which a limit applies. Its name may be policy.Wildcard.
type limitSubject struct {
	kind *subjectKind
	name string
}

func (s limitSubject) String() string { return s.kind.singularName + " " + quoteTruncated(s.name) }

// queueLimit is an entry of a queue's limits.
type queueLimit struct {
	location        *fieldLocation
	subjects        []limitSubject
	maxResources    quantityMap
	maxApplications uint64
}

// buildLimits parses the limits of q and checks them against each other.
func (b *policyBuilder) buildLimits(q *queue, specs []LimitSpec, listLocation *fieldLocation) {
	if len(specs) == 0 {
		return
	}
	if q.hasUpperCaseInPath {
		b.addWarningf(listLocation, "check that they are wanted, and write the queue names in lower case",
			"these limits are enforced, though YuniKorn ignored limits on a path with capitals")
	}
	seen := map[limitSubject]bool{}
	seenKinds := map[*subjectKind]bool{}
	for i, location := range listLocation.children {
		spec := specs[i]
		l := queueLimit{
			location:        location,
			maxResources:    b.parseQuantityMap(spec.MaxResources, location.child("maxresources")),
			maxApplications: spec.MaxApplications,
		}
		addSubjects := func(kind *subjectKind, names []string) {
			for j, nameLocation := range location.child(kind.listKey()).children {
				s := limitSubject{kind, names[j]}
				b.addDiagnostic(diagnostic.SeverityError, nameLocation, s.validateName(seen, seenKinds[kind]))
				b.checkYuniKornCompatibility(s.name, kind, nameLocation)
				seen[s], seenKinds[kind] = true, true
				l.subjects = append(l.subjects, s)
			}
		}
		addSubjects(userKind, spec.Users)
		addSubjects(groupKind, spec.Groups)
		b.checkLimit(q, l)
		q.limits = append(q.limits, l)
		q.Limits = append(q.Limits, policy.Limit{
			Users:           spec.Users,
			Groups:          spec.Groups,
			MaxResources:    normalizeCPUAlias(l.maxResources.quantities),
			MaxApplications: l.maxApplications,
		})
	}
}

// validateName checks the name of s against seen, the subjects that precede it in the same queue's
// limits. kindSeen is true if any of them has the same kind as s.
func (s limitSubject) validateName(seen map[limitSubject]bool, kindSeen bool) *valueError {
	switch {
	case s.name != policy.Wildcard && !policy.IsValidSubjectName(s.name):
		return valueErrorf(invalidNameFix, "%s is not a valid %s name", quoteTruncated(s.name), s.kind.singularName)
	case seen[s]:
		return valueErrorf("put all of its limits in one entry", "%s appears twice in this queue's limits", s)
	case seen[limitSubject{s.kind, policy.Wildcard}]:
		return valueErrorf(`move "*" to the end`, `%s comes after "*"`, s)
	case s == limitSubject{groupKind, policy.Wildcard} && !kindSeen:
		return valueErrorf("name a group first, or limit the queue itself", `group "*" needs a named group before it`)
	}
	return nil
}

func (b *policyBuilder) checkLimit(q *queue, l queueLimit) {
	if len(l.subjects) == 0 && !l.location.child("users").hasTypeError && !l.location.child("groups").hasTypeError {
		b.addErrorf(l.location, "add users or groups", "this limit applies to nobody")
	}
	applicationsLocation := l.location.child("maxapplications")
	hasNoBounds := l.maxApplications == 0 && len(l.maxResources.location.children) == 0
	if hasNoBounds && !applicationsLocation.hasTypeError && !l.maxResources.location.hasTypeError {
		b.addErrorf(l.location, "add maxapplications or maxresources", "this limit bounds nothing")
	}
	if l.maxResources.isAllZero() {
		b.addErrorf(l.maxResources.location, "add a resource above zero, or keep the user out with an ACL",
			"maxresources has no positive value")
	}
	if q.MaxApplications > 0 && l.maxApplications > q.MaxApplications {
		b.addErrorf(applicationsLocation, formatMaxApplicationsFix(q.MaxApplications),
			"the limit's maxapplications %d is above that of %s", l.maxApplications, q)
	}
}
