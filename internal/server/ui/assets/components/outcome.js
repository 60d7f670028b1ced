// Labels and badges for the outcomes of terminated pods.

import { formatCount } from "../format.js";
import { renderBadge } from "./layout.js";

const labelAndToneByOutcome = {
  Failed: ["failed", "bad"],
  Evicted: ["evicted", "bad"],
  Expired: ["out of time", "bad"],
  Lost: ["lost with a node", "bad"],
  TimedOut: ["timed out", "bad"],
  Rejected: ["rejected", "bad"],
  Succeeded: ["succeeded", "good"],
  Deleted: ["deleted"],
  Ended: ["ended"],
};

export function renderOutcomeBadge(outcome) {
  const [text, tone] = labelAndToneByOutcome[outcome] ?? [outcome];
  return renderBadge(text[0].toUpperCase() + text.slice(1), tone);
}

/** Formats pod counts by outcome, failures first: "2 failed, 1 succeeded". */
export function formatOutcomeCounts(counts = {}) {
  return Object.entries(labelAndToneByOutcome)
    .filter(([outcome]) => counts[outcome])
    .map(([outcome, [text]]) => `${formatCount(counts[outcome])} ${text}`)
    .join(", ");
}
