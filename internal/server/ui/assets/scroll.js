// Restores the scroll position on Back and Forward navigation. The browser's own restoration does
// not work, because a page is empty until its data has loaded.

const scrollPositions = new Map();
let entryId, pendingScrollY;

history.scrollRestoration = "manual";

/**
 * If the history entry has changed, saves the scroll position of the previous entry and looks up
 * that of the new one.
 */
export function trackHistoryEntry() {
  if (entryId && entryId === history.state?.entry) return;
  scrollPositions.set(entryId, pendingScrollY ?? scrollY);
  if (!history.state) history.replaceState({ entry: Math.random().toString(36) }, "");
  entryId = history.state.entry;
  pendingScrollY = scrollPositions.get(entryId) ?? history.state.left;
}

/** Scrolls to the saved position of the history entry. Call it after the page is fully rendered. */
export function restoreScroll() {
  if (pendingScrollY !== undefined) scrollTo(0, pendingScrollY);
  pendingScrollY = undefined;
}

// scrollPositions does not survive a reload, so the vertical position is also saved in
// history.state.left.
addEventListener("pagehide", () => history.replaceState({ entry: entryId, left: scrollY }, ""));
