package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

const repositoryRoot = "../.."

var (
	codeBlockPattern = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	codeSpanPattern  = regexp.MustCompile("`([^`\n]+)`")
	linkPattern      = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	headingPattern   = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

func forEachManualPage(t *testing.T, check func(t *testing.T, path, text string)) {
	rootPages, _ := filepath.Glob(repositoryRoot + "/*.md")
	docs, _ := filepath.Glob(repositoryRoot + "/docs/*.md")
	if len(rootPages) == 0 || len(docs) == 0 {
		t.Fatal("the manual is missing")
	}
	for _, path := range slices.Concat(rootPages, docs) {
		t.Run(filepath.Base(path), func(t *testing.T) { check(t, path, readManualPage(t, path)) })
	}
}

func readManualPage(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestManualLinksResolve(t *testing.T) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	forEachManualPage(t, func(t *testing.T, path, text string) {
		for _, match := range linkPattern.FindAllStringSubmatch(codeBlockPattern.ReplaceAllString(text, ""), -1) {
			target, anchor := path, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Error(err)
				continue
			}
			matchesAnchor := func(title []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == anchor
			}
			if anchor != "" && !slices.ContainsFunc(headingPattern.FindAllStringSubmatch(readManualPage(t, target), -1), matchesAnchor) {
				t.Errorf("%s has no heading #%s", target, anchor)
			}
		}
	})
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := readManualPage(t, repositoryRoot+"/README.md")
	forEachManualPage(t, func(t *testing.T, path, _ string) {
		if name := strings.TrimPrefix(path, repositoryRoot+"/"); name != "README.md" && !strings.Contains(readme, "("+name+")") {
			t.Error("the README has no link to it")
		}
	})
}

func TestManualCommandsUseExistingFlagsAndFiles(t *testing.T) {
	invocation := regexp.MustCompile(`(?m)(?:^ *|\$ |\| |=\S+ |kubectl )narwhal ([a-z][^#|>&\n]*)`)
	repositoryPath := regexp.MustCompile(`(?:^|\s)(?:\./)?((?:\.ci|charts|cmd|examples|image|internal|scripts|test)/[\w./-]*\w)`)
	forEachManualPage(t, func(t *testing.T, _, text string) {
		var snippets []string
		for _, block := range codeBlockPattern.FindAllStringSubmatch(text, -1) {
			if block[1] == "sh" || block[1] == "console" {
				snippets = append(snippets, strings.ReplaceAll(block[2], "\\\n", " "))
			}
		}
		for _, span := range codeSpanPattern.FindAllStringSubmatch(codeBlockPattern.ReplaceAllString(text, ""), -1) {
			snippets = append(snippets, span[1])
		}
		for _, snippet := range snippets {
			for _, match := range invocation.FindAllStringSubmatch(snippet, -1) {
				root := newRootCommand()
				root.InitDefaultCompletionCmd()
				cmd, args, err := root.Find(strings.Fields(match[1]))
				if err == nil {
					cmd.InitDefaultHelpFlag()
					err = cmd.ParseFlags(args)
				}
				if err != nil {
					t.Errorf("narwhal %s: %v", match[1], err)
				}
			}
			for _, match := range repositoryPath.FindAllStringSubmatch(snippet, -1) {
				if _, err := os.Stat(filepath.Join(repositoryRoot, match[1])); errors.Is(err, fs.ErrNotExist) {
					t.Errorf("there is no %s", match[1])
				}
			}
		}
	})
}

func TestManualYAMLIsValid(t *testing.T) {
	forEachManualPage(t, func(t *testing.T, _, text string) {
		for _, block := range codeBlockPattern.FindAllStringSubmatch(text, -1) {
			if block[1] != "yaml" {
				continue
			}
			if err := validateYAMLExample(block[2]); err != nil {
				t.Errorf("%v, in:\n%s", err, block[2])
			}
		}
	})
}

// validateYAMLExample validates a YAML example. The example's first key determines how it is validated.
func validateYAMLExample(text string) error {
	switch firstKey, _, _ := strings.Cut(text, ":"); firstKey {
	case "partitions":
		return validateConfigExample(text)
	case "data":
		return validateYAMLExample("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: yunikorn-configs}\n" + text)
	case "apiVersion":
		if strings.Contains(text, "\nkind: HelmRelease\n") || strings.Contains(text, "\nkind: Application\n") {
			return validateConfigExample(text)
		}
		decoder := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
		_, kind, err := decoder.Decode([]byte(text), nil, nil)
		if err == nil && kind.Kind == "ConfigMap" {
			return validateConfigExample(text)
		}
		return err
	case "nodes":
		simulate := newCommandForArgs([]string{"narwhal", "simulate", "-"})
		simulate.SetIn(strings.NewReader(text))
		simulate.SetOut(io.Discard)
		return simulate.Execute()
	case "yunikornDefaults":
		return validateConfigExample(text)
	}
	return checkChartValues(text)
}

func validateConfigExample(text string) error {
	report, err := config.ValidateFile("the example", strings.NewReader(text), true)
	if err != nil || report.Err() == nil {
		return err
	}
	var problems strings.Builder
	return errors.Join(report.WriteText(&problems), errors.New(problems.String()))
}

// checkChartValues checks that every key in text exists in the chart's values.yaml, because the
// chart's schema allows unknown keys.
func checkChartValues(text string) error {
	defaults, err := os.ReadFile(repositoryRoot + "/charts/narwhal/values.yaml")
	var values, defaultValues map[string]any
	if err := errors.Join(err, yaml.Unmarshal(defaults, &defaultValues), yaml.UnmarshalStrict([]byte(text), &values)); err != nil {
		return err
	}
	return checkKeysExistInDefaults(values, defaultValues)
}

func checkKeysExistInDefaults(values, defaultValues map[string]any) (err error) {
	for key, value := range values {
		if _, ok := defaultValues[key]; !ok {
			return fmt.Errorf("the chart has no value %q", key)
		}
		if nested, _ := defaultValues[key].(map[string]any); len(nested) > 0 {
			value, _ := value.(map[string]any)
			err = errors.Join(err, checkKeysExistInDefaults(value, nested))
		}
	}
	return err
}
