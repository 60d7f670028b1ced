import { getJSON } from "../api.js";
import { renderApplicationTable } from "../components/application-table.js";
import { renderCard, renderEmptyState, renderPageHeader } from "../components/layout.js";
import { formatCause, renderUnadmittedTable } from "../components/pending.js";
import {
  getPaginationParams,
  renderFilterChip,
  renderPager,
  renderSearchBox,
  renderToggleGroup,
} from "../components/table.js";
import { h } from "../dom.js";
import { formatCount, formatPlural } from "../format.js";

export const title = "Applications";

const states = ["Active", "Waiting", "Ended", "All"];

const MAX_UNADMITTED_PODS = 10;

export async function loadData(params) {
  const { search, queue, user, group, cause, state = "Active" } = params;
  const includeUnadmitted = !queue && !user && !group && state !== "Ended";
  const [page, unadmitted] = await Promise.all([
    getJSON("api/v1/applications", {
      search,
      queue,
      user,
      group,
      cause,
      state: state !== "All" && state,
      ...getPaginationParams(params),
    }),
    includeUnadmitted && getJSON("api/v1/unadmitted", { search, cause, limit: MAX_UNADMITTED_PODS }),
  ]);
  return { page, unadmitted };
}

export function renderPage({ page, unadmitted }, params) {
  return [
    renderPageHeader(
      title,
      formatPlural(page.total, "application"),
      ["queue", "user", "group"].map((name) => renderFilterChip(name, params[name])),
      renderFilterChip("cause", formatCause(params.cause)),
      renderToggleGroup(
        "State",
        "state",
        params.state ?? "Active",
        states.map((state) => [state, state]),
      ),
      renderSearchBox(params, "Search id, job, pod, queue, user"),
    ),
    unadmitted.total > 0 &&
      renderCard(
        "Pods in no queue",
        h("span.muted", `oldest ${unadmitted.items.length} of ${formatCount(unadmitted.total)}`),
        renderUnadmittedTable(unadmitted.items),
      ),
    h(
      "section.card",
      { key: "applications" },
      page.total > 0 ? renderApplicationTable(page.items, params.search) : renderNoApplications(params),
      renderPager(page, params),
    ),
  ];
}

function renderNoApplications({ state = "Active", ...filters }) {
  const statePrefix = state === "All" ? "" : `${state.toLowerCase()} `;
  if (Object.keys(filters).length > 0) {
    return renderEmptyState(`No ${statePrefix}application matches`, "Change the search or the filters.");
  }
  return renderEmptyState(
    `No ${statePrefix}applications`,
    state === "Active" && "An application appears here when its first pod reaches Narwhal.",
  );
}
