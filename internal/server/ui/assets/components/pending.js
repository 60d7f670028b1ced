// Tables of pending pods and the reasons why they are pending.

import { h } from "../dom.js";
import { formatAge, formatCount } from "../format.js";
import { renderEmptyState } from "./layout.js";
import { renderApplicationListLink, renderPodLink } from "./links.js";
import { renderBar } from "./meter.js";
import { renderTable } from "./table.js";

const labelByCause = new Map(
  Object.entries({
    InLine: "In line",
    Unschedulable: "No node fits",
    QueueLimit: "Queue limit",
    UserLimit: "User limit",
    GroupLimit: "Group limit",
    Unsatisfiable: "Can never fit",
    RequiredNodeUnavailable: "Its node is unavailable",
    WaitingForGang: "Rest of its gang",
    WaitingForClaim: "Claim not ready",
    WaitingForVictims: "Evictions under way",
    BackingOff: "Backing off",
    ApplicationRejected: "No queue accepts it",
    SchedulingGated: "Scheduling gates",
    WaitingForGroups: "Groups not known",
  }),
);

export function formatCause(cause) {
  return labelByCause.get(cause) ?? cause;
}

/**
 * Renders the pending pod counts in `summaries` by cause. Each cause links to the affected
 * applications in `queue`, or in all queues if `queue` is undefined.
 */
export function renderCauseTable(summaries, queue) {
  if (!summaries) {
    return renderEmptyState(
      "Nothing is waiting",
      queue ? "Every pod of this queue has a node." : "Every pod of Narwhal's has a node.",
    );
  }
  return renderTable(
    [
      { title: "Cause", renderCell: ({ cause }) => renderApplicationListLink({ cause, queue }, formatCause(cause)) },
      { title: "Pods", className: "number", renderCell: ({ pods }) => formatCount(pods) },
      { title: "", className: "share", renderCell: ({ pods }) => renderBar(summaries[0].pods, [["blocked", pods]]) },
      { title: "Longest waiting", className: "words", renderCell: ({ oldest }) => renderPodLink(oldest) },
      { title: "For", className: "number", renderCell: ({ since }) => formatAge(since) },
    ],
    summaries,
    ({ cause }) => cause,
  );
}

/** Renders pending pods that have not been admitted to an application. */
export function renderUnadmittedTable(pods) {
  return renderTable(
    [
      { title: "Pod", className: "words", renderCell: (pod) => renderPodLink(pod) },
      { title: "Cause", renderCell: ({ reason }) => formatCause(reason.cause) },
      { title: "Why", className: "words", renderCell: ({ reason }) => reason.message },
      { title: "For", className: "number", renderCell: ({ created }) => formatAge(created) },
    ],
    pods,
    ({ uid }) => uid,
  );
}

/** The table column for the pending pods of a queue or an application. */
export const pendingColumn = {
  title: "Waiting",
  renderCell: ({ pods, waiting }) =>
    waiting
      ? [
          h("strong.warn", formatCount(pods.waiting)),
          h("span.muted", ` ${formatCause(waiting[0].cause)}${waiting.length > 1 ? ` +${waiting.length - 1}` : ""}`),
        ]
      : h("span.muted", "–"),
};
