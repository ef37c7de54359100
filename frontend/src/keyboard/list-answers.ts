/** Builds the answers that are lists from the values that are typed or clicked one at a time. */

import { NONE } from "../answers/control";
import type { Item, Value } from "../api";
import { getInputMode, hasOpenList } from "../item-kinds";

export function getPickableValues(item: Item): number[] {
  // The `choices` of a marks item are the ratings of its marks.
  const values = getInputMode(item) === "annotation" ? [] : item.choices.map((choice) => choice.value);
  return hasOpenList(item) ? [NONE, ...values] : values;
}

/** Returns `answer` with `value` added or removed. Without any choice it is null, since [] is the answer `NONE`. */
export function toggleChoice(answer: Value, value: number): number[] | null {
  if (value === NONE) return [];
  const values = (answer as number[] | null) ?? [];
  const newValues = values.includes(value) ? values.filter((other) => other !== value) : [...values, value];
  return newValues.length ? newValues.sort((a, b) => a - b) : null;
}

/** Returns the rank of each image, given the images' digits from best to worst: "231" gives [3, 1, 2]. */
export function convertOrderToRanks(order: string): number[] {
  return [...order].map((_, index) => order.indexOf(String(index + 1)) + 1);
}
