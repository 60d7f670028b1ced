package config

import "testing"

func TestWorkloadKindsAcceptOnlyCustomResources(t *testing.T) {
	const key = "admissionController.accessControl.workloadKinds"
	rayJobs := CustomResourceList{{Group: "ray.io", Resource: "rayjobs"}}
	c := Load(nil, newConfigMap(key, " rayjobs.ray.io,,rayjobs.ray.io"))
	assertEqual(t, len(c.Diagnostics), 0)
	assertEqual(t, c.Settings.Admission.WorkloadKinds, rayJobs)
	for _, entry := range []string{"secrets", "jobs.batch", "*.ray.io", "RayJob.ray.io", "rayjobs/status.ray.io", ".ray.io"} {
		c := Load(nil, newConfigMap(key, entry+",rayjobs.ray.io"))
		assertContains(t, c.Diagnostics.Errors(), "does not name a custom resource")
		assertEqual(t, c.Settings.Admission.WorkloadKinds, rayJobs)
	}
}
