// Hash-based routing. The page name and its parameters are in the URL fragment, as in
// #/applications?queue=root.a, so links work under any path prefix.

/** Returns the current page's name and parameters. */
export function getCurrentRoute() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { page: page || "overview", params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Encodes `params` as "?a=b", omitting parameters with a falsy value. */
export function buildQueryString(params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return query && `?${query}`;
}

/** Returns the URL fragment of `page` with `params`. */
export function buildHref(page, params) {
  return `#/${page}${buildQueryString(params)}`;
}

/**
 * Merges `changes` into the current page's parameters. If `replace` is true, it replaces the
 * current history entry instead of adding one.
 */
export function setParams(changes, replace) {
  const { page, params } = getCurrentRoute();
  const url = buildHref(page, { ...params, ...changes });
  if (replace || url === buildHref(page, params)) history.replaceState(history.state, "", url);
  else history.pushState(null, "", url);
  dispatchEvent(new Event("hashchange"));
}
