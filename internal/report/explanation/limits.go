package explanation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/report/recommendation"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
)

// ErrDryRunInProgress is returned by Sources.RecommendEdits until its dry run has finished.
var ErrDryRunInProgress = errors.New("a dry run is checking the advice")

// listOtherExceededLimits returns the limits that block the pod, other than ex.reason.Limit.
func (ex *explainer) listOtherExceededLimits() []*model.Reason {
	if ex.status == nil {
		return nil
	}
	return slices.DeleteFunc(recommendation.ListExceededLimits(ex.status), func(r *model.Reason) bool {
		return r.Limit.WithoutUsageAmounts() == ex.reason.Limit.WithoutUsageAmounts()
	})
}

// addLimitRemedies adds to result the remedies for a pod that a limit blocks.
func (ex *explainer) addLimitRemedies(result *apiv1.Why) {
	limits, nodeRemedy := append([]*model.Reason{ex.reason}, ex.listOtherExceededLimits()...), ""
	if s := ex.status; s != nil && s.NodeFailureReason != nil {
		result.OtherReasons = append(result.OtherReasons, *render.NewReason(s.NodeFailureReason, time.Time{}))
		nodeRemedy = " Then it needs a node. " + ex.describeNodeRemedies(s.NodeFailureReason)
	}
	unsatisfiable := slices.DeleteFunc(slices.Clone(limits), func(r *model.Reason) bool { return !r.NeverFits })
	if len(unsatisfiable) == 0 {
		result.Remedies = []string{describeWaitRemedy(limits) + nodeRemedy}
	}
	if ex.status != nil && ex.recommendEdits != nil {
		result.Remedies = append(result.Remedies, ex.describeRecommendation(result, nodeRemedy))
	}
	if len(unsatisfiable) > 0 {
		result.Remedies = append(result.Remedies, "Request less: "+formatList(unsatisfiable, func(r *model.Reason) string {
			return fmt.Sprintf("%s never gets more than %s %s",
				r.Limit.FormatSubject(r.Cause), r.Limit.Resource.FormatAmount(r.Limit.Max), r.Limit.Resource.KubernetesName())
		})+".")
	}
}

func (ex *explainer) describeNodeRemedies(reason *model.Reason) string {
	if reason.Nodes == nil {
		return defaultRemedyByCause[reason.Cause]
	}
	nodeExplainer := *ex
	nodeExplainer.reason = reason
	_, remedies := nodeExplainer.analyzeFeasibleNodes()
	if len(remedies) > 1 {
		remedies[1] = "Or " + strings.ToLower(remedies[1][:1]) + remedies[1][1:]
	}
	return strings.Join(remedies, " ")
}

func describeWaitRemedy(limits []*model.Reason) string {
	computeExcess := func(l *model.LimitReason) int64 { return recommendation.ComputeRequiredMax(l) - l.Max }
	switch l := limits[0].Limit; {
	case len(limits) > 1:
	case l.Resource == "":
		return fmt.Sprintf("Wait for %d of the applications that run or come first to end.", computeExcess(l))
	default:
		return fmt.Sprintf("Wait for pods under that limit to release %s %s, and for pods ahead in line not to take it.",
			l.Resource.FormatAmount(computeExcess(l)), l.Resource.KubernetesName())
	}
	return "Wait for " + formatList(limits, func(r *model.Reason) string {
		if r.Limit.Resource == "" {
			return fmt.Sprintf("%s to end %d of its applications", r.Limit.FormatSubject(r.Cause), computeExcess(r.Limit))
		}
		return fmt.Sprintf(
			"%s to release %s %s", r.Limit.FormatSubject(r.Cause), r.Limit.Resource.FormatAmount(computeExcess(r.Limit)),
			r.Limit.Resource.KubernetesName(),
		)
	}) + ", and for pods ahead in line not to take the room."
}

// describeRecommendation returns the remedy that describes the recommended queue file edits, and
// sets result.Recommendation. If no recommendation is available yet, it returns a generic remedy.
func (ex *explainer) describeRecommendation(result *apiv1.Why, nodeRemedy string) string {
	recommended, err := ex.recommendEdits(recommendation.Request{View: ex.view, App: ex.app, Pod: ex.pod, Status: ex.status})
	if errors.Is(err, ErrDryRunInProgress) {
		return "Raise the limits. A dry run is finding out which entries to change, and how far: ask again in a moment."
	}
	if err != nil {
		return fmt.Sprintf("Raise the limits, and try the file with narwhal plan. Narwhal could not work out how: %v.", err)
	}
	result.Recommendation = &apiv1.Advice{Edits: recommended.Edits, StartsPod: recommended.PendingStatus == nil}
	var sentences []string
	edits := recommended.Edits
	if added := edits[0]; added.Key == "queues" {
		sentences, edits = []string{fmt.Sprintf("Add %s to the queues of %s.", added.NewValue, added.Queue), added.Note}, edits[1:]
	}
	if len(edits) > 0 {
		sentences = append(sentences, "Raise "+formatList(edits, formatEdit)+".")
	}
	if recommended.IncludesOtherPods {
		sentences = append(sentences, "That leaves room for the pods ahead in line, which would take a smaller rise.")
	}
	switch status := recommended.PendingStatus; {
	case status == nil && recommended.EvictionCount > 0:
		sentences = append(sentences, fmt.Sprintf("Pods would be evicted (%d).", recommended.EvictionCount))
	case status == nil:
	case nodeRemedy != "":
		sentences = append(sentences, nodeRemedy[1:])
	case status.NodeFailureReason != nil:
		sentences = append(
			sentences,
			"Then it needs a node, since other pods would take those that are free. "+status.NodeFailureReason.String(),
		)
	default:
		sentences = append(
			sentences,
			"That alone would not start it at once: it would wait for its turn, or for nodes with room for its gang.",
		)
	}
	return strings.Join(sentences, " ")
}

func formatEdit(e apiv1.Edit) string {
	subject := "queue " + e.Queue
	switch {
	case e.User == policy.Wildcard:
		subject = `each user (the entry for "*") in the limits of ` + subject
	case e.User != "":
		subject = fmt.Sprintf("user %s in the limits of %s", e.User, subject)
	case e.Group != "":
		subject = fmt.Sprintf("group %s in the limits of %s", e.Group, subject)
	}
	return fmt.Sprintf("%s for %s from %s to %s", e.Key, subject, e.OldValue, e.NewValue)
}

// formatList formats items, which must not be empty, as "a, b and c".
func formatList[T any](items []T, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	if last := len(texts) - 1; last > 0 {
		return strings.Join(texts[:last], ", ") + " and " + texts[last]
	}
	return texts[0]
}
