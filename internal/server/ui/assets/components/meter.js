// Meters: bars that show resource usage relative to a guarantee and a maximum.

import { h } from "../dom.js";
import { createQuantityFormatter, formatFreeQuantity, formatPercent, formatResourceName } from "../format.js";

/**
 * Renders `segments`, each [className, amount], as a stacked bar whose full width represents
 * `scale`. Amounts beyond `scale` are clipped. If `marker` is positive, a line is drawn at that
 * amount.
 */
export function renderBar(scale, segments, marker) {
  const toPercent = (amount) => `${((100 * amount) / scale).toFixed(1)}%`;
  let remaining = scale;
  return h(
    "div.bar",
    segments.map(([className, amount]) => {
      const clippedAmount = Math.min(amount, remaining);
      remaining -= clippedAmount;
      return clippedAmount > 0 && h("i", { class: className, style: { width: toPercent(clippedAmount) } });
    }),
    marker > 0 && h("i.mark", { style: { left: toPercent(marker) } }),
  );
}

/**
 * Renders the meter of `resource` for `subject`: a queue, node, user, group or the cluster. It
 * reads the API fields allocated, foreign, pending, guaranteed, unusable and above. The limit is
 * max or capacity. The bar is scaled to ceiling, the lowest maximum from a queue up to root, or to
 * the limit if there is no ceiling.
 */
export function renderMeter(resource, subject, label) {
  const [allocated, foreign, pending, guaranteed, unusable] = [
    "allocated",
    "foreign",
    "pending",
    "guaranteed",
    "unusable",
  ].map((field) => subject[field]?.[resource] ?? 0);
  const max = (subject.max ?? subject.capacity)?.[resource];
  const effectiveMax = subject.ceiling?.[resource] ?? max;
  const used = allocated + foreign;
  const borrowed = guaranteed > 0 ? Math.max(allocated - guaranteed, 0) : 0;
  const ancestorLimit = subject.above?.[resource];
  const isAncestorFull = ancestorLimit?.allocated >= ancestorLimit?.max;
  const formatAmount = createQuantityFormatter(resource, used, max, guaranteed);
  const labelledAmounts = [
    ["allocated", allocated],
    ["other schedulers", foreign],
    ["waiting", pending],
    ["guaranteed", guaranteed],
    ["unusable", unusable],
  ].filter(([, amount]) => amount > 0);
  const isEmpty = labelledAmounts.length === 0 && max === undefined && !label && !isAncestorFull;
  if (isEmpty) return h("span.muted", "–");

  const tooltip = labelledAmounts
    .concat(effectiveMax === undefined ? [] : [["at most", effectiveMax]])
    .map(([name, amount]) => `${name} ${formatAmount(amount)}`)
    .join(", ");
  const unusableText = unusable > 0 && `${formatAmount(unusable)} unusable`;
  const isFull = used + unusable === max && used > 0;
  const tone = used > max ? "bad" : isFull || isAncestorFull ? "warn" : null;
  // If effectiveMax is below the subject's own maximum, the text states what the percentage refers
  // to.
  const percentText =
    effectiveMax < max
      ? effectiveMax > 0 && `${formatPercent(used / effectiveMax)} of ${formatAmount(effectiveMax)}`
      : max > 0 && formatPercent(used / max);
  const segments =
    tone === "bad"
      ? [["over", used]]
      : [
          ["used", allocated - borrowed],
          ["borrowed", borrowed],
          ["foreign", foreign],
          ["unusable", unusable],
          ["wanted", pending],
        ];
  return h(
    "div.meter",
    { key: resource, title: tooltip },
    h(
      "div.meter-text",
      label && h("strong.meter-label", label),
      h(
        "span",
        h("span", { class: tone }, formatAmount(used)),
        max !== undefined && h("span.muted", ` / ${formatAmount(max)}`),
        label && unusableText && h("span.muted", ` (${unusableText})`),
      ),
      h("small", guaranteed > 0 ? `${formatAmount(guaranteed)} guaranteed` : percentText),
    ),
    effectiveMax !== undefined && renderBar(Math.max(effectiveMax, used, guaranteed), segments, guaranteed),
    !label && unusableText && h("small.meter-note", unusableText),
    isAncestorFull &&
      h(
        "small.meter-note.warn",
        `${ancestorLimit.queue} is full`,
        label && ` (${formatAmount(ancestorLimit.allocated)} / ${formatAmount(ancestorLimit.max)})`,
      ),
    ancestorLimit &&
      !isAncestorFull &&
      label &&
      h(
        "small.meter-note",
        `${ancestorLimit.queue} has ${formatFreeQuantity(resource, ancestorLimit.max - ancestorLimit.allocated)} ` +
          `left of ${formatAmount(ancestorLimit.max)}`,
      ),
  );
}

/** Renders a labelled meter for each of `resources`. */
export function renderMeters(resources, subject) {
  return h(
    "div.stack",
    resources.map((resource) => renderMeter(resource, subject, formatResourceName(resource))),
  );
}

/** Returns a table column of meters for each of `resources`. */
export function createMeterColumns(resources) {
  return resources.map((resource) => ({
    title: formatResourceName(resource),
    className: "gauge",
    renderCell: (subject) => renderMeter(resource, subject),
  }));
}

/** Renders a colour legend from `entries`, each [className, text]. Falsy entries are skipped. */
export function renderLegend(...entries) {
  return h(
    "div.legend",
    entries.filter(Boolean).map(([className, text]) => h("span", h("i", { class: className }), text)),
  );
}
