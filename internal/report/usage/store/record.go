// Package store persists usage records in ConfigMaps: one for each day or compacted month, and one
// for the decayed usage that determines the fair-share order. A daily record's end time is written
// atomically with its totals, so no usage is counted twice. Start reading at Store.
package store

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

const (
	// RecordLabelKey is the label key of every record's ConfigMap. Its value is the day, the month, or
	// "past" for the decayed usage.
	RecordLabelKey    = "scheduling.narwhal/usage"
	decayedUsageLabel = "past"
	recordNamePrefix  = "narwhal-usage-"

	// dailyFormatVersion is the format version of daily and decayed usage records, and monthlyFormatVersion that
	// of monthly records.
	dailyFormatVersion, monthlyFormatVersion = 1, 2
	formatKey, recordKey                     = "format", "record.json.gz"

	// maxRows limits the owners in a daily record, and maxDecayedUsageEntries the entries in the
	// decayed usage record.
	maxRows, maxDecayedUsageEntries = 5000, 10_000
	// maxCompressedBytes leaves a margin below the 1 MiB size limit of a ConfigMap.
	maxCompressedBytes, maxUncompressedBytes = 950 << 10, 64 << 20
)

// Permissions returns the RBAC permissions that a Store needs. Record names contain the date, so
// resourceNames cannot restrict them.
func Permissions(namespace string) []clientconfig.Permission {
	return clientconfig.NewPermissions(namespace, "configmaps", "get", "update", "delete")
}

// usageRecord is the serialized form of a DailyUsage or of the decayed usage.
type usageRecord struct {
	StartTime    time.Time           `json:"from"`
	EndTime      time.Time           `json:"through"`
	Rows         []usageRow          `json:"rows,omitempty"`
	DecayedUsage []decayedUsageEntry `json:"past,omitempty"`
	// Days lists the days that a monthly record replaces, in ascending order.
	Days []string `json:"days,omitempty"`
}

type usageRow struct {
	usage.Owner
	apiv1.UsageTotals
}

type decayedUsageEntry struct {
	Queue string    `json:"queue"`
	User  string    `json:"user,omitempty"`
	Share float64   `json:"share"`
	Time  time.Time `json:"time"`
}

// formatRecordName returns the ConfigMap name for one part of the record for day. Parts after 0
// exist only if an earlier part is unreadable.
func formatRecordName(day string, part int) string {
	if part == 0 {
		return recordNamePrefix + day
	}
	return fmt.Sprintf("%s%s.%d", recordNamePrefix, day, part)
}

func (r *usageRecord) toDailyUsage() *usage.DailyUsage {
	daily := &usage.DailyUsage{StartTime: r.StartTime, EndTime: r.EndTime, Rows: make(map[usage.Owner]*apiv1.UsageTotals, len(r.Rows))}
	for i := range r.Rows {
		daily.Rows[r.Rows[i].Owner] = &r.Rows[i].UsageTotals
	}
	return daily
}

// encodeDailyUsage encodes daily, merging its smallest rows in place until it fits in one
// ConfigMap.
func encodeDailyUsage(daily *usage.DailyUsage) ([]byte, error) {
	return encodeRows(daily, nil, maxRows, daily.MergeSmallestRows)
}

// encodeRows encodes daily, calling mergeRows with a decreasing rowLimit until the result fits in
// maxCompressedBytes.
func encodeRows(daily *usage.DailyUsage, days []string, rowLimit int, mergeRows func(rowLimit int)) ([]byte, error) {
	for ; ; rowLimit = min(rowLimit, len(daily.Rows)) * 3 / 4 {
		mergeRows(rowLimit)
		r := &usageRecord{StartTime: daily.StartTime, EndTime: daily.EndTime, Days: days}
		for owner, totals := range daily.Rows {
			// Round to six decimal places: at full precision, the digits would make up most of the
			// record's size.
			for _, all := range [...]apiv1.Hours{totals.UsedHours, totals.OverGuaranteeHours, totals.HoursLostToEvictions} {
				for name, hours := range all {
					all[name] = math.Round(hours*1e6) / 1e6
				}
			}
			r.Rows = append(r.Rows, usageRow{owner, *totals})
		}
		slices.SortFunc(r.Rows, func(a, b usageRow) int {
			return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.User, b.User), cmp.Compare(a.Namespace, b.Namespace))
		})
		if encoded, err := r.marshalCompressed(); err != nil || len(encoded) <= maxCompressedBytes || rowLimit == 0 {
			return encoded, err
		}
	}
}

func (r *usageRecord) marshalCompressed() ([]byte, error) {
	var encoded bytes.Buffer
	gzipStream := gzip.NewWriter(&encoded)
	err := errors.Join(json.NewEncoder(gzipStream).Encode(r), gzipStream.Close())
	return encoded.Bytes(), err
}

func getFormatVersion(label string) int {
	if isMonth(label) {
		return monthlyFormatVersion
	}
	return dailyFormatVersion
}

// matchesLabel reports whether the record's times lie in the day or month of label.
func (r *usageRecord) matchesLabel(label string) bool {
	if isMonth(label) {
		inMonth := func(day string) bool { return strings.HasPrefix(day, label+"-") }
		return len(r.Days) > 0 && r.Days[0] == usage.FormatDay(r.StartTime) &&
			inMonth(r.Days[0]) && inMonth(r.Days[len(r.Days)-1]) && !r.EndTime.Before(r.StartTime)
	}
	isWithinOneDay := !r.EndTime.Before(r.StartTime) && r.EndTime.Sub(r.StartTime) <= usage.Day
	return label == decayedUsageLabel || usage.FormatDay(r.StartTime) == label && isWithinOneDay
}

func decodeRecord(object *corev1.ConfigMap) (*usageRecord, error) {
	label := object.Labels[RecordLabelKey]
	switch version, err := strconv.Atoi(object.Data[formatKey]); {
	case err == nil && version > getFormatVersion(label):
		return nil, fmt.Errorf("it has format %d, of a newer release of Narwhal", version)
	case version != getFormatVersion(label):
		return nil, errors.New("it is damaged: it does not say its format")
	}
	var text []byte
	r := &usageRecord{}
	gzipStream, err := gzip.NewReader(bytes.NewReader(object.BinaryData[recordKey]))
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(gzipStream, maxUncompressedBytes)) // also verifies the gzip checksum
	}
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	if err == nil && !r.matchesLabel(label) {
		err = errors.New("its times are not those of the day or month in its label")
	}
	if err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	return r, nil
}

// scanRecords calls visit for each record that matches the label selector, listing them in pages.
// It returns the unreadable records as problems.
func scanRecords(
	ctx context.Context, configMaps corev1client.ConfigMapInterface, selector string, visit func(recordRevision, *usageRecord),
) (problems []apiv1.UsageProblem, _ error) {
	for options := (metav1.ListOptions{LabelSelector: selector, Limit: 20}); ; {
		list, err := configMaps.List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("cannot read the usage records: %w", err)
		}
		for i := range list.Items {
			object := &list.Items[i]
			if r, err := decodeRecord(object); err != nil {
				problems = append(problems, apiv1.UsageProblem{
					Day: strings.TrimPrefix(object.Labels[RecordLabelKey], decayedUsageLabel), ConfigMap: object.Name,
					Message: err.Error(),
				})
			} else {
				visit(getRevision(&object.ObjectMeta), r)
			}
		}
		options.Continue = list.Continue
		if options.Continue == "" {
			return problems, nil
		}
	}
}

// CheckRecords returns the number of readable records, and a problem for each unreadable one.
func CheckRecords(
	ctx context.Context, configMaps corev1client.ConfigMapInterface,
) (validCount int, _ []apiv1.UsageProblem, _ error) {
	problems, err := scanRecords(ctx, configMaps, RecordLabelKey, func(recordRevision, *usageRecord) { validCount++ })
	return validCount, problems, err
}
