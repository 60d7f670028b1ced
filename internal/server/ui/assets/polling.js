// Polls the API for the current page's data.

import { rerenderPage } from "./dom.js";
import { setFrozenTime } from "./format.js";

const POLL_INTERVAL_MS = 3000;
const DEBOUNCE_MS = 120;

/**
 * The result of polling. After a failed request, `error` is set, and `data` and `updatedAt` keep
 * the values of the last successful request. While `isLoading` is true, they may still belong to
 * the previous URL.
 */
export const pollState = { data: null, updatedAt: 0, error: null, isPaused: false, isLoading: false };

let currentLoader, timer;
// A response is discarded if this counter has changed since its request was sent.
let generation = 0;

/**
 * Starts polling `loader` in place of the previous loader, and resumes polling if it is paused. If
 * `keepData` is true, the old data stays visible until the first response, and the first request is
 * debounced.
 */
export function startPolling(loader, keepData) {
  currentLoader = loader;
  Object.assign(pollState, { isPaused: false, isLoading: true });
  setFrozenTime(null);
  if (!keepData) Object.assign(pollState, { data: null, updatedAt: 0, error: null });
  generation++;
  clearTimeout(timer);
  timer = setTimeout(refreshData, keepData ? DEBOUNCE_MS : 0);
}

/** Loads the page's data immediately. The responses to all earlier requests are discarded. */
export async function refreshData() {
  clearTimeout(timer);
  const requestGeneration = ++generation;
  const result = await currentLoader().then(
    (data) => ({ data, updatedAt: Date.now(), error: null }),
    (error) => ({ error }),
  );
  if (requestGeneration !== generation) return;
  Object.assign(pollState, result, { isLoading: false });
  timer = setTimeout(refreshIfActive, POLL_INTERVAL_MS);
  rerenderPage();
}

export function setPaused(isPaused) {
  pollState.isPaused = isPaused;
  setFrozenTime(isPaused ? pollState.updatedAt : null);
  generation++; // Discard any in-flight response, which would change a paused page.
  refreshIfActive();
  rerenderPage();
}

// A hidden tab does not poll, so it puts no load on the scheduler.
function refreshIfActive() {
  if (!pollState.isPaused && !document.hidden) refreshData();
}

document.addEventListener("visibilitychange", refreshIfActive);
