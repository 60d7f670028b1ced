// Entry point: routes to the current page and renders it with the header. A page is a module that
// exports `title`, the name of its navigation tab; loadData(params), which fetches its data; and
// renderPage(data, params), which returns its virtual nodes.

import { renderEmptyState } from "./components/layout.js";
import { h, patchChildren } from "./dom.js";
import * as application from "./pages/application.js";
import * as applications from "./pages/applications.js";
import * as configuration from "./pages/configuration.js";
import * as nodes from "./pages/nodes.js";
import * as overview from "./pages/overview.js";
import * as pod from "./pages/pod.js";
import * as queue from "./pages/queue.js";
import * as queues from "./pages/queues.js";
import * as usage from "./pages/usage.js";
import * as users from "./pages/users.js";
import { pollState, startPolling } from "./polling.js";
import { buildHref, getCurrentRoute } from "./router.js";
import { restoreScroll, trackHistoryEntry } from "./scroll.js";
import { isAuthError, renderSignInForm, renderSignOutButton } from "./signin.js";
import { getDataState, renderStaleNotice, renderStatusButton } from "./status.js";
import { renderThemeButton } from "./theme.js";

const tabs = { overview, queues, applications, nodes, users, usage, configuration };
export const pages = new Map(Object.entries({ ...tabs, queue, application, pod }));
const notFoundPage = {
  title: "No such page",
  loadData: async () => ({}),
  renderPage: () => renderEmptyState("No such page", h("a", { href: buildHref("overview") }, "Go to the overview")),
};

const main = document.querySelector("main");
// pageKey identifies the page and the object that it shows. It does not include search or filter
// parameters.
let page, params, pageKey;

function handleNavigation() {
  const route = getCurrentRoute();
  trackHistoryEntry();
  const previousPageKey = pageKey;
  params = route.params;
  page = pages.get(route.page) ?? notFoundPage;
  pageKey = buildHref(route.page, { id: params.id, record: params.record });
  document.title = `${params.id ?? page.title} · Narwhal`;
  startPolling(() => page.loadData(params), pageKey === previousPageKey);
  renderApp();
  if (previousPageKey && pageKey !== previousPageKey) {
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }
}

function renderHeaderAndNotice() {
  patchChildren(
    document.querySelector("header"),
    h("button.skip", { onclick: () => main.focus() }, "Skip to content"),
    h("span.brand", h("img", { src: "logo.svg", alt: "" }), "Narwhal"),
    h(
      "nav",
      Object.entries(tabs).map(([name, tab]) =>
        h("a", { href: buildHref(name), "aria-current": tab.title === page.title && "page" }, tab.title),
      ),
    ),
    h("div.tools", renderSignOutButton(), renderStatusButton(), renderThemeButton()),
  );
  patchChildren(document.getElementById("notice"), !isAuthError(pollState.error) && renderStaleNotice());
  main.dataset.state = getDataState();
}

function renderApp() {
  renderHeaderAndNotice();
  patchChildren(main, renderContent());
  if (pollState.data && !pollState.isLoading) restoreScroll();
}

function renderContent() {
  if (isAuthError(pollState.error)) return renderSignInForm(pollState.error);
  if (pollState.data) return h("div.page", { key: pageKey }, page.renderPage(pollState.data, params));
  if (pollState.error) {
    const retryStatus = pollState.isPaused ? " This page is paused." : " This page keeps trying.";
    return renderEmptyState("Nothing to show yet", pollState.error.message, retryStatus);
  }
  return h("p.loading", pollState.isPaused ? "Paused" : "Loading…");
}

addEventListener("hashchange", handleNavigation);
addEventListener("redraw", renderApp);
addEventListener("resize", renderApp);
addEventListener("keydown", (event) => {
  const searchInput = main.querySelector("input[type=search]");
  if (event.key !== "/" || !searchInput || event.target.matches("input, textarea")) return;
  event.preventDefault();
  searchInput.select();
});
// A request that hangs fires no event, so a timer updates the stale indicator.
setInterval(renderHeaderAndNotice, 1000);
handleNavigation();
