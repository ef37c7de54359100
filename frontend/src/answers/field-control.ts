/** The input elements for number items, text items and the comment. `KeyboardMachine` owns the draft. */

import type { Item, Question, Value } from "../api";
import { createElement } from "../dom";
import type { Control, Draft } from "./control";

export const MAX_TEXT_LENGTH = 4000;

export abstract class FieldControl implements Control {
  readonly role = "group";

  constructor(
    { key, label }: Question,
    readonly element: HTMLInputElement | HTMLTextAreaElement,
  ) {
    Object.assign(element, { name: key, ariaLabel: label, autocomplete: "off", className: "field" });
  }

  renderValue(value: Value, draft: Draft | null): void {
    const text = draft?.text ?? String(value ?? "");
    if (this.element.value !== text) this.element.value = text;
    this.element.ariaInvalid = draft?.isRejected ? "true" : null;
  }

  focus(): void {
    const { element } = this;
    if (document.activeElement === element) return;
    element.focus();
    element.setSelectionRange(element.value.length, element.value.length);
    element.scrollIntoView({ block: "nearest" });
  }
}

export class NumberControl extends FieldControl {
  constructor(item: Item) {
    super(item, createElement("input", { inputMode: "decimal", placeholder: `${item.minimum} to ${item.maximum}` }));
  }
}

export class TextControl extends FieldControl {
  constructor(question: Question) {
    super(question, createElement("textarea", { rows: 1, maxLength: MAX_TEXT_LENGTH, spellcheck: false }));
  }
}
