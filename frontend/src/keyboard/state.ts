/** The keyboard state machine's states, its input events, and the interface through which it acts. */

import type { Item, Value } from "../api";
import type { AnnotationTool } from "../image/measurements";

/** An action that the state machine delegates to the page. Only adding and removing annotations changes saved data. */
export type Action =
  | { type: "nextCase" | "previousCase" | "overview" | "askUnreadable" | "showInstructions" | "toggleKeyList" }
  | { type: "nextPlane" | "toggleThreePlanes" | "resetView" | "toggleRing" | "nextTool" }
  | { type: "nextMark" | "removeNewest" | "showExamples" }
  | { type: "actualSize" | "nextSeries" | "toggleAid" | "nextFinding" }
  | { type: "scroll" | "shiftSeries"; slices: number }
  | { type: "preset"; index: number }
  | { type: "stepWindow"; widthSteps: number; levelSteps: number }
  | { type: "zoom"; factor: number }
  | { type: "pan"; right: number; down: number }
  | { type: "flip"; axis: 0 | 1 }
  | { type: "useTool"; tool: "crosshair" | AnnotationTool }
  | { type: "chooseMarkItem"; index: number }
  | { type: "moveMarkChoice"; step: -1 | 1 };

export type Mode =
  /** Digits answer the item at the cursor, and letters are shortcuts. */
  | { name: "scoring" }
  /** On a scale of ten or more, `draft` is a digit that a second one may follow. */
  | { name: "digits"; draft: string }
  /** `draft` has the digits of the images ranked so far, best first. */
  | { name: "ranking"; draft: string }
  /**
   * `draft` is null until the first edit. Letters join the draft only while `typing`, which a rejection ends.
   * `replacing` means that a key started the draft over the saved value, which erasing the draft restores.
   */
  | { name: "number"; draft: string | null; typing: boolean; replacing: boolean }
  /** `key` is a text item's or the comment's. `draft` is null until the first edit. */
  | { name: "text"; key: string; draft: string | null }
  /** A score key was rejected. Later ones are too, because each would answer the item before the intended one. */
  | { name: "paused"; reason: string }
  /** `queue` holds the keys typed for a case whose image is visible. `dropped` means that a score key was lost. */
  | { name: "opening"; queue: string[]; dropped: boolean }
  | { name: "locked" };

export interface State {
  readonly mode: Mode;
  /** An item index. The value `items.length` represents the Next button. */
  readonly cursor: number;
  /** Whether the unanswered-items warning has been shown, so that the next Enter leaves the case. */
  readonly hasReportedUnanswered: boolean;
}

export interface KeyPress {
  /** As `KeyboardEvent.key` and `KeyboardEvent.code`. */
  key: string;
  code?: string;
  shift?: boolean;
  repeat?: boolean;
  /** Whether a button or link has the focus, which Enter and Space activate. */
  onButton?: boolean;
  /** Whether text precedes or follows the caret in the focused field. */
  textBeforeCaret?: boolean;
  textAfterCaret?: boolean;
}

export type MachineEvent =
  | ({ type: "key" } & KeyPress)
  /** The content of the field for `key` changed, by typing, pasting or dictation. */
  | { type: "input"; key: string; text: string }
  /** The reader moved the focus into an item or the comment; `inField` if into its text box. */
  | { type: "focus"; key: string; inField: boolean }
  | { type: "blur" }
  /** A click on a choice, or with null on an item's clear button. */
  | { type: "pick"; key: string; value: number | null }
  /** The item with `key` has received as many annotations as it takes. */
  | { type: "listFull"; key: string }
  /** A click on the image or on one of its controls. */
  | { type: "imageClick" }
  /** Saves a text draft and stays in its field. */
  | { type: "autosave" }
  | { type: "button"; action: "next" | "previous" }
  | { type: "unreadableChanged" }
  | { type: "caseOpening" | "caseOpenFailed" | "caseReady" | "caseLocked" };

export interface Host {
  getItems(): Item[];
  /** Returns the answer to the item or note with `key`. */
  getValue(key: string): Value;
  saveValue(key: string, value: Value): void;
  /** Returns the id of the open modal dialog, or null. */
  getOpenDialog(): string | null;
  /** Returns whether the displayed image belongs to the case being opened. */
  isNewImageVisible(): boolean;
  /** Finishes or cancels the shape that is being drawn. Returns false if there is none. */
  endDrawing(isCancelled: boolean): boolean;
  runAction(action: Action): void;
  showNotice(message: string): void;
}

/** Returns the key of the item or note whose field is being edited, or null. */
export function getEditedKey({ mode, cursor }: State, items: Item[]): string | null {
  return mode.name === "text" ? mode.key : mode.name === "number" ? items[cursor].key : null;
}
