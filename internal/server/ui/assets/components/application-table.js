// The table of applications and their state badges.

import { h } from "../dom.js";
import { formatAge, formatCount, formatQuantity, formatResourceName } from "../format.js";
import { selectColumnResources } from "../resources.js";
import { renderBadge } from "./layout.js";
import { renderApplicationLink, renderApplicationListLink, renderQueueLink } from "./links.js";
import { formatOutcomeCounts } from "./outcome.js";
import { pendingColumn } from "./pending.js";
import { renderTable } from "./table.js";

const toneByState = {
  Running: "good",
  New: "info",
  Accepted: "info",
  Resuming: "warn",
  Failing: "bad",
  Failed: "bad",
  Rejected: "bad",
};

export function renderStateBadges(app) {
  // The state is Completed regardless of the pods' outcomes, so the badge shows "Ended" if the
  // application was unsuccessful or no pod succeeded.
  const completedWithoutSuccess = app.state === "Completed" && (app.unsuccessful || !app.outcomes?.Succeeded);
  return [
    completedWithoutSuccess
      ? renderBadge("Ended", app.unsuccessful && "bad")
      : renderBadge(app.state, toneByState[app.state]),
    app.gangPhase && renderBadge("gang"),
  ];
}

/**
 * Renders a table of `apps`. If an application matches `search` only through its pods, its link
 * includes `search`, so that its page lists those pods.
 */
export function renderApplicationTable(apps, search = "") {
  const matchesOnlyByPods = (app) =>
    ![app.id, app.namespace, app.queue, app.user].some((field) =>
      field?.toLowerCase().includes(search.trim().toLowerCase()),
    );
  return renderTable(
    [
      {
        title: "Application",
        className: "name",
        renderCell: (app) => [
          renderApplicationLink(app.id, { record: app.record, search: matchesOnlyByPods(app) && search }),
          h("small", app.namespace),
        ],
      },
      {
        title: "State",
        renderCell: (app) => [renderStateBadges(app), app.outcomes && h("small", formatOutcomeCounts(app.outcomes))],
      },
      { title: "Queue", className: "words", renderCell: (app) => renderQueueLink(app.queue) },
      {
        title: "User",
        className: "words",
        renderCell: (app) => renderApplicationListLink({ user: app.user }, app.user),
      },
      ...selectColumnResources(...apps.map((app) => app.allocated)).map((resource) => ({
        title: formatResourceName(resource),
        className: "number",
        renderCell: ({ allocated }) =>
          allocated?.[resource] ? formatQuantity(resource, allocated[resource]) : h("span.muted", "–"),
      })),
      { title: "Pods", className: "number", renderCell: (app) => formatCount(app.pods.placed) },
      pendingColumn,
      {
        title: "Age",
        className: "number",
        renderCell: (app) => h("span", { title: app.submitted }, formatAge(app.submitted)),
      },
    ],
    apps,
    (app) => `${app.id} ${app.submitted} ${app.record}`,
  );
}
