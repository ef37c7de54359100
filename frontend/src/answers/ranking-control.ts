/** One button per compared image, picked from best to worst. `KeyboardMachine` owns an incomplete ranking. */

import type { Item, Value } from "../api";
import { createElement, setText } from "../dom";
import type { Control, ControlOptions, Draft } from "./control";

const RANK_LABELS = ["1st", "2nd", "3rd", "4th", "5th"];

export class RankingControl implements Control {
  readonly element: HTMLElement;
  readonly role = "group";
  private readonly entries: { input: HTMLInputElement; rankLabel: HTMLElement }[] = [];

  constructor(item: Item, { onPick }: ControlOptions) {
    const labels = item.choices.map(({ value, label }) => {
      const input = createElement("input", { type: "checkbox", name: item.key, onclick: () => onPick(value) });
      const rankLabel = createElement("b");
      this.entries.push({ input, rankLabel });
      const name = label.endsWith(String(value)) ? label : `${label} (${value})`;
      return createElement("label", {}, input, createElement("span", {}, createElement("small", {}, name), rankLabel));
    });
    this.element = createElement("div", { className: "choices" }, ...labels);
  }

  renderValue(value: Value, draft: Draft | null): void {
    this.entries.forEach(({ input, rankLabel }, index) => {
      const rank = draft?.text ? draft.text.indexOf(String(index + 1)) + 1 : ((value as number[] | null)?.[index] ?? 0);
      input.checked = rank > 0;
      setText(rankLabel, RANK_LABELS[rank - 1] ?? "–");
    });
  }
}
