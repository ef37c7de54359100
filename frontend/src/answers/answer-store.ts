/** Client-side answer state: the answers saved on the server, overlaid with those pending in the outbox. */

import { dequal } from "dequal/lite";
import { v4 as uuid } from "uuid";
import type { Answer, Feedback, Question, Read, Value } from "../api";
import { type Entry, type Outbox, type SaveResult, getAnswerKey } from "./outbox";

export interface AnswerState {
  value: Value;
  status: "empty" | "saving" | "unsaved" | "saved";
  rejection?: Entry["refusal"];
}

export class AnswerStore {
  /** Called when another tab replaces a saved answer. */
  onRemoteChange = (_saveResult: SaveResult): void => {};
  private readonly savedAnswers = new Map<string, Answer>();
  /** Keyed by a read's `answers_url`. */
  private readonly feedbackByUrl = new Map<string, Feedback>();
  /** The version that the reader last saw, by answer key. Sent as `base_version`, so a newer one is a conflict. */
  private readonly pinnedVersions = new Map<string, number>();
  private readonly ownRequestIds = new Set<string>();

  constructor(private readonly outbox: Outbox) {
    outbox.onSaved = (saveResult, requestId) => {
      const previousValue = this.savedAnswers.get(getAnswerKey(saveResult))?.value ?? null;
      this.recordSaveResult(saveResult);
      const isChanged = previousValue !== null && !dequal(previousValue, saveResult.value);
      if (isChanged && !this.ownRequestIds.has(requestId)) this.onRemoteChange(saveResult);
    };
    for (const entry of outbox.getEntries()) this.ownRequestIds.add(entry.request_id);
  }

  getFeedback({ answers_url }: Read): Feedback | null {
    return this.feedbackByUrl.get(answers_url) ?? null;
  }

  loadAnswers({ answers, answers_url, feedback }: Read): void {
    this.pinnedVersions.clear();
    if (feedback) this.feedbackByUrl.set(answers_url, feedback);
    for (const [item, answer] of Object.entries(answers)) this.recordSaveResult({ ...answer, answers_url, item });
  }

  getAnswerState(read: Read, item: Question): AnswerState {
    const pendingEntries = this.getPendingEntries(read, item);
    const latest = pendingEntries.at(-1);
    if (latest) {
      const { refusal } = pendingEntries[0];
      return {
        value: latest.value,
        status: refusal || this.outbox.syncError ? "unsaved" : "saving",
        rejection: refusal,
      };
    }
    const value = this.savedAnswers.get(getItemAnswerKey(read, item))?.value ?? null;
    return { value, status: value === null ? "empty" : "saved" };
  }

  pinVersion(read: Read, item: Question): void {
    this.pinnedVersions.set(getItemAnswerKey(read, item), this.getLatestVersion(read, item));
  }

  /** Queues `value`. It waits behind an unresolved conflict, so that further typing cannot resolve that conflict. */
  setAnswer(read: Read, item: Question, value: Value): void {
    const previousState = this.getAnswerState(read, item);
    if (previousState.rejection && !previousState.rejection.saved) this.discardPendingAnswer(read, item);
    else if (dequal(previousState.value, value)) return;
    const answerKey = getItemAnswerKey(read, item);
    const baseVersion = this.pinnedVersions.get(answerKey) ?? this.getLatestVersion(read, item);
    const requestId = uuid();
    this.ownRequestIds.add(requestId);
    this.outbox.addEntry({
      request_id: requestId,
      session_url: read.session_url,
      answers_url: read.answers_url,
      page_url: read.page_url,
      position: read.position,
      item: item.key,
      item_label: item.label,
      value,
      base_version: baseVersion,
    });
    if (this.pinnedVersions.has(answerKey)) this.pinnedVersions.set(answerKey, baseVersion + 1);
  }

  /** Resends a rejected answer, to overwrite the one on the server. */
  overwriteServerAnswer(read: Read, item: Question): void {
    const { value } = this.getAnswerState(read, item);
    this.discardPendingAnswer(read, item);
    this.setAnswer(read, item, value);
  }

  /** Discards the item's pending entries, and adopts the server's answer if they conflicted with it. */
  discardPendingAnswer(read: Read, item: Question): void {
    const pendingEntries = this.getPendingEntries(read, item);
    const serverAnswer = pendingEntries[0]?.refusal?.saved;
    // Adopt it even if its version is lower, which happens after the server is restored from a backup.
    if (serverAnswer) this.savedAnswers.set(getItemAnswerKey(read, item), serverAnswer);
    this.outbox.discardEntries(pendingEntries);
    if (this.pinnedVersions.has(getItemAnswerKey(read, item))) this.pinVersion(read, item);
  }

  /** Returns the answer's version after all its pending entries are saved. */
  private getLatestVersion(read: Read, item: Question): number {
    const latest = this.getPendingEntries(read, item).at(-1);
    return latest ? latest.base_version + 1 : (this.savedAnswers.get(getItemAnswerKey(read, item))?.version ?? 0);
  }

  private getPendingEntries(read: Read, item: Question): Entry[] {
    return this.outbox.getEntries().filter((entry) => getAnswerKey(entry) === getItemAnswerKey(read, item));
  }

  /** Stores `saveResult` unless a newer version is known: responses can arrive out of order. */
  private recordSaveResult(saveResult: SaveResult): void {
    if (saveResult.feedback) this.feedbackByUrl.set(saveResult.answers_url, saveResult.feedback);
    const answerKey = getAnswerKey(saveResult);
    if (saveResult.version > (this.savedAnswers.get(answerKey)?.version ?? 0))
      this.savedAnswers.set(answerKey, saveResult);
  }
}

function getItemAnswerKey(read: Read, item: Question): string {
  return getAnswerKey({ answers_url: read.answers_url, item: item.key });
}
