import { getJSON, getJSONOrNull } from "../api.js";
import { renderApplicationTable } from "../components/application-table.js";
import { renderCard, renderDescriptionList, renderEmptyState, renderPageHeader } from "../components/layout.js";
import { renderApplicationListLink, renderQueueLink } from "../components/links.js";
import { renderMeters } from "../components/meter.js";
import { renderCauseTable } from "../components/pending.js";
import { renderQueueBadges, renderQueueLegend, renderRunningApplications } from "../components/queue-table.js";
import { getPaginationParams, renderPager } from "../components/table.js";
import { renderTimelineCard } from "../components/timeline.js";
import { h } from "../dom.js";
import { formatCount } from "../format.js";
import { formatResourceList, listExtendedResources, listResourceNames } from "../resources.js";

export const title = "Queues";

export async function loadData(params) {
  const [queues, apps, timeline] = await Promise.all([
    getJSONOrNull("api/v1/queues", { queue: params.id, limit: 1 }),
    getJSON("api/v1/applications", { queue: params.id, state: "Active", ...getPaginationParams(params) }),
    getJSONOrNull("api/v1/timeline", { queue: params.id }),
  ]);
  return { queue: queues?.items[0], apps, timeline };
}

export function renderPage({ queue, apps, timeline }, params) {
  if (!queue) {
    return renderEmptyState(
      "No such queue",
      `${params.id} is not in the tree. A dynamic or draining queue goes when its last application ends.`,
    );
  }
  return [
    renderPageHeader(
      queue.path,
      renderQueueBadges(queue),
      renderApplicationListLink({ queue: queue.path, state: "Ended" }, "Ended applications"),
    ),
    h(
      "section.card",
      renderDescriptionList(
        ["Parent", renderQueueLink(queue.parent)],
        ["Running applications", renderRunningApplications(queue)],
        ["Placed pods", formatCount(queue.pods.placed)],
        ["Asked for by waiting pods", formatResourceList(queue.pending)],
        ["Held by leaving pods", formatResourceList(queue.leaving)],
        ...Object.entries(queue.properties ?? {}),
      ),
    ),
    h(
      "div.columns",
      renderCard("Usage", renderQueueLegend(), renderMeters(listQueueResources(queue), queue)),
      renderCard("Why pods wait", null, renderCauseTable(queue.waiting, queue.path)),
    ),
    timeline && renderTimelineCard(timeline),
    renderCard(
      "Applications",
      null,
      apps.total > 0
        ? renderApplicationTable(apps.items)
        : renderEmptyState("No applications", "Nothing runs or waits in this queue."),
      renderPager(apps, params),
    ),
  ];
}

/** Returns the names of the resources that get a meter on the queue's page. */
function listQueueResources({ parent, allocated, pending, guaranteed, max, above: ancestorLimits = {} }) {
  return [
    ...new Set([
      ...listResourceNames(allocated, pending, guaranteed, parent && max),
      ...Object.keys(ancestorLimits),
      ...listExtendedResources(max),
    ]),
  ];
}
