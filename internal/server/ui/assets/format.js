// Formats numbers, resource quantities and times in the style of kubectl.

const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const decimalFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const shortTimeFormat = new Intl.DateTimeFormat("en", { timeStyle: "short", hourCycle: "h23" });
const longTimeFormat = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

export function formatCount(count) {
  return integerFormat.format(count);
}

/** Formats a count with its noun: "1 pod" or "2 pods". */
export function formatPlural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Formats `ratio` as a percentage. The result is 0% or 100% only if `ratio` is exactly 0 or 1. */
export function formatPercent(ratio) {
  if (ratio > 1) return `${Math.max(Math.round(100 * ratio), 101)}%`;
  if (ratio > 0 && ratio < 1) return `${Math.min(Math.max(Math.round(100 * ratio), 1), 99)}%`;
  return `${Math.round(100 * ratio)}%`;
}

/** Returns the name of `resource` as written in a pod spec: vcore becomes cpu. */
export function formatResourceName(resource) {
  return resource.replace(/^vcore(?=@|$)/, "cpu");
}

/** Formats `amount` in Kubernetes units: 500m, 1.5, 2Gi. Only byte quantities are rounded. */
export function formatQuantity(resource, amount, { digits = 3, rounding = "halfExpand" } = {}) {
  [resource] = resource.split("@");
  if (resource === "vcore") return amount > 0 && amount < 1000 ? `${amount}m` : decimalFormat.format(amount / 1000);
  const isByteQuantity = /^(memory$|ephemeral-storage$|hugepages-)/.test(resource);
  if (!isByteQuantity || amount < 1024) return formatCount(amount);
  const power = Math.floor(Math.log2(amount) / 10);
  const scaled = amount / 1024 ** power;
  const numberFormat = getNumberFormat(Math.max(digits, scaled < 1000 ? 3 : 4), rounding);
  return `${numberFormat.format(scaled)}${"KMGTPE"[power - 1]}i`;
}

const numberFormatCache = new Map();

function getNumberFormat(digits, rounding) {
  const key = digits + rounding;
  if (!numberFormatCache.has(key)) {
    numberFormatCache.set(
      key,
      new Intl.NumberFormat("en", { maximumSignificantDigits: digits, roundingMode: rounding }),
    );
  }
  return numberFormatCache.get(key);
}

/** Formats a free amount, rounding down so that the result never overstates it. */
export function formatFreeQuantity(resource, amount) {
  return formatQuantity(resource, amount, { rounding: "floor" });
}

/**
 * Returns a function that formats quantities of `resource` with enough significant digits to
 * distinguish all of `amounts`.
 */
export function createQuantityFormatter(resource, ...amounts) {
  const distinct = [...new Set(amounts.filter((amount) => amount !== undefined))];
  let digits = 3;
  const formatAmount = (amount) => formatQuantity(resource, amount, { digits });
  while (digits < 17 && new Set(distinct.map(formatAmount)).size < distinct.length) digits++;
  return formatAmount;
}

/** Formats a duration: 45s, 3m20s, 17m, 2h5m, 3d. */
export function formatDuration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const units = [
    [86400, "d", 3600, "h"],
    [3600, "h", 60, "m"],
    [60, "m", 1, "s"],
  ];
  for (const [unitSeconds, unit, nextUnitSeconds, nextUnit] of units) {
    const remainder = Math.floor((seconds % unitSeconds) / nextUnitSeconds);
    const suffix = remainder && seconds < 10 * unitSeconds ? remainder + nextUnit : "";
    if (seconds >= unitSeconds) return `${Math.floor(seconds / unitSeconds)}${unit}${suffix}`;
  }
  return `${seconds}s`;
}

let frozenTime = null;

/**
 * Makes getCurrentTime() return `time`, so that ages on a paused page do not advance. Null restores
 * real time.
 */
export function setFrozenTime(time) {
  frozenTime = time;
}

export function getCurrentTime() {
  return frozenTime || Date.now();
}

/** Formats the duration since `timestamp`, an RFC 3339 string from the API. */
export function formatAge(timestamp) {
  return formatDuration(getCurrentTime() - Date.parse(timestamp));
}

/** Formats the time of day in the browser's time zone. */
export function formatTimeOfDay(time, withSeconds) {
  return (withSeconds ? longTimeFormat : shortTimeFormat).format(new Date(time));
}
