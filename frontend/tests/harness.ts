/** A test harness: the state machine with an in-memory host and simulated browser text editing. */

import type { Item, Value } from "../src/api";
import { isPrintable } from "../src/keyboard/fields";
import { KeyboardMachine } from "../src/keyboard/machine";
import { type Action, getEditedKey, type Host } from "../src/keyboard/state";

export function createItem(key: string, kind: Item["kind"], values: number[] = []): Item {
  const choices = values.map((value) => ({ value, label: String(value) }));
  const defaults = { help_text: "", group: "", required: true, markable: false, max_count: 0, condition: null };
  return { key, label: key, kind, choices, minimum: -2000, maximum: 2000, ...defaults };
}

export const createScale = (key: string, length = 5) =>
  createItem(
    key,
    "likert",
    Array.from({ length }, (_, index) => index + 1),
  );
export const createYesNo = (key: string) => createItem(key, "yes_no", [0, 1]);
export const createNumber = (key: string) => createItem(key, "number");
export const createText = (key: string) => createItem(key, "text");

export class Harness implements Host {
  readonly machine = new KeyboardMachine(this);
  readonly actions: Action[] = [];
  readonly notices: string[] = [];
  openDialog: string | null = null;
  imageVisible = true;

  constructor(
    readonly items: Item[],
    readonly values: Record<string, Value> = {},
  ) {
    this.machine.dispatch({ type: "caseReady" });
  }

  get modeName(): string {
    return this.machine.state.mode.name;
  }

  get actionTypes(): string[] {
    return this.actions.map((action) => action.type);
  }

  getItems(): Item[] {
    return this.items;
  }

  getValue(key: string): Value {
    return this.values[key] ?? null;
  }

  saveValue(key: string, value: Value): void {
    if (value === null) delete this.values[key];
    else this.values[key] = value;
  }

  getOpenDialog(): string | null {
    return this.openDialog;
  }

  isNewImageVisible(): boolean {
    return this.imageVisible;
  }

  endDrawing(): boolean {
    return false;
  }

  runAction(action: Action): void {
    this.actions.push(action);
  }

  showNotice(message: string): void {
    this.notices.push(message);
  }

  /** Dispatches each key. An unconsumed key edits the focused field, with the caret at the end. */
  pressKeys(...names: string[]): this {
    for (const name of names) {
      const { state } = this.machine;
      const editedKey = getEditedKey(state, this.items);
      const draft = "draft" in state.mode ? state.mode.draft : null;
      const text = editedKey === null ? "" : (draft ?? String(this.getValue(editedKey) ?? ""));
      const key = name.replace(/^Shift\+/, "");
      const isConsumed = this.machine.dispatch({ type: "key", key, shift: key !== name, textBeforeCaret: text !== "" });
      const editedText = key === "Backspace" ? text.slice(0, -1) : isPrintable(key) ? text + key : text;
      if (!isConsumed && editedKey !== null && editedText !== text) {
        this.machine.dispatch({ type: "input", key: editedKey, text: editedText });
      }
    }
    return this;
  }
}
