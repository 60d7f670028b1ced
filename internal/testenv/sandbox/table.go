package sandbox

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
)

// outcomeRow is one line of the outcome table.
type outcomeRow struct{ objectKey, queue, outcome string }

// outcomeTable prints rows incrementally. Its column widths grow as needed and never shrink.
type outcomeTable struct {
	writer                     io.Writer
	objectKeyWidth, queueWidth int
}

func (t *outcomeTable) printRows(rows []outcomeRow) error {
	slices.SortStableFunc(rows, func(a, b outcomeRow) int { return cmp.Compare(a.objectKey, b.objectKey) })
	if t.objectKeyWidth == 0 && len(rows) > 0 {
		rows = slices.Insert(rows, 0, outcomeRow{"POD", "QUEUE", "OUTCOME"})
	}
	for _, r := range rows {
		t.objectKeyWidth, t.queueWidth = max(t.objectKeyWidth, len(r.objectKey)), max(t.queueWidth, len(r.queue))
	}
	for _, r := range rows {
		oneLine := strings.Join(strings.Fields(r.outcome), " ")
		_, err := fmt.Fprintf(t.writer, "%-*s  %-*s  %s\n",
			t.objectKeyWidth, r.objectKey, t.queueWidth, cmp.Or(r.queue, "-"), oneLine)
		if err != nil {
			return err
		}
	}
	return nil
}
