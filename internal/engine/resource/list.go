// Package resource implements arithmetic on amounts of CPU, memory and devices.
//
// A List (list.go) is keyed by name and is used in the engine's inputs and outputs. Inside the
// engine, a Table (table.go) interns names as small integer IDs, so that operations on Amounts
// and Vectors need no hashing.
package resource

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Name is a resource name in the form used by queue files and the REST API.
type Name string

// The resources that every pod and node has.
const (
	CPU    Name = "vcore"  // in thousandths of a core
	Memory Name = "memory" // in bytes
	Pods   Name = "pods"
)

// ParseKubernetesName returns the Name of a Kubernetes resource.
func ParseKubernetesName(name string) Name {
	if base, _ := Name(name).SplitPool(); base == "cpu" {
		return CPU + Name(name[len(base):])
	}
	return Name(name)
}

// KubernetesName returns the name in the form used by a pod spec, such as "cpu" for CPU.
func (n Name) KubernetesName() string {
	if n.BaseName() == CPU {
		return "cpu" + string(n[len(CPU):])
	}
	return string(n)
}

// deviceClassSuffix follows the name of a DeviceClass, as in a ResourceQuota.
const deviceClassSuffix = ".deviceclass.resource.k8s.io/devices"

// NameForDeviceClass returns the Name of the devices of a DeviceClass.
func NameForDeviceClass(class string) Name { return Name(class + deviceClassSuffix) }

// IsDeviceClass reports whether n names the devices of a DeviceClass.
func (n Name) IsDeviceClass() bool { return strings.HasSuffix(string(n), deviceClassSuffix) }

// FormatAmount formats an amount of n as a Kubernetes quantity, such as 1500m, 2Gi or 500M.
func (n Name) FormatAmount(amount int64) string {
	switch {
	case n.BaseName() == CPU && amount%1000 != 0:
		return strconv.FormatInt(amount, 10) + "m"
	case n.BaseName() == CPU:
		return strconv.FormatInt(amount/1000, 10)
	case n.IsBytes():
		binary := formatScaledAmount(amount, 1024, "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
		if decimal := formatScaledAmount(amount, 1000, "k", "M", "G", "T", "P", "E"); len(decimal) < len(binary)-1 {
			return decimal
		}
		return binary
	}
	return strconv.FormatInt(amount, 10)
}

// IsBytes reports whether amounts of n are bytes.
func (n Name) IsBytes() bool {
	n = n.BaseName()
	return n == Memory || n == "ephemeral-storage" || strings.HasPrefix(string(n), "hugepages-")
}

// formatScaledAmount formats amount with the largest suffix that represents it exactly. suffixes[i]
// denotes base to the power of i+1.
func formatScaledAmount(amount, base int64, suffixes ...string) string {
	suffix := ""
	for _, next := range suffixes {
		if amount == 0 || amount%base != 0 {
			break
		}
		amount, suffix = amount/base, next
	}
	return strconv.FormatInt(amount, 10) + suffix
}

// List maps resource names to amounts. When a List is used as a limit, an absent resource is
// unlimited and a resource that is set to zero is forbidden.
type List map[Name]int64

// Names returns the list's resources in alphabetical order.
func (l List) Names() []Name {
	return slices.Sorted(maps.Keys(l))
}

// String formats the list in Kubernetes units, such as "cpu=500m, memory=2Gi".
func (l List) String() string {
	parts := make([]string, 0, len(l))
	for name, amount := range l {
		parts = append(parts, name.KubernetesName()+"="+name.FormatAmount(amount))
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}
