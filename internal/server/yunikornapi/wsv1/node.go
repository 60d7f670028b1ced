package wsv1

import (
	"fmt"
	"maps"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

// Node is a node with its pods.
type Node struct {
	Name       string `json:"nodeID"`
	Attributes struct {
		Host      string `json:"si.io/hostname"`
		Rack      string `json:"si.io/rackname"`
		Partition string `json:"si/node-partition"`
	} `json:"attributes"`
	Capacity           resource.List       `json:"capacity,omitempty"`
	AllocatedResources resource.List       `json:"allocated,omitempty"`
	OccupiedResources  resource.List       `json:"occupied,omitempty"`
	AvailableResources resource.List       `json:"available,omitempty"`
	Utilization        Percentages         `json:"utilized,omitempty"`
	Allocations        []Allocation        `json:"allocations,omitempty"`
	ForeignAllocations []ForeignAllocation `json:"foreignAllocations,omitempty"`
	IsSchedulable      bool                `json:"schedulable"`
	IsReserved         bool                `json:"isReserved"`
	Reservations       []string            `json:"reservations,omitempty"`
}

// NewNode renders a node.
func NewNode(node *model.NodeView, clusterID string) Node {
	n := Node{
		Name: node.Name, Capacity: node.Capacity, AllocatedResources: node.AllocatedResources, OccupiedResources: node.OtherSchedulerUsage,
		AvailableResources: make(resource.List, len(node.Capacity)), Utilization: computePercentages(node.AllocatedResources, node.Capacity),
		IsSchedulable: !node.IsCordoned, IsReserved: len(node.ReservationOwners) > 0, Reservations: node.ReservationOwners,
	}
	n.Attributes.Host, n.Attributes.Rack, n.Attributes.Partition = node.Name, "/rack-default", "["+clusterID+"]"+PartitionName
	for name, capacity := range node.Capacity {
		n.AvailableResources[name] = capacity - node.AllocatedResources[name] - node.OtherSchedulerUsage[name]
	}
	n.Allocations = make([]Allocation, 0, len(node.Pods))
	for _, pod := range node.Pods {
		if pod.UsesOtherScheduler {
			n.ForeignAllocations = append(n.ForeignAllocations, newForeignAllocation(pod))
		} else {
			n.Allocations = append(n.Allocations, newAllocation(pod))
		}
	}
	return n
}

// Utilization groups the nodes by their utilization of each resource.
type Utilization struct {
	ClusterID string                `json:"clusterId"`
	Partition string                `json:"partition"`
	Resources []ResourceUtilization `json:"utilizations,omitempty"`
}

// ResourceUtilization is the ten buckets of one resource.
type ResourceUtilization struct {
	Resource resource.Name       `json:"type"`
	Buckets  []UtilizationBucket `json:"utilization"`
}

// UtilizationBucket lists the nodes whose utilization is in one range of 10 percentage points.
type UtilizationBucket struct {
	Name      string   `json:"bucketName"`
	NodeCount int      `json:"numOfNodes,omitempty"`
	Nodes     []string `json:"nodeNames,omitempty"`
}

// NewUtilization renders node utilization, excluding the pods of other schedulers.
func NewUtilization(view *model.View, clusterID string) Utilization {
	u := Utilization{ClusterID: clusterID, Partition: PartitionName}
	usage := aggregate.GroupNodesByUtilization(view)
	for _, name := range slices.Sorted(maps.Keys(usage)) {
		entry := ResourceUtilization{Resource: name}
		for i, nodes := range usage[name] {
			entry.Buckets = append(entry.Buckets, UtilizationBucket{Name: fmt.Sprintf("%d-%d%%", i*10, i*10+10), NodeCount: len(nodes), Nodes: nodes})
		}
		u.Resources = append(u.Resources, entry)
	}
	return u
}
