import { getJSON, postDocument } from "../api.js";
import { renderCard, renderEmptyState, renderPageHeader } from "../components/layout.js";
import { renderDiagnostics, renderPlanCard } from "../components/plan.js";
import { renderTable } from "../components/table.js";
import { h, rerenderPage } from "../dom.js";

export const title = "Configuration";

const MAX_PLAN_PODS = 20;

let isPlanning = false;
let planResult = null;

// draft is the editor's text, and discardedDraft is the text that Reset removed. Both are kept in
// sessionStorage. draft.text is null until the first edit, and the editor then shows the active
// queue file.
const [draft, discardedDraft] = ["draft", "discarded"].map((name) => {
  const key = `narwhal.${name} ${location.pathname}`;
  return {
    text: sessionStorage.getItem(key),
    set(text) {
      this.text = text;
      sessionStorage.removeItem(key);
      try {
        if (text !== null) sessionStorage.setItem(key, text);
      } catch {
        // The text exceeds the storage quota, so it is only kept in memory until the next reload.
      }
    },
  };
});

export function loadData() {
  return getJSON("api/v1/config");
}

export function renderPage(config) {
  const text = draft.text ?? config.queues;
  const hasErrors = config.diagnostics?.some((diagnostic) => diagnostic.severity === "error");
  return [
    renderPageHeader(title),
    config.diagnostics &&
      h(
        "section.card.why",
        { key: "findings", "data-tone": hasErrors ? "bad" : "warn" },
        h("h2", hasErrors ? "The stored configuration has errors" : "The stored configuration has warnings"),
        renderDiagnostics(config.diagnostics),
      ),
    h(
      "div.columns",
      renderCard(
        "Queue file in force",
        h("small", { title: config.checksum }, `Checksum ${config.checksum.slice(0, 12)}`),
        h("pre.file", { tabindex: 0, role: "region", "aria-label": "Queue file in force" }, config.queues),
      ),
      renderEditor(text),
    ),
    h(
      "div",
      { id: "outcome", "aria-live": "polite" },
      planResult?.error && renderCard("Plan", null, h("p.bad", planResult.error.message)),
      planResult?.plan && renderPlanCard(planResult.plan, planResult.text !== text, selectLine),
    ),
    renderSettings(Object.entries(config.settings ?? {})),
  ];
}

function renderEditor(text) {
  const updateDraft = (value, discardedText = null) => {
    draft.set(value);
    discardedDraft.set(discardedText);
    rerenderPage();
  };
  const onkeydown = (event) => {
    const isSubmitShortcut = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (isSubmitShortcut) submitPlan(text);
  };
  return renderCard(
    "Plan a change",
    h("small", "A dry run: nothing is applied."),
    h("textarea.file", {
      id: "draft",
      "aria-label": "File to plan",
      spellcheck: "false",
      autocapitalize: "off",
      wrap: "off",
      value: text,
      oninput: (event) => updateDraft(event.target.value),
      onkeydown,
    }),
    h(
      "div.controls",
      h(
        "button.primary",
        { "aria-disabled": String(isPlanning), "aria-keyshortcuts": "Control+Enter", onclick: () => submitPlan(text) },
        isPlanning ? "Planning…" : "Plan",
      ),
      discardedDraft.text === null
        ? h(
            "button",
            { "aria-disabled": String(draft.text === null), onclick: () => updateDraft(null, draft.text) },
            "Reset",
          )
        : h("button", { onclick: () => updateDraft(discardedDraft.text) }, "Undo reset"),
      h("small", "Edit the file, or paste ConfigMaps, Helm values or a workload."),
    ),
  );
}

async function submitPlan(text) {
  if (isPlanning) return;
  isPlanning = true;
  rerenderPage();
  planResult = await postDocument("api/v1/plan", { limit: MAX_PLAN_PODS }, text).then(
    (plan) => ({ plan, text }),
    (error) => ({ error }),
  );
  isPlanning = false;
  rerenderPage();
}

/** Selects `line` (1-based) in the editor and scrolls it into view. */
function selectLine(line) {
  const textarea = document.getElementById("draft");
  const lines = textarea.value.split("\n");
  const endOffset = lines.slice(0, line).join("\n").length;
  textarea.focus();
  textarea.setSelectionRange(endOffset - (lines[line - 1]?.length ?? 0), endOffset);
  textarea.scrollTop = (textarea.scrollHeight * line) / lines.length - textarea.clientHeight / 2;
}

function renderSettings(entries) {
  return renderCard(
    "Settings",
    null,
    entries.length === 0
      ? renderEmptyState("All at their defaults", "The ConfigMaps set nothing but queues.")
      : renderTable(
          [
            { title: "Key", className: "name", renderCell: ([key]) => h("code", key) },
            { title: "Value", className: "prose", renderCell: ([, value]) => h("code", value) },
          ],
          entries,
          ([key]) => key,
        ),
  );
}
