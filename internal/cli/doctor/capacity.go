package doctor

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
)

// checkGuarantees warns if the queues' guaranteed resources exceed the nodes' capacity.
func (c *checker) checkGuarantees(ctx context.Context) {
	if c.config == nil || c.config.Queues == nil || !c.config.Queues.HasGuarantees() {
		return
	}
	rec := c.newRecorder("config", "guarantees")
	nodes, err := c.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		rec.reportSkipped("%v", err)
		return
	}
	var views []*model.NodeView
	for i := range nodes.Items {
		views = append(views, &model.NodeView{Node: ingest.TranslateNode(&nodes.Items[i])})
	}
	diagnostics := c.config.Queues.CheckOvercommitOnNodes(views)
	for _, d := range diagnostics {
		rec.reportWarning(d.SuggestedFix, "%s", d.Message)
	}
	if len(nodes.Items) == 0 {
		rec.reportSkipped("the cluster has no nodes")
	} else if len(diagnostics) == 0 {
		rec.reportOK("the nodes can meet them all at once")
	}
}
