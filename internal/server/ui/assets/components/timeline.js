// The timeline of a queue: the expected ends of running applications and the expected starts of
// pending ones.

import { h } from "../dom.js";
import { formatCount, formatDuration, formatPlural, formatTimeOfDay, getCurrentTime } from "../format.js";
import { formatResourceList } from "../resources.js";
import { renderCard } from "./layout.js";
import { renderApplicationLink } from "./links.js";
import { renderLegend } from "./meter.js";

const MAX_ROWS = 12;
const TICK_COUNT = 4;
const MINUTE_MS = 60_000;
const TICK_INTERVALS_MS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10_080].map(
  (minutes) => minutes * MINUTE_MS,
);

/** Formats the estimated start time of a pending pod, followed by the basis of the estimate. */
export function formatExpectedStart(estimate) {
  if (!estimate) return null;
  if (!estimate.start) return `Unknown. ${estimate.message}`;
  const remainingMs = Date.parse(estimate.start) - getCurrentTime();
  if (remainingMs < 1000) return `At any moment. ${estimate.message}`;
  return `In about ${formatDuration(remainingMs)}, at ${formatTimeOfDay(estimate.start)}. ${estimate.message}`;
}

/** Formats a pod's run time limit, its source and the remaining time. */
export function formatRunTimeLimit(limit) {
  const remainingMs = Date.parse(limit?.ends) - getCurrentTime();
  const remainingText = remainingMs > 0 ? `; ${formatDuration(remainingMs)} left` : "";
  return limit && `${formatDuration(1000 * limit.seconds)}, by ${limit.source}${remainingText}`;
}

export function renderTimelineCard({ time, running, next }) {
  if (running.total + next.total === 0) return null;
  const toOffset = (timestamp) => (timestamp ? Math.max(Date.parse(timestamp) - Date.parse(time), 0) : undefined);
  const normalizeSpans = (spans, isPending) =>
    (spans.items ?? [])
      .slice(0, MAX_ROWS)
      .map((span) => ({ ...span, isPending, start: isPending ? toOffset(span.start) : 0, end: toOffset(span.end) }));
  const groups = [
    ["Running", normalizeSpans(running, false), running.total],
    ["Next", normalizeSpans(next, true), next.total],
  ];
  const maxOffset = Math.max(
    0,
    ...groups.flatMap(([, spans]) => spans.flatMap((span) => [span.start ?? 0, span.end ?? 0])),
  );
  const tickInterval =
    TICK_INTERVALS_MS.find((interval) => interval * TICK_COUNT > maxOffset) ??
    TICK_INTERVALS_MS.at(-1) * Math.ceil(maxOffset / TICK_COUNT / TICK_INTERVALS_MS.at(-1));
  const axis = Array.from({ length: TICK_COUNT }, (_, i) =>
    h("span", i ? `+${formatDuration(i * tickInterval)}` : "now"),
  );
  return renderCard(
    "Timeline",
    renderLegend(["by-limits", "By limits"], ["by-history", "By history"], ["by-unknown", "Unknown"]),
    h(
      "div.timeline",
      maxOffset > 0 && h("div.span", { key: "axis", "aria-hidden": "true" }, h("div.axis", axis)),
      groups.map(
        ([title, spans, total]) =>
          total > 0 && [
            h("h3", { key: title }, title, total > spans.length && ` (first ${spans.length} of ${formatCount(total)})`),
            spans.map((span) => renderTimelineRow(span, tickInterval * TICK_COUNT)),
          ],
      ),
    ),
  );
}

/**
 * Renders one application. `start` and `end` are milliseconds from the timeline's origin, or
 * undefined if unknown.
 */
function renderTimelineRow({ application, pods, request, isPending, start, end, basis }, axisDuration) {
  const toPercent = (milliseconds) => `${(100 * milliseconds) / axisDuration}%`;
  const eventOffset = isPending ? start : end;
  return h(
    "div.span",
    { key: `${isPending} ${application}` },
    h(
      "div.span-name",
      renderApplicationLink(application),
      h("small", { title: formatResourceList(request) }, formatPlural(pods, "pod")),
    ),
    h(
      "div.track",
      start !== undefined &&
        h("i", {
          class: `by-${basis}${end === undefined ? " endless" : ""}`,
          style: { left: toPercent(start), width: toPercent((end ?? axisDuration) - start) },
        }),
    ),
    h(
      "small.span-time",
      eventOffset === undefined
        ? `${isPending ? "start" : "end"} unknown`
        : `${isPending ? "starts" : "ends"} in ${basis === "history" ? "about " : ""}${formatDuration(eventOffset)}`,
    ),
  );
}
