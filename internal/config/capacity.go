package config

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// ParseCapacity parses a cluster's capacity in the form cpu=512,memory=2Ti.
func ParseCapacity(text string) (resource.List, error) {
	capacity := resource.List{}
	for entry := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		nameText, amount, ok := strings.Cut(entry, "=")
		if !ok || nameText == "" {
			return nil, fmt.Errorf("%s is not NAME=AMOUNT; write cpu=512,memory=2Ti,nvidia.com/gpu=64", quoteTruncated(entry))
		}
		name := resource.ParseKubernetesName(nameText)
		n, valueErr := parseQuantity(name, amount)
		if valueErr != nil {
			return nil, fmt.Errorf("%s: %s; %s", nameText, valueErr.message, valueErr.fix)
		}
		capacity[name] = n
	}
	return capacity, nil
}

// HasGuarantees reports whether any queue has a guarantee.
func (q *Queues) HasGuarantees() bool { return hasPositiveAmount(q.sumGuarantees()) }

// CheckOvercommit returns a warning for each resource whose total guarantee exceeds capacity.
// Resources that are absent from capacity are not compared.
func (q *Queues) CheckOvercommit(capacity resource.List) diagnostic.List {
	var collector diagnosticCollector
	guaranteed := q.sumGuarantees()
	for _, name := range guaranteed.Names() {
		if available, isListed := capacity[name]; isListed && guaranteed[name] > available {
			collector.addWarningf(q.rootLocation, "lower them, or add nodes; until then not every queue can get its guarantee",
				"the guarantees add up to %s for %s, above the cluster's capacity (%s)",
				name.FormatAmount(guaranteed[name]), quoteTruncated(string(name)), name.FormatAmount(available))
		}
	}
	return collector.sortedDiagnostics()
}

// CheckOvercommitOnNodes calls CheckOvercommit with the total capacity of nodes, for the whole
// cluster and for each pool. It returns nil if the nodes have no capacity.
func (q *Queues) CheckOvercommitOnNodes(nodes []*model.NodeView) diagnostic.List {
	totalCapacity, poolLabel := resource.List{}, q.Partition.Root.Properties.PoolLabel
	for _, node := range nodes {
		pool := node.Labels[poolLabel]
		for name, amount := range node.Capacity {
			totalCapacity[name] = resource.SaturatingAdd(totalCapacity[name], amount)
			if pool != "" {
				totalCapacity[name.WithPool(pool)] = resource.SaturatingAdd(totalCapacity[name.WithPool(pool)], amount)
			}
		}
	}
	if !hasPositiveAmount(totalCapacity) {
		return nil
	}
	capacity := resource.List{}
	for name := range q.sumGuarantees() {
		// Skip DRA devices that no node lists, because nodes need not report them in their
		// capacity.
		if _, listed := totalCapacity[name.BaseName()]; listed || !strings.HasSuffix(string(name.BaseName()), corev1.ResourceClaimsPerClass) {
			capacity[name] = totalCapacity[name]
		}
	}
	return q.CheckOvercommit(capacity)
}

func (q *Queues) sumGuarantees() resource.List {
	return sumSubtreeGuarantees(q.Partition.Root, q.Partition.Root.Properties.PoolLabel != "")
}

// sumSubtreeGuarantees returns the total guarantee of the subtree of q. For each resource it is
// the maximum of the queue's own guarantee, the sum of its children's, and the sum over its pools.
// Per-pool guarantees are ignored unless hasPools is set.
func sumSubtreeGuarantees(q *policy.Queue, hasPools bool) resource.List {
	sum := resource.List{}
	for _, child := range q.Children {
		for name, amount := range sumSubtreeGuarantees(child, hasPools) {
			sum[name] = resource.SaturatingAdd(sum[name], amount)
		}
	}
	for name, amount := range q.GuaranteedResources {
		if hasPools || name == name.BaseName() {
			sum[name] = max(sum[name], amount)
		}
	}
	inPools := resource.List{}
	for name, amount := range sum {
		if base := name.BaseName(); base != name {
			inPools[base] = resource.SaturatingAdd(inPools[base], amount)
		}
	}
	for name, amount := range inPools {
		sum[name] = max(sum[name], amount)
	}
	return sum
}
