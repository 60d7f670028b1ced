package resource

import (
	"iter"
	"math"
	"math/bits"
	"slices"
)

// Vector is a running total of Amounts. Totals have 128 bits, so that very large requests cannot
// overflow them and subtracting a request restores the previous total exactly. The common
// resources are stored inline. The zero Vector is empty. Use Clone to copy a Vector.
type Vector struct {
	commonTotals [CommonIDCount]uint128
	// sparseTotals stores the nonzero totals of the other resources, sorted by ID. With a dense slice,
	// one pod that requests thousands of distinct resources would enlarge every Vector.
	sparseTotals []sparseEntry
}

type uint128 struct{ highBits, lowBits uint64 }

type sparseEntry struct {
	id ID
	uint128
}

func (t uint128) toInt64() int64 {
	if t.highBits != 0 || t.lowBits > math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(t.lowBits)
}

func (t *uint128) addInt64(value int64) {
	var carry uint64
	t.lowBits, carry = bits.Add64(t.lowBits, uint64(value), 0)
	t.highBits += carry + uint64(value>>63)
}

// At returns the total of resource id, capped at math.MaxInt64.
func (v *Vector) At(id ID) int64 {
	if id < CommonIDCount {
		return v.commonTotals[id].toInt64()
	}
	return v.getSparseTotal(id)
}

func (v *Vector) getSparseTotal(id ID) int64 {
	if i, ok := v.findSparseIndex(id); ok {
		return v.sparseTotals[i].toInt64()
	}
	return 0
}

func (v *Vector) findSparseIndex(id ID) (int, bool) {
	// The binary search is written inline because it is a hot spot of the node search.
	low, high := 0, len(v.sparseTotals)
	for low < high {
		if middle := (low + high) / 2; v.sparseTotals[middle].id < id {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(v.sparseTotals) && v.sparseTotals[low].id == id
}

// Add adds amounts if sign is 1, and subtracts them if sign is -1. Only amounts that were added
// earlier may be subtracted.
func (v *Vector) Add(amounts Amounts, sign int) {
	for _, a := range amounts {
		value := a.Value * int64(sign)
		if a.ID < CommonIDCount {
			v.commonTotals[a.ID].addInt64(value)
			continue
		}
		i, ok := v.findSparseIndex(a.ID)
		if !ok {
			v.sparseTotals = slices.Insert(v.sparseTotals, i, sparseEntry{id: a.ID})
		}
		v.sparseTotals[i].addInt64(value)
		if v.sparseTotals[i].uint128 == (uint128{}) {
			v.sparseTotals = slices.Delete(v.sparseTotals, i, i+1)
		}
	}
}

// All yields each nonzero total, ordered by ID.
func (v *Vector) All() iter.Seq2[ID, int64] {
	return func(yield func(ID, int64) bool) {
		for id, t := range v.commonTotals {
			if t != (uint128{}) && !yield(ID(id), t.toInt64()) {
				return
			}
		}
		for _, entry := range v.sparseTotals {
			if !yield(entry.id, entry.toInt64()) {
				return
			}
		}
	}
}

// Amounts returns the nonzero totals.
func (v *Vector) Amounts() Amounts { return v.SaturatingSub(&Vector{}) }

// SaturatingSub returns v minus w, omitting the resources whose difference is not positive.
func (v *Vector) SaturatingSub(w *Vector) Amounts {
	var amounts Amounts
	for id, value := range v.All() {
		if difference := value - w.At(id); difference > 0 {
			amounts = append(amounts, Amount{id, difference})
		}
	}
	return amounts
}

// RaiseToAmounts increases each total that is below the corresponding entry of amounts to that entry's
// value.
func (v *Vector) RaiseToAmounts(amounts Amounts) {
	for _, a := range amounts {
		v.Add(Amounts{{a.ID, max(a.Value-v.At(a.ID), 0)}}, 1)
	}
}

// CoversAmounts reports whether each entry of amounts is at most the corresponding total of v.
func (v *Vector) CoversAmounts(amounts Amounts) bool {
	return !slices.ContainsFunc(amounts, func(a Amount) bool { return a.Value > v.At(a.ID) })
}

// Clone returns an independent copy.
func (v *Vector) Clone() Vector {
	return Vector{v.commonTotals, slices.Clone(v.sparseTotals)}
}

// Equal reports whether v and w have the same totals.
func (v *Vector) Equal(w *Vector) bool {
	return v.commonTotals == w.commonTotals && slices.Equal(v.sparseTotals, w.sparseTotals)
}

// SaturatingAdd returns a+b, capped at math.MaxInt64. a and b must not be negative.
func SaturatingAdd(a, b int64) int64 {
	return a + min(b, math.MaxInt64-a)
}
