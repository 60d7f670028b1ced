package resource

import (
	"slices"
	"strings"
)

// WithPool returns the pool-qualified name "n@pool", which denotes resource n on the nodes of that
// pool.
func (n Name) WithPool(pool string) Name { return n + "@" + Name(pool) }

// SplitPool is the inverse of WithPool. pool is empty if n is not pool-qualified.
func (n Name) SplitPool() (base Name, pool string) {
	if before, after, _ := strings.Cut(string(n), "@"); after != "" {
		return Name(before), after
	}
	return n, ""
}

// BaseName returns n without its pool qualifier.
func (n Name) BaseName() Name {
	base, _ := n.SplitPool()
	return base
}

// BaseID returns the ID of resource id without its pool qualifier.
func (t *Table) BaseID(id ID) ID { return t.baseIDs[id] }

// MergeAmounts returns the concatenation of a and b, sorted by ID. a and b must have no ID in common.
func MergeAmounts(a, b Amounts) Amounts {
	merged := slices.Concat(a, b)
	slices.SortFunc(merged, func(x, y Amount) int { return int(x.ID - y.ID) })
	return merged
}
