// HTTP client for the scheduler's REST API. URLs are relative so that they work under a path
// prefix.

import { buildQueryString } from "./router.js";

// Both timeouts exceed those of the scheduler, so that its more specific error arrives first.
const READ_TIMEOUT_MS = 15_000;
const PLAN_TIMEOUT_MS = 40_000;
// The token is stored per tab. The key includes the path to separate schedulers behind the same
// proxy.
const TOKEN_STORAGE_KEY = `narwhal.token ${location.pathname}`;

/**
 * The error of a failed request. `status` is the HTTP status, or 0 if there was no response.
 * `isNotFound` is true if the scheduler itself returned 404.
 */
class RequestError extends Error {
  constructor(status, message, isNotFound) {
    super(message);
    Object.assign(this, { status, isNotFound });
  }
}

export const tokenStore = {
  get: () => sessionStorage.getItem(TOKEN_STORAGE_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_STORAGE_KEY, value),
  remove: () => sessionStorage.removeItem(TOKEN_STORAGE_KEY),
};

/**
 * `disconnectedSince` is the time at which the scheduler lost its connection to the API server,
 * according to the latest successful response from an api/ route. It is null while the scheduler is
 * connected.
 */
export const clusterConnection = { disconnectedSince: null };

/** Sends a GET request to `path`, such as api/v1/overview, and returns the parsed body. */
export function getJSON(path, params) {
  return sendRequest(path + buildQueryString(params), { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
}

/** Like getJSON, but returns null if the requested object does not exist. */
export function getJSONOrNull(path, params) {
  return getJSON(path, params).catch((error) => (error.isNotFound ? null : Promise.reject(error)));
}

/** Follows the continue tokens of a paginated list and returns the items of all pages. */
export async function listAllItems(path, params) {
  let page = {};
  let items = [];
  do {
    page = await getJSON(path, { ...params, limit: 10_000, continue: page.continue });
    items = items.concat(page.items);
  } while (page.continue);
  return items;
}

/** Sends `body` to `path` in a POST request and returns the parsed response body. */
export function postDocument(path, params, body) {
  return sendRequest(path + buildQueryString(params), {
    method: "POST",
    body,
    signal: AbortSignal.timeout(PLAN_TIMEOUT_MS),
  });
}

async function sendRequest(url, options) {
  // The Authorization header is not used, because the API server's proxy would consume it.
  const headers = tokenStore.get() ? { "Narwhal-Token": tokenStore.get() } : {};
  let response, text;
  try {
    response = await fetch(url, { ...options, headers, cache: "no-store" });
    text = await response.text();
  } catch (error) {
    throw new RequestError(
      0,
      error.name === "TimeoutError" ? "The scheduler did not answer in time." : "The scheduler cannot be reached.",
    );
  }
  let body;
  try {
    body = JSON.parse(text);
  } catch {
    throw new RequestError(
      response.status,
      `Something other than the scheduler answered, with HTTP status ${response.status}.`,
    );
  }
  if (response.ok && url.startsWith("api/")) {
    clusterConnection.disconnectedSince = response.headers.get("Narwhal-Unheard-Since");
  }
  if (response.ok) return body;
  // A 404 from a proxy has no status_code field, and does not mean that the object is missing.
  const message = body.message ?? `HTTP status ${response.status}`;
  throw new RequestError(response.status, message.replace(/\.?$/, "."), body.status_code === 404);
}
