/** The prompts that follow a new mark: for its item, and for its rating. */

import type { Item } from "../api";
import { createElement, getElementById, setText } from "../dom";

export class MarkDialogs {
  private readonly listDialog = getElementById<HTMLDialogElement>("mark-item");
  private readonly list = getElementById("mark-items");
  private readonly numberDialog = getElementById<HTMLDialogElement>("mark-rating");
  private readonly numberField = getElementById<HTMLInputElement>("mark-rating-value");

  constructor() {
    for (const id of ["mark-cancel", "mark-rating-cancel"]) getElementById(id).onclick = () => this.close();
  }

  close(): void {
    this.listDialog.close();
    this.numberDialog.close();
  }

  chooseOption(index: number): void {
    this.list.querySelectorAll("button")[index]?.click();
  }

  moveSelection(step: -1 | 1): void {
    const buttons = [...this.list.querySelectorAll("button")];
    const index = buttons.findIndex((button) => button.matches(":focus"));
    buttons.at(index < 0 ? Math.min(step, 0) : (index + step) % buttons.length)!.focus();
  }

  /** Prompts only if there are several `items`. The cursor has usually left the intended one. */
  promptForItem(items: Item[], suggestedItem: Item | undefined, onChoose: (item: Item) => void): void {
    if (items.length < 2) return items.forEach(onChoose);
    const labels = items.map((item) => item.label);
    const suggestedIndex = Math.max(0, items.indexOf(suggestedItem!));
    this.showList("This mark shows", labels, suggestedIndex, (index) => onChoose(items[index]));
  }

  /** Calls `onRate` at once, with undefined, if the marks of `item` have no rating. */
  promptForRating(item: Item, currentRating: number | undefined, onRate: (rating?: number) => void): void {
    const { choices, minimum, maximum } = item;
    const title = `${item.label}: your confidence`;
    if (choices.length) {
      const labels = choices.map((choice) => choice.label);
      return this.showList(title, labels, (currentRating ?? 0) - 1, (index) => onRate(choices[index].value));
    }
    if (minimum === null) return onRate();
    setText(getElementById("mark-rating-title"), `${title}, from ${minimum} to ${maximum}`);
    Object.assign(this.numberField, { min: minimum, max: maximum, value: currentRating ?? "" });
    this.numberDialog.onsubmit = (event) => {
      event.preventDefault();
      this.close();
      onRate(this.numberField.valueAsNumber);
    };
    this.numberDialog.showModal();
    this.numberField.select();
  }

  /** With a `focusedIndex` of -1 no option has the focus, so that Enter cannot give a rating that was not chosen. */
  private showList(title: string, labels: string[], focusedIndex: number, onChoose: (index: number) => void): void {
    const buttons = labels.map((label, index) => {
      const onclick = () => {
        this.close();
        onChoose(index);
      };
      const key = createElement("kbd", {}, index < 10 ? String((index + 1) % 10) : "");
      return createElement("button", { type: "button", onclick }, key, label);
    });
    setText(getElementById("mark-title"), title);
    this.list.replaceChildren(...buttons);
    this.listDialog.showModal();
    (buttons[focusedIndex] ?? this.list).focus();
  }
}
