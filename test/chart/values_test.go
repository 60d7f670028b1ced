//go:build slow

package chart

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
)

// renderChart returns the chart's objects for release "batch" in namespace "install".
func renderChart(t *testing.T, values string) ([]manifest.Object, error) {
	t.Helper()
	requireProgram(t, "helm")
	cmd := exec.Command("helm", "template", "batch", chartDirectory, "--namespace=install", "--values=-", "--kubeconfig", os.DevNull)
	cmd.Stdin = strings.NewReader(values)
	text, err := captureOutput(cmd)
	if err != nil {
		return nil, err
	}
	return manifest.ReadObjects("helm template", strings.NewReader(text))
}

// queryAliases expands the abbreviations in the queries of testdata/values.yaml.
var queryAliases = strings.NewReplacer(
	"$scheduler", "Deployment/yunikorn-scheduler",
	"$admission", "Deployment/yunikorn-admission-controller",
	"$pod", ".spec.template.spec",
	"$container", ".spec.template.spec.containers[*]",
)

// queryJSONPath evaluates queryText, which has the form "Kind/name JSONPath". It returns "absent"
// if objects contains no such object.
func queryJSONPath(t *testing.T, objects []manifest.Object, queryText string) string {
	t.Helper()
	name, expression, _ := strings.Cut(queryAliases.Replace(queryText), " ")
	for _, object := range objects {
		if object.GetKind()+"/"+object.GetName() == name {
			var result strings.Builder
			path := jsonpath.New(queryText).AllowMissingKeys(true)
			requireNoError(t, path.Parse("{"+expression+"}"))
			requireNoError(t, path.Execute(&result, object.Object))
			return result.String()
		}
	}
	return "absent"
}

func TestValuesRenderExpectedObjects(t *testing.T) {
	var cases []struct {
		Name, Values, Error string
		Expected            map[string]string
	}
	requireNoError(t, yaml.UnmarshalStrict(must(os.ReadFile("testdata/values.yaml")), &cases))
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			objects, err := renderChart(t, c.Values)
			if c.Error != "" {
				assertErrorContains(t, err, c.Error)
				return
			}
			requireNoError(t, err)
			for queryText, expected := range c.Expected {
				assertEqual(t, queryText, queryJSONPath(t, objects, queryText), expected)
			}
		})
	}
}

func TestChartPassesLint(t *testing.T) {
	runProgram(t, "helm", "lint", "--strict", chartDirectory)
}

func TestChartUsesOnlyAPIsServedByKubernetesVersion(t *testing.T) {
	for version, expected := range map[string][]string{
		"1.24.0":       {"flowcontrol.apiserver.k8s.io/v1beta2", "absent"},
		"1.28.3":       {"flowcontrol.apiserver.k8s.io/v1beta3", "absent"},
		"1.29.4":       {"flowcontrol.apiserver.k8s.io/v1", "absent"},
		"1.30.0-eks-1": {"flowcontrol.apiserver.k8s.io/v1", "admissionregistration.k8s.io/v1"},
	} {
		text := runProgram(t, "helm", "template", "batch", chartDirectory, "--kube-version", version, "--kubeconfig", os.DevNull)
		objects := must(manifest.ReadObjects("helm template", strings.NewReader(text)))
		actual := []string{queryJSONPath(t, objects, "FlowSchema/narwhal .apiVersion"),
			queryJSONPath(t, objects, "ValidatingAdmissionPolicy/narwhal-reader-tokens .apiVersion")}
		assertEqual(t, "the API versions for Kubernetes "+version, actual, expected)
	}
}
