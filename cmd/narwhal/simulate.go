package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/scenario"
)

func newSimulateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "simulate SCENARIO...",
		Short: "Play a workload against queue configurations, without a cluster",
		Long: `Run the scheduler over made-up nodes and jobs in virtual time, and report waiting
times, utilisation and evictions per queue. The same input gives the same result.

A scenario is one or more YAML files, or - for standard input:

  nodes:
    - {count: 20, capacity: {cpu: 32, memory: 128Gi}}
  jobs:
    - name: etl
      queue: root.analytics
      every: 10m
      until: 24h
      pods: 50
      requests: {cpu: 4, memory: 8Gi}
      duration: 5m..40m

Nodes also take name, labels and taints. Jobs also take at, count, gang, namespace,
user, groups, priority, nodeSelector, tolerations, gracePeriod, maxRunTime and
restartable.

A file may also be what narwhal export writes, or a job log in the Standard
Workload Format, plain or gzipped.`,
		Example: `  # How would this day go?
  narwhal simulate -c queues.yaml day.yaml

  # Compare two configurations, with charts
  narwhal simulate -c today.yaml -c proposed.yaml --html report.html nodes.yaml jobs.yaml

  # Replay a supercomputer's log, and keep each job's start
  narwhal simulate --csv starts.csv log.swf.gz

  # With what a cluster has stored
  kubectl -n yunikorn get configmaps -o yaml | narwhal simulate -c - -o json day.yaml`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("simulate takes a file with nodes and jobs; see 'narwhal simulate --help'")
			}
			return nil
		},
	}
	flags := cmd.Flags()
	configs := flags.StringArrayP("config", "c", nil,
		"`file` with queues, ConfigMap manifests or Helm values; give two to compare them "+
			"(default: the scenario's own, else a queue for each namespace)")
	output := flags.StringP("output", "o", "text", "output format: text or json")
	html := flags.String("html", "", "also write a page with charts to this `file`")
	csv := flags.String("csv", "", "also write each application's start, expected start and finish to this `file`")
	until := flags.Duration("until", 0, "stop at this virtual time (default: once nothing more can happen)")
	seed := flags.Uint64("seed", 1, "decides what ranges such as 5m..40m give")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		write, isKnownFormat := map[string]func(*scenario.Report, io.Writer) error{
			"text": (*scenario.Report).WriteTable,
			"json": (*scenario.Report).WriteJSON,
		}[*output]
		inputs := slices.Concat(*configs, args)
		switch stdin := slices.Index(inputs, "-"); {
		case !isKnownFormat:
			return fmt.Errorf("unknown output format %q; use text or json, and --html FILE for charts", *output)
		case len(*configs) > 2:
			return fmt.Errorf("simulate compares at most two configurations, but got %d", len(*configs))
		case *until < 0 || *until > scenario.MaxVirtualTime:
			return fmt.Errorf("--until must be between 0 and %.0fh", scenario.MaxVirtualTime.Hours())
		case slices.Contains(inputs[stdin+1:], "-"):
			return errors.New("only one file can be -, standard input")
		case slices.ContainsFunc(inputs, func(input string) bool { return isSameFile(input, *html) }):
			return fmt.Errorf("--html would overwrite %q, which is an input", *html)
		case slices.ContainsFunc(inputs, func(input string) bool { return isSameFile(input, *csv) }):
			return fmt.Errorf("--csv would overwrite %q, which is an input", *csv)
		case *csv != "" && (filepath.Clean(*csv) == filepath.Clean(*html) || isSameFile(*csv, *html)):
			return fmt.Errorf("--csv and --html both name %q; give each a file of its own", *csv)
		}
		loadedScenario, setups, err := readSimulation(cmd, *seed, args, *configs)
		if err != nil {
			return err
		}
		report, err := loadedScenario.SimulateSetups(cmd.Context(), scenario.Options{
			EndTime:            *until,
			EstimateStartTimes: *csv != "",
			OnProgress:         newProgressReporter(cmd.ErrOrStderr()),
		}, setups...)
		if err != nil {
			return err
		}
		return errors.Join(write(report, cmd.OutOrStdout()),
			writeReportFile(*html, report.WriteHTML), writeReportFile(*csv, report.WriteCSV))
	}
	return cmd
}

// readSimulation loads a scenario from files and returns one Setup for each path in configs. It
// uses the configuration embedded in the scenario if configs is empty, and for a path in configs
// that is the scenario file with that configuration.
func readSimulation(cmd *cobra.Command, seed uint64, files, configs []string) (*scenario.Scenario, []scenario.Setup, error) {
	loadedScenario, embeddedSetup, embeddedSetupFile := scenario.NewScenario(seed), scenario.DefaultSetup(), ""
	for _, path := range files {
		parseScenario := func(_ string, text []byte) diagnostic.List { return loadedScenario.ReadInput(text) }
		if err := loadSimulationFile(cmd, path, parseScenario); err != nil {
			return nil, nil, err
		}
		if setup, hasSetup := loadedScenario.EmbeddedSetup(path); hasSetup && embeddedSetupFile == "" {
			embeddedSetup, embeddedSetupFile = setup, path
		}
	}
	if len(configs) == 0 {
		return loadedScenario, []scenario.Setup{embeddedSetup}, nil
	}
	setups := slices.Repeat([]scenario.Setup{embeddedSetup}, len(configs))
	for i, path := range configs {
		if isSameFile(path, embeddedSetupFile) {
			continue
		}
		err := loadSimulationFile(cmd, path, func(name string, text []byte) (diagnostics diagnostic.List) {
			setups[i], diagnostics = scenario.ReadSetup(name, text)
			return diagnostics
		})
		if err != nil {
			return nil, nil, err
		}
	}
	return loadedScenario, setups, nil
}

// writeReportFile saves the output of write to path. It does nothing if path is empty.
func writeReportFile(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var text bytes.Buffer
	if err := write(&text); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o666)
}

func isSameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// loadSimulationFile reads path, or stdin for "-", passes the content to parse and prints the
// diagnostics to stderr. If the command's context is cancelled, it returns without waiting for the
// read or for parse.
func loadSimulationFile(cmd *cobra.Command, path string, parse func(name string, text []byte) diagnostic.List) error {
	report, done := config.Report{FileName: path}, make(chan error, 1)
	go func() {
		in := cmd.InOrStdin()
		if path == "-" {
			report.FileName = "<stdin>"
		} else {
			file, err := os.Open(path)
			if err != nil {
				done <- err
				return
			}
			defer func() { _ = file.Close() }()
			in = file
		}
		text, err := io.ReadAll(io.LimitReader(in, config.MaxFileSize+1))
		if err == nil {
			report.Diagnostics = parse(report.FileName, text)
		}
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return context.Cause(cmd.Context())
	case err := <-done:
		if err != nil {
			return err
		}
	}
	report.ErrorCount, report.WarningCount = len(report.Diagnostics.Errors()), len(report.Diagnostics.Warnings())
	if err := report.WriteText(cmd.ErrOrStderr()); err != nil || report.ErrorCount == 0 {
		return err
	}
	return report.Err()
}

// newProgressReporter returns a callback that writes progress to out at most every two seconds. A
// shorter simulation prints nothing.
func newProgressReporter(out io.Writer) func(scenario.Progress) {
	last := time.Now()
	return func(p scenario.Progress) {
		if time.Since(last) >= 2*time.Second {
			last = time.Now()
			_, _ = fmt.Fprintln(out, p)
		}
	}
}
