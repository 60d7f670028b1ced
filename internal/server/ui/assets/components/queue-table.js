// The table of queues, with their usage relative to guarantee and maximum.

import { h } from "../dom.js";
import { formatCount } from "../format.js";
import { selectColumnResources } from "../resources.js";
import { renderBadge } from "./layout.js";
import { createMeterColumns, renderLegend } from "./meter.js";
import { pendingColumn } from "./pending.js";
import { renderTable } from "./table.js";

/**
 * Renders a table of `queues`. Resource columns are chosen first from what is allocated or pending
 * under `root`, then from the queues' quotas, then from the cluster's capacity.
 */
export function renderQueueTable(queues, root, renderNameCell) {
  return renderTable(
    [
      { title: "Queue", renderCell: renderNameCell },
      ...createMeterColumns(
        selectColumnResources(
          root.allocated,
          root.pending,
          ...queues.flatMap((queue) => [queue.guaranteed, queue.parent && queue.max]),
          root.max,
        ),
      ),
      { title: "Apps", className: "number", renderCell: renderRunningApplications },
      { title: "Pods", className: "number", renderCell: (queue) => formatCount(queue.pods.placed) },
      pendingColumn,
    ],
    queues,
    (queue) => queue.path,
  );
}

/** Renders the number of running applications, and the maxapplications limit if there is one. */
export function renderRunningApplications({ runningApplications: running, maxApplications: max }) {
  return [
    h("span", { class: running >= max && "warn" }, formatCount(running)),
    max && h("span.muted", ` / ${formatCount(max)}`),
  ];
}

export function renderQueueBadges(queue) {
  const exceedsMax = Object.entries(queue.max ?? {}).some(([resource, max]) => queue.allocated?.[resource] > max);
  return [
    queue.draining && renderBadge("draining", "warn"),
    exceedsMax && renderBadge("over maximum", "bad"),
    queue.dynamic && renderBadge("dynamic"),
  ];
}

export function renderQueueLegend() {
  return renderLegend(
    ["used", "Allocated"],
    ["mark", "Guarantee"],
    ["borrowed", "Above guarantee"],
    ["wanted", "Waiting"],
  );
}
