package resource

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// ID is the index of a Name in a Table.
type ID int32

// The IDs that are the same in every Table.
const (
	CPUID ID = iota
	MemoryID
	PodsID
	// CommonIDCount is the number of these IDs.
	CommonIDCount
)

// Table interns resource names.
type Table struct {
	ids   map[Name]ID
	names []Name
	// baseIDs maps each ID to the ID of the same resource without a pool qualifier.
	baseIDs []ID
}

// NewTable returns a Table that contains CPU, Memory and Pods.
func NewTable() *Table {
	return &Table{
		ids:     map[Name]ID{CPU: CPUID, Memory: MemoryID, Pods: PodsID},
		names:   []Name{CPU, Memory, Pods},
		baseIDs: []ID{CPUID, MemoryID, PodsID},
	}
}

// ID returns the ID of name. It assigns the next ID if name is not in the table yet.
func (t *Table) ID(name Name) ID {
	id, ok := t.ids[name]
	if !ok {
		id = ID(len(t.names))
		t.ids[name], t.names, t.baseIDs = id, append(t.names, name), append(t.baseIDs, id)
		if base, pool := name.SplitPool(); pool != "" {
			baseID := t.ID(base)
			t.baseIDs[id] = baseID
		}
	}
	return id
}

// Name is the inverse of ID.
func (t *Table) Name(id ID) Name { return t.names[id] }

// InternLimit converts list to Amounts. It keeps zero amounts, which forbid a resource, and raises
// negative amounts to zero.
func (t *Table) InternLimit(list List) Amounts {
	amounts := make(Amounts, 0, len(list))
	for name, value := range list {
		id, ok := t.ids[name]
		if !ok {
			// Assign new IDs in alphabetical order, so that they do not depend on map iteration
			// order.
			for _, name := range list.Names() {
				t.ID(name)
			}
			id = t.ids[name]
		}
		amounts = append(amounts, Amount{id, max(value, 0)})
	}
	slices.SortFunc(amounts, func(a, b Amount) int { return cmp.Compare(a.ID, b.ID) })
	return amounts
}

// InternRequest converts list to Amounts, omitting amounts that are not positive.
func (t *Table) InternRequest(list List) Amounts {
	return slices.DeleteFunc(t.InternLimit(list), func(a Amount) bool { return a.Value == 0 })
}

// ToList is the inverse of InternLimit and InternRequest. It returns nil if amounts is empty.
func (t *Table) ToList(amounts Amounts) List {
	if len(amounts) == 0 {
		return nil
	}
	list := make(List, len(amounts))
	for _, a := range amounts {
		list[t.names[a.ID]] = a.Value
	}
	return list
}

// Amount is a quantity of one resource. Value is never negative.
type Amount struct {
	ID    ID
	Value int64
}

// Amounts is a request or a limit, ordered by ID.
type Amounts []Amount

// Lookup returns the amount of resource id, and whether an entry for id exists.
func (as Amounts) Lookup(id ID) (int64, bool) {
	for _, a := range as {
		if a.ID >= id {
			if a.ID == id {
				return a.Value, true
			}
			break
		}
	}
	return 0, false
}

// At returns the amount of resource id, or zero if there is no entry for id.
func (as Amounts) At(id ID) int64 {
	value, _ := as.Lookup(id)
	return value
}

// FitsWithinAmounts reports whether each amount is at most the amount of the same resource in other.
func (as Amounts) FitsWithinAmounts(other Amounts) bool {
	return !slices.ContainsFunc(as, func(a Amount) bool { return a.Value > other.At(a.ID) })
}

// EncodeMapKey encodes the amounts for use as a map key. Two keys are equal if and only if the Amounts are
// equal.
func (as Amounts) EncodeMapKey() string {
	key := make([]byte, 0, 64)
	for _, a := range as {
		key = binary.AppendUvarint(binary.AppendUvarint(key, uint64(a.ID)), uint64(a.Value))
	}
	return string(key)
}
