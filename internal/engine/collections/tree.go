package collections

import "cmp"

// Tree is a treap (a randomized binary search tree) whose nodes can store an aggregate of their
// subtree, so that a search can prune whole subtrees. The fields that Less compares must not
// change while a node is in the tree.
type Tree[T any] struct {
	Root *TreeNode[T]
	Less func(a, b *T) bool
	// Aggregate, if not nil, recomputes a node's aggregate. It is called after the node's children
	// have changed.
	ComputeAggregate func(*TreeNode[T])
	seed             uint64
}

// TreeNode is a node of a Tree. The caller allocates it.
type TreeNode[T any] struct {
	Left, Right *TreeNode[T]
	priority    uint32
	Value       T
}

// Insert adds node a to the tree.
func (t *Tree[T]) Insert(a *TreeNode[T]) {
	t.seed = t.seed*6364136223846793005 + 1442695040888963407 // Knuth's MMIX generator
	a.priority = uint32(t.seed >> 32)
	t.Root = t.insertNode(t.Root, a)
}

// Remove removes node a, which must be in the tree.
func (t *Tree[T]) Remove(a *TreeNode[T]) { t.Root = t.removeNode(t.Root, a) }

func (t *Tree[T]) updateAggregate(a *TreeNode[T]) *TreeNode[T] {
	if t.ComputeAggregate != nil {
		t.ComputeAggregate(a)
	}
	return a
}

func (t *Tree[T]) insertNode(root, a *TreeNode[T]) *TreeNode[T] {
	switch {
	case root == nil || a.priority > root.priority:
		a.Left, a.Right = t.splitSubtree(root, a)
		return t.updateAggregate(a)
	case t.Less(&a.Value, &root.Value):
		root.Left = t.insertNode(root.Left, a)
	default:
		root.Right = t.insertNode(root.Right, a)
	}
	return t.updateAggregate(root)
}

func (t *Tree[T]) removeNode(root, a *TreeNode[T]) *TreeNode[T] {
	switch {
	case root == a:
		return t.mergeSubtrees(a.Left, a.Right)
	case t.Less(&a.Value, &root.Value):
		root.Left = t.removeNode(root.Left, a)
	default:
		root.Right = t.removeNode(root.Right, a)
	}
	return t.updateAggregate(root)
}

func (t *Tree[T]) splitSubtree(root, pivot *TreeNode[T]) (left, right *TreeNode[T]) {
	switch {
	case root == nil:
		return nil, nil
	case t.Less(&root.Value, &pivot.Value):
		root.Right, right = t.splitSubtree(root.Right, pivot)
		return t.updateAggregate(root), right
	}
	left, root.Left = t.splitSubtree(root.Left, pivot)
	return left, t.updateAggregate(root)
}

func (t *Tree[T]) mergeSubtrees(left, right *TreeNode[T]) *TreeNode[T] {
	switch {
	case left == nil || right == nil:
		return cmp.Or(left, right)
	case left.priority > right.priority:
		left.Right = t.mergeSubtrees(left.Right, right)
		return t.updateAggregate(left)
	}
	right.Left = t.mergeSubtrees(left, right.Left)
	return t.updateAggregate(right)
}
