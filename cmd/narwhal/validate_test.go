package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestValidateCommandHandlesFlagsAndInput(t *testing.T) {
	const configWithWarning = "partitions: [{queues: [{name: a, submitacl: a, resources: {guaranteed: {cpu: 2}}}]}]"
	file := filepath.Join(t.TempDir(), "queues.yaml")
	if err := os.WriteFile(file, []byte("partitions: []"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args           []string
		expectsError   bool
		expectedOutput string
	}{
		{[]string{"-"}, false, "<stdin> is valid: 1 warning"},
		{[]string{"--strict", "-o", "json", "-"}, true, `"valid": false`},
		{[]string{"--capacity", "cpu=1", "-"}, false, "above the cluster's capacity (1)"},
		{[]string{"--capacity", "cpu", "-"}, true, "is not NAME=AMOUNT"},
		{[]string{file}, true, file + ":1:1: error"},
		{[]string{file + ".missing"}, true, "queues.yaml.missing"},
		{[]string{"-o", "xml", "-"}, true, "use text or json"},
		{[]string{}, true, "takes one file"},
	} {
		var out strings.Builder
		cmd := newValidateCommand()
		cmd.SetArgs(c.args)
		cmd.SetIn(strings.NewReader(configWithWarning))
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		err := cmd.Execute()
		if (err != nil) != c.expectsError || !strings.Contains(out.String(), c.expectedOutput) {
			t.Errorf("validate %v: error %v, output:\n%s\nexpected %q", c.args, err, &out, c.expectedOutput)
		}
	}
}
