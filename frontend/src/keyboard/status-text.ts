/** Formats the status line that describes the current keyboard mode. */

import { COMMENT, type Item } from "../api";
import { formatCount } from "../format";
import { type InputMode, ITEM_KINDS } from "../item-kinds";
import type { State } from "./state";

const SCORING_HINTS: Record<InputMode, string> = {
  choice: "Digits score",
  toggle: "Digits tick, Enter goes on",
  ranking: "Digits rank the images, best first",
  annotation: "Space draws at the pointer, N for none",
  number: "Type a number",
  text: "Space edits the text",
};

export function describeState({ mode, cursor }: State, items: Item[]): string {
  switch (mode.name) {
    case "scoring":
      if (cursor >= items.length) return "← amends, Enter goes on";
      return SCORING_HINTS[ITEM_KINDS[items[cursor].kind].inputMode];
    case "digits":
      return `Typed ${mode.draft}: second digit, or Enter`;
    case "ranking":
      return "Next best image, or Esc";
    case "number":
      return "Number: Enter saves, Esc cancels";
    case "text":
      return `Typing ${mode.key === COMMENT.key ? "the comment" : "text"}: Esc leaves it`;
    case "paused":
      return "Scoring paused: press Esc";
    case "opening":
      if (mode.dropped) return "Opening: keys are not recorded";
      return mode.queue.length ? `Opening: ${formatCount(mode.queue.length, "key")} queued` : "Opening the case";
    case "locked":
      return "Scoring is locked";
  }
}
