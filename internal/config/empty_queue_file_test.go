package config

import (
	"strings"
	"testing"
)

var emptyFiles = map[string]string{
	"no bytes":        "",
	"whitespace":      " \n\n",
	"comments":        "# queues go here\n",
	"null":            "---\nnull\n",
	"byte order mark": "\ufeff",
}

func TestEmptyQueueFileCannotReplaceNonEmptyFile(t *testing.T) {
	file := newConfigMap("queues.yaml", newQueueFileWithWildcardACL("{name: a}"))
	for name, text := range emptyFiles {
		t.Run(name, func(t *testing.T) {
			for _, next := range []*Config{
				Load(nil, newConfigMap("queues.yaml", text)), Load(file, newConfigMap("queues.yaml", text)), Load(nil,
					newConfigMap("binary:queues.yaml.gz", gzipText(text))),
			} {
				assertContains(t, CheckQueueReplacement(Load(nil, file), next).Errors(), "the queue file is empty")
				assertEqual(t, CheckQueueReplacement(Load(nil, nil), next), nil)
				assertEqual(t, next.IsQueueFileRejected(), false)
			}
		})
	}
	removed := CheckQueueReplacement(Load(nil, file), Load(nil, newConfigMap()))
	assertEqual(t, removed.Err(), nil)
	assertContains(t, removed.Warnings(), "the last good one stays in force")
	assertEqual(t, CheckQueueReplacement(Load(nil, file), Load(file, nil)), nil)
}

func TestEmptyFileFixMessageContainsBuiltInQueueFile(t *testing.T) {
	_, afterBrace, _ := strings.Cut(builtInQueuesFix, "{")
	quoted, diagnostics := ParseQueues([]byte("{" + afterBrace))
	assertEqual(t, diagnostics, nil)
	assertEqual(t, quoted.Document.Partitions, Load(nil, nil).Queues.Document.Partitions)
}

func TestValidateRejectsEmptyQueueFile(t *testing.T) {
	for _, text := range emptyFiles {
		report := assertDiagnostics(t, nil, text, "error 1:1 the queue file is empty")
		assertContains(t, report.Diagnostics, "write the built-in file")
	}
	assertDiagnostics(t, nil, "null\n", "warning 1:1 the file has no content")
	const manifest = "kind: ConfigMap\nmetadata: {name: yunikorn-configs}\n"
	assertDiagnostics(t, nil, manifest+"data:\n  queues.yaml: ''", "error 4:3 the queue file is empty")
	assertDiagnostics(t, nil, manifest+"data:\n  queues.yaml: |\n    # none", "error 4:3 the queue file is empty")
	assertDiagnostics(t, nil, "yunikornDefaults:\n  queues.yaml: ''", "error 2:3 the queue file is empty")
	assertDiagnostics(t, nil,
		manifest+"data: {log.level: debug}\n---\nkind: ConfigMap\nmetadata: {name: narwhal-last-good-queues}\ndata: {queues.yaml: ''}")
}
