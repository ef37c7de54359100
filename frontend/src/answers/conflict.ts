/** Renders the prompt that resolves a conflict between an unsent answer and one saved from another window. */

import { dequal } from "dequal/lite";
import type { Annotation, Item, Mark, Value } from "../api";
import { createButton, createElement } from "../dom";
import { formatAnswer, formatMark, isAnnotationList } from "../format";
import { ITEM_KINDS } from "../item-kinds";

interface Conflict {
  key: string;
  label: string;
  savedValue: Value;
  unsentValue: Value;
  /** Used to look up labels. Empty on pages that do not load the items. */
  items: Item[];
  onKeep: () => void;
  onReplace: () => void;
}

export function renderConflict({ key, label, savedValue, unsentValue, items, onKeep, onReplace }: Conflict) {
  const findItem = (itemKey: string) => items.find((item) => item.key === itemKey);
  const item = findItem(key);
  const labelledChoices = item && ITEM_KINDS[item.kind].hidesValues ? item.choices : [];
  const formatShortAnswer = (value: Value) =>
    labelledChoices.find((choice) => choice.value === value)?.label ?? formatAnswer(value);
  const [savedText, unsentText] = [formatShortAnswer(savedValue), formatShortAnswer(unsentValue)];
  if (savedText !== unsentText && ![savedValue, unsentValue].some(isAnnotationList)) {
    const text = `${label} was changed to ${savedText} in another window. `;
    return createElement(
      "span",
      {},
      text,
      createButton(`Keep ${savedText}`, onKeep),
      createButton(`Change to ${unsentText}`, onReplace),
    );
  }
  const formatAnnotation = (entry: Mark | Annotation) => {
    if ("item" in entry) return formatMark(entry, findItem(entry.item)?.label ?? entry.item);
    return formatMark(
      entry.points[0],
      entry.plane ? "a shape" : `a mark${entry.rating ? ` rated ${entry.rating}` : ""}`,
    );
  };
  const formatDifference = (value: Value, otherValue: Value) => {
    if (typeof value === "string") return `“${value}”`;
    if (!isAnnotationList(value)) return value === null ? "nothing" : "no findings";
    // Only a saved shape has its measures.
    const omitMeasures = (entry: Mark | Annotation) => ({ ...entry, measures: undefined });
    const otherEntries = isAnnotationList(otherValue) ? otherValue.map(omitMeasures) : [];
    const entries = value.filter((entry) => !otherEntries.some((other) => dequal(other, omitMeasures(entry))));
    return entries.map(formatAnnotation).join("; ") || "nothing";
  };
  return createElement(
    "span",
    {},
    `${label}: another window saved something else. Only there: ${formatDifference(savedValue, unsentValue)}. `,
    `Only here: ${formatDifference(unsentValue, savedValue)}. `,
    createButton("Keep the other window's", onKeep),
    createButton("Change to this window's", onReplace),
  );
}
