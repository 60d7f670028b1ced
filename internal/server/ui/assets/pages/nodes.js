import { getJSONOrNull, listAllItems } from "../api.js";
import { renderCard, renderEmptyState, renderPageHeader } from "../components/layout.js";
import { renderNodeLink } from "../components/links.js";
import { createMeterColumns, renderLegend } from "../components/meter.js";
import { renderFreeResourcesCard, renderNodeBadges, renderNodeCard } from "../components/node-detail.js";
import { getNodeUsage, getNodeUtilization, renderNodeMap } from "../components/node-map.js";
import {
  createSearchPredicate,
  paginateItems,
  renderPager,
  renderSearchBox,
  renderTable,
  renderToggleGroup,
} from "../components/table.js";
import { h } from "../dom.js";
import { formatCount, formatPlural, formatResourceName } from "../format.js";
import { listResourceNames, selectColumnResources } from "../resources.js";

export const title = "Nodes";

const PAGE_SIZE = 25;

export async function loadData({ node }) {
  const [nodes, detail] = await Promise.all([
    listAllItems("api/v1/nodes"),
    node && getJSONOrNull(`api/v1/nodes/${encodeURIComponent(node)}`),
  ]);
  const capacities = nodes.map(({ capacity }) => capacity);
  return { nodes, detail, resources: listResourceNames(...capacities), columns: selectColumnResources(...capacities) };
}

export function renderPage({ nodes, detail, resources, columns }, params) {
  if (nodes.length === 0) {
    return [
      renderPageHeader(title),
      h("section.card", renderEmptyState("No nodes", "Pods wait until a node joins the cluster.")),
    ];
  }
  const resource = resources.find((name) => formatResourceName(name) === params.resource) ?? resources[0];
  const matchesSearch = createSearchPredicate(params);
  const matchingNodes = nodes.filter((node) => matchesSearch(node.name));
  if (params.sort === "usage") {
    matchingNodes.sort((a, b) => getNodeUtilization(b, resource) - getNodeUtilization(a, resource));
  }
  const page = paginateItems(matchingNodes, params, PAGE_SIZE);

  return [
    renderPageHeader(
      title,
      matchingNodes.length < nodes.length
        ? `${formatCount(matchingNodes.length)} of ${formatPlural(nodes.length, "node")}`
        : formatPlural(nodes.length, "node"),
      renderToggleGroup("Order", "sort", params.sort ?? "", [
        ["", "By name"],
        ["usage", "Fullest first"],
      ]),
      renderSearchBox(params, "Search nodes"),
    ),
    h(
      "div.with-aside",
      h(
        "div.stack",
        renderCard(
          "Requested",
          renderToggleGroup(
            "Resource",
            "resource",
            formatResourceName(resource),
            resources.map((name) => [formatResourceName(name), formatResourceName(name)]),
          ),
          matchingNodes.length > 0
            ? renderNodeMap(matchingNodes, resource, params.node)
            : renderEmptyState("No node matches", "Change the search."),
        ),
        matchingNodes.length > 0 && [
          h("section.card", renderNodeTable(page.items, columns, params), renderPager(page, params, PAGE_SIZE)),
          renderLegend(["used", "Allocated"], ["foreign", "Other schedulers"]),
        ],
      ),
      h(
        "aside",
        { class: params.node && "sheet" },
        params.node
          ? renderNodeCard(
              params.node,
              nodes.find((node) => node.name === params.node),
              detail,
            )
          : renderFreeResourcesCard(matchingNodes, resource, params),
      ),
    ),
  ];
}

function renderNodeTable(nodes, resources, params) {
  return renderTable(
    [
      {
        title: "Node",
        className: "name",
        renderCell: (node) => [renderNodeLink(node.name, params), renderNodeBadges(node)],
      },
      ...createMeterColumns(resources),
      { title: "Pods", className: "number", renderCell: (node) => formatCount(getNodeUsage(node, "pods")) },
    ],
    nodes,
    (node) => node.name,
  );
}
