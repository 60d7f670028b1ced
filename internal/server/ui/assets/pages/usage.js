import { getJSON } from "../api.js";
import { renderBadge, renderCard, renderEmptyState, renderPageHeader } from "../components/layout.js";
import {
  createSearchPredicate,
  paginateItems,
  renderPager,
  renderSearchBox,
  renderTable,
  renderToggleGroup,
} from "../components/table.js";
import { h, rerenderPage } from "../dom.js";
import { formatCount, formatDuration, formatResourceName } from "../format.js";

export const title = "Usage";

const DAY_MS = 86_400_000;
const PAGE_SIZE = 50;
// Reports are cached, because the scheduler reads the stored records for each request and they
// change slowly.
const CACHE_TTL_MS = 30_000;
const hoursFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

let cachedReport;
// The day whose values are shown below the chart. Null selects the last day.
let selectedDay = null;

export async function loadData(params) {
  const query = { by: params.by, ...getDateRange(params.range) };
  const key = JSON.stringify(query);
  const isCacheMiss = cachedReport?.key !== key || Date.now() - cachedReport.time > CACHE_TTL_MS;
  if (isCacheMiss) cachedReport = { key, report: await getJSON("api/v1/usage", query), time: Date.now() };
  return cachedReport.report;
}

const formatDay = (time) => new Date(time).toISOString().slice(0, 10);

/** Returns the `from` or `to` query parameter for the date range `name`. The default is the last 30 days. */
function getDateRange(name) {
  if (name === "previous") return { to: formatDay(Date.now() - new Date().getUTCDate() * DAY_MS) };
  return { from: formatDay(Date.now() - ({ week: 7, quarter: 90 }[name] ?? 30) * DAY_MS + DAY_MS) };
}

export function renderPage(report, params) {
  const resources = [...new Set(report.days.flatMap((day) => Object.keys(day.used ?? {})))]
    .filter((name) => !/^pods(@|$)/.test(name))
    .sort();
  // Prefer the requested resource, then an extended resource, then cpu.
  const resource =
    [params.resource, resources.find((name) => name.includes("/")), "vcore", ...resources].find((name) =>
      resources.includes(name),
    ) ?? "pods";
  return [
    renderPageHeader(
      title,
      `${report.from} to ${report.to}, UTC`,
      renderToggleGroup("Days", "range", params.range ?? "", [
        ["week", "7 days"],
        ["", "30 days"],
        ["quarter", "90 days"],
        ["previous", "Last month"],
      ]),
      renderToggleGroup("By", "by", params.by ?? "", [
        ["", "Queues"],
        ["user", "Users"],
        ["namespace", "Namespaces"],
      ]),
      renderSearchBox(params, "Search by name"),
    ),
    report.problems &&
      renderCard(
        "Records that cannot be read",
        null,
        report.problems.map((problem) =>
          h(
            "p",
            { key: problem.configMap },
            renderBadge(problem.day ?? "past usage", "warn"),
            ` ConfigMap ${problem.configMap} is left out, because ${problem.message}.`,
          ),
        ),
      ),
    report.items.length === 0
      ? h("section.card", renderEmptyState("No usage in these days", "It is recorded while pods run."))
      : [
          renderCard(
            `${formatUnit(resource)} by day`,
            h("span.muted", "The lighter part is beyond the guarantees."),
            h(
              "div.resources",
              renderToggleGroup(
                "Resource",
                "resource",
                resource,
                resources.map((name) => [name, formatResourceName(name)]),
              ),
            ),
            renderDailyChart(report, resource),
          ),
          renderOwnerTable(report, resource, params),
        ],
  ];
}

function formatUnit(resource) {
  const isByteQuantity = /^(memory|ephemeral-storage|hugepages-)/.test(resource);
  return `${isByteQuantity ? "GiB-hours" : "Hours"} of ${formatResourceName(resource)}`;
}

const getUsedHours = (totals, resource) => totals?.used?.[resource] ?? 0;
const getOverGuaranteeHours = (totals, resource) => totals?.beyondGuarantee?.[resource] ?? 0;

/**
 * Renders a bar with the usage within and above the guarantee, scaled so that `maxHours` is 100%.
 * `dimension` is "width" or "height".
 */
function renderStackedBar(totals, resource, maxHours, dimension) {
  const getSegmentStyle = (hours) => ({ [dimension]: `${(100 * hours) / maxHours}%` });
  return [
    h("i.within", { style: getSegmentStyle(getUsedHours(totals, resource) - getOverGuaranteeHours(totals, resource)) }),
    h("i.beyond", { style: getSegmentStyle(getOverGuaranteeHours(totals, resource)) }),
  ];
}

function renderDailyChart(report, resource) {
  const totalsByDay = new Map(report.days.map((totals) => [totals.day, totals]));
  const maxHours = Math.max(...report.days.map((totals) => getUsedHours(totals, resource))) || 1;
  const days = [];
  for (let time = Date.parse(report.from); time <= Date.parse(report.to); time += DAY_MS) days.push(formatDay(time));
  const describeDay = (day) => {
    const usedHours = hoursFormat.format(getUsedHours(totalsByDay.get(day), resource));
    const overGuaranteeHours = hoursFormat.format(getOverGuaranteeHours(totalsByDay.get(day), resource));
    return `${day}: ${usedHours}, of which ${overGuaranteeHours} beyond the guarantees`;
  };
  const selectedIndex = days.includes(selectedDay) ? days.indexOf(selectedDay) : days.length - 1;
  const selectDay = (day) => {
    selectedDay = day;
    rerenderPage();
  };
  const onkeydown = (event) => {
    const day =
      days[{ ArrowLeft: selectedIndex - 1, ArrowRight: selectedIndex + 1, Home: 0, End: days.length - 1 }[event.key]];
    if (!day || event.altKey || event.metaKey) return;
    event.preventDefault();
    selectDay(day);
  };
  return h(
    "div.days",
    h("div.scale", h("span", hoursFormat.format(maxHours)), h("span", "0")),
    h(
      "div.bars",
      {
        tabindex: 0,
        role: "slider",
        "aria-label": `${formatUnit(resource)} by day`,
        "aria-valuetext": describeDay(days[selectedIndex]),
        "aria-valuemin": 0,
        "aria-valuemax": days.length - 1,
        "aria-valuenow": selectedIndex,
        onkeydown,
      },
      days.map((day) =>
        h(
          "div",
          { key: day, class: day === days[selectedIndex] && "read", onpointerenter: () => selectDay(day) },
          renderStackedBar(totalsByDay.get(day), resource, maxHours, "height"),
        ),
      ),
    ),
    h("div.ends", h("span", report.from), h("span", report.to)),
    h("p.reading", describeDay(days[selectedIndex])),
  );
}

function renderOwnerTable(report, resource, params) {
  const matchesSearch = createSearchPredicate(params);
  const items = report.items
    .filter((item) => matchesSearch(item.name))
    .sort((a, b) => getUsedHours(b, resource) - getUsedHours(a, resource));
  const maxHours = getUsedHours(items[0], resource) || 1;
  const page = paginateItems(items, params, PAGE_SIZE);
  return h(
    "section.card",
    { key: "owners" },
    renderTable(
      [
        { title: report.by[0].toUpperCase() + report.by.slice(1), className: "name", renderCell: (item) => item.name },
        {
          title: "Share",
          className: "share",
          renderCell: (item) => h("div.split", renderStackedBar(item, resource, maxHours, "width")),
        },
        {
          title: formatUnit(resource),
          className: "number",
          renderCell: (item) => hoursFormat.format(getUsedHours(item, resource)),
        },
        {
          title: "Beyond guarantee",
          className: "number",
          renderCell: (item) => hoursFormat.format(getOverGuaranteeHours(item, resource)),
        },
        {
          title: "Lost to evictions",
          className: "number",
          renderCell: (item) => hoursFormat.format(item.lostToEvictions?.[resource] ?? 0),
        },
        { title: "Pods started", className: "number", renderCell: (item) => formatCount(item.podsStarted ?? 0) },
        {
          title: "Mean wait",
          className: "number",
          renderCell: (item) => item.podsStarted && formatDuration((1000 * (item.waitSeconds ?? 0)) / item.podsStarted),
        },
      ],
      page.items,
      (item) => item.name,
    ),
    renderPager(page, params, PAGE_SIZE),
  );
}
