package scheduling

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/cli/doctor"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

func TestGuaranteesAreComparedWithPoolCapacity(t *testing.T) {
	const file = `
partitions:
- queues:
  - {name: root, submitacl: "*", properties: {pool.label: model}, queues: [
      {name: a, resources: {guaranteed: {vcore@large: 3}}}, {name: b, resources: {guaranteed: {vcore@large: 2}}}]}`
	f := newFixture(t, unlimitedQueues, "4", "8")
	for node, pool := range map[string]string{"node-0": "large", "node-1": "small"} {
		patch := fmt.Appendf(nil, `{"metadata": {"labels": {"model": %q}}}`, pool)
		must(f.client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, patch, metav1.PatchOptions{}))
	}
	f.startScheduler()
	response := must(http.Post(f.url+"/api/v1/plan", "application/yaml", strings.NewReader(file)))
	defer func() { _ = response.Body.Close() }()
	if plan := string(must(io.ReadAll(response.Body))); !strings.Contains(plan, `add up to 5 for \"vcore@large\"`) {
		t.Fatalf("the plan is %s", plan)
	}
	const expected = `add up to 5 for "vcore@large", above the cluster's capacity (4)`
	f.updateConfigMap(newOverridesConfigMap(map[string]string{"queues.yaml": file}))
	f.waitForEvent(config.OverridesConfigMapName, "Warning GuaranteesAboveCapacity", expected)
	f.waitForDoctorResult(doctor.StatusWarning, "config", expected)
}
