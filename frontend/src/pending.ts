/** For a reader's pages outside the viewer: sends queued answers, lists those that remain, and blocks Close session. */

import { v4 as uuid } from "uuid";
import { renderConflict } from "./answers/conflict";
import { type Entry, Outbox, getAnswerKey } from "./answers/outbox";
import { createButton, getElementById, createElement } from "./dom";
import { formatAnswer } from "./format";

const outbox = new Outbox(JSON.parse(getElementById("session-urls").textContent));
const closeButton = document.querySelector<HTMLButtonElement>("#close-session");
const warning = getElementById("unsaved-answers");
const list = warning.querySelector("ul")!;

/** `entries` are the queued versions of one answer, oldest first. */
function renderAnswer(entries: Entry[]): HTMLElement {
  const { refusal } = entries[0];
  const latest = entries.at(-1)!;
  const listItem = createElement(
    "li",
    {},
    createElement("a", { href: latest.page_url }, `Case ${latest.position}`),
    ", ",
  );
  const discardAnswer = () => outbox.discardEntries(entries);
  const { saved } = refusal ?? {};
  if (saved) {
    // The choice is offered here too, because the case may have been excluded and no longer open.
    const onReplace = () => {
      outbox.addEntry({ ...latest, request_id: uuid(), base_version: saved.version, refusal: undefined });
      discardAnswer();
    };
    const { item: key, item_label: label, value: unsentValue } = latest;
    listItem.append(
      renderConflict({ key, label, savedValue: saved.value, unsentValue, items: [], onKeep: discardAnswer, onReplace }),
    );
  } else {
    listItem.append(`${latest.item_label}: ${formatAnswer(latest.value)}. ${refusal?.detail ?? "It is being sent."} `);
    if (refusal) listItem.append(createButton("Discard", discardAnswer));
  }
  return listItem;
}

function renderPendingAnswers(): void {
  const entries = outbox.getEntries();
  if (entries.length === 0) {
    // The page was rendered without the answers that have just been saved.
    if (!warning.hidden) location.reload();
    return;
  }
  warning.hidden = false;
  // This page's path is the session's URL if it has the button.
  if (closeButton) closeButton.disabled = entries.some((entry) => entry.session_url === location.pathname);
  const answerKeys = [...new Set(entries.map(getAnswerKey))];
  const updatedList = createElement(
    "ul",
    {},
    ...answerKeys.map((answerKey) => renderAnswer(entries.filter((entry) => getAnswerKey(entry) === answerKey))),
  );
  if (updatedList.textContent !== list.textContent) list.replaceChildren(...updatedList.children);
}

outbox.onChange = renderPendingAnswers;
addEventListener("pageshow", renderPendingAnswers);
renderPendingAnswers();
void outbox.flush();
