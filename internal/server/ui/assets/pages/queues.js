import { listAllItems } from "../api.js";
import { renderEmptyState, renderPageHeader } from "../components/layout.js";
import { renderQueueLink } from "../components/links.js";
import { renderQueueBadges, renderQueueLegend, renderQueueTable } from "../components/queue-table.js";
import {
  createSearchPredicate,
  paginateItems,
  renderPager,
  renderSearchBox,
  renderToggleGroup,
} from "../components/table.js";
import { h, rerenderPage } from "../dom.js";
import { formatCount, formatPlural } from "../format.js";

export const title = "Queues";

// A tree with more rows than this is paginated, and is initially collapsed below its first level.
const PAGE_SIZE = 100;

// Maps the path of each queue that the user has toggled to whether it is expanded.
const expandedByPath = new Map();

export function loadData() {
  return listAllItems("api/v1/queues");
}

export function renderPage(queues, params) {
  const isFiltered = Boolean(params.search || params.show);
  const isExpanded = (queue) =>
    isFiltered || (expandedByPath.get(queue.path) ?? (queues.length <= PAGE_SIZE || !queue.parent));
  const childrenByParent = Map.groupBy(queues, (queue) => queue.parent);
  const page = paginateItems(
    isFiltered ? listMatchingQueues(queues, params) : listVisibleQueues(queues, isExpanded),
    params,
    PAGE_SIZE,
  );

  const renderNameCell = (queue) => {
    const segments = queue.path.split(".");
    const childCount = childrenByParent.get(queue.path)?.length;
    const onclick = () => {
      expandedByPath.set(queue.path, !isExpanded(queue));
      rerenderPage();
    };
    return h(
      "div.tree",
      { style: { "--depth": segments.length - 1 }, title: queue.path },
      childCount && !isFiltered
        ? h("button.quiet", {
            "aria-label": `Queues in ${queue.path}`,
            "aria-expanded": String(isExpanded(queue)),
            onclick,
          })
        : h("span"),
      renderQueueLink(queue.path, segments.at(-1)),
      childCount && !isExpanded(queue) && h("span.badge", formatCount(childCount)),
      renderQueueBadges(queue),
    );
  };

  return [
    renderPageHeader(
      title,
      formatPlural(queues.length, "queue"),
      renderToggleGroup("Show", "show", params.show ?? "", [
        ["", "All"],
        ["busy", "In use"],
        ["waiting", "With waiting pods"],
      ]),
      renderSearchBox(params, "Search queues"),
    ),
    h(
      "section.card",
      page.total > 0
        ? renderQueueTable(page.items, queues[0], renderNameCell)
        : renderEmptyState("No queue matches", "Change the search or the filter."),
      renderPager(page, params, PAGE_SIZE),
    ),
    renderQueueLegend(),
  ];
}

/**
 * Returns the queues whose ancestors are all expanded. It relies on the API listing parents before
 * children.
 */
function listVisibleQueues(queues, isExpanded) {
  const expandedPaths = new Set([undefined]);
  return queues.filter((queue) => {
    if (expandedPaths.has(queue.parent) && isExpanded(queue)) expandedPaths.add(queue.path);
    return expandedPaths.has(queue.parent);
  });
}

/**
 * Returns the queues that match the search and filter, and their ancestors, so that the tree stays
 * connected.
 */
function listMatchingQueues(queues, params) {
  const matchesSearch = createSearchPredicate(params);
  const matchesFilter = ({ pods }) => !params.show || pods.waiting > 0 || (params.show === "busy" && pods.placed > 0);
  const includedPaths = new Set();
  for (const queue of queues.toReversed()) {
    if (includedPaths.has(queue.path) || (matchesSearch(queue.path) && matchesFilter(queue))) {
      includedPaths.add(queue.path).add(queue.parent);
    }
  }
  return queues.filter((queue) => includedPaths.has(queue.path));
}
