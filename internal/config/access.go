package config

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// subjectKind describes one of the two kinds of subject in ACLs, limits and filters: users or
// groups.
type subjectKind struct {
	singularName string
	// isYuniKornCompatible reports whether YuniKorn also accepts a name.
	isYuniKornCompatible func(string) bool
}

var (
	userKind  = &subjectKind{"user", policy.IsValidUserName}
	groupKind = &subjectKind{"group", policy.IsValidGroupName}
)

const invalidNameFix = "write one name, without blanks or commas"

// checkYuniKornCompatibility warns if Narwhal accepts name but YuniKorn would reject the file for
// it.
func (b *policyBuilder) checkYuniKornCompatibility(name string, kind *subjectKind, location *fieldLocation) {
	if policy.IsValidSubjectName(name) && !kind.isYuniKornCompatible(name) {
		b.addWarningf(location, "keep it, unless YuniKorn must read this file too",
			"YuniKorn would refuse the %s name %s", kind.singularName, quoteTruncated(name))
	}
}

// listKey returns the YAML key of the list of names in a limit or a filter: "users" or "groups".
func (k *subjectKind) listKey() string { return k.singularName + "s" }

const aclFormatFix = `write users, one space, then groups, with no space after a comma: "mira,tomas optics,finance"`

// buildACL parses an ACL of the form "users groups", in which each part is a comma-separated list.
// A single list is a list of groups if whitespace precedes it.
func (b *policyBuilder) buildACL(text string, location *fieldLocation) policy.ACL {
	var lists []string
	for list := range strings.FieldsSeq(text) {
		lists = append(lists, list)
		if len(lists) > 2 {
			break
		}
	}
	var users, groups string
	switch {
	case len(lists) == 0:
	case len(lists) > 2:
		b.addErrorf(location, aclFormatFix, "ACL %s has more than two fields", quoteTruncated(text))
	case len(lists) == 2:
		users, groups = lists[0], lists[1]
	case strings.IndexFunc(text, unicode.IsSpace) == 0:
		groups = lists[0]
	default:
		users = lists[0]
	}
	if users == policy.Wildcard || groups == policy.Wildcard {
		return policy.ACL{AllowsAll: true}
	}
	if strings.HasSuffix(users, ",") && groups != "" {
		b.addWarningf(location, "remove the space after the comma if users are meant",
			"the space makes %s a list of groups", quoteTruncated(groups))
		users = strings.TrimSuffix(users, ",")
	}
	return policy.ACL{Users: b.parseACLNames(users, userKind, location), Groups: b.parseACLNames(groups, groupKind, location)}
}

func (b *policyBuilder) parseACLNames(list string, kind *subjectKind, location *fieldLocation) []string {
	if list == "" {
		return nil
	}
	var names []string
	for name := range strings.SplitSeq(list, ",") {
		switch name {
		case policy.Wildcard:
			b.addWarningf(location, `write "*" alone to admit everybody`, "* within a list is skipped")
		case "":
			b.addWarningf(location, "remove the extra comma", "an empty %s name is skipped", kind.singularName)
		default:
			names = append(names, name)
			if !kind.isYuniKornCompatible(name) {
				b.addWarningf(location, "check that it is meant",
					"%s %s is admitted, though YuniKorn skipped that name", kind.singularName, quoteTruncated(name))
			}
		}
	}
	return names
}

func (b *policyBuilder) buildFilter(spec FilterSpec, location *fieldLocation) policy.UserFilter {
	var f policy.UserFilter
	switch kind := strings.ToLower(spec.Type); kind {
	case "", "allow":
	case "deny":
		f.IsDenyList = true
		if spec.Type != kind {
			b.addWarningf(location.child("type"), "write deny", "%s denies, though YuniKorn took it for allow", quoteTruncated(spec.Type))
		}
	default:
		b.addErrorf(location.child("type"), suggestChoice(spec.Type, "allow", "deny"), "unknown filter type %s", quoteTruncated(spec.Type))
	}
	f.Users, f.UserPattern = b.parseFilterList(spec.Users, userKind, location)
	f.Groups, f.GroupPattern = b.parseFilterList(spec.Groups, groupKind, location)
	hasInvalidUsers := len(spec.Users) > 1 && len(f.Users) < len(spec.Users)
	hasInvalidGroups := len(spec.Groups) > 1 && len(f.Groups) < len(spec.Groups)
	f.HasInvalidEntries = hasInvalidUsers || hasInvalidGroups
	return f
}

// parseFilterList parses the users or groups of a placement rule's filter. An entry is treated as
// a regular expression only if it is the list's only entry.
func (b *policyBuilder) parseFilterList(
	entries []string, kind *subjectKind, filterLocation *fieldLocation,
) (names []string, pattern *regexp.Regexp) {
	for i, location := range filterLocation.child(kind.listKey()).children {
		entry, isOnlyEntry := entries[i], len(entries) == 1
		// Real user and group names can contain + and |, but no other regexp metacharacter listed
		// here.
		isName := kind.isYuniKornCompatible(entry) || policy.IsValidSubjectName(entry) && !strings.ContainsAny(entry, "^$*?()[{}")
		switch isExpression := strings.ContainsAny(entry, "^$*+?()[{}|"); {
		case isOnlyEntry && isExpression:
			var valueErr *valueError
			pattern, valueErr = b.regexps.compileRegexp(entry)
			b.addDiagnostic(diagnostic.SeverityError, location, valueErr)
			if isName && pattern != nil && strings.Contains(entry, "+") && !pattern.MatchString(entry) {
				names = append(names, entry) // as a regexp, a+b@example.com does not match itself
			}
		case isName:
			names = append(names, entry)
			if isOnlyEntry {
				b.checkYuniKornCompatibility(entry, kind, location)
			} else if !kind.isYuniKornCompatible(entry) {
				b.addWarningf(location, "check that it is meant; an expression must be the only entry of its list",
					"%s is taken as a %s name, though YuniKorn skipped it", quoteTruncated(entry), kind.singularName)
			}
		case isOnlyEntry:
			b.addErrorf(location, invalidNameFix, "%s is neither a %s name nor a regular expression", quoteTruncated(entry), kind.singularName)
		case isExpression:
			b.addWarningf(location, "join the entries into one expression with |",
				"%s is skipped: an expression must be the only entry of its list", quoteTruncated(entry))
		default:
			b.addWarningf(location, invalidNameFix, "%s is not a valid %s name, and is skipped", quoteTruncated(entry), kind.singularName)
		}
	}
	return names, pattern
}
