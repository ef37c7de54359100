/** The keyboard state machine. It has no DOM access: `KeyboardController` dispatches events and renders its state. */

import { isAsked } from "../answers/conditions";
import { NONE } from "../answers/control";
import { COMMENT, type Item, UNREADABLE, type Value } from "../api";
import { formatCount } from "../format";
import { getInputMode, getItemTool, hasField, hasOpenList, ITEM_KINDS } from "../item-kinds";
import { isFieldKey, isPrintable, NUMBER_CHARACTER, parseNumber } from "./fields";
import { convertOrderToRanks, getPickableValues, toggleChoice } from "./list-answers";
import { BINDINGS, getKeyName } from "./keymap";
import { type Action, getEditedKey, type Host, type KeyPress, type MachineEvent, type Mode, type State } from "./state";

const SCORING: Mode = { name: "scoring" };
const SCORE_KEYS = [
  ..."0123456789",
  ...Object.values(ITEM_KINDS).flatMap((kind) => Object.keys(kind.digitsByLetter ?? {})),
];
const CANCEL_KEYS = ["Escape", "Backspace", "Delete"];
const SHEET_KEYS = [...CANCEL_KEYS, "ArrowLeft", "ArrowRight", "Enter"];
const DROPPED_KEYS_MESSAGE = "Keys typed while the case was opening were not all recorded.";

export class KeyboardMachine {
  private mode: Mode = { name: "opening", queue: [], dropped: false };
  private cursor = 0;
  private hasReportedUnanswered = false;

  constructor(private readonly host: Host) {}

  get state(): State {
    return { mode: this.mode, cursor: this.cursor, hasReportedUnanswered: this.hasReportedUnanswered };
  }

  /** The number of required items without an answer, or 0 if the case is marked unreadable. */
  get unansweredCount(): number {
    return this.isUnreadable ? 0 : this.items.filter((item) => item.required && this.isOpen(item)).length;
  }

  /** Applies `event`. Returns false if the browser should handle the key. */
  dispatch(event: MachineEvent): boolean {
    switch (event.type) {
      case "key":
        return this.handleKey(event);
      case "input":
        this.updateDraft(event.key, event.text);
        break;
      case "focus":
        this.handleFocus(event.key, event.inField);
        break;
      case "blur":
        if (this.editedKey !== null) this.commitDraft();
        break;
      case "pick":
        this.handlePick(event.key, event.value);
        break;
      case "listFull":
        if (this.mode.name === "scoring" && this.currentItem?.key === event.key) this.advanceCursor();
        break;
      case "imageClick":
        this.handleImageClick();
        break;
      case "autosave":
        this.saveText();
        break;
      case "button":
        if (event.action === "next") this.requestNextCase();
        else this.runAction({ type: "previousCase" });
        break;
      case "unreadableChanged":
        this.moveCursorToStart();
        break;
      case "caseOpening":
        this.commitDraft();
        this.mode = { name: "opening", queue: [], dropped: this.hasUnrecordedKeys };
        this.hasReportedUnanswered = false;
        break;
      case "caseOpenFailed":
        // Discard the queue, which was for another case. The reader has already confirmed this case's unanswered items.
        this.mode = { name: "opening", queue: [], dropped: this.hasUnrecordedKeys };
        this.hasReportedUnanswered = true;
        break;
      case "caseReady":
        this.startScoring();
        break;
      case "caseLocked":
        // Unlike a text, an interrupted number or digit may be the prefix of another answer.
        this.saveText();
        this.mode = { name: "locked" };
    }
    return true;
  }

  private get items(): Item[] {
    return this.host.getItems();
  }

  private get currentItem(): Item | undefined {
    return this.items[this.cursor];
  }

  private get editedKey(): string | null {
    return getEditedKey(this.state, this.items);
  }

  private get isEnabled(): boolean {
    return this.mode.name !== "opening" && this.mode.name !== "locked";
  }

  private get isUnreadable(): boolean {
    return this.host.getValue(UNREADABLE.key) !== null;
  }

  private get isStarted(): boolean {
    return !this.items.every((item) => this.isEmpty(item));
  }

  private get hasUnrecordedKeys(): boolean {
    return this.mode.name === "opening" && (this.mode.dropped || this.mode.queue.length > 0);
  }

  private isEmpty(item: Item): boolean {
    return this.host.getValue(item.key) === null;
  }

  private isAsked(item: Item): boolean {
    return isAsked(item, this.items, (key) => this.host.getValue(key));
  }

  /** Returns whether `item` is asked and has no answer. */
  private isOpen(item: Item): boolean {
    return this.isEmpty(item) && this.isAsked(item);
  }

  private handleKey(keyPress: KeyPress): boolean {
    const { mode } = this;
    const name = getKeyName(keyPress);
    const dialog = this.host.getOpenDialog();
    if (dialog) return this.handleDialogKey(dialog, name, keyPress);
    if (keyPress.onButton && (name === "Enter" || name === " ")) return false;
    if (mode.name === "number" || mode.name === "text") {
      if (isFieldKey(mode, keyPress, mode.draft ?? String(this.host.getValue(this.editedKey!) ?? ""))) return false;
    }
    if ((name === "Enter" || name === "Escape") && this.host.endDrawing(name === "Escape")) return true;
    if (this.handleSheetKey(name, Boolean(keyPress.repeat))) return true;
    const tool = name === " " && this.isEnabled && getItemTool(this.currentItem);
    if (tool) {
      if (!keyPress.repeat) this.runAction({ type: "useTool", tool });
      return true;
    }
    const binding = BINDINGS.get(name);
    if (binding && (binding.repeats || !keyPress.repeat)) this.runAction(binding.action);
    // Arrows must never reach a focused radio group, where they would change the answer.
    return binding !== undefined || (isPrintable(name) && name !== " ");
  }

  private handleDialogKey(dialog: string, name: string, { code = "", repeat }: KeyPress): boolean {
    const digit = name.match(/^\d$/) ?? code.match(/(?<=^Digit)\d/);
    let action: Action | null = null;
    if (dialog === "keys" && name === "?") action = { type: "toggleKeyList" };
    else if (dialog !== "mark-item") return false;
    else if (name === "ArrowUp") action = { type: "moveMarkChoice", step: -1 };
    else if (name === "ArrowDown") action = { type: "moveMarkChoice", step: 1 };
    else if (digit) action = { type: "chooseMarkItem", index: (Number(digit[0]) + 9) % 10 };
    if (action && !repeat) this.host.runAction(action);
    return action !== null;
  }

  /** Handles a scoring, editing or cursor key. Returns false for any other key. */
  private handleSheetKey(name: string, repeat: boolean): boolean {
    const { mode, currentItem: item } = this;
    // While a case opens, the item that a key is meant for is known only for the first key.
    const candidates = mode.name !== "opening" ? [item] : mode.queue.length ? this.items : this.items.slice(0, 1);
    const startsNumber = candidates.map(getInputMode).includes("number") && NUMBER_CHARACTER.test(name);
    const startsEditing = this.isEnabled && (name === "c" || (name === " " && hasField(item)));
    if (!startsNumber && !startsEditing && !SCORE_KEYS.includes(name) && !SHEET_KEYS.includes(name)) return false;
    if (repeat && !["ArrowLeft", "ArrowRight", "Backspace"].includes(name)) return true;

    if (mode.name === "opening") this.queueKey(mode, name);
    else if (name === "Enter") this.handleEnter();
    else if (mode.name === "locked") return true;
    else if (name === "Escape") this.handleEscape();
    else if (CANCEL_KEYS.includes(name) && ["digits", "ranking", "paused"].includes(mode.name)) this.mode = SCORING;
    else if (name === "ArrowLeft" || name === "Backspace") this.moveCursorBy(-1);
    else if (name === "ArrowRight") this.moveCursorBy(1);
    else if (name === "Delete") this.clearCurrentItem();
    else if (startsEditing) this.handleFocus(name === "c" ? COMMENT.key : item!.key, true);
    else if (mode.name === "paused") this.pauseScoring(mode.reason);
    else if (item && !this.isAsked(item)) this.pauseScoring(`${item.label} is no longer asked.`);
    else if (startsNumber) this.mode = { name: "number", draft: name, typing: true, replacing: true };
    else this.handleScoreKey(name);
    return true;
  }

  private handleScoreKey(name: string): void {
    const { mode, currentItem: item } = this;
    if (!item) return this.host.showNotice("No item is highlighted. Press ← to amend an answer.");
    if (mode.name === "number") return;
    if (hasField(item)) return this.pauseScoring(`${item.label} takes a ${getInputMode(item)}.`);
    const digit = ITEM_KINDS[item.kind].digitsByLetter?.[name] ?? name;
    const typedDigits = (mode.name === "digits" ? mode.draft : "") + digit;
    const matches = getPickableValues(item).filter((value) => String(value).startsWith(typedDigits));
    if (matches.length > 1) this.mode = { name: "digits", draft: typedDigits };
    else if (matches.length === 1) this.pickValue(item, matches[0]);
    else if (getItemTool(item)) this.pauseScoring(`${item.label} is drawn: point at the image and press Space.`);
    else this.pauseScoring(`${item.label} has no ${typedDigits.toUpperCase()}.`);
  }

  /** Applies one of `getPickableValues(item)` to the current `item`, and advances if that completes its answer. */
  private pickValue(item: Item, value: number): void {
    if (getInputMode(item) === "ranking") return this.rankImage(item, String(value));
    this.mode = SCORING;
    if (getItemTool(item) && (this.host.getValue(item.key) as unknown[] | null)?.length)
      return this.pauseScoring(`${item.label} has findings. Delete takes them back.`);
    this.saveChoice(item, value);
    if (!hasOpenList(item) || value === NONE) this.advanceCursor();
  }

  private saveChoice(item: Item, value: number): void {
    this.saveValue(item.key, hasOpenList(item) ? toggleChoice(this.host.getValue(item.key), value) : value);
  }

  private rankImage(item: Item, digit: string): void {
    const previousOrder = this.mode.name === "ranking" ? this.mode.draft : "";
    if (previousOrder.includes(digit)) return this.host.showNotice("That image has its rank. Esc starts again.");
    const order = previousOrder + digit;
    this.mode = order.length < item.choices.length ? { name: "ranking", draft: order } : SCORING;
    if (this.mode !== SCORING) return;
    this.saveValue(item.key, convertOrderToRanks(order));
    this.advanceCursor();
  }

  private handleEnter(): void {
    const { mode, currentItem: item } = this;
    const hasDraft = "draft" in mode && mode.draft !== null;
    const skipsField = this.isEnabled && mode.name !== "paused" && hasField(item) && !this.hasReportedUnanswered;
    const leavesList = mode.name === "scoring" && hasOpenList(item) && !this.hasReportedUnanswered;
    if (this.editedKey === COMMENT.key) {
      this.commitDraft();
      this.moveCursorTo(this.cursor);
    } else if (mode.name === "digits" && hasOpenList(item)) this.commitDraft();
    else if (hasDraft || skipsField) {
      if (this.commitDraft()) this.advanceCursor();
    } else if (leavesList && this.findOpenIndex(this.cursor + 1) >= 0)
      this.moveCursorTo(this.findOpenIndex(this.cursor + 1));
    else this.requestNextCase();
  }

  /** Returns to scoring mode. A text draft is saved, consistent with autosave; any other draft is discarded. */
  private handleEscape(): void {
    this.saveText();
    this.mode = SCORING;
  }

  private handleFocus(key: string, inField: boolean): void {
    const index = key === COMMENT.key ? this.cursor : this.items.findIndex((item) => item.key === key);
    const isUnchanged = inField ? key === this.editedKey : index === this.cursor && this.editedKey === null;
    if (!this.isEnabled || isUnchanged || !this.commitDraft()) return;
    this.cursor = index;
    const isText = key === COMMENT.key || getInputMode(this.currentItem) === "text";
    if (!inField) this.mode = SCORING;
    else if (isText) this.mode = { name: "text", key, draft: null };
    else this.mode = { name: "number", draft: null, typing: false, replacing: false };
  }

  private handlePick(key: string, value: number | null): void {
    if (!this.isEnabled) return;
    this.handleFocus(key, false);
    const isCurrent = this.currentItem?.key === key;
    const item = this.items.find((item) => item.key === key)!;
    if (isCurrent && value !== null) return this.pickValue(item, value);
    if (isCurrent) this.mode = SCORING;
    // A rejected draft holds the cursor on another item, so only a pick that is a whole answer can be saved.
    if (value === null || getInputMode(item) === "choice") this.saveValue(key, value);
  }

  private handleImageClick(): void {
    const { mode, currentItem: item } = this;
    if (this.editedKey === null || !this.commitDraft()) return;
    if (mode.name === "text" && item?.key === mode.key && !this.isEmpty(item)) {
      this.advanceCursor();
      this.mode = SCORING;
    }
  }

  private updateDraft(key: string, text: string): void {
    this.handleFocus(key, true);
    const { mode } = this;
    if (key !== this.editedKey) return;
    if (mode.name === "text") this.mode = { ...mode, draft: text };
    else if (mode.name === "number") {
      this.mode = mode.replacing && text === "" ? SCORING : { ...mode, draft: text, typing: true };
    }
  }

  /** Saves the draft, if any, and stops editing. Returns false and stays in edit mode if it is invalid or incomplete. */
  private commitDraft(): boolean {
    const { mode, currentItem: item } = this;
    if (!("draft" in mode)) return true;
    if (mode.name === "text") this.saveText();
    else if (mode.name === "digits") this.saveChoice(item!, Number(mode.draft));
    else if (mode.name === "ranking") {
      this.host.showNotice(`The ranking is not saved yet. Rank all ${item!.choices.length} images, or press Esc.`);
      return false;
    } else if (mode.draft !== null) {
      const text = mode.draft.trim();
      const value = parseNumber(text, item!);
      if (value === null && text !== "") {
        const { label, minimum, maximum } = item!;
        this.mode = { ...mode, typing: false };
        this.host.showNotice(
          `“${text}” was not saved. ${label} takes a number from ${minimum} to ${maximum}, ` +
            "with no unit, exponent or thousands separator.",
        );
        return false;
      }
      this.saveValue(item!.key, value);
    }
    this.mode = SCORING;
    return true;
  }

  private saveText(): void {
    const { mode } = this;
    if (mode.name === "text" && mode.draft !== null) this.saveValue(mode.key, mode.draft.trim() || null);
  }

  private saveValue(key: string, value: Value): void {
    this.hasReportedUnanswered = false;
    this.host.saveValue(key, value);
  }

  private clearCurrentItem(): void {
    this.mode = SCORING;
    if (this.currentItem) this.saveValue(this.currentItem.key, null);
    this.moveCursorTo(this.cursor);
  }

  private pauseScoring(reason: string): void {
    this.mode = { name: "paused", reason };
    this.hasReportedUnanswered = false;
    this.host.showNotice(`${reason} Scoring is paused: press Esc, then go on from the highlighted item.`);
  }

  private moveCursorBy(step: -1 | 1): void {
    if (!this.commitDraft()) return;
    this.hasReportedUnanswered = false;
    const { items, cursor } = this;
    if (step > 0) this.moveCursorTo(items.findIndex((item, index) => index > cursor && this.isAsked(item)));
    else
      this.moveCursorTo(
        Math.max(
          0,
          items.findLastIndex((item, index) => index < cursor && this.isAsked(item)),
        ),
      );
  }

  /** Moves the cursor to `index`. Only an empty text item enters text mode, so navigation cannot edit an answer. */
  private moveCursorTo(index: number): void {
    this.cursor = index < 0 ? this.items.length : index;
    const item = this.currentItem;
    if (!this.isEnabled) return;
    const isEmptyText = item && getInputMode(item) === "text" && this.isEmpty(item);
    this.mode = isEmptyText ? { name: "text", key: item.key, draft: null } : SCORING;
  }

  /** Moves to the next empty item, so that an extra digit cannot overwrite an answer. Stays on an unsaved choice. */
  private advanceCursor(): void {
    const start = this.cursor + (hasField(this.currentItem) ? 1 : 0);
    this.moveCursorTo(this.findOpenIndex(start));
  }

  private findOpenIndex(start: number): number {
    return this.items.findIndex((item, index) => index >= start && this.isOpen(item));
  }

  private moveCursorToStart(): void {
    const { isStarted } = this;
    const index = this.items.findIndex((item) => this.isOpen(item) && (item.required || !isStarted));
    this.moveCursorTo(this.isUnreadable ? -1 : index);
  }

  private requestNextCase(): void {
    if (!this.commitDraft()) return;
    const { mode, unansweredCount } = this;
    const isPaused = mode.name === "paused";
    if (this.isEnabled && unansweredCount > 0 && (this.isStarted || isPaused) && !this.hasReportedUnanswered) {
      this.moveCursorToStart();
      if (isPaused) this.mode = mode;
      this.hasReportedUnanswered = true;
      this.host.showNotice(
        `This case has ${formatCount(unansweredCount, "unanswered item")}. Press Enter again to go on regardless.`,
      );
    } else this.host.runAction({ type: "nextCase" });
  }

  private runAction(action: Action): void {
    const leavesCase = action.type === "previousCase" || action.type === "overview";
    if (!leavesCase || this.commitDraft()) this.host.runAction(action);
  }

  private queueKey(mode: Extract<Mode, { name: "opening" }>, name: string): void {
    if (mode.dropped || (mode.queue.length === 0 && SHEET_KEYS.includes(name))) return;
    // Never queue a score for an image that is not visible yet.
    this.mode = this.host.isNewImageVisible() ? { ...mode, queue: [...mode.queue, name] } : { ...mode, dropped: true };
  }

  /** Enables scoring and replays queued keys up to the first number or text item, whose letters were not queued. */
  private startScoring(): void {
    const { mode } = this;
    if (this.isEnabled) return;
    this.mode = SCORING;
    this.moveCursorToStart();
    if (mode.name !== "opening") return;
    const hasFailed = this.hasReportedUnanswered;
    let { dropped } = mode;
    for (const [index, name] of mode.queue.entries()) {
      const leavesCase = name === "Enter" && this.state.mode.name !== "digits";
      if (leavesCase || !this.currentItem || hasField(this.currentItem)) {
        dropped ||= mode.queue.slice(index).some((key) => !SHEET_KEYS.includes(key));
        break;
      }
      this.handleSheetKey(name, false);
    }
    if (!dropped || this.state.mode.name === "paused") return;
    // If the case failed to open, pause without replacing its error notice.
    if (hasFailed) this.mode = { name: "paused", reason: DROPPED_KEYS_MESSAGE };
    else this.pauseScoring(DROPPED_KEYS_MESSAGE);
  }
}
