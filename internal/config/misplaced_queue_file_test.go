package config

import (
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

func TestQueueFileUnderWrongKeyIsReported(t *testing.T) {
	const file = "# ours\npartitions:\n- {name: default, queues: [{name: root, submitacl: '*'}]}\n"
	for _, entry := range [][2]string{
		{"config.yaml", file}, {"queues", file}, {"queues.yml", file}, {"binary:queues.yaml", file}, {"binary:all.yaml.gz", gzipText(file)},
		{"queues.json", `{"checksum": "", "Partitions": [{"name": "default"}]}`}, {"broken", "partitions: [\n\t"},
	} {
		t.Run(entry[0], func(t *testing.T) {
			onlyMisplaced := Load(nil, newConfigMap(entry[:]...))
			assertEqual(t, onlyMisplaced.IsQueueFileRejected(), true)
			assertContains(t, onlyMisplaced.QueueDiagnostics().Errors(),
				`is not read, and without one anybody may use all of the cluster; store it in data under the key "queues.yaml"`)

			withValidFile := Load(newConfigMap("queues.yaml", file), newConfigMap(entry[:]...))
			assertEqual(t, withValidFile.IsQueueFileRejected(), false)
			assertEqual(t, []int{len(withValidFile.Diagnostics.Errors()), len(withValidFile.Diagnostics.Warnings())}, []int{0, 1})
		})
	}
	assertEqual(t, Load(nil, newConfigMap("queues.yaml", "", "old.yaml", file)).Diagnostics.Errors(), diagnostic.List{})
	assertEqual(t, Load(nil, newConfigMap("notes", "# partitions:\nkafka partitions:\npartitions: 3")).Diagnostics, nil)
	assertEqual(t, Load(nil, newConfigMap("service.policyGroup", "config", "config.yaml", file)).Diagnostics, nil)
}

func TestValidateWarnsOfQueueFileUnderWrongKey(t *testing.T) {
	report, err := ValidateFile("values.yaml", strings.NewReader("yunikornDefaults:\n  config.yaml: |\n    partitions: []\n"), false)
	if err != nil {
		t.Fatal(err)
	}
	assertEqual(t, report.IsValid, true)
	assertContains(t, report.Diagnostics.Warnings(), "config.yaml, line 2: this entry holds a queue file")
}
