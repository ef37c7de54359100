/** The radio group for a Likert, yes/no or choice item, and the checkboxes for a multiple choice. */

import type { Item, Value } from "../api";
import { createElement } from "../dom";
import { type Control, type ControlOptions, type Draft, NONE } from "./control";

export class ChoiceControl implements Control {
  readonly element: HTMLElement;
  readonly role: Control["role"];
  private readonly inputs: HTMLInputElement[];

  constructor(item: Item, { hasLabels, hidesValues, onPick }: ControlOptions, type: "radio" | "checkbox" = "radio") {
    this.role = type === "radio" ? "radiogroup" : "group";
    this.inputs = item.choices.map(({ value, label }) =>
      createElement("input", {
        type,
        name: item.key,
        value: String(value),
        ariaLabel: `${value}, ${label}`,
        onclick: () => onPick(value),
      }),
    );
    const labels = item.choices.map(({ value, label }, index) => {
      const description = hasLabels && label !== String(value) ? createElement("small", {}, label) : "";
      const content = createElement("span", {}, ...(hidesValues ? [label] : [String(value), description]));
      return createElement("label", { title: label }, this.inputs[index], content);
    });
    this.element = createElement("div", { className: "choices" }, ...labels);
  }

  renderValue(value: Value, draft: Draft | null): void {
    for (const input of this.inputs) {
      input.checked = isSelected(input, value);
      input.classList.toggle("pending", input.value === draft?.text);
    }
  }

  highlightExpected(value: Value): void {
    for (const input of this.inputs) input.classList.toggle("expected", isSelected(input, value));
  }
}

export class MultipleChoiceControl extends ChoiceControl {
  constructor(item: Item, options: ControlOptions) {
    super({ ...item, choices: [...item.choices, { value: NONE, label: "none of these" }] }, options, "checkbox");
  }
}

function isSelected(input: HTMLInputElement, value: Value): boolean {
  const selectedValues: unknown[] = Array.isArray(value) ? value : [value];
  return (selectedValues.length ? selectedValues : [NONE]).includes(Number(input.value));
}
