// Layout components that all pages share.

import { h } from "../dom.js";

export function renderPageHeader(title, summary, ...controls) {
  return h("div.page-head", h("h1", title), h("span.muted", summary), h("div.controls", controls));
}

/** Renders a card with a heading. `aside`, such as a link or a note, is shown beside the heading. */
export function renderCard(title, aside, ...content) {
  return h("section.card", { key: title }, h("div.card-head", h("h2", title), aside), content);
}

/** Renders an empty state that explains why there is no content. */
export function renderEmptyState(title, ...explanation) {
  return h("div.empty", h("strong", title), h("p", explanation));
}

/** Renders [name, value] pairs as a description list, omitting pairs with a falsy value. */
export function renderDescriptionList(...pairs) {
  return h(
    "dl.facts",
    pairs.filter(([, value]) => value).map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** Renders a coloured label. `tone` is "good", "warn", "bad", "info", or falsy for the neutral colour. */
export function renderBadge(text, tone) {
  return h("span.badge", { class: tone }, text);
}
