// Tables and their search, filter and pagination controls. The state of the controls is in the URL.

import { h } from "../dom.js";
import { formatCount } from "../format.js";
import { setParams } from "../router.js";

const PAGE_SIZE = 50;
const FIRST_PAGE = { after: null, page: null };

/**
 * Renders a row for each of `items`. Each column is {title, renderCell(item), className}; falsy
 * columns are skipped. getKey(item) identifies a row, so that its DOM element is reused between
 * renders.
 */
export function renderTable(columns, items, getKey) {
  columns = columns.filter(Boolean);
  return h(
    "div.table",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          columns.map(({ title, className }) => h("th", { scope: "col", class: className }, title)),
        ),
      ),
      h(
        "tbody",
        items.map((item) =>
          h(
            "tr",
            { key: getKey(item) },
            columns.map(({ renderCell, className }) => h("td", { class: className }, renderCell(item))),
          ),
        ),
      ),
    ),
  );
}

/** Returns the API query parameters for the page of results that the URL's `params` select. */
export function getPaginationParams(params) {
  return { limit: PAGE_SIZE, continue: params.after };
}

/** Paginates `items` on the client, and returns the selected page in the same form as the API. */
export function paginateItems(items, params, size) {
  const start = Math.max(0, parseInt(params.after) || 0);
  return {
    items: items.slice(start, start + size),
    total: items.length,
    continue: start + size < items.length && String(start + size),
  };
}

// The API only paginates forwards, so this maps each continue token to the token of the preceding
// page. For a page that was opened from a link there is no entry, and Previous goes to the first
// page.
const previousTokens = new Map();

export function renderPager(page, params, size = PAGE_SIZE) {
  const pageNumber = params.after ? parseInt(params.page) || 2 : 1;
  const goToPage = (after, targetPage) => {
    setParams({ after, page: after && targetPage });
    scrollTo(0, 0);
  };
  // Use aria-disabled, because a disabled button would lose keyboard focus on the last page.
  const renderPageButton = (text, isEnabled, after, targetPage) =>
    h("button", { "aria-disabled": String(!isEnabled), onclick: () => isEnabled && goToPage(after, targetPage) }, text);
  const nextToken = page.continue !== params.after && page.continue;
  if (nextToken) previousTokens.set(nextToken, params.after);
  return (
    (page.continue || params.after) &&
    h(
      "div.pager",
      { key: "pager" },
      h(
        "span.muted",
        `Page ${formatCount(pageNumber)} of ${formatCount(Math.max(Math.ceil(page.total / size), pageNumber))}`,
      ),
      renderPageButton("Previous", params.after, previousTokens.get(params.after), pageNumber - 1),
      renderPageButton("Next", nextToken, nextToken, pageNumber + 1),
    )
  );
}

export function renderSearchBox(params, label) {
  return h("input", {
    id: "search",
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    spellcheck: "false",
    autocomplete: "off",
    value: params.search ?? "",
    oninput: (event) => setParams({ search: event.target.value, ...FIRST_PAGE }, Boolean(params.search)),
  });
}

/**
 * Renders a group of toggle buttons that set the URL parameter `name` to one of `options`, each
 * [value, text].
 */
export function renderToggleGroup(label, name, selectedValue, options) {
  return h(
    "div.choice",
    { key: name, role: "group", "aria-label": label },
    options.map(([value, text]) =>
      h(
        "button",
        {
          key: value,
          "aria-pressed": String(value === selectedValue),
          onclick: () => setParams({ [name]: value, ...FIRST_PAGE }),
        },
        text,
      ),
    ),
  );
}

/** Renders the active filter `name`, which a link has set, as a button that removes the filter. */
export function renderFilterChip(name, text) {
  return (
    text &&
    h(
      "button.chip",
      { key: name, title: "Remove this filter", onclick: () => setParams({ [name]: null, ...FIRST_PAGE }) },
      `${name}: ${text} ×`,
    )
  );
}

/** Returns a predicate that reports whether its argument contains `params.search`, ignoring case. */
export function createSearchPredicate(params) {
  const searchTerm = (params.search ?? "").trim().toLowerCase();
  return (text) => text.toLowerCase().includes(searchTerm);
}
