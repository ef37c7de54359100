import { getElementById, createElement } from "../dom";
import { KEYMAP } from "./keymap";

/** Renders `KEYMAP` into the help dialog that `?` opens. */
export function renderKeyList(): void {
  for (const [title, shortcuts] of Object.entries(KEYMAP)) {
    const rows = shortcuts.flatMap(({ labels, description }) => [
      createElement("dt", {}, ...labels.map((label) => createElement("kbd", {}, label))),
      createElement("dd", {}, description),
    ]);
    getElementById("mouse-list").before(
      createElement("section", {}, createElement("h3", {}, title), createElement("dl", {}, ...rows)),
    );
  }
}
