// Indicators that show whether the page's data is current.

import { clusterConnection } from "./api.js";
import { h } from "./dom.js";
import { formatTimeOfDay } from "./format.js";
import { pollState, setPaused } from "./polling.js";

// A refresh takes less than this unless a request hangs.
const STALE_AFTER_MS = 8000;

/** Returns the state of the page's data: "live", "loading", "paused", "stale" or "offline". */
export function getDataState() {
  if (pollState.isPaused) return "paused";
  if (!pollState.data) return pollState.error ? "offline" : "loading";
  if (pollState.error || clusterConnection.disconnectedSince) return "stale";
  return Date.now() - pollState.updatedAt > STALE_AFTER_MS ? "stale" : "live";
}

export function renderStatusButton() {
  const state = getDataState();
  const text = {
    live: "Live",
    loading: "Loading",
    offline: "No data",
    stale: "Stale",
    paused: pollState.data ? `Paused at ${formatTimeOfDay(pollState.updatedAt, true)}` : "Paused",
  }[state];
  return h(
    "button.quiet.status",
    {
      id: "status",
      class: state,
      title: pollState.isPaused ? "Resume refreshing" : "Pause refreshing",
      onclick: () => setPaused(!pollState.isPaused),
    },
    h("i"),
    text,
  );
}

export function renderStaleNotice() {
  if (pollState.data && !pollState.error && clusterConnection.disconnectedSince) {
    const since = formatTimeOfDay(clusterConnection.disconnectedSince, true);
    return h(
      "p",
      h("strong", `The scheduler has not heard from the cluster since ${since}. `),
      "It shows the cluster as it was then.",
    );
  }
  const isStale = getDataState() === "stale" || Boolean(pollState.data && pollState.error);
  return (
    isStale &&
    h(
      "p",
      h("strong", `Showing data from ${formatTimeOfDay(pollState.updatedAt, true)}. `),
      pollState.error?.message ?? "Waiting for the scheduler to answer.",
    )
  );
}
