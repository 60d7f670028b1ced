// Package collections provides the engine's generic containers (Heap, Tree, IndexedSet,
// PagedArray) and its Timers. Unlike Go maps, the containers have a deterministic iteration order.
package collections

import "iter"

// Heap is a binary min-heap ordered by Less. Unlike container/heap, it does not box its items in
// interfaces.
type Heap[T any] struct {
	Items []T
	Less  func(a, b T) bool
	// SetPosition, if not nil, is called with an item's new 1-based position, which the caller
	// stores for Fix, Remove and Update. Position 0 means that the item is not in the heap.
	SetPosition func(item T, position int)
}

// IsEmpty reports whether the heap has no items.
func (h *Heap[T]) IsEmpty() bool { return len(h.Items) == 0 }

// Peek returns the minimum item. The heap must not be empty.
func (h *Heap[T]) Peek() T { return h.Items[0] }

// Pop removes and returns the minimum item. The heap must not be empty.
func (h *Heap[T]) Pop() T { return h.Remove(1) }

// Init establishes the heap order after Items was modified directly.
func (h *Heap[T]) Init() {
	for i := len(h.Items)/2 - 1; i >= 0; i-- {
		h.siftDown(i, h.Items[i])
	}
}

// Push adds an item.
func (h *Heap[T]) Push(item T) {
	h.Items = append(h.Items, item)
	h.Fix(len(h.Items))
}

// Remove removes and returns the item at the 1-based position.
func (h *Heap[T]) Remove(position int) T {
	item, end := h.Items[position-1], len(h.Items)-1
	h.Items[position-1] = h.Items[end]
	clear(h.Items[end:])
	h.Items = h.Items[:end]
	if position <= end {
		h.Fix(position)
	}
	if h.SetPosition != nil {
		h.SetPosition(item, 0)
	}
	return item
}

// Fix restores the heap order after the item at the 1-based position has changed.
func (h *Heap[T]) Fix(position int) {
	i := position - 1
	item := h.Items[i]
	for i > 0 && h.Less(item, h.Items[(i-1)/2]) {
		h.setItem(i, h.Items[(i-1)/2])
		i = (i - 1) / 2
	}
	h.siftDown(i, item)
}

// Update pushes or repositions item if isMember is true, and removes it otherwise. position is the
// item's current position, or 0 if it is not in the heap.
func (h *Heap[T]) Update(item T, position int, isMember bool) {
	switch {
	case isMember && position == 0:
		h.Push(item)
	case isMember:
		h.Fix(position)
	case position != 0:
		h.Remove(position)
	}
}

// IterateAscending yields the items in ascending order without modifying the heap. Yielding k items takes
// O(k log k) time.
func (h *Heap[T]) IterateAscending() iter.Seq[T] {
	return func(yield func(T) bool) {
		next := Heap[int]{
			Items: make([]int, min(len(h.Items), 1)),
			Less:  func(a, b int) bool { return h.Less(h.Items[a], h.Items[b]) },
		}
		for !next.IsEmpty() && yield(h.Items[next.Peek()]) {
			for i, child := next.Pop(), 1; child <= 2 && 2*i+child < len(h.Items); child++ {
				next.Push(2*i + child)
			}
		}
	}
}

func (h *Heap[T]) siftDown(i int, item T) {
	for child := 2*i + 1; child < len(h.Items); child = 2*i + 1 {
		if child+1 < len(h.Items) && h.Less(h.Items[child+1], h.Items[child]) {
			child++
		}
		if !h.Less(h.Items[child], item) {
			break
		}
		h.setItem(i, h.Items[child])
		i = child
	}
	h.setItem(i, item)
}

func (h *Heap[T]) setItem(i int, item T) {
	h.Items[i] = item
	if h.SetPosition != nil {
		h.SetPosition(item, i+1)
	}
}
