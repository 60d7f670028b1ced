package wsv1

import (
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
	"github.com/narwhal-scheduler/narwhal/internal/version"
)

// Cluster describes the scheduler process.
type Cluster struct {
	StartTime   int64       `json:"startTime"`
	Builds      []BuildInfo `json:"rmBuildInformation"`
	Partition   string      `json:"partition"`
	ClusterName string      `json:"clusterName"`
}

// BuildInfo identifies the binary. It has three revisions because YuniKorn is built from three
// repositories; Narwhal sets all of them to the same value.
type BuildInfo struct {
	Arch                  string `json:"arch"`
	Date                  string `json:"buildDate"`
	Version               string `json:"buildVersion"`
	CoreSHA               string `json:"coreSHA"`
	GoVersion             string `json:"goVersion"`
	ClusterID             string `json:"rmId"`
	ShimSHA               string `json:"shimSHA"`
	SchedulerInterfaceSHA string `json:"siSHA"`
}

// NewCluster describes this process.
func NewCluster(clusterID string, started time.Time) Cluster {
	build := BuildInfo{Arch: runtime.GOARCH, Version: version.String(), GoVersion: runtime.Version(), ClusterID: clusterID}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			switch setting.Key {
			case "vcs.revision":
				build.CoreSHA, build.ShimSHA, build.SchedulerInterfaceSHA = setting.Value, setting.Value, setting.Value
			case "vcs.time":
				build.Date = setting.Value
			}
		}
	}
	return Cluster{StartTime: toUnixNanos(started), Builds: []BuildInfo{build}, Partition: PartitionName, ClusterName: "kubernetes"}
}

// Partition summarizes the nodes and the applications.
type Partition struct {
	ClusterID string `json:"clusterId"`
	Name      string `json:"name"`
	Capacity  struct {
		TotalResources resource.List `json:"capacity,omitempty"`
		UsedResources  resource.List `json:"usedCapacity,omitempty"`
		Utilization    Percentages   `json:"utilization,omitempty"`
	} `json:"capacity"`
	NodeSortingPolicy struct {
		Type    string                    `json:"type,omitempty"`
		Weights map[resource.Name]float64 `json:"resourceWeights,omitempty"`
	} `json:"nodeSortingPolicy"`
	IsPreemptionEnabled      bool           `json:"preemptionEnabled"`
	IsQuotaPreemptionEnabled bool           `json:"quotaPreemptionEnabled"`
	TotalNodes               int            `json:"totalNodes,omitempty"`
	AppCountsByState         map[string]int `json:"applications,omitempty"`
	TotalContainers          int            `json:"totalContainers,omitempty"`
	State                    string         `json:"state"`
	LastStateTransitionTime  int64          `json:"lastStateTransitionTime"`
}

// NewPartition renders the partition, which has been active since started.
func NewPartition(view *model.View, clusterID string, started time.Time) Partition {
	p := Partition{
		ClusterID: clusterID, Name: PartitionName, State: statusActive, LastStateTransitionTime: toUnixNanos(started),
		IsPreemptionEnabled: view.Policy.IsPreemptionEnabled, IsQuotaPreemptionEnabled: view.Policy.IsQuotaPreemptionEnabled,
		TotalNodes:       len(view.Nodes),
		AppCountsByState: map[string]int{"total": len(view.Apps) + len(view.TerminatedApps)},
	}
	_, p.TotalContainers = aggregate.CountRunningAppsAndPods(view)
	p.Capacity.TotalResources, p.Capacity.UsedResources = view.Root.MaxResources, view.Root.AllocatedResources
	p.Capacity.Utilization = computePercentages(view.Root.AllocatedResources, view.Root.MaxResources)
	p.NodeSortingPolicy.Type, p.NodeSortingPolicy.Weights = string(view.Policy.NodeOrder), view.Policy.NodeWeights
	if len(p.NodeSortingPolicy.Weights) == 0 {
		p.NodeSortingPolicy.Weights = map[resource.Name]float64{resource.CPU: 1, resource.Memory: 1}
	}
	for _, app := range slices.Concat(view.Apps, view.TerminatedApps) {
		p.AppCountsByState[string(app.State)]++
	}
	return p
}
