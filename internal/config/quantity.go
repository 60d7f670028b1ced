package config

import (
	"maps"
	"math"
	"math/big"
	"regexp"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

var (
	// quantityPattern limits the number of digits, to bound the cost of big.Rat arithmetic.
	quantityPattern   = regexp.MustCompile(`^(\d{1,100}(?:\.\d{0,100})?|\.\d{1,100})(?:([eE][+-]?\d{1,3})|\s*([a-zA-Z]*))$`)
	suffixMultipliers = map[string]int64{
		"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "E": 1e18,
		"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40, "Pi": 1 << 50, "Ei": 1 << 60,
	}
)

// parseQuantity returns an amount in millicores for CPU, and in base units for other resources.
// Kubernetes' parser is unsuitable: it rounds, clamps, and accepts signs and values such as 512m
// of memory.
func parseQuantity(name resource.Name, text string) (int64, *valueError) {
	parts := quantityPattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return 0, valueErrorf("write a number without a sign, such as 4, 500m for vcore, or 16Gi",
			"%s is not a quantity", quoteTruncated(text))
	}
	digits, exponent, suffix := parts[1], parts[2], parts[3]
	amount, _ := new(big.Rat).SetString(digits + exponent)
	if milli := name.BaseName() == resource.CPU && suffix == "m"; !milli {
		scale, ok := suffixMultipliers[suffix]
		if !ok {
			return 0, valueErrorf(suggestSuffixFix(name, digits, suffix), "%s has an invalid unit", quoteTruncated(text))
		}
		amount.Mul(amount, big.NewRat(scale, 1))
		if name.BaseName() == resource.CPU {
			amount.Mul(amount, big.NewRat(1000, 1))
		}
	}
	switch {
	case !amount.IsInt() && name.BaseName() == resource.CPU:
		return 0, valueErrorf("round it to a multiple of 1m", "%s is not a whole number of millicores", quoteTruncated(text))
	case !amount.IsInt():
		return 0, valueErrorf("round it, or use a smaller unit", "%s is not a whole number of bytes or devices", quoteTruncated(text))
	case !amount.Num().IsInt64():
		return 0, valueErrorf("use a smaller amount, or leave the resource out", "%s is too large", quoteTruncated(text))
	}
	return amount.Num().Int64(), nil
}

func suggestSuffixFix(name resource.Name, digits, suffix string) string {
	if name.BaseName() == resource.CPU {
		return formatSuggestion(digits, digits+"m")
	}
	letter := strings.ToUpper(suffix[:1])
	decimal, binary := digits+strings.Replace(letter, "K", "k", 1), digits+letter+"i"
	switch {
	case suffixMultipliers[letter+"i"] == 0:
		return "use no unit, or one of k, M, G, T, P, E, Ki, Mi, Gi, Ti, Pi, Ei"
	case strings.HasPrefix(strings.ToLower(suffix[1:]), "i") && len(suffix) <= len("GiB"):
		return formatSuggestion(binary)
	}
	return formatSuggestion(decimal, binary)
}

// cpuAlias is the name that users commonly write instead of vcore. YuniKorn treats it as a
// separate resource, which no pod requests.
const cpuAlias resource.Name = "cpu"

// quantityMap contains parsed quantities under their original names, with cpu separate from vcore.
type quantityMap struct {
	location   *fieldLocation
	quantities resource.List
}

// normalizeCPUAlias returns a copy of original in which cpu is renamed to vcore. If both are
// present, cpu is dropped.
func normalizeCPUAlias[M ~map[resource.Name]V, V any](original M) M {
	if len(original) == 0 {
		return nil
	}
	normalized := maps.Clone(original)
	for name, cpu := range original {
		if name.BaseName() != cpuAlias {
			continue
		}
		delete(normalized, name)
		vcore := resource.ParseKubernetesName(string(name))
		if _, explicit := original[vcore]; !explicit {
			normalized[vcore] = cpu
		}
	}
	return normalized
}

func hasPositiveAmount(list resource.List) bool {
	for _, amount := range list {
		if amount > 0 {
			return true
		}
	}
	return false
}

// isAllZero reports whether the map is non-empty and every quantity in it is valid and zero.
func (a quantityMap) isAllZero() bool {
	return len(a.quantities) > 0 && len(a.quantities) == len(a.location.children) && !hasPositiveAmount(a.quantities)
}

func (b *policyBuilder) parseQuantityMap(texts map[string]string, location *fieldLocation) quantityMap {
	list := make(resource.List, len(texts))
	for _, entry := range location.children {
		name := resource.Name(entry.name)
		amount, valueErr := b.parseQuantityCached(quantityEntry{name, texts[entry.name]})
		b.addDiagnostic(diagnostic.SeverityError, entry, valueErr)
		if valueErr == nil {
			list[name] = amount
			b.addDiagnostic(diagnostic.SeverityWarning, entry, checkPlausibleByteAmount(name, texts[entry.name], amount))
		}
		if valueErr == nil && strings.Contains(entry.name, "@") {
			b.checkPoolResourceName(entry, texts[entry.name])
		}
	}
	b.checkResourceNames(location)
	return quantityMap{location, list}
}

// checkPlausibleByteAmount returns an error for a non-zero byte amount below 1 MiB, which is too
// small for any pod and probably lacks a unit.
func checkPlausibleByteAmount(name resource.Name, text string, amount int64) *valueError {
	if !name.IsBytes() || amount == 0 || amount >= 1<<20 {
		return nil
	}
	digits := quantityPattern.FindStringSubmatch(strings.TrimSpace(text))[1]
	return valueErrorf(formatSuggestion(digits+"Gi", digits+"Mi"),
		"%s is only %d bytes, less than any pod asks for", quoteTruncated(text), amount)
}

// quantityEntry is a resource name with its unparsed quantity. It is the key of quantityCache.
type quantityEntry struct {
	name resource.Name
	text string
}

// parseQuantityCached is parseQuantity with a cache, because large files repeat the same few
// values.
func (b *policyBuilder) parseQuantityCached(q quantityEntry) (int64, *valueError) {
	if amount, ok := b.quantityCache[q]; ok {
		return amount, nil
	}
	amount, valueErr := parseQuantity(resource.ParseKubernetesName(string(q.name)), q.text)
	if valueErr != nil && q.name == cpuAlias {
		if _, unscaledErr := parseQuantity(q.name, q.text); unscaledErr == nil {
			amount, valueErr = math.MaxInt64, nil // the value overflows only after conversion to millicores
		}
	}
	if valueErr == nil {
		b.quantityCache[q] = amount
	}
	return amount, valueErr
}

func (b *policyBuilder) checkResourceNames(location *fieldLocation) {
	for _, entry := range location.children {
		switch name := resource.Name(entry.name); {
		case name == resource.CPU, name == resource.Memory, strings.Contains(entry.name, "@"):
		case name == cpuAlias && location.hasChild(string(resource.CPU)):
			b.addWarningf(entry, "remove it", "cpu is ignored, because vcore is given too")
		case name == cpuAlias:
			b.usesCPUAlias = true
			b.addWarningf(entry, "write vcore", "cpu is read as vcore, though YuniKorn ignored it")
		case strings.EqualFold(entry.name, "gpu"), strings.EqualFold(entry.name, "gpus"):
			b.addWarningf(entry, "write the name that the nodes use, such as nvidia.com/gpu",
				"no pod asks for a resource named %s", quoteTruncated(entry.name))
		case strings.EqualFold(entry.name, string(cpuAlias)):
			b.addWarningf(entry, formatSuggestion(string(resource.CPU)), "no pod asks for a resource named %s", quoteTruncated(entry.name))
		default:
			if suggestion, ok := FindClosestMatch(entry.name, []string{string(resource.CPU), string(resource.Memory)}); ok {
				b.addWarningf(entry, formatSuggestion(suggestion), "no pod asks for a resource named %s", quoteTruncated(entry.name))
			}
		}
	}
}
