package dryrun

import (
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func TestMisspelledResourceWarningRequiresSimilarNodeResource(t *testing.T) {
	capacity := resource.List{resource.CPU: 4000, "nvidia.com/gpu": 4, "nvidia.com/mig-1g.5gb": 7}
	const gpu = `did you mean "nvidia.com/gpu"?`
	for name, expected := range map[resource.Name]string{
		"nvidia.com/gpus": gpu, "nvidia.com/gpus@h100": gpu, "nvida.com/gpu": gpu,
		"nvidia.com/gpu": "", "nvidia.com/gpu@h100": "", "amd.com/gpu": "", "nvidia.com/mig-2g.10gb": "",
	} {
		for _, quota := range []policy.Quota{{MaxResources: resource.List{name: 1}}, {GuaranteedResources: resource.List{name: 1}}} {
			actual := ""
			for _, d := range checkMisspelledResources(&policy.Queue{Children: []*policy.Queue{{Name: "a", Quota: quota}}}, capacity) {
				actual += d.SuggestedFix
			}
			if actual != expected {
				t.Errorf("%+v: got %q, expected %q", quota, actual, expected)
			}
		}
	}
}
