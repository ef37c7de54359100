/** Renders the save status of a read, and the error messages and actions for unsaved answers. */

import type { Question, Read } from "../api";
import { createButton, getElementById, createElement, setText } from "../dom";
import { formatAnswer, formatCount } from "../format";
import { createLoginLink } from "../messages";
import type { AnswerStore } from "./answer-store";
import { isAsked } from "./conditions";
import { renderConflict } from "./conflict";
import { type Outbox, getAnswerKey } from "./outbox";

export class SaveStatus {
  private readonly summary = getElementById("save-status");
  private readonly errorMessages = getElementById("save-problems");
  private renderedRead: Read | null = null;

  constructor(
    private readonly outbox: Outbox,
    private readonly answerStore: AnswerStore,
  ) {}

  renderStatus(read: Read, notes: Question[], flags: { isUnreadable: boolean; hasRejectedDraft?: boolean }): void {
    const { isUnreadable, hasRejectedDraft } = flags;
    const entries = this.outbox.getEntries();
    const pendingCount = new Set(entries.map(getAnswerKey)).size;
    const isBlocked = pendingCount > 0 && (this.outbox.syncError !== null || entries.some((entry) => entry.refusal));
    const getValue = (key: string) => this.answerStore.getAnswerState(read, { key, label: key }).value;
    const askedItems = read.items.filter((item) => isAsked(item, read.items, getValue));
    const savedItems = askedItems.filter((item) => this.answerStore.getAnswerState(read, item).status === "saved");
    const expectedItems = askedItems.filter((item) => item.required || savedItems.includes(item));
    const isComplete = isUnreadable || savedItems.length === expectedItems.length;
    const unsavedCount = (isBlocked ? pendingCount : 0) + (hasRejectedDraft ? 1 : 0);
    this.summary.dataset.state = unsavedCount ? "unsaved" : pendingCount ? "saving" : isComplete ? "complete" : "";
    const progress = pendingCount
      ? "Saving…"
      : isUnreadable
        ? "Saved as unreadable"
        : `${savedItems.length} of ${expectedItems.length} saved`;
    setText(this.summary, unsavedCount ? `${formatCount(unsavedCount, "answer")} not saved` : progress);

    const errorMessages = createElement(
      "div",
      {},
      ...(isBlocked ? this.createErrorMessages(read, [...read.items, ...notes]) : []),
    );
    // Skip unchanged messages: replacing them would remove the focus from their buttons.
    if (read === this.renderedRead && errorMessages.textContent === this.errorMessages.textContent) return;
    this.renderedRead = read;
    this.errorMessages.replaceChildren(...errorMessages.children);
  }

  private createErrorMessages(read: Read, questions: Question[]): HTMLElement[] {
    const messages = questions.flatMap((item) => this.createRejectionMessages(read, item));
    if (this.outbox.getEntries().some((entry) => entry.refusal && entry.page_url !== read.page_url)) {
      const link = createElement("a", { href: read.session_url }, "Review it");
      messages.push(createElement("p", {}, "An answer in another case was not saved. ", link));
    }
    if (this.outbox.syncError === "offline") {
      messages.push(createElement("p", {}, "No connection. Answers are kept here and sent when it returns."));
    } else if (this.outbox.syncError === "serverError") {
      const text =
        "The server reported an error. Answers are kept here and sent again. If it lasts, tell the coordinator.";
      messages.push(createElement("p", {}, text));
    } else if (this.outbox.syncError === "diskFull") {
      messages.push(
        createElement("p", {}, "The server's disk is full: tell the coordinator. Your answers are kept here."),
      );
    } else if (this.outbox.syncError === "loggedOut") {
      messages.push(
        createElement("p", {}, "You are logged out. Your answers are kept in this browser. ", createLoginLink(read)),
      );
    }
    return messages;
  }

  private createRejectionMessages(read: Read, item: Question): HTMLElement[] {
    const { value, rejection } = this.answerStore.getAnswerState(read, item);
    if (!rejection) return [];
    const discardAnswer = () => this.answerStore.discardPendingAnswer(read, item);
    if (!rejection.saved) {
      const text = `${item.label}: ${formatAnswer(value)} was not saved. ${rejection.detail} `;
      return [createElement("p", {}, text, createButton("Discard", discardAnswer))];
    }
    const conflict = renderConflict({
      key: item.key,
      label: item.label,
      savedValue: rejection.saved.value,
      unsentValue: value,
      items: read.items,
      onKeep: discardAnswer,
      onReplace: () => this.answerStore.overwriteServerAnswer(read, item),
    });
    return [createElement("p", {}, conflict)];
  }
}
