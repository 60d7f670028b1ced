// Package quantity converts Kubernetes quantities, which are unbounded, into the engine's amounts,
// which are integers from 0 to MaxAmount. It also computes pod requests: start reading at
// ComputePodRequest.
package quantity

import (
	"fmt"
	"math"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// MaxAmount is the value to which larger amounts are clamped. The sum of two amounts cannot
// overflow.
const MaxAmount = math.MaxInt64 / 2

// ToAmount converts q to the unit of the resource name, rounded up and clamped to [0, MaxAmount].
func ToAmount(name resource.Name, q apiresource.Quantity) int64 {
	scale := apiresource.Scale(0)
	if name.BaseName() == resource.CPU {
		scale = apiresource.Milli
	}
	switch {
	case q.Sign() <= 0:
		return 0
	// An exact comparison would first expand the exponent, which can be arbitrarily large.
	case q.AsApproximateFloat64() >= MaxAmount*math.Pow10(int(scale)):
		return MaxAmount
	}
	return min(q.ScaledValue(scale), MaxAmount)
}

// ToResourceList converts each quantity to an amount, keyed by the engine's name for its resource.
func ToResourceList(quantities corev1.ResourceList) resource.List {
	list := make(resource.List, len(quantities))
	for name, q := range quantities {
		converted := resource.ParseKubernetesName(string(name))
		list[converted] = ToAmount(converted, q)
	}
	return list
}

// outOfRangePattern matches numbers with a very large exponent or very many digits. ParseQuantity
// rounds to a precision of 1e-9, which can take minutes for such a number.
var outOfRangePattern = regexp.MustCompile(`[eE][-+]?\d{3}|\d{64}`)

// ParseQuantity parses a non-negative quantity from text that the API server has not validated.
func ParseQuantity(text string) (apiresource.Quantity, error) {
	text = strings.TrimSpace(text)
	if outOfRangePattern.MatchString(text) {
		return apiresource.Quantity{}, fmt.Errorf("%.40q is out of range", text)
	}
	q, err := apiresource.ParseQuantity(text)
	switch {
	case err != nil:
		return q, fmt.Errorf("%.40q is not a quantity such as 500m or 2Gi", text)
	case q.Sign() < 0:
		return q, fmt.Errorf("%.40q is negative", text)
	}
	return q, nil
}
