/** Key handling and parsing for number and text fields. */

import type { Item } from "../api";
import type { KeyPress, Mode } from "./state";

export const NUMBER_CHARACTER = /^[-\d.,]$/;

export function isPrintable(key: string): boolean {
  return [...key].length === 1;
}

/** Returns `text` as a number, or null if it is invalid, out of range or has a possible thousands separator. */
export function parseNumber(text: string, { minimum, maximum }: Item): number | null {
  const isInRange = (value: number) => value >= minimum! && value <= maximum!;
  if (!/^[-+]?(\d+[.,]?\d*|[.,]\d+)$/.test(text)) return null;
  if (/^[-+]?[1-9]\d{0,2},\d{3}$/.test(text) && isInRange(Number(text.replace(",", "")))) return null;
  const value = Number(text.replace(",", "."));
  return isInRange(value) ? value : null;
}

/** Returns whether the browser should apply the key to the focused field. Other keys act as shortcuts. */
export function isFieldKey(
  mode: Extract<Mode, { name: "number" | "text" }>,
  keyPress: KeyPress,
  text: string,
): boolean {
  const { key, shift } = keyPress;
  const isTyping = mode.name === "text" || mode.typing;
  if (key === "Enter") return mode.name === "text" && Boolean(shift);
  // An empty field that was never edited has nothing to erase, so Backspace still goes to the previous item.
  if (key === "Backspace" || key === "Delete") return mode.draft !== null || text !== "";
  if (key === "ArrowLeft") return Boolean(keyPress.textBeforeCaret || (shift && isTyping));
  if (key === "ArrowRight") return Boolean(keyPress.textAfterCaret || (shift && isTyping));
  if (/^(Arrow|Page)/.test(key)) return text.includes("\n");
  if (key === "Home" || key === "End") return isTyping;
  return isPrintable(key) && (isTyping || NUMBER_CHARACTER.test(key));
}
