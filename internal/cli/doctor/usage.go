package doctor

import (
	"cmp"
	"context"

	"github.com/narwhal-scheduler/narwhal/internal/report/usage/store"
)

func (c *checker) checkUsageRecords(ctx context.Context) {
	validCount, problems, err := store.CheckRecords(ctx, c.client.CoreV1().ConfigMaps(c.namespace))
	for _, p := range problems {
		c.newRecorder("usage", c.formatObjectName("ConfigMap", p.ConfigMap)).reportWarning(
			"restore it from a backup, run the release that wrote it, or delete it",
			"the usage of %s is incomplete, because %s", cmp.Or(p.Day, "the past, which decides the order,"), p.Message)
	}
	rec := c.newRecorder("usage", "Namespace "+c.namespace)
	if err != nil {
		rec.reportSkipped("%v", err)
	} else if len(problems) == 0 {
		rec.reportOK("all %d usage records can be read", validCount)
	}
}
