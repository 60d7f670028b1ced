// The card that shows the result of a dry run.

import { h } from "../dom.js";
import { formatCount, formatDuration, formatTimeOfDay } from "../format.js";
import { formatResourceList } from "../resources.js";
import { renderBadge, renderCard } from "./layout.js";
import { renderNodeLink } from "./links.js";
import { renderTable } from "./table.js";

const toneByChange = { Added: "good", Removed: "bad", Draining: "warn", Changed: "info" };

/**
 * Renders the errors and warnings of a file. If `onSelectLine` is given, line numbers are buttons
 * that call it.
 */
export function renderDiagnostics(diagnostics, onSelectLine) {
  return (
    diagnostics &&
    h(
      "ul.plain.findings",
      diagnostics.map(({ severity, configMap, key, line, path, message, fix }) =>
        h(
          "li",
          renderBadge(severity, severity === "error" ? "bad" : "warn"),
          h(
            "div",
            h("p", [message, fix].filter(Boolean).join("; ")),
            h("small", [configMap, key, path].filter(Boolean).join(", ")),
          ),
          line &&
            (onSelectLine
              ? h("button", { onclick: () => onSelectLine(line) }, `Line ${line}`)
              : h("small", `Line ${line}`)),
        ),
      ),
    )
  );
}

export function renderPlanCard(plan, isOutdated, onSelectLine) {
  return renderCard(
    "Plan",
    h(
      "small",
      { class: isOutdated && "warn" },
      isOutdated
        ? "The text has changed since this plan."
        : `Against the cluster at ${formatTimeOfDay(plan.time, true)}`,
    ),
    h("p.lead", { class: !plan.valid && "bad" }, plan.summary),
    renderDiagnostics(plan.diagnostics, onSelectLine),
    plan.queues && [h("h3", "Queues"), renderQueueChanges(plan.queues)],
    plan.workloads?.map(renderWorkload),
    renderPodChanges("Pods that would start", plan.starts),
    renderPodChanges("Pods that would be evicted", plan.evictions),
    renderPodChanges("Pods that runtime.max would end", plan.expiries),
    renderPodChanges("Pods that would fail", plan.failures),
    plan.notes?.map((note) => h("p.muted", note)),
  );
}

function renderQueueChanges(changes) {
  return renderTable(
    [
      { title: "Queue", className: "name", renderCell: (queue) => queue.path },
      {
        title: "Change",
        renderCell: (queue) => [
          renderBadge(queue.change, toneByChange[queue.change]),
          queue.over &&
            renderBadge(`over maximum by ${formatResourceList(queue.over) || `${queue.over.pods} pods`}`, "bad"),
        ],
      },
      { title: "Details", className: "prose", renderCell: (queue) => queue.details?.map((detail) => h("p", detail)) },
    ],
    changes,
    (queue) => queue.path,
  );
}

function renderWorkload({ kind, namespace, name, summary, queue, rule, rejection, reason, starts }) {
  return [
    h("h3", `${kind} ${namespace}/${name}`),
    h("p", summary),
    queue && h("p.muted", `Queue ${queue}, chosen by ${rule}.`),
    rejection && h("p.bad", rejection),
    reason && h("p.warn", reason.message),
    renderPodChanges("Its pods that would start", starts),
  ];
}

function renderPodChanges(title, { items, total }) {
  return (
    items && [
      h("h3", `${title} (${items.length < total ? `first ${items.length} of ` : ""}${formatCount(total)})`),
      renderTable(
        [
          { title: "Pod", className: "name", renderCell: ({ pod }) => `${pod.namespace}/${pod.name}` },
          { title: "Queue", className: "words", renderCell: (change) => change.queue },
          { title: "Node", className: "words", renderCell: (change) => renderNodeLink(change.node) },
          {
            title: "When",
            renderCell: (change) => [
              change.afterSeconds ? `after ${formatDuration(1000 * change.afterSeconds)}` : "at once",
              change.regardless && renderBadge("also without this"),
            ],
          },
          items.some((change) => change.message) && {
            title: "Why",
            className: "prose",
            renderCell: (change) => change.message,
          },
        ],
        items,
        ({ pod }) => `${pod.namespace}/${pod.name}`,
      ),
    ]
  );
}
