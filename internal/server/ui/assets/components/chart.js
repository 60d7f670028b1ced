// A time series chart of one count. The pointer or the arrow keys select a sample to show its
// value.

import { h, rerenderPage } from "../dom.js";
import { formatCount, formatTimeOfDay } from "../format.js";

const MINUTE_MS = 60_000;
// Samples are one minute apart. The line is interrupted at longer gaps, for which there is no data.
const MAX_GAP_MS = 2.5 * MINUTE_MS;
const TICK_INTERVALS_MS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360].map((minutes) => minutes * MINUTE_MS);

// The chart title and time of the selected sample, or null if the current value is shown.
let cursor = null;

/** Renders `points`, each {time, value}, sorted oldest first. The last point is the current value. */
export function renderChart(title, points) {
  const end = points.at(-1).time;
  const start = Math.min(points[0].time, end - 5 * MINUTE_MS);
  const axisMax = computeAxisMax(Math.max(...points.map((point) => point.value)));
  const scaleX = (time) => (100 * (time - start)) / (end - start);
  const scaleY = (value) => 100 - (100 * value) / axisMax;

  const findNearestPoint = (time) =>
    points.reduce((a, b) => (Math.abs(b.time - time) < Math.abs(a.time - time) ? b : a));
  const selectedPoint = cursor?.title === title ? findNearestPoint(cursor.time) : points.at(-1);
  const selectPoint = (point) => {
    cursor = point && point.time < end ? { title, time: point.time } : null;
    rerenderPage();
  };
  const onpointermove = (event) => {
    const bounds = event.currentTarget.getBoundingClientRect();
    selectPoint(findNearestPoint(start + ((event.clientX - bounds.left) / bounds.width) * (end - start)));
  };
  const onkeydown = (event) => {
    const index = points.indexOf(selectedPoint);
    const point = points[{ ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: points.length - 1 }[event.key]];
    if (!point || event.altKey || event.metaKey) return;
    event.preventDefault();
    selectPoint(point);
  };
  const timeText = selectedPoint.time === end ? "now" : `at ${formatTimeOfDay(selectedPoint.time)}`;
  const valueText = `${formatCount(selectedPoint.value)} ${timeText}`;
  const segments = splitAtGaps(points).map((segment) =>
    segment.map((point) => [scaleX(point.time).toFixed(2), scaleY(point.value).toFixed(2)]),
  );

  return h(
    "section.card.chart",
    h("div.card-head", h("h2", title), h("span.reading", valueText)),
    h(
      "div.plot",
      {
        tabindex: 0,
        role: "slider",
        "aria-label": title,
        "aria-valuetext": valueText,
        "aria-valuemin": 0,
        "aria-valuemax": points.length - 1,
        "aria-valuenow": points.indexOf(selectedPoint),
        onpointermove,
        onkeydown,
        onpointerleave: () => selectPoint(null),
        onblur: () => selectPoint(null),
      },
      [0, axisMax / 2, axisMax].map((value) =>
        h("div.rule", { style: { top: `${scaleY(value)}%` } }, h("span", formatCount(value))),
      ),
      computeTickTimes(start, end).map((time) =>
        h("div.tick", { style: { left: `${scaleX(time)}%` } }, formatTimeOfDay(time)),
      ),
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        h("path.area", { d: segments.map((segment) => `M${segment[0][0]},100L${segment.join(" ")}V100`).join("") }),
        h("path.line", { d: segments.map((segment) => `M${segment.join(" ")}`).join("") }),
      ),
      h("i.dot", { style: { left: `${scaleX(selectedPoint.time)}%`, top: `${scaleY(selectedPoint.value)}%` } }),
      points.length === 1 && h("p.hint", "History gains a sample each minute."),
    ),
  );
}

/** Returns a round number that is at least `value`. It is even, so that the middle gridline is an integer. */
function computeAxisMax(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10]
    .map((n) => Math.round(n * magnitude))
    .find((n) => n >= value && n % 2 === 0);
}

/** Splits `points` into segments wherever consecutive points are more than MAX_GAP_MS apart. */
function splitAtGaps(points) {
  const segments = [];
  points.forEach((point, i) => {
    const continuesSegment = i > 0 && point.time - points[i - 1].time <= MAX_GAP_MS;
    if (continuesSegment) segments.at(-1).push(point);
    else segments.push([point]);
  });
  return segments;
}

/** Returns the times of the x-axis ticks, aligned to round times in the browser's time zone. */
function computeTickTimes(start, end) {
  const interval = TICK_INTERVALS_MS.find((candidate) => (end - start) / candidate <= 6) ?? TICK_INTERVALS_MS.at(-1);
  const zoneOffset = new Date(start).getTimezoneOffset() * MINUTE_MS;
  const times = [];
  for (let time = Math.ceil((start - zoneOffset) / interval) * interval + zoneOffset; time <= end; time += interval) {
    times.push(time);
  }
  return times;
}
