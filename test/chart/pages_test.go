//go:build slow

package chart

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// manualPage contains the shell commands and YAML blocks of one Markdown file.
type manualPage struct {
	commands   []documentedCommand
	yamlBlocks []string
}

// documentedCommand is one shell command line. expectedOutput is its documented output, or empty.
type documentedCommand struct{ line, expectedOutput string }

var (
	codeBlockPattern        = regexp.MustCompile("(?ms)^ *```([^\n]*)\n(.*?)^ *```$")
	lineContinuationPattern = regexp.MustCompile(` *\\\n *`)
	shellCommentPattern     = regexp.MustCompile(`(^| +)# .*`)
)

// readManual returns the manual's pages by file name. It fails the test for a code block with an
// unknown language, so that no example is skipped unintentionally.
func readManual(t *testing.T) map[string]manualPage {
	pages := map[string]manualPage{}
	for _, path := range append(must(filepath.Glob(repositoryRoot+"/docs/*.md")), repositoryRoot+"/README.md") {
		var p manualPage
		for _, block := range codeBlockPattern.FindAllStringSubmatch(string(must(os.ReadFile(path))), -1) {
			switch text := lineContinuationPattern.ReplaceAllString(block[2], " "); block[1] {
			case "sh":
				for line := range strings.Lines(text) {
					p.addCommand(line, "")
				}
			case "console":
				for commandAndOutput := range strings.SplitSeq("\n"+text, "\n$ ") {
					line, expectedOutput, _ := strings.Cut(commandAndOutput, "\n")
					p.addCommand(line, expectedOutput)
				}
			case "yaml":
				p.yamlBlocks = append(p.yamlBlocks, block[2])
			case "text", "mermaid":
			default:
				t.Errorf("%s: mark this block as sh, console, yaml, text or mermaid:\n%s", path, block[0])
			}
		}
		pages[filepath.Base(path)] = p
	}
	return pages
}

func (p *manualPage) addCommand(line, expectedOutput string) {
	line = strings.TrimSpace(shellCommentPattern.ReplaceAllString(line, ""))
	if line != "" {
		p.commands = append(p.commands, documentedCommand{line, strings.TrimSpace(expectedOutput)})
	}
}
