package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/input"
)

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan FILE|-",
		Short: "Say what a queue file, a workload or more nodes would do, and change nothing",
		Long: `Run a file through the scheduler's engine, on a copy of the live state.

For a queue file, Helm values or Narwhal's ConfigMaps: which queues appear, drain
or end up over their maximum, which waiting pods start and which running pods are
evicted. For workloads: their queue, and whether and where they start. For Nodes:
what starts once they have joined.

The exit status is 1 if the file cannot be applied.`,
		Example: `  # Before changing the queues
  narwhal plan queues.yaml

  # Would this Job start, and what would make way?
  narwhal plan -n research job.yaml

  # What if we add these?
  narwhal plan new-nodes.yaml

  # Whatever prints manifests
  kubectl kustomize overlays/prod | narwhal plan -`,
		Args:              newArgCountValidator(1, 1, "one file, or - for standard input"),
		ValidArgsFunction: cobra.FixedCompletions([]string{"yaml", "yml", "json"}, cobra.ShellCompDirectiveFilterFileExt),
	}
	limit := cmd.Flags().Int("limit", 20, "the most pods to name in each list")
	o := newOptions(cmd, "namespace of the workloads that name none (default: that of the context)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, text, err := readFile(args[0], cmd.InOrStdin())
		if err != nil {
			return err
		}
		plan, err := o.planFile(cmd.Context(), text, *limit)
		if err != nil {
			return err
		}
		err = o.writeOutput(cmd.OutOrStdout(), plan, func(p *terminal.Page, plan *apiv1.Plan) { renderPlan(p, name, plan) })
		if err != nil || plan.IsValid {
			return err
		}
		return fmt.Errorf("%s cannot be applied", name)
	}
	return cmd
}

// readFile returns the display name and contents of the file at path, or of in if path is "-".
func readFile(path string, in io.Reader) (name string, text []byte, err error) {
	name = "<stdin>"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", nil, err
		}
		defer func() { _ = file.Close() }()
		name, in = path, file
	}
	text, err = io.ReadAll(io.LimitReader(in, apiv1.MaxPlanSize+1))
	if len(text) > apiv1.MaxPlanSize {
		err = fmt.Errorf("%s is larger than the limit of %d MiB for a dry run", name, apiv1.MaxPlanSize>>20)
	}
	return name, text, err
}

// planFile sends the file contents in text to the scheduler for a dry run. It first parses them
// locally, to run the workloads through admission and to remove data that the scheduler does not
// need, such as the contents of Secrets.
func (o *sharedOptions) planFile(ctx context.Context, text []byte, limit int) (*apiv1.Plan, error) {
	file := input.ParseFile(text)
	if len(file.Diagnostics.Errors()) > 0 {
		return render.NewInvalidPlan(time.Now(), file.Diagnostics), nil
	}
	for _, w := range file.Workloads {
		if objectNamespace := w.Object.GetNamespace(); objectNamespace == "" {
			w.Object.SetNamespace(o.podNamespace())
		} else if o.namespace != "" && objectNamespace != o.namespace {
			return nil, fmt.Errorf("%s is in namespace %s, but -n is %s; drop one of them", w, objectNamespace, o.namespace)
		}
	}
	for _, object := range file.OtherObjects {
		if object.GetKind() == "PodGroup" && object.GetNamespace() == "" {
			object.SetNamespace(o.podNamespace())
		}
	}
	scheduler, err := o.newSchedulerClient(ctx)
	if err != nil {
		return nil, err
	}
	notes, err := o.dryRunAdmission(ctx, file)
	if admissionErr, ok := errors.AsType[*admissionError](err); ok {
		rejection := diagnostic.Diagnostic{Severity: diagnostic.SeverityError, Message: admissionErr.Error()}
		return render.NewInvalidPlan(time.Now(), append(file.Diagnostics, rejection)), nil
	}
	if err != nil {
		return nil, err
	}
	rewritten := len(file.Workloads)+len(file.OtherObjects) > 0
	if rewritten {
		if text, err = file.MarshalManifest(); err != nil {
			return nil, err
		}
	}
	plan, err := scheduler.PlanFile(ctx, text, limit)
	if err != nil {
		return nil, err
	}
	if rewritten && plan.IsValid {
		// The scheduler's parse diagnostics refer to the rewritten manifest. Replace them with the
		// local ones, which have the line numbers and names of the user's file.
		parseDiagnostics := input.ParseFile(text).Diagnostics
		isFromParser := func(d diagnostic.Diagnostic) bool { return d.Line > 0 || slices.Contains(parseDiagnostics, d) }
		plan.Diagnostics = slices.Concat(file.Diagnostics, slices.DeleteFunc(plan.Diagnostics, isFromParser))
	}
	plan.Notes = append(notes, plan.Notes...)
	return plan, nil
}
