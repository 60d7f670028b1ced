// The card beside the node map. It shows the selected node, or the free resources of all nodes if
// none is selected.

import { h } from "../dom.js";
import { formatCount, formatFreeQuantity, formatPlural, formatResourceName } from "../format.js";
import { formatResourceList, listResourceNames } from "../resources.js";
import { setParams } from "../router.js";
import { renderPodBadges } from "./explanation.js";
import { renderBadge, renderCard, renderDescriptionList, renderEmptyState } from "./layout.js";
import { renderApplicationLink, renderNodeLink, renderPodLink } from "./links.js";
import { renderMeters } from "./meter.js";
import { getNodeUsage } from "./node-map.js";

export function renderNodeBadges(node) {
  return [
    node.ailment && renderBadge(node.ailment, "bad"),
    node.cordoned && renderBadge("cordoned", "warn"),
    node.heldFor && renderBadge("room held", "info"),
  ];
}

/**
 * Renders the card of the node `name`. `node` is its item in the node list, or undefined if it does
 * not exist. `detail` is ignored until it has been loaded for this node.
 */
export function renderNodeCard(name, node, detail) {
  const closeButton = h("button.quiet", { onclick: () => setParams({ node: null }) }, "Close");
  if (!node) return renderCard(name, closeButton, renderEmptyState("No such node", "It may have left the cluster."));
  return renderCard(
    name,
    closeButton,
    renderNodeBadges(node),
    renderMeters(listResourceNames(node.capacity), node),
    renderDescriptionList(
      ["Room is held for", node.heldFor?.map((id) => h("div", renderApplicationLink(id)))],
      ["Taints", detail?.node.name === name && detail.taints?.map((taint) => h("div", h("code", taint)))],
    ),
    detail?.node.name === name && [
      renderPodList(detail.pods),
      detail.labels &&
        h(
          "details",
          h("summary", "Labels"),
          h(
            "ul.plain",
            Object.entries(detail.labels).map(([key, value]) => h("li", h("code", `${key}=${value}`))),
          ),
        ),
    ],
  );
}

function renderPodList({ items, total }) {
  return [
    h(
      "h3",
      total > items.length
        ? `First ${formatCount(items.length)} of ${formatPlural(total, "pod")}`
        : formatPlural(total, "pod"),
    ),
    h(
      "ul.plain.pods",
      items.map((pod) =>
        h(
          "li",
          { key: pod.uid },
          renderPodLink(pod),
          pod.state !== "Placed" && renderPodBadges(pod),
          h("small", [pod.namespace, formatResourceList(pod.request)].filter(Boolean).join(" · ")),
        ),
      ),
    ),
  ];
}

/**
 * Renders the total free amount of `resource`, and the nodes with the most. The total alone would
 * hide fragmentation.
 */
export function renderFreeResourcesCard(nodes, resource, params) {
  const getFreeAmount = (node) => Math.max((node.capacity?.[resource] ?? 0) - getNodeUsage(node, resource), 0);
  const formatTotalFree = (subset) =>
    formatFreeQuantity(
      resource,
      subset.reduce((sum, node) => sum + getFreeAmount(node), 0),
    );
  const { schedulable = [], unschedulable } = Object.groupBy(
    nodes.filter((node) => getFreeAmount(node) > 0),
    (node) => (node.cordoned || node.ailment ? "unschedulable" : "schedulable"),
  );
  schedulable.sort((a, b) => getFreeAmount(b) - getFreeAmount(a));
  return renderCard(
    `Free ${formatResourceName(resource)}`,
    null,
    renderDescriptionList(
      ["In all", formatTotalFree(schedulable)],
      ["Nodes with some", formatCount(schedulable.length)],
    ),
    schedulable.length > 0 && h("h3", "Most on one node"),
    h(
      "ul.plain.ranking",
      schedulable
        .slice(0, 5)
        .map((node) =>
          h(
            "li",
            { key: node.name },
            renderNodeLink(node.name, params),
            h("span.number", formatFreeQuantity(resource, getFreeAmount(node))),
          ),
        ),
    ),
    unschedulable &&
      h(
        "p",
        h(
          "small",
          `Left out: ${formatTotalFree(unschedulable)} on ${formatPlural(unschedulable.length, "node")}, cordoned or not ready.`,
        ),
      ),
  );
}
