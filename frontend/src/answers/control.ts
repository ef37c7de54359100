/** The interface shared by the input controls of all item kinds. */

import type { Value } from "../api";

/** The uncommitted input for the item or note with `key`. `text` is null until the first edit. */
export interface Draft {
  key: string;
  text: string | null;
  isRejected: boolean;
}

/** The picked value that stands for an empty list: no findings, or none of the choices. */
export const NONE = 0;

export interface ControlOptions {
  /** Whether each choice displays its label. False if the group's heading has the labels. */
  hasLabels: boolean;
  hidesValues: boolean;
  onPick(value: number): void;
  /** Selects the tool that draws the item's answer. */
  onDraw(): void;
  /** Scrolls to the annotation at `index` in the item's answer. */
  onShowAnnotation(index: number): void;
}

/** The element of an item that displays its answer. */
export interface Control {
  readonly element: HTMLElement;
  /** The ARIA role of the item's row. */
  readonly role: "radiogroup" | "group";
  renderValue(value: Value, draft: Draft | null): void;
  /** Highlights `value` as the expected answer of a practice case. */
  highlightExpected?(value: Value): void;
}
