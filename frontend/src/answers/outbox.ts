/** A queue of answers in localStorage, shared by all tabs. An entry is removed when the server acknowledges it. */

import { dequal } from "dequal/lite";
import {
  type Answer,
  type Feedback,
  hasStatus,
  HttpError,
  isLocked,
  isLoggedOut,
  postJson,
  Status,
  type Value,
} from "../api";

export interface Entry {
  request_id: string;
  /** Only pages of this reading session send the entry, which isolates readers who share a browser. */
  session_url: string;
  answers_url: string;
  page_url: string;
  position: number;
  item: string;
  item_label: string;
  value: Value;
  base_version: number;
  order: number;
  /** The server's last rejection. On a conflict, `saved` is the server's current answer. */
  refusal?: { detail: string; saved?: Answer };
}

export interface SaveResult extends Answer {
  answers_url: string;
  item: string;
  feedback?: Feedback;
}

export type SyncError = "offline" | "serverError" | "diskFull" | "loggedOut" | null;

// Each entry has its own key, so that concurrent tabs never overwrite each other's writes.
const STORAGE_KEY_PREFIX = "readerstudy.answer.";
const RETRY_INTERVAL_MS = 3000;

export function getAnswerKey({ answers_url, item }: { answers_url: string; item: string }): string {
  return `${answers_url} ${item}`;
}

export class Outbox {
  syncError: SyncError = null;
  onChange = (): void => {};
  onSaved = (_saveResult: SaveResult, _requestId: string): void => {};
  onLocked = (_answersUrl: string, _detail: string): void => {};
  private readonly broadcastChannel = new BroadcastChannel("readerstudy.receipts");
  /** Requests that were rejected because the session is closed. They are sent once per page load. */
  private readonly lockedRequestIds = new Set<string>();
  private activeFlush: Promise<void> | null = null;

  /** Only entries of `sessionUrls` are listed and sent. */
  constructor(private readonly sessionUrls: string[]) {
    this.broadcastChannel.onmessage = ({ data }) => {
      this.onSaved(data, data.request_id);
      this.onChange();
    };
    addEventListener("storage", () => this.onChange());
    addEventListener("online", () => void this.flush());
    setInterval(() => void this.flush(), RETRY_INTERVAL_MS);
  }

  /** Returns the entries of `sessionUrls`, oldest first. */
  getEntries(): Entry[] {
    return Object.entries(localStorage)
      .filter(([key]) => key.startsWith(STORAGE_KEY_PREFIX))
      .map(([, text]): Entry => JSON.parse(text))
      .filter((entry) => this.sessionUrls.includes(entry.session_url))
      .sort((a, b) => a.order - b.order);
  }

  addEntry(answer: Omit<Entry, "order">): void {
    const order = (this.getEntries().at(-1)?.order ?? 0) + 1;
    storeEntry({ ...answer, order });
    this.onChange();
    void this.flush();
  }

  discardEntries(entries: Entry[]): void {
    entries.forEach(removeEntry);
    this.onChange();
  }

  /** Attempts to send every entry once, in order, including entries added during the flush. */
  flush(): Promise<void> {
    this.activeFlush ??= this.sendAllEntries().finally(() => (this.activeFlush = null));
    return this.activeFlush;
  }

  private async sendAllEntries(): Promise<void> {
    for (const attemptedIds = new Set<string>(); ;) {
      // An entry's `base_version` depends on the previous entry for the same answer, so only the oldest is eligible.
      // If the session is closed, later entries are sent too, so that the server can log them.
      const entries = this.getEntries();
      const queue = entries.filter((entry) => !this.lockedRequestIds.has(entry.request_id));
      const entry = queue.find(
        (entry) =>
          !attemptedIds.has(entry.request_id) &&
          queue.find((candidate) => getAnswerKey(candidate) === getAnswerKey(entry)) === entry,
      );
      if (entries.length === 0) this.syncError = null;
      if (!entry) return;
      attemptedIds.add(entry.request_id);
      this.syncError = await this.sendEntry(entry);
      this.onChange();
      if (this.syncError) return;
    }
  }

  private async sendEntry(entry: Entry): Promise<SyncError> {
    const { answers_url, item, value, base_version, request_id } = entry;
    try {
      const response = await postJson(answers_url, { item, value, base_version, request_id });
      this.completeEntry(entry, await response.json());
    } catch (error) {
      if (isLoggedOut(error)) return "loggedOut";
      if (hasStatus(error, Status.conflict)) {
        const serverAnswer = error.body as Answer;
        if (dequal(serverAnswer.value, value)) this.completeEntry(entry, serverAnswer);
        else markEntryRejected(entry, { detail: error.message, saved: serverAnswer });
      } else if (isLocked(error)) {
        this.lockedRequestIds.add(request_id);
        markEntryRejected(entry, { detail: error.message });
        this.onLocked(answers_url, error.message);
      } else if (hasStatus(error, Status.excluded)) {
        // The case has been erased, so its answers must not remain in this browser either.
        removeEntry(entry);
        this.onLocked(answers_url, error.message);
      } else if (hasStatus(error, Status.invalid)) markEntryRejected(entry, { detail: error.message });
      else if (hasStatus(error, Status.diskFull)) return "diskFull";
      else return error instanceof HttpError ? "serverError" : "offline";
    }
    return null;
  }

  private completeEntry(entry: Entry, { value, version, feedback }: Answer & Pick<SaveResult, "feedback">): void {
    const saveResult = { answers_url: entry.answers_url, item: entry.item, value, version, feedback };
    this.onSaved(saveResult, entry.request_id);
    this.broadcastChannel.postMessage({ ...saveResult, request_id: entry.request_id });
    removeEntry(entry);
  }
}

function storeEntry(entry: Entry): void {
  localStorage.setItem(STORAGE_KEY_PREFIX + entry.request_id, JSON.stringify(entry));
}

function removeEntry(entry: Entry): void {
  localStorage.removeItem(STORAGE_KEY_PREFIX + entry.request_id);
}

function markEntryRejected(entry: Entry, rejection: Entry["refusal"]): void {
  const wasDiscarded = localStorage.getItem(STORAGE_KEY_PREFIX + entry.request_id) === null;
  if (!wasDiscarded) storeEntry({ ...entry, refusal: rejection });
}
