package scenario

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
)

const (
	maxSWFLines     = 2 * maxPods // including comments and blank lines
	maxSWFLineBytes = 64 << 10    // including the line ending
	maxProcessors   = 100_000_000
)

// Field indexes of a record in the Standard Workload Format (SWF). A field value of -1 means
// unknown.
const (
	swfJobNumberIndex           = 0
	swfSubmitTimeIndex          = 1
	swfRunTimeIndex             = 3
	swfAllocatedProcessorsIndex = 4
	swfRequestedProcessorsIndex = 7
	swfTimeLimitIndex           = 8
	swfStatusIndex              = 10
	swfUserIndex                = 11
	swfGroupIndex               = 12
	swfFieldCount               = 18
)

// swfPrefixPattern detects an SWF log. No YAML scenario starts with a semicolon or with several
// numbers.
var swfPrefixPattern = regexp.MustCompile(`^\s*(;|\d+[\s,;]+-?\d)`)

// swfClusterSize is the cluster size from the header of an SWF log.
type swfClusterSize struct{ nodeCount, processorCount int }

// swfRecord is one job of an SWF log.
type swfRecord struct {
	line   int
	fields [swfFieldCount]float64
}

// isSWFLog reports whether content starts like an SWF log. It consumes nothing.
func isSWFLog(content *bufio.Reader) bool {
	prefix, _ := content.Peek(maxSWFLineBytes) // openContent's reader returns an error again at the next read
	return swfPrefixPattern.Match(prefix)
}

// readSWFLog adds each usable job of the SWF log in content as a gang.
func (s *Scenario) readSWFLog(f *fileParser, content io.Reader) {
	size, records := f.parseSWFRecords(content)
	if len(f.diagnostics) > 0 {
		return
	}
	totalCount, firstUnusable := len(records), 0
	records = slices.DeleteFunc(records, func(r swfRecord) bool {
		usable := r.isUsable(size)
		if !usable {
			firstUnusable = cmp.Or(firstUnusable, r.line)
		}
		return !usable
	})
	if len(records) == 0 {
		f.reportFileError(
			"give a log in the Standard Workload Format",
			"none of the log's %d jobs has a submit time, a run time and processors that fit", totalCount,
		)
		return
	}
	if size.nodeCount > 0 {
		s.swfCluster = size
	}
	firstSubmitTime := slices.MinFunc(records, func(a, b swfRecord) int {
		return cmp.Compare(a.fields[swfSubmitTimeIndex], b.fields[swfSubmitTimeIndex])
	}).fields[swfSubmitTimeIndex]
	for _, r := range records {
		s.addSWFRecord(f, r, firstSubmitTime, size.processorsPerNode())
		if len(f.diagnostics) > 0 {
			return
		}
	}
	if len(records) < totalCount {
		f.diagnostics = append(f.diagnostics, diagnostic.Diagnostic{
			Severity: diagnostic.SeverityWarning, Line: firstUnusable, Column: 1,
			Message: fmt.Sprintf(
				"%d of %d jobs are left out, starting with this one: they never ran, are a part of another, or are larger than the machine",
				totalCount-len(records), totalCount,
			),
			SuggestedFix: "remove their lines to silence this",
		})
	}
}

// scanLines is a bufio.SplitFunc for lines that end with LF, CRLF or CR.
func scanLines(data []byte, atEOF bool) (advance int, line []byte, _ error) {
	end := bytes.IndexAny(data, "\r\n")
	switch {
	case end < 0 && atEOF && len(data) > 0:
		return len(data), data, nil
	case end < 0, end == len(data)-1 && data[end] == '\r' && !atEOF: // an LF may follow
		return 0, nil, nil
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	}
	return end + 1, data[:end], nil
}

func (f *fileParser) parseSWFRecords(content io.Reader) (size swfClusterSize, records []swfRecord) {
	scanner := bufio.NewScanner(content)
	scanner.Buffer(make([]byte, maxSWFLineBytes), maxSWFLineBytes)
	scanner.Split(scanLines)
	number := 0
	for scanner.Scan() && scanner.Err() == nil { // after a read error, the last line may be truncated
		number++
		position := yamlValue{fileParser: f, line: number, column: 1}
		line := string(bytes.TrimSpace(scanner.Bytes()))
		switch {
		case f.shouldAbort():
			return size, nil
		case number > maxSWFLines:
			position.recordErrorf("remove comments and blank lines", "the log has more than %d lines", maxSWFLines)
			return size, nil
		case len(records) == maxPods:
			position.recordErrorf("simulate a part of it", "the log has more than %d jobs", maxPods)
			return size, nil
		case strings.HasPrefix(line, ";"):
			size.readHeader(position, line)
		case line != "":
			records = append(records, readSWFRecord(position, line))
		}
	}
	if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
		yamlValue{fileParser: f, line: number + 1, column: 1}.recordErrorf(
			"write one job on a line", "the line is longer than %d KiB", maxSWFLineBytes>>10)
	} else if err != nil {
		f.reportReadError(err)
	}
	size.processorCount = cmp.Or(size.processorCount, size.nodeCount)
	size.nodeCount = min(cmp.Or(size.nodeCount, size.processorCount), size.processorCount, maxNodes)
	return size, records
}

func (m *swfClusterSize) readHeader(position yamlValue, line string) {
	key, values, _ := strings.Cut(strings.TrimPrefix(line, ";"), ":")
	key = normalizeCase(strings.TrimSpace(key), "MaxNodes", "MaxProcs")
	if key != "MaxNodes" && key != "MaxProcs" {
		return
	}
	value := strings.TrimSpace(values)
	if end := strings.IndexAny(value, " \t"); end >= 0 {
		value = value[:end]
	}
	if value == "" || value == "-1" {
		return
	}
	n, err := strconv.Atoi(value)
	switch {
	case err != nil || n < 1 || n > maxProcessors:
		position.recordErrorf(fmt.Sprintf("write a whole number from 1 to %d", maxProcessors), "%.80q is not a valid %s", value, key)
	case key == "MaxNodes":
		m.nodeCount = n
	default:
		m.processorCount = n
	}
}

func (m swfClusterSize) processorsPerNode() int {
	if m.nodeCount == 0 {
		return 1
	}
	return (m.processorCount + m.nodeCount - 1) / m.nodeCount
}

func (m swfClusterSize) nodeCapacity() corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:  *apiresource.NewQuantity(int64(m.processorsPerNode()), apiresource.DecimalSI),
		corev1.ResourcePods: *apiresource.NewQuantity(int64(max(m.processorsPerNode(), podsPerNode)), apiresource.DecimalSI),
	}
}

func readSWFRecord(position yamlValue, line string) swfRecord {
	r, n := swfRecord{line: position.line}, 0
	for field := range strings.FieldsSeq(line) {
		if n < swfFieldCount {
			number, err := strconv.ParseFloat(field, 64)
			if err != nil || math.IsNaN(number) || math.Abs(number) > 1e15 {
				position.recordErrorf(
					"separate numbers with spaces, write -1 for unknown, and start a comment with ;",
					"field %d, %.40q, is not a number", n+1, field,
				)
			}
			r.fields[n] = number
		}
		n++
	}
	if n != swfFieldCount {
		position.recordErrorf(
			"write -1 for each that is unknown, and one job on a line", "a job has %d fields, but this line has %d",
			swfFieldCount, n,
		)
	}
	return r
}

func (r *swfRecord) processorCount() float64 {
	if requested := r.fields[swfRequestedProcessorsIndex]; requested > 0 {
		return requested
	}
	return r.fields[swfAllocatedProcessorsIndex]
}

func (r *swfRecord) isUsable(size swfClusterSize) bool {
	// Statuses 2 to 4 mark the partial executions of a job that was swapped out. Such a job also
	// has a summary record.
	isPartial := r.fields[swfStatusIndex] >= 2 && r.fields[swfStatusIndex] <= 4
	hasRequiredFields := r.fields[swfSubmitTimeIndex] >= 0 && r.fields[swfRunTimeIndex] > 0 && r.processorCount() > 0
	fitsCluster := size.processorCount == 0 || r.processorCount() <= float64(size.processorCount)
	return !isPartial && hasRequiredFields && fitsCluster
}

func (s *Scenario) addSWFRecord(f *fileParser, r swfRecord, firstSubmitTime float64, perNode int) {
	position := yamlValue{fileParser: f, line: r.line, column: 1}
	submitted := r.fields[swfSubmitTimeIndex] - firstSubmitTime
	pods := int(math.Ceil(r.processorCount() / float64(perNode)))
	s.podCount += pods
	switch {
	case max(submitted, r.fields[swfRunTimeIndex]) > MaxVirtualTime.Seconds():
		position.recordErrorf(
			"simulate a part of the log",
			"the job comes after, or runs for more than, %s, the longest simulation",
			formatDuration(MaxVirtualTime),
		)
		return
	case pods > gangspec.MaxMembers:
		position.recordErrorf(
			"give a lower MaxNodes in the header", "the job needs %d nodes, and a gang has at most %d pods", pods,
			gangspec.MaxMembers,
		)
		return
	case s.podCount > maxPods:
		position.recordErrorf("simulate a part of the log, or give a lower MaxNodes in the header", "this makes more than %d pods", maxPods)
		return
	}
	toDuration := func(n float64) time.Duration {
		return time.Duration(math.Ceil(min(n, MaxVirtualTime.Seconds())*1000)) * time.Millisecond
	}
	user, groups := "nobody", []string(nil)
	if id := r.fields[swfUserIndex]; id >= 0 {
		user = fmt.Sprintf("u%.0f", id)
	}
	if id := r.fields[swfGroupIndex]; id >= 0 {
		groups = []string{fmt.Sprintf("g%.0f", id)}
	}
	j := &job{
		name: fmt.Sprintf("job%.0f", r.fields[swfJobNumberIndex]), namespace: "default", gracePeriod: 30 * time.Second,
		requests: corev1.ResourceList{
			corev1.ResourceCPU: *apiresource.NewMilliQuantity(
				int64(r.processorCount()*1000)/int64(pods), apiresource.DecimalSI,
			),
		},
		annotations: map[string]string{
			wellknown.UserInfoAnnotation: formatUserInfo(user, groups), wellknown.MinMembersAnnotation: strconv.Itoa(pods),
			wellknown.GangParametersAnnotation: fmt.Sprintf("placeholderTimeoutInSeconds=%.0f gangSchedulingStyle=%s",
				MaxVirtualTime.Seconds(), policy.GangStyleWait),
		},
	}
	duration := toDuration(r.fields[swfRunTimeIndex])
	if limit := r.fields[swfTimeLimitIndex]; limit > 0 {
		// A job that exceeded its limit was killed at the limit. The excess run time is its
		// termination delay.
		j.maxRunTime = toDuration(limit)
		duration = min(duration, j.maxRunTime)
	}
	s.arrivals = append(s.arrivals, jobArrival{
		j, generateNumberedName(s.jobNameCounts, j.name), toDuration(submitted),
		slices.Repeat([]time.Duration{duration}, pods),
	})
}
