package cache

import (
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func (c *Cache) assignPod(p *Pod, n *Node) {
	p.AssignedNode, n.Pods = n, append(n.Pods, p)
	p.updatePoolCharge()
	c.addPodUsage(p, 1)
	c.Constraints.AssignPod(p.UID, n.Name)
}

func (c *Cache) unassignPod(p *Pod) {
	c.Constraints.UnassignPod(p.UID)
	c.addPodUsage(p, -1)
	p.AssignedNode.Pods = collections.RemoveItem(p.AssignedNode.Pods, p)
	p.AssignedNode = nil
	p.updatePoolCharge()
}

// addPodUsage adds (sign 1) or subtracts (sign -1) the assigned pod p in every total of its node,
// application, accounts and task group.
func (c *Cache) addPodUsage(p *Pod, sign int) {
	n, a := p.AssignedNode, p.App
	c.recordVictimChange(n, a)
	c.addNodeUsage(n, p.NodeResources, sign)
	add := func(total *resource.Vector, condition bool) {
		if condition {
			total.Add(p.NodeResources, sign)
		}
	}
	add(&n.OtherSchedulerUsage, a == nil)
	add(&n.NominatedResources, p.State == PodStateNominated)
	add(&n.ReleasingResources, p.IsAssumedReleasing && !p.IsTerminationOverdue)
	add(&n.PermanentUsage, p.NeverTerminates())
	add(&n.LongRunningUsage, p.NeverTerminates() || p.IsLongRunning)
	if a == nil {
		return
	}
	a.AssignedCount += sign
	a.UsedResources.Add(p.Charge, sign)
	if a.UserShare != nil {
		a.UserShare.usedResources.Add(p.Charge, sign)
	}
	for _, acc := range a.Accounts {
		acc.addPodUsage(p, sign)
	}
	if p.Group != nil && !p.IsAssumedReleasing {
		p.Group.updatePodCounts(p, sign)
	}
}

// mutateAccountedPod calls change, which may modify the fields of p that addPodUsage reads, and
// keeps the totals consistent.
func (c *Cache) mutateAccountedPod(p *Pod, change func()) {
	if p.AssignedNode == nil {
		change()
		return
	}
	c.addPodUsage(p, -1)
	change()
	c.addPodUsage(p, 1)
}

// setAssumedReleasing sets p.IsAssumedReleasing, and updates the usage totals and disruption
// budgets.
func (c *Cache) setAssumedReleasing(p *Pod, releasing bool) {
	if p.IsAssumedReleasing == releasing {
		return
	}
	c.mutateAccountedPod(p, func() { p.IsAssumedReleasing = releasing })
	for _, name := range p.DisruptionBudgets {
		// The status of a PodDisruptionBudget already accounts for terminating pods.
		allowed, ok := c.DisruptionBudgets[name]
		if !ok || p.IsTerminating {
			continue
		}
		if releasing {
			c.DisruptionBudgets[name] = allowed - 1
		} else {
			c.DisruptionBudgets[name] = allowed + 1
		}
	}
}

// Tx is a transaction that tentatively assigns and removes pods, in the cache and in Constraints.
// Its operations emit no events, so a rollback leaves no side effects. To commit an assignment,
// call Cache.CommitPlacement or Cache.NominatePods.
type Tx struct {
	cache   *Cache
	undoLog []txOperation
}

// txOperation is one operation of a Tx. Only the fields that its kind uses are set.
type txOperation struct {
	kind               txOperationKind
	pod                *Pod
	node               *Node
	isAssumedReleasing bool
	resources          resource.Amounts
}

type txOperationKind uint8

const (
	opAssignPod txOperationKind = iota
	opSetReleasing
	opAddToConstraints
	opRemoveFromConstraints
	opAddUsage
	opRemoveUsage
)

// Savepoint is a position in the undo log of a Tx, for RollbackToSavepoint. 0 is the start of the
// transaction.
type Savepoint int

// BeginTx starts a transaction.
func (c *Cache) BeginTx() *Tx { return &Tx{cache: c} }

// Savepoint returns the current position in the undo log.
func (tx *Tx) Savepoint() Savepoint { return Savepoint(len(tx.undoLog)) }

// AssignPod moves p to n. A nil n unassigns p.
func (tx *Tx) AssignPod(p *Pod, n *Node) {
	tx.executeOperation(txOperation{kind: opAssignPod, pod: p, node: n, isAssumedReleasing: p.IsAssumedReleasing})
}

// RemoveVictim unassigns p and marks it IsAssumedReleasing.
func (tx *Tx) RemoveVictim(p *Pod) {
	tx.executeOperation(txOperation{kind: opAssignPod, pod: p, isAssumedReleasing: true})
}

// RestoreVictim reverts RemoveVictim by assigning p to originalNode.
func (tx *Tx) RestoreVictim(p *Pod, originalNode *Node) {
	tx.executeOperation(txOperation{kind: opAssignPod, pod: p, node: originalNode, isAssumedReleasing: p.IsReleasing})
}

// AssumePodReleasing marks p IsAssumedReleasing, and leaves it on its node.
func (tx *Tx) AssumePodReleasing(p *Pod) {
	tx.executeOperation(txOperation{kind: opSetReleasing, pod: p, isAssumedReleasing: true})
}

// AddToConstraints assigns p to n in Constraints only, without changing usage.
func (tx *Tx) AddToConstraints(p *Pod, n *Node) {
	tx.executeOperation(txOperation{kind: opAddToConstraints, pod: p, node: n})
}

// RemoveFromConstraints unassigns p in Constraints only, without changing usage.
func (tx *Tx) RemoveFromConstraints(p *Pod) {
	tx.executeOperation(txOperation{kind: opRemoveFromConstraints, pod: p, node: p.AssignedNode})
}

// AddNodeUsage adds resources to the usage of n, without a pod.
func (tx *Tx) AddNodeUsage(n *Node, resources resource.Amounts) {
	tx.executeOperation(txOperation{kind: opAddUsage, node: n, resources: resources})
}

// RollbackToSavepoint reverts the operations after savepoint, latest first.
func (tx *Tx) RollbackToSavepoint(savepoint Savepoint) {
	for ; len(tx.undoLog) > int(savepoint); tx.undoLog = tx.undoLog[:len(tx.undoLog)-1] {
		tx.applyOperation(tx.undoLog[len(tx.undoLog)-1])
	}
}

func (tx *Tx) executeOperation(op txOperation) {
	tx.undoLog = append(tx.undoLog, tx.applyOperation(op))
}

// applyOperation applies op and returns its inverse.
func (tx *Tx) applyOperation(op txOperation) txOperation {
	c, p, inverse := tx.cache, op.pod, op
	c.WorkUnits += 5
	switch op.kind {
	case opAssignPod:
		inverse.node, inverse.isAssumedReleasing = p.AssignedNode, p.IsAssumedReleasing
		if p.AssignedNode != nil {
			c.unassignPod(p)
		}
		c.setAssumedReleasing(p, op.isAssumedReleasing)
		if op.node != nil {
			c.assignPod(p, op.node)
		}
	case opSetReleasing:
		inverse.isAssumedReleasing = p.IsAssumedReleasing
		c.setAssumedReleasing(p, op.isAssumedReleasing)
	case opAddToConstraints:
		inverse.kind = opRemoveFromConstraints
		c.Constraints.AssignPod(p.UID, op.node.Name)
	case opRemoveFromConstraints:
		inverse.kind = opAddToConstraints
		c.Constraints.UnassignPod(p.UID)
	case opAddUsage:
		inverse.kind = opRemoveUsage
		c.addNodeUsage(op.node, op.resources, 1)
	case opRemoveUsage:
		c.addNodeUsage(op.node, op.resources, -1)
	}
	return inverse
}
