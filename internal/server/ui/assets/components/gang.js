// The card that shows a gang's phase and the progress of its task groups.

import { h } from "../dom.js";
import { formatCount, formatDuration, getCurrentTime } from "../format.js";
import { formatResourceList } from "../resources.js";
import { renderBadge, renderCard } from "./layout.js";
import { renderBar } from "./meter.js";
import { renderTable } from "./table.js";

const toneByPhase = { Waiting: "warn", Preempting: "info", Started: "good", Finished: "good", Dissolved: "bad" };

export function renderGangCard(gang) {
  const createCountColumn = (title, field) => ({
    title,
    className: "number",
    renderCell: (group) => formatCount(group[field]),
  });
  const hasEnded = gang.phase === "Finished" || gang.phase === "Dissolved";
  const progressColumn = {
    title: "Have room",
    className: "gauge",
    renderCell: ({ placed, minMember, succeeded }) => {
      const requiredCount = Math.max(minMember - succeeded, placed);
      return [
        h("div.meter-text", `${formatCount(placed)} of ${formatCount(requiredCount)}`),
        renderBar(requiredCount, [
          ["used", placed],
          ["wanted", requiredCount],
        ]),
      ];
    },
  };
  return renderCard(
    "Gang",
    renderBadge(gang.phase, toneByPhase[gang.phase]),
    h("p.muted", describeGang(gang)),
    gang.groups.length > 0 &&
      renderTable(
        [
          {
            title: "Task group",
            className: "name",
            renderCell: (group) => [
              group.name,
              h("small", `${formatResourceList(group.request) || "no request"} each`),
            ],
          },
          hasEnded ? createCountColumn("Minimum", "minMember") : progressColumn,
          createCountColumn("Real pods", "members"),
          createCountColumn("Succeeded", "succeeded"),
          ...(gang.awaited
            ? []
            : [
                createCountColumn("Placeholders", "placeholders"),
                createCountColumn("Replaced", "replaced"),
                createCountColumn("Timed out", "timedOut"),
              ]),
        ],
        gang.groups,
        (group) => group.name,
      ),
  );
}

function describeGang({ source, style, summary, deadline, phase }) {
  const remainingMs = Date.parse(deadline) - getCurrentTime();
  const hasTimeout = remainingMs > 0 && phase === "Waiting" && style !== "Wait";
  return [
    source && `Declared by ${source}, with style ${style}. `,
    summary,
    hasTimeout && ` The timeout is in ${formatDuration(remainingMs)}.`,
  ];
}
