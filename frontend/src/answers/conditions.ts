/** Which items are asked. The server's `conditions.py` applies the same rule to what it requires and exports. */

import type { Item, Value } from "../api";
import { getInputMode } from "../item-kinds";

export function isAsked(item: Item, items: Item[], getValue: (key: string) => Value): boolean {
  const { condition } = item;
  if (!condition) return true;
  const parent = items.find(({ key }) => key === condition.item)!;
  const value = getValue(parent.key);
  if (value === null || !isAsked(parent, items, getValue)) return false;
  const answers = getInputMode(parent) === "annotation" ? [Number((value as unknown[]).length > 0)] : [value].flat();
  return condition.answers.some((answer) => answers.includes(answer));
}
