import { getJSON } from "../api.js";
import { renderBadge, renderEmptyState, renderPageHeader } from "../components/layout.js";
import { renderApplicationListLink, renderQueueLink } from "../components/links.js";
import { createMeterColumns } from "../components/meter.js";
import { renderRunningApplications } from "../components/queue-table.js";
import {
  getPaginationParams,
  renderPager,
  renderSearchBox,
  renderTable,
  renderToggleGroup,
} from "../components/table.js";
import { h } from "../dom.js";
import { formatCount, formatPlural } from "../format.js";
import { listResourceNames, selectColumnResources } from "../resources.js";

export const title = "Users and groups";

export async function loadData(params) {
  const kind = params.show === "groups" ? "group" : "user";
  return { kind, page: await getJSON(`api/v1/${kind}s`, { search: params.search, ...getPaginationParams(params) }) };
}

export function renderPage({ kind, page }, params) {
  return [
    renderPageHeader(
      title,
      formatPlural(page.total, kind),
      renderToggleGroup("Show", "show", params.show ?? "", [
        ["", "Users"],
        ["groups", "Groups"],
      ]),
      renderSearchBox(params, "Search by name"),
    ),
    h(
      "section.card",
      page.total > 0 ? renderAccountTable(kind, page.items.flatMap(buildAccountRows)) : renderNoAccounts(kind, params),
      renderPager(page, params),
    ),
  ];
}

function renderNoAccounts(kind, params) {
  if (params.search) return renderEmptyState(`No ${kind} matches`, "Change the search.");
  return renderEmptyState(
    `No ${kind}s`,
    kind === "user"
      ? "A user appears here while they have pods, or if a limit names them."
      : "A group appears here if a limit names it.",
  );
}

/**
 * Returns the rows of a user or group: one for each queue in which it has a limit, and one for its
 * total. The total is omitted if it has no limit and another row has the same pod count.
 */
function buildAccountRows({ name, queues: [total, ...descendants] }) {
  const hasLimit = (usage) => usage.max || usage.maxApplications;
  const limitedUsages = descendants.filter(hasLimit);
  const isTotalRedundant =
    !hasLimit(total) && limitedUsages.some((usage) => usage.allocated?.pods === total.allocated?.pods);
  return (isTotalRedundant ? limitedUsages : [total, ...limitedUsages]).map((usage, i) => ({
    ...usage,
    name,
    isFirstRow: i === 0,
  }));
}

function renderAccountTable(kind, usages) {
  const resources = new Set([
    ...selectColumnResources(...usages.map((usage) => usage.allocated)),
    ...listResourceNames(...usages.map((usage) => usage.max)),
  ]);
  return renderTable(
    [
      {
        title: kind === "user" ? "User" : "Group",
        className: "name",
        renderCell: ({ name, isFirstRow }) =>
          isFirstRow && renderApplicationListLink({ [kind]: name }, name === "*" ? "* (all others)" : name),
      },
      {
        title: "In queue",
        renderCell: (usage) => [
          renderQueueLink(usage.queue),
          renderLimitBadge(usage),
          renderBlockedPodsLink(kind, usage),
        ],
      },
      ...createMeterColumns([...resources]),
      { title: "Apps", className: "number", renderCell: renderRunningApplications },
      !resources.has("pods") && {
        title: "Pods",
        className: "number",
        renderCell: (usage) => formatCount(usage.allocated?.pods ?? 0),
      },
    ],
    usages,
    ({ name, queue }) => `${name} ${queue}`,
  );
}

function renderBlockedPodsLink(kind, { name, queue, waiting: pendingCount }) {
  const cause = kind === "user" ? "UserLimit" : "GroupLimit";
  return (
    pendingCount > 0 &&
    h(
      "small",
      renderApplicationListLink(
        { [kind]: name, queue, cause },
        renderBadge(`${formatPlural(pendingCount, "pod")} waiting on this limit`, "warn"),
      ),
    )
  );
}

function renderLimitBadge({ allocated, max = {}, runningApplications: running, maxApplications }) {
  const usageLimitPairs = [
    [running, maxApplications],
    ...Object.keys(max).map((resource) => [allocated?.[resource], max[resource]]),
  ];
  if (usageLimitPairs.some(([used, limit]) => used > limit)) return renderBadge("over limit", "bad");
  return usageLimitPairs.some(([used, limit]) => used > 0 && used === limit) && renderBadge("at limit", "warn");
}
