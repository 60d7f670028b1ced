package sandbox

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	codeBlockPattern = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```$")
	// plannableYAMLPattern matches the YAML examples that narwhal plan accepts.
	plannableYAMLPattern = regexp.MustCompile(`(?m)\A(partitions|yunikornDefaults):|^kind: (Pod|Job|Deployment|Node|ConfigMap|HelmRelease|Application)$`)
	queryCommandPattern  = regexp.MustCompile(`(?m)^(?:\$ )?narwhal ((?:why|queues|top|usage|export|plan .*examples/)[^#|>\n]*)`)
)

// testManualExamples runs the documentation's example commands and manifests against the demo
// cluster. The tests of package main cover the examples that need no cluster.
func testManualExamples(s commandRunner) {
	pages, _ := filepath.Glob("../../../docs/*.md")
	runCount := 0
	for _, page := range append(pages, "../../../README.md") {
		text, err := os.ReadFile(page)
		s.requireNoError(err)
		run := func(args, stdin string) {
			if out := "\n" + s.runCommand(args, stdin); strings.Contains(out, "\nnarwhal: ") {
				s.Errorf("%s: narwhal %s\n%s%s", page, args, stdin, out)
			}
			runCount++
		}
		for _, block := range codeBlockPattern.FindAllStringSubmatch(string(text), -1) {
			if block[1] == "yaml" && plannableYAMLPattern.MatchString(block[2]) {
				run("plan -", block[2])
			}
			for _, command := range queryCommandPattern.FindAllStringSubmatch(block[2], -1) {
				run(strings.ReplaceAll(command[1], " examples/", " ../../../examples/"), "")
			}
		}
	}
	if runCount < 10 {
		s.Errorf("found only %d examples", runCount)
	}
}
