/** The viewer's behaviour for each item kind. tsc fails if the API has a kind that `ITEM_KINDS` lacks. */

import { AnnotationControl } from "./answers/annotation-control";
import { ChoiceControl, MultipleChoiceControl } from "./answers/choice-control";
import type { Control, ControlOptions } from "./answers/control";
import { NumberControl, TextControl } from "./answers/field-control";
import { RankingControl } from "./answers/ranking-control";
import type { Item } from "./api";
import type { AnnotationTool } from "./image/measurements";

/**
 * How the keyboard enters an answer. A digit selects one of the item's `choices`, toggles one, or ranks one next;
 * a number or text is edited in a field; an annotation is drawn on the image.
 */
export type InputMode = "choice" | "toggle" | "ranking" | "number" | "text" | "annotation";

interface ItemKind {
  inputMode: InputMode;
  /** The letters that can be typed instead of a choice's value. */
  digitsByLetter?: Record<string, string>;
  /** Whether a choice is displayed as its label alone, without its value. */
  hidesValues?: boolean;
  /** The tool that draws the answer. */
  tool?: AnnotationTool;
  Control: new (item: Item, options: ControlOptions) => Control;
}

function createAnnotationKind(tool: AnnotationTool): ItemKind {
  return { inputMode: "annotation", digitsByLetter: { n: "0" }, tool, Control: AnnotationControl };
}

export const ITEM_KINDS: Record<Item["kind"], ItemKind> = {
  likert: { inputMode: "choice", Control: ChoiceControl },
  yes_no: { inputMode: "choice", digitsByLetter: { n: "0", y: "1" }, hidesValues: true, Control: ChoiceControl },
  choice: { inputMode: "choice", Control: ChoiceControl },
  multiple_choice: { inputMode: "toggle", digitsByLetter: { n: "0" }, Control: MultipleChoiceControl },
  ranking: { inputMode: "ranking", Control: RankingControl },
  number: { inputMode: "number", Control: NumberControl },
  text: { inputMode: "text", Control: TextControl },
  marks: createAnnotationKind("mark"),
  line: createAnnotationKind("length"),
  angle: createAnnotationKind("angle"),
  box: createAnnotationKind("box"),
  ellipse: createAnnotationKind("region"),
  outline: createAnnotationKind("outline"),
};

export function getInputMode(item: Item | undefined): InputMode | undefined {
  return item && ITEM_KINDS[item.kind].inputMode;
}

export function getItemTool(item: Item | undefined): AnnotationTool | undefined {
  return item && ITEM_KINDS[item.kind].tool;
}

/** Returns whether the answer to `item` is edited in a number or text field. */
export function hasField(item: Item | undefined): boolean {
  return getInputMode(item) === "number" || getInputMode(item) === "text";
}

/** Returns whether the answer to `item` is a list that grows while the cursor stays on the item. */
export function hasOpenList(item: Item | undefined): boolean {
  return getInputMode(item) === "toggle" || getInputMode(item) === "annotation";
}
