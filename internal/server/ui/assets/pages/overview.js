import { getJSON, listAllItems } from "../api.js";
import { renderChart } from "../components/chart.js";
import { renderCard, renderEmptyState, renderPageHeader } from "../components/layout.js";
import { renderQueueLink } from "../components/links.js";
import { renderLegend, renderMeters } from "../components/meter.js";
import { renderCauseTable } from "../components/pending.js";
import { renderQueueBadges, renderQueueLegend, renderQueueTable } from "../components/queue-table.js";
import { h } from "../dom.js";
import { formatAge, formatCount, getCurrentTime } from "../format.js";
import { listExtendedResources, listResourceNames } from "../resources.js";
import { buildHref } from "../router.js";

export const title = "Overview";

const MAX_BUSIEST_QUEUES = 6;

export async function loadData() {
  const [cluster, queues, apps, pods] = await Promise.all([
    getJSON("api/v1/overview"),
    listAllItems("api/v1/queues"),
    getJSON("ws/v1/history/apps"),
    getJSON("ws/v1/history/containers"),
  ]);
  return { cluster, queues, apps, pods };
}

export function renderPage({ cluster, queues, apps, pods }) {
  const runningCount = cluster.applications.Running ?? 0;
  return [
    renderPageHeader(title, `${cluster.cluster} · Narwhal ${cluster.version}`),
    renderTiles(cluster, runningCount, queues),
    h(
      "div.columns",
      renderCapacityCard(cluster, queues[0]),
      renderCard("Why pods wait", null, renderCauseTable(cluster.waiting)),
    ),
    h(
      "div.columns",
      renderChart("Placed pods", buildSeries(pods, "totalContainers", cluster.pods.placed)),
      renderChart("Running applications", buildSeries(apps, "totalApplications", runningCount)),
    ),
    renderBusiestQueues(queues),
  ];
}

/**
 * Converts history `samples` to chart points and appends `currentValue`. The appended point is the
 * latest one even if the browser's clock is behind the scheduler's.
 */
function buildSeries(samples, field, currentValue) {
  const points = samples.map((sample) => ({ time: Math.floor(sample.timestamp / 1e6), value: Number(sample[field]) }));
  return [...points, { time: Math.max(getCurrentTime(), (points.at(-1)?.time ?? 0) + 1), value: currentValue }];
}

function renderTiles(
  { pods, waiting, nodes, cordoned, ailing: unhealthyCount, unsuccessful, applications: states },
  runningCount,
  queues,
) {
  const renderTile = (label, value, note, url, tone) =>
    h(
      "a.card.tile",
      { href: url },
      h("span", label),
      h("strong", { class: tone }, formatCount(value)),
      h("small", note),
    );
  const failedOrRejectedCount = (states.Failed ?? 0) + (states.Rejected ?? 0);
  const oldest = waiting?.reduce((a, b) => (Date.parse(b.since) < Date.parse(a.since) ? b : a));
  const leafQueues = queues.filter((queue) => queue.leaf);
  const activeLeafCount = leafQueues.filter((queue) => queue.pods.placed).length;
  return h(
    "div.tiles",
    renderTile(
      "Placed pods",
      pods.placed,
      `in ${formatCount(activeLeafCount)} of ${formatCount(leafQueues.length)} leaf queues`,
      buildHref("queues"),
    ),
    renderTile(
      "Waiting pods",
      pods.waiting,
      oldest ? `longest for ${formatAge(oldest.since)}` : "none",
      buildHref("applications", { state: "Waiting" }),
      oldest && "warn",
    ),
    renderTile(
      "Running applications",
      runningCount,
      `${formatCount((states.New ?? 0) + (states.Accepted ?? 0))} not yet running`,
      buildHref("applications"),
    ),
    renderTile(
      "Failed or rejected",
      failedOrRejectedCount + unsuccessful,
      `of ${formatCount(failedOrRejectedCount + (states.Completed ?? 0))} that ended lately`,
      buildHref("applications", { state: "Ended" }),
    ),
    renderTile(
      "Nodes",
      nodes,
      `${formatCount(cordoned)} cordoned, ${formatCount(unhealthyCount)} not ready`,
      buildHref("nodes"),
    ),
  );
}

function renderCapacityCard(cluster, root) {
  if (cluster.nodes === 0) {
    return renderCard("Capacity", null, renderEmptyState("No nodes", "Pods wait until a node joins the cluster."));
  }
  return renderCard(
    "Capacity",
    renderLegend(
      ["used", "Allocated"],
      cluster.foreign && ["foreign", "Other schedulers"],
      cluster.unusable && ["unusable", "Cordoned or not ready"],
      ["wanted", "Waiting"],
    ),
    renderMeters(
      [
        ...new Set([
          ...listResourceNames(cluster.allocated, cluster.foreign, cluster.pending),
          ...listExtendedResources(cluster.capacity),
        ]),
      ],
      cluster,
    ),
    ...Object.entries(root.stranded ?? {}).map(([name, amount]) =>
      h("p", `Stranded: ${formatCount(amount)} ${name}, free but of no use to recent requests.`),
    ),
  );
}

function renderBusiestQueues(queues) {
  const activeQueues = queues
    .filter((queue) => queue.leaf && queue.pods.placed + queue.pods.waiting > 0)
    .sort((a, b) => b.pods.waiting - a.pods.waiting || b.pods.placed - a.pods.placed);
  return (
    activeQueues.length > 0 &&
    renderCard(
      "Busiest queues",
      renderQueueLegend(),
      renderQueueTable(activeQueues.slice(0, MAX_BUSIEST_QUEUES), queues[0], (queue) => [
        renderQueueLink(queue.path),
        renderQueueBadges(queue),
      ]),
    )
  );
}
