// Links to the pages of objects. Except for renderPodLink, each function renders nothing if the
// name or text is empty.

import { h } from "../dom.js";
import { buildHref } from "../router.js";

export function renderQueueLink(path, text = path) {
  return path && h("a", { href: buildHref("queue", { id: path }) }, text);
}

/** Links to an application. `params.record` selects a terminated one, and `params.search` filters its pods. */
export function renderApplicationLink(id, params) {
  return id && h("a", { href: buildHref("application", { id, ...params }) }, id);
}

export function renderPodLink({ namespace, name }, text = name) {
  return h("a", { href: buildHref("pod", { id: `${namespace}/${name}` }) }, text);
}

/** Links to the node map with the node `name` selected. `params` sets the map's filters and sort order. */
export function renderNodeLink(name, params) {
  return name && h("a", { href: buildHref("nodes", { ...params, node: name }) }, name);
}

/** Links to the list of applications that match `filters`, such as {user: "mira"}. */
export function renderApplicationListLink(filters, text) {
  return text && h("a", { href: buildHref("applications", filters) }, text);
}
