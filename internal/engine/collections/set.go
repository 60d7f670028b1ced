package collections

import "slices"

// IndexedSet is a set with constant-time removal.
type IndexedSet[T any] struct {
	Items []T
	// GetPositionPointer returns a pointer to the field that stores an item's 1-based position in Items. The
	// field is 0 while the item is not in the set.
	GetPositionPointer func(T) *int
}

// SetMembership adds item if isMember is true, and removes it otherwise. It is idempotent. A
// removal moves the last item into the vacated position.
func (s *IndexedSet[T]) SetMembership(item T, isMember bool) {
	switch position := s.GetPositionPointer(item); {
	case isMember && *position == 0:
		s.Items = append(s.Items, item)
		*position = len(s.Items)
	case !isMember && *position != 0:
		last := s.Items[len(s.Items)-1]
		s.Items[*position-1], *s.GetPositionPointer(last) = last, *position
		s.Items, *position = slices.Delete(s.Items, len(s.Items)-1, len(s.Items)), 0
	}
}

// IDAllocator allocates small non-negative integers for use as PagedArray indexes. It reuses
// released IDs.
type IDAllocator struct {
	issuedCount int
	freeIDs     []int
}

// Allocate returns an ID that is not in use.
func (n *IDAllocator) Allocate() (id int) {
	if len(n.freeIDs) == 0 {
		n.issuedCount++
		return n.issuedCount - 1
	}
	id, n.freeIDs = n.freeIDs[len(n.freeIDs)-1], n.freeIDs[:len(n.freeIDs)-1]
	return id
}

// Release makes id available for reuse.
func (n *IDAllocator) Release(id int) { n.freeIDs = append(n.freeIDs, id) }

// PagedArray is an array that grows on demand without moving its elements. A package uses it to
// store its own state for the objects of another package, by their Index.
type PagedArray[T any] struct{ pages []*[pageSize]T }

const pageSize = 64

// At returns a pointer to the element at index id. The pointer remains valid when the array grows.
func (t *PagedArray[T]) At(id int) *T {
	for id/pageSize >= len(t.pages) {
		t.pages = append(t.pages, new([pageSize]T))
	}
	return &t.pages[id/pageSize][id%pageSize]
}

// DrainSlice sets *list to nil and returns its previous contents.
func DrainSlice[T any](list *[]T) []T {
	items := *list
	*list = nil
	return items
}

// RemoveItem removes the first occurrence of item from items, in place, and returns the updated
// slice.
func RemoveItem[T comparable](items []T, item T) []T {
	if i := slices.Index(items, item); i >= 0 {
		return slices.Delete(items, i, i+1)
	}
	return items
}
