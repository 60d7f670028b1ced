import { getJSONOrNull } from "../api.js";
import { renderStateBadges } from "../components/application-table.js";
import { fetchExplanation, renderExplanationCard, renderPodBadges } from "../components/explanation.js";
import { renderGangCard } from "../components/gang.js";
import { renderCard, renderDescriptionList, renderEmptyState, renderPageHeader } from "../components/layout.js";
import { renderApplicationListLink, renderNodeLink, renderPodLink, renderQueueLink } from "../components/links.js";
import { formatOutcomeCounts } from "../components/outcome.js";
import { formatCause } from "../components/pending.js";
import {
  getPaginationParams,
  renderPager,
  renderSearchBox,
  renderTable,
  renderToggleGroup,
} from "../components/table.js";
import { h } from "../dom.js";
import { formatAge, formatCount, formatTimeOfDay } from "../format.js";
import { formatResourceList } from "../resources.js";

export const title = "Applications";

export async function loadData(params) {
  const detail = await getJSONOrNull("api/v1/application", {
    id: params.id,
    record: params.record,
    search: params.search,
    state: params.state,
    estimate: "false",
    ...getPaginationParams(params),
  });
  const oldestPendingPod = detail?.application.waiting?.[0].oldest;
  return { detail, explanation: oldestPendingPod && (await fetchExplanation(oldestPendingPod)) };
}

export function renderPage({ detail, explanation }, params) {
  if (!detail) {
    return renderEmptyState(
      "No such application",
      `The scheduler does not know ${params.id}. It forgets ended applications after a while, and when it restarts.`,
    );
  }
  const { application: app, history, gang, pods, ended } = detail;
  const hasActivePods = params.state !== "Ended" && pods.items.length > 0 && !pods.items[0].end;
  const podCount = pods.total + (params.state ? 0 : ended.total);
  return [
    renderPageHeader(app.id, renderStateBadges(app)),
    h(
      "section.card",
      renderDescriptionList(
        ["Namespace", app.namespace],
        ["Queue", renderQueueLink(app.queue)],
        ["Chosen by", app.rule],
        ["User", renderApplicationListLink({ user: app.user }, app.user)],
        ["Group", renderApplicationListLink({ group: app.group }, app.group)],
        ["Submitted", h("span", { title: app.submitted }, `${formatAge(app.submitted)} ago`)],
        ["Pods", `${formatCount(app.pods.placed)} placed, ${formatCount(app.pods.waiting)} waiting`],
        ["Ended pods", formatOutcomeCounts(app.outcomes)],
        ["Allocated", formatResourceList(app.allocated)],
        ["Waiting for", formatResourceList(app.pending)],
        [
          "Latest states",
          history
            ?.slice(-4)
            .map(({ state, time }) => `${state} ${formatTimeOfDay(time)}`)
            .join(" → "),
        ],
      ),
    ),
    app.rejection &&
      h(
        "section.card.why",
        { key: "rejection", "data-tone": "bad" },
        h("h2", "Why it was rejected"),
        h("p.lead", app.rejection),
      ),
    app.failure &&
      h("section.card.why", { key: "failure", "data-tone": "bad" }, h("h2", "Why it failed"), h("p.lead", app.failure)),
    explanation && renderExplanationCard(explanation),
    gang && renderGangCard(gang),
    renderCard(
      "Pods",
      h(
        "div.controls",
        renderToggleGroup("Pods", "state", params.state ?? "", [
          ["", "All"],
          ["Waiting", "Waiting"],
          ["Placed", "Placed"],
          ["Ended", "Ended"],
        ]),
        renderSearchBox(params, "Search pods"),
      ),
      hasActivePods && renderPodTable(pods.items),
      params.state === "Ended" && renderTerminatedPods(pods, params),
      renderPager(pods, params),
      !params.state && renderTerminatedPods(ended, params),
      podCount === 0 &&
        renderEmptyState(
          "No pods",
          params.state || params.search ? "None matches." : "The scheduler keeps only the latest pods that have ended.",
        ),
    ),
  ];
}

function renderTerminatedPods({ items, total }, params) {
  return (
    items[0]?.end && [
      !params.state && h("h3", "Ended", total > items.length && ` (first ${items.length} of ${formatCount(total)})`),
      renderTable(
        [
          { title: "Pod", className: "name", renderCell: (pod) => renderPodLink(pod) },
          { title: "Outcome", renderCell: renderPodBadges },
          { title: "Why", className: "prose", renderCell: ({ end }) => end.message },
          { title: "Node", className: "words", renderCell: (pod) => renderNodeLink(pod.node) },
          {
            title: "Ago",
            className: "number",
            renderCell: ({ end }) => h("span", { title: end.time }, formatAge(end.time)),
          },
        ],
        items,
        (pod) => pod.uid,
      ),
    ]
  );
}

function renderPodTable(pods) {
  return renderTable(
    [
      { title: "Pod", className: "name", renderCell: (pod) => renderPodLink(pod) },
      { title: "State", renderCell: renderPodBadges },
      {
        title: "Node or obstacle",
        className: "words",
        renderCell: (pod) =>
          pod.state === "Waiting" ? formatCause(pod.reason?.cause ?? "InLine") : renderNodeLink(pod.node),
      },
      pods.some((pod) => pod.taskGroup) && {
        title: "Task group",
        className: "words",
        renderCell: (pod) => pod.taskGroup,
      },
      { title: "Request", renderCell: (pod) => formatResourceList(pod.request) },
      { title: "Priority", className: "number", renderCell: (pod) => pod.priority },
      {
        title: "Age",
        className: "number",
        renderCell: (pod) => h("span", { title: pod.created }, formatAge(pod.created)),
      },
    ],
    pods,
    (pod) => pod.uid,
  );
}
