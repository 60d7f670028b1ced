package main

import (
	"strings"
	"testing"
)

func TestBinaryNameSelectsKubectlPluginMode(t *testing.T) {
	for line, expectedTexts := range map[string][]string{
		"narwhal why --help":                      {"\n  narwhal why POD", "\n  narwhal why train"},
		"/usr/bin/kubectl-narwhal plan --help":    {"\n  kubectl narwhal plan FILE", "| kubectl narwhal plan -"},
		"kubectl-narwhal.exe --help":              {`Use "kubectl narwhal [command] --help"`},
		"kubectl-narwhal why":                     {"see 'kubectl narwhal why --help'"},
		"kubectl_complete-narwhal queues --outpu": {"--output\t"},
	} {
		var out strings.Builder
		root := newCommandForArgs(strings.Fields(line))
		root.SetOut(&out)
		root.SetErr(&out)
		if err := root.ExecuteContext(t.Context()); err != nil {
			out.WriteString(err.Error())
		}
		for _, expected := range expectedTexts {
			if !strings.Contains(out.String(), expected) {
				t.Errorf("%s: no %q in:\n%s", line, expected, &out)
			}
		}
	}
}
