package config

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// Patterns is a list of unanchored regular expressions.
type Patterns struct {
	entries         []string
	compiledRegexps []*regexp.Regexp
}

// Match reports whether any expression matches text.
func (p Patterns) Match(text string) bool {
	return slices.ContainsFunc(p.compiledRegexps, func(re *regexp.Regexp) bool { return re.MatchString(text) })
}

// IsEmpty reports whether the list has no entries. Invalid entries count, because an empty list
// can mean "all namespaces" and a typo must not have that effect.
func (p Patterns) IsEmpty() bool { return len(p.entries) == 0 }

// String returns the comma-separated list, as in a ConfigMap value.
func (p Patterns) String() string { return strings.Join(p.entries, ",") }

// parsePatterns parses a comma-separated list. It returns the first error, if any, together with
// the list, whose valid entries still match.
func (c *regexpCompiler) parsePatterns(text string) (Patterns, *valueError) {
	var patterns Patterns
	var firstErr *valueError
	for entry := range strings.SplitSeq(text, ",") {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		patterns.entries = append(patterns.entries, entry)
		re, valueErr := c.compileRegexp(entry)
		if valueErr == nil {
			patterns.compiledRegexps = append(patterns.compiledRegexps, re)
		} else if firstErr == nil {
			firstErr = valueErrorf(valueErr.fix+", and separate entries with commas", "%s", valueErr.message)
		}
		if c.totalSize > maxRegexpSize {
			break
		}
	}
	return patterns, firstErr
}

// regexpCompiler compiles regular expressions until their total size exceeds maxRegexpSize.
type regexpCompiler struct {
	totalSize int
}

func (c *regexpCompiler) compileRegexp(text string) (*regexp.Regexp, *valueError) {
	const fix = `use Go's syntax, where ".*" stands for any text`
	if len(text) > maxValueLength {
		c.totalSize += len(text)
		return nil, valueErrorf("use a shorter expression", "%s is longer than %d KiB", quoteTruncated(text), maxValueLength>>10)
	}
	c.totalSize += len(text) + regexpOverhead
	if c.totalSize <= maxRegexpSize {
		tree, err := syntax.Parse(text, syntax.Perl)
		if syntaxErr, ok := errors.AsType[*syntax.Error](err); ok {
			return nil, valueErrorf(fix, "%s is not a regular expression: %s", quoteTruncated(text), syntaxErr.Code)
		}
		c.totalSize += max(computeRegexpSize(tree)-len(text), 0)
	}
	if c.totalSize > maxRegexpSize {
		return nil, valueErrorf("use shorter expressions, with fewer counted repetitions",
			"with %s, the expressions expand to more than %d characters", quoteTruncated(text), maxRegexpSize)
	}
	return regexp.MustCompile(text), nil // cannot panic: syntax.Parse succeeded
}

func computeRegexpSize(tree *syntax.Regexp) int {
	size := len(tree.Rune)
	for _, sub := range tree.Sub {
		size += computeRegexpSize(sub)
	}
	return max(size, 1) * max(tree.Min, tree.Max, 1)
}

// checkPatternsAnchored returns an error for the first unanchored regular expression in text, which
// matches more names than it appears to. It applies only to keys that list namespaces, users or
// groups.
func checkPatternsAnchored(key, text string) *valueError {
	nouns := []string{"Namespaces", "Users", "Groups"}
	i := slices.IndexFunc(nouns, func(noun string) bool { return strings.HasSuffix(key, noun) })
	if i < 0 {
		return nil
	}
	noun := strings.ToLower(strings.TrimSuffix(nouns[i], "s"))
	for entry := range strings.SplitSeq(text, ",") {
		entry = strings.TrimSpace(entry)
		// admins$ also matches not-admins, whereas @example.com$ is an intentional suffix match.
		isFullName := noun != "namespace" && strings.IndexFunc(entry, unicode.IsLetter) == 0
		isAnchored := strings.Contains(entry, "^") || strings.Contains(entry, "$") && !isFullName
		isExplicitWildcard := strings.HasPrefix(entry, ".*") || entry == ".+"
		if entry == "" || isAnchored || isExplicitWildcard {
			continue
		}
		pattern, hasEndAnchor := strings.CutSuffix(entry, "$")
		if strings.Contains(entry, "|") {
			pattern = "(" + pattern + ")"
		}
		matchKind := "contains"
		if hasEndAnchor {
			matchKind = "ends with"
		}
		return valueErrorf("write "+quoteTruncated("^"+pattern+"$")+" to match whole names",
			"%s is unanchored, so it matches any %s that %s it", quoteTruncated(entry), noun, matchKind)
	}
	return nil
}
