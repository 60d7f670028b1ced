import { fetchExplanation, renderExplanationCard, renderPodBadges } from "../components/explanation.js";
import { renderGangCard } from "../components/gang.js";
import { renderDescriptionList, renderEmptyState, renderPageHeader } from "../components/layout.js";
import {
  renderApplicationLink,
  renderApplicationListLink,
  renderNodeLink,
  renderQueueLink,
} from "../components/links.js";
import { formatRunTimeLimit } from "../components/timeline.js";
import { h } from "../dom.js";
import { formatAge } from "../format.js";
import { formatResourceList } from "../resources.js";

export const title = "Applications";

export async function loadData({ id = "" }) {
  const [namespace, name] = id.split("/");
  return { explanation: name && (await fetchExplanation({ namespace, name })) };
}

export function renderPage({ explanation }, { id = "" }) {
  if (!explanation) {
    return renderEmptyState(
      "No such pod",
      `The scheduler does not know ${id}. It may have ended long ago, or wait for another scheduler; narwhal why tells which.`,
    );
  }
  const { pod } = explanation;
  return [
    renderPageHeader(pod.name, renderPodBadges(pod)),
    h(
      "section.card",
      renderDescriptionList(
        ["Namespace", pod.namespace],
        ["Application", renderApplicationLink(pod.application)],
        ["Queue", renderQueueLink(explanation.queue)],
        ["Chosen by", explanation.rule],
        ["User", renderApplicationListLink({ user: explanation.user }, explanation.user)],
        ["Node", renderNodeLink(pod.node)],
        ["Reserved node", renderNodeLink(pod.reservedNode)],
        ["Request", formatResourceList(pod.request)],
        ["May run for", formatRunTimeLimit(pod.runLimit)],
        ["Priority", String(pod.priority)],
        ["Created", pod.created && `${formatAge(pod.created)} ago`],
        ["Ended", pod.end && `${formatAge(pod.end.time)} ago`],
      ),
    ),
    renderExplanationCard(explanation),
    explanation.gang && renderGangCard(explanation.gang),
  ];
}
