// The explanation of one pod's status, with the same content as `narwhal why`.

import { getJSONOrNull } from "../api.js";
import { h } from "../dom.js";
import { createQuantityFormatter, formatCount, formatQuantity, formatResourceName } from "../format.js";
import { renderBadge } from "./layout.js";
import { renderApplicationLink, renderQueueLink } from "./links.js";
import { renderBar, renderLegend } from "./meter.js";
import { renderOutcomeBadge } from "./outcome.js";
import { formatCause } from "./pending.js";
import { renderTable } from "./table.js";
import { formatExpectedStart } from "./timeline.js";

const toneByState = { Placed: "good", Waiting: "warn", Rejected: "bad" };

/**
 * Fetches the explanation for a pod, or null if the scheduler has no record of it. The `hurry`
 * parameter shortens the server's wait for the dry run that checks its recommendations.
 */
export function fetchExplanation({ namespace, name }) {
  return getJSONOrNull(`api/v1/namespaces/${encodeURIComponent(namespace)}/pods/${encodeURIComponent(name)}/why`, {
    hurry: true,
  });
}

export function renderPodBadges(pod) {
  if (pod.end) return renderOutcomeBadge(pod.end.outcome);
  const state = pod.evicted
    ? "Evicted"
    : pod.expired
      ? "Out of time"
      : pod.state === "Foreign"
        ? "Other scheduler"
        : pod.state;
  return [renderBadge(state, toneByState[pod.state]), pod.placeholder && renderBadge("placeholder")];
}

export function renderExplanationCard({
  summary,
  pod,
  line: queuePosition,
  estimate,
  room: resourceUsage,
  preemption,
  obstacles,
  remedies: recommendations,
}) {
  const reason = pod.reason;
  const tone = reason?.never || pod.evicted ? "bad" : toneByState[pod.state];
  const sections = [
    [
      "Also in its way",
      obstacles &&
        h(
          "ul",
          obstacles.map(({ message }) => h("li", message)),
        ),
    ],
    [
      "What would help",
      recommendations &&
        h(
          "ul",
          recommendations.map((recommendation) => h("li", recommendation)),
        ),
    ],
    ["Expected start", formatExpectedStart(estimate)],
    ["Place in line", queuePosition?.message],
    ["Preemption", preemption?.message],
  ];
  return h(
    "section.card.why",
    { key: "why", "data-tone": tone },
    h(
      "div.card-head",
      h("h2", pod.state === "Waiting" ? `Why ${pod.name} waits` : pod.end ? "How it ended" : "Where it stands"),
      reason && renderBadge(formatCause(reason.cause), tone),
    ),
    h("p.lead", summary),
    h(
      "div.columns",
      h(
        "div.stack",
        reason?.limit && renderLimitBar(reason.limit),
        sections.map(([heading, content]) => content && h("div", { key: heading }, h("h3", heading), content)),
      ),
      resourceUsage &&
        h(
          "div.room",
          h(
            "h3",
            "Who holds the room",
            resourceUsage.total > resourceUsage.holders?.length &&
              ` (largest ${resourceUsage.holders.length} of ${formatCount(resourceUsage.total)})`,
          ),
          h("p", resourceUsage.message),
          resourceUsage.holders?.length > 0 && renderConsumerTable(resourceUsage),
        ),
    ),
  );
}

function renderLimitBar({ resource, used, ahead, requested, max }) {
  const formatAmount = resource && createQuantityFormatter(resource, used, requested, max);
  return (
    resource &&
    h(
      "div.limit",
      renderBar(
        Math.max(used + ahead + requested, max),
        [
          ["used", used],
          ["foreign", ahead],
          ["wanted", requested],
        ],
        max,
      ),
      renderLegend(
        ["used", `Used ${formatAmount(used)}`],
        ahead > 0 && ["foreign", `Ahead in line ${formatAmount(ahead)}`],
        ["wanted", `Requested ${formatAmount(requested)}`],
        ["mark", `Maximum ${formatAmount(max)}`],
      ),
    )
  );
}

function renderConsumerTable(resourceUsage) {
  return renderTable(
    [
      {
        title: "Application",
        className: "name",
        renderCell: (consumer) => renderApplicationLink(consumer.application) ?? "Other schedulers' pods",
      },
      { title: "Queue", className: "words", renderCell: (consumer) => renderQueueLink(consumer.queue) },
      { title: "User", className: "words", renderCell: (consumer) => consumer.user },
      { title: "Pods", className: "number", renderCell: (consumer) => formatCount(consumer.pods) },
      resourceUsage.resource && {
        title: formatResourceName(resourceUsage.resource),
        className: "number",
        renderCell: (consumer) => formatQuantity(resourceUsage.resource, consumer.amount),
      },
    ],
    resourceUsage.holders,
    (consumer) => consumer.application,
  );
}
