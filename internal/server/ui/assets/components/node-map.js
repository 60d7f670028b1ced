// The node map, which has one square for each node. Squares of the same colour share one SVG path,
// so the number of DOM elements does not depend on the number of nodes.

import { h, rerenderPage } from "../dom.js";
import { createQuantityFormatter, formatCount, formatPercent, formatResourceName } from "../format.js";
import { setParams } from "../router.js";
import { renderLegend } from "./meter.js";

const LEVEL_LABELS = ["Idle", "Under 25%", "25–50%", "50–75%", "75–95%", "95% or more"];
const TARGET_HEIGHT_PX = 300;

let hoveredIndex = -1;

/** Returns the amount of `resource` that the pods on `node` request, including those of other schedulers. */
export function getNodeUsage(node, resource) {
  return (node.allocated?.[resource] ?? 0) + (node.foreign?.[resource] ?? 0);
}

/** Returns the requested fraction of the node's capacity of `resource`, or -1 if it has no such capacity. */
export function getNodeUtilization(node, resource) {
  return node.capacity?.[resource] > 0 ? getNodeUsage(node, resource) / node.capacity[resource] : -1;
}

/** Returns the index in LEVEL_LABELS for a non-negative `utilization`. */
function getLevelIndex(utilization) {
  if (utilization === 0) return 0;
  return utilization >= 0.95 ? 5 : 1 + Math.floor(utilization * 4);
}

export function renderNodeMap(nodes, resource, selectedName) {
  // The approximate on-screen width in pixels. The SVG is scaled to the actual width.
  const width = Math.min(Math.max(innerWidth - 64, 240), 940);
  const cellSize = Math.min(Math.max(Math.floor(Math.sqrt((width * TARGET_HEIGHT_PX) / nodes.length)), 7), 48);
  const columnCount = Math.floor(width / cellSize);
  const gap = cellSize < 12 ? 1 : cellSize < 24 ? 2 : 4;
  // Returns the SVG path of the square of nodes[i], or "" if i is out of range.
  const buildSquarePath = (i, inset = 0, fillRatio = 1) => {
    const side = cellSize - gap - 2 * inset;
    const left = (i % columnCount) * cellSize + inset;
    const bottom = Math.floor(i / columnCount) * cellSize + inset + side;
    return nodes[i] ? `M${left},${bottom}h${side}v${-Math.ceil(side * fillRatio)}h${-side}z` : "";
  };
  // Squares that are large enough are filled from the bottom in proportion to utilization.
  const usePartialFill = cellSize >= 16;

  const pathsByLevel = LEVEL_LABELS.map(() => []);
  const backgroundPaths = [];
  const noCapacityPaths = [];
  const cordonedPaths = [];
  const unhealthyPaths = [];
  nodes.forEach((node, i) => {
    const utilization = getNodeUtilization(node, resource);
    if (utilization < 0) noCapacityPaths.push(buildSquarePath(i, 0.5));
    else
      pathsByLevel[getLevelIndex(utilization)].push(
        buildSquarePath(i, 0, usePartialFill ? Math.min(utilization, 1) : 1),
      );
    if (usePartialFill && utilization >= 0) backgroundPaths.push(buildSquarePath(i));
    if (node.ailment) unhealthyPaths.push(buildSquarePath(i, 1));
    else if (node.cordoned) cordonedPaths.push(buildSquarePath(i, 1));
  });

  const selectedIndex = nodes.findIndex((node) => node.name === selectedName);
  const getIndexAtPointer = (event) => {
    const bounds = event.currentTarget.getBoundingClientRect();
    const toGridCoordinate = (offset) => Math.floor((offset / bounds.width) * columnCount);
    return toGridCoordinate(event.clientY - bounds.top) * columnCount + toGridCoordinate(event.clientX - bounds.left);
  };
  const setHoveredIndex = (i) => {
    if (i === hoveredIndex) return;
    hoveredIndex = i;
    rerenderPage();
  };
  const selectNode = (i, replace) => nodes[i] && setParams({ node: nodes[i].name }, replace);
  const onkeydown = (event) => {
    const step = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columnCount,
      ArrowDown: columnCount,
      Home: -selectedIndex,
      End: nodes.length - 1 - selectedIndex,
    }[event.key];
    if (event.key === "Escape") setParams({ node: null });
    if (step === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    hoveredIndex = -1;
    selectNode(selectedIndex < 0 && event.key !== "End" ? 0 : selectedIndex + step, selectedIndex >= 0);
  };
  const describedNode = nodes[hoveredIndex] ?? nodes[selectedIndex];
  const viewBox = `0 0 ${columnCount * cellSize} ${Math.ceil(nodes.length / columnCount) * cellSize}`;

  return [
    h(
      "div.map",
      {
        tabindex: 0,
        role: "application",
        "aria-label": "Node map. The arrow keys choose a node.",
        onkeydown,
        onclick: (event) => selectNode(getIndexAtPointer(event)),
        onpointermove: (event) => setHoveredIndex(getIndexAtPointer(event)),
        onpointerleave: () => setHoveredIndex(-1),
      },
      h(
        "svg",
        { viewBox },
        h("path.level-0", { d: backgroundPaths.join("") }),
        pathsByLevel.map((paths, level) => h("path", { class: `level-${level}`, d: paths.join("") })),
        h("path.absent", { d: noCapacityPaths.join("") }),
        h("path.ailing", { d: unhealthyPaths.join("") }),
        h("path.cordoned", { d: cordonedPaths.join("") }),
      ),
      h(
        "svg.cursors",
        { viewBox },
        h("path.pointed", { d: buildSquarePath(hoveredIndex, -1) }),
        h("path.chosen", { d: buildSquarePath(selectedIndex, -1) }),
      ),
    ),
    renderLegend(
      ...LEVEL_LABELS.map((name, level) => [`level-${level}`, `${name} (${formatCount(pathsByLevel[level].length)})`]),
      noCapacityPaths.length > 0 && ["absent", `Has none (${formatCount(noCapacityPaths.length)})`],
      unhealthyPaths.length > 0 && ["ailing", `Not ready (${formatCount(unhealthyPaths.length)})`],
      cordonedPaths.length > 0 && ["cordoned", `Cordoned (${formatCount(cordonedPaths.length)})`],
    ),
    h(
      "p.readout",
      { role: "status" },
      describedNode
        ? renderNodeSummary(describedNode, resource)
        : h("span.muted", "Choose a node with the pointer or the arrow keys."),
    ),
  ];
}

function renderNodeSummary(node, resource) {
  const utilization = getNodeUtilization(node, resource);
  const used = getNodeUsage(node, resource);
  const formatAmount = createQuantityFormatter(resource, used, node.capacity?.[resource]);
  const name = formatResourceName(resource);
  const usageText =
    utilization < 0
      ? ` has no ${name}`
      : ` ${name} ${formatAmount(used)} / ${formatAmount(node.capacity[resource])} (${formatPercent(utilization)})`;
  return [h("strong", node.name), node.ailment && ` (${node.ailment})`, usageText];
}
