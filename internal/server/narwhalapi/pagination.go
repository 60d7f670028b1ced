package narwhalapi

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

const (
	defaultPageSize = 500
	maxPageSize     = 10_000
)

func withPaginationParams(others ...queryParameter) []queryParameter {
	return append(others,
		queryParameter{"limit", fmt.Sprintf("The most items on the page: %d unless given, at most %d.", defaultPageSize, maxPageSize)},
		queryParameter{"continue", "The value of continue on the page before."})
}

// sortKey orders the items of a list by rank, then by name. A page starts after a key rather than
// at an offset, so that insertions and deletions between requests never cause other items to be
// skipped or repeated.
type sortKey struct {
	rank int64
	name string
}

func (k sortKey) compare(other sortKey) int {
	if k.rank != other.rank {
		return cmp.Compare(k.rank, other.rank)
	}
	return strings.Compare(k.name, other.name)
}

func (k sortKey) encodeToken() string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d/%s", k.rank, k.name))
}

func parseToken(token string) (k sortKey, err error) {
	text, err := base64.RawURLEncoding.DecodeString(token)
	if err == nil {
		var rank string
		rank, k.name, _ = strings.Cut(string(text), "/")
		k.rank, err = strconv.ParseInt(rank, 10, 64)
	}
	if err != nil {
		return k, httpserver.NewStatusError(http.StatusBadRequest, "continue is %.200q; pass the value that the page before gave", token)
	}
	return k, nil
}

func parseLimit(r *http.Request) (int, error) {
	text := getQueryParam(r, "limit")
	if text == "" {
		return defaultPageSize, nil
	}
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 || limit > maxPageSize {
		return 0, httpserver.NewStatusError(http.StatusBadRequest, "limit is %.200q; pass a whole number from 1 to %d", text, maxPageSize)
	}
	return limit, nil
}

// paginateItems sorts items by getKey, and returns the page that the limit and continue parameters of r
// select. It calls render only for the items on that page.
func paginateItems[T, R any](r *http.Request, items []T, getKey func(T) sortKey, render func(T) R) (apiv1.Page[R], error) {
	page := apiv1.Page[R]{Items: []R{}, TotalCount: len(items)}
	limit, err := parseLimit(r)
	if err != nil {
		return page, err
	}
	type entry struct {
		sortKey
		item T
	}
	entries := make([]entry, len(items))
	for i, item := range items {
		entries[i] = entry{getKey(item), item}
	}
	if token := getQueryParam(r, "continue"); token != "" {
		last, err := parseToken(token)
		if err != nil {
			return page, err
		}
		entries = slices.DeleteFunc(entries, func(e entry) bool { return e.compare(last) <= 0 })
	}
	slices.SortFunc(entries, func(a, b entry) int { return a.compare(b.sortKey) })
	if len(entries) > limit {
		entries, page.ContinueToken = entries[:limit], entries[limit-1].encodeToken()
	}
	for _, e := range entries {
		page.Items = append(page.Items, render(e.item))
	}
	return page, nil
}

// filterItems returns the items that satisfy predicate. It does not modify items, which can belong
// to a shared view.
func filterItems[T any](items []T, predicate func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !predicate(item) })
}

// newSearchMatcher returns a function that reports whether any of fields contains the search
// parameter of r, ignoring case.
func newSearchMatcher(r *http.Request) func(fields ...string) bool {
	text := strings.ToLower(strings.TrimSpace(getQueryParam(r, "search")))
	return func(fields ...string) bool {
		return text == "" || slices.ContainsFunc(fields, func(field string) bool { return strings.Contains(strings.ToLower(field), text) })
	}
}

// parseEnumParam returns the element of choices that equals the query parameter name, ignoring
// case. It returns "" if the parameter is absent, and an error with status 400 for any other
// value.
func parseEnumParam[S ~string](r *http.Request, name string, choices ...S) (S, error) {
	text := getQueryParam(r, name)
	if i := slices.IndexFunc(choices, func(choice S) bool { return strings.EqualFold(string(choice), text) }); i >= 0 {
		return choices[i], nil
	}
	if text != "" {
		return "", httpserver.NewStatusError(http.StatusBadRequest, "%s is %.200q; pass one of %v", name, text, choices)
	}
	return "", nil
}

func getQueryParam(r *http.Request, name string) string { return r.URL.Query().Get(name) }
