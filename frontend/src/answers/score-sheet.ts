/** Renders a read's items, with the keyboard cursor and the current draft. */

import { dequal } from "dequal/lite";
import type { Feedback, Item, Value } from "../api";
import { getElementById, createElement, setText } from "../dom";
import { formatAnswer } from "../format";
import { getInputMode, ITEM_KINDS } from "../item-kinds";
import type { AnswerState } from "./answer-store";
import type { Control, Draft } from "./control";
import { hasExamples, showExamples } from "./examples";
import type { FieldControl } from "./field-control";

interface SheetContent {
  currentKey: string | null;
  draft: Draft | null;
  getAnswerState(item: Item): AnswerState;
  getMarkCount(item: Item): number;
  isAsked(item: Item): boolean;
}

interface Row {
  item: Item;
  element: HTMLElement;
  control: Control;
  value: Value;
}

const STATUS_LABELS = { empty: "", editing: "Not saved yet", saving: "Saving", unsaved: "Not saved", saved: "Saved" };
/** A scale that exceeds either limit is laid out below its item's label, not inline. */
const MAX_INLINE_CHOICES = 5;
const MAX_INLINE_LABEL_LENGTH = 24;

export class ScoreSheet {
  /** Without `index`, the next of the item's marks is meant. */
  onShowMarks = (_item: Item, _index?: number): void => {};
  onDraw = (_item: Item): void => {};
  /** `value` is null for the clear button. */
  onPick = (_key: string, _value: number | null): void => {};
  private readonly form = getElementById<HTMLFieldSetElement>("item-fields");
  private rows: Row[] = [];

  /** `nextButton` receives the focus when the cursor moves past the last item. */
  constructor(private readonly nextButton: HTMLElement) {}

  get isEnabled(): boolean {
    return !this.form.disabled;
  }

  set isEnabled(isEnabled: boolean) {
    this.form.disabled = !isEnabled;
  }

  /** Keeps the rows if they are those of `items`, which saves their layout when the next case opens. */
  buildRows(items: Item[]): void {
    getElementById("items").scrollTop = 0;
    const previousItems = this.rows.map((row) => row.item);
    if (dequal(items, previousItems)) return;
    this.rows = [];
    this.form.replaceChildren();
    let section = this.form as HTMLElement;
    for (const item of items) {
      // A scale shared by a whole group is labelled once, in the heading. Other scales label each radio button.
      const group = items.filter((otherItem) => otherItem.group === item.group);
      const isNumbered = getInputMode(item) === "choice" && !ITEM_KINDS[item.kind].hidesValues && !isWide(item);
      const hasSharedScale =
        isNumbered && group.length > 1 && group.every((otherItem) => hasSameScale(otherItem, item));
      if (this.rows.at(-1)?.item.group !== item.group) {
        section = this.form.appendChild(
          createElement("div", {}, createHeading(item.group, hasSharedScale ? item.choices : [])),
        );
      }
      const row = this.createRow(item, { hasLabels: !hasSharedScale });
      this.rows.push(row);
      section.append(row.element);
    }
  }

  renderAnswers({ currentKey, draft, getAnswerState, getMarkCount, isAsked }: SheetContent): void {
    for (const row of this.rows) {
      const { item, element, control } = row;
      const answerState = getAnswerState(item);
      const { value } = answerState;
      row.value = value;
      element.hidden = !isAsked(item);
      renderAnswer(element, control, answerState, draft?.key === item.key ? draft : null);
      element.ariaCurrent = item.key === currentKey ? "true" : null;
      element.querySelector<HTMLElement>(".clear")!.hidden = value === null;
      const [markCountButton, markCount] = [element.querySelector<HTMLElement>(".mark-count")!, getMarkCount(item)];
      markCountButton.hidden = markCount === 0;
      setText(markCountButton, String(markCount));
    }
  }

  renderExpectedAnswers(expected: Feedback["expected"]): void {
    for (const { item, element, control, value } of this.rows) {
      const expectedValue = expected[item.key] ?? null;
      control.highlightExpected?.(expectedValue);
      const note = element.querySelector<HTMLElement>(".expected-note")!;
      const expectedLabel =
        item.choices.find((choice) => choice.value === expectedValue)?.label ?? formatAnswer(expectedValue);
      const isExpected = dequal(expectedValue, value);
      setText(note, expectedValue === null ? "" : isExpected ? "as expected" : `expected: ${expectedLabel}`);
      note.classList.toggle("differs", !isExpected);
    }
  }

  getField(key: string): FieldControl {
    return this.rows.find((row) => row.item.key === key)!.control as FieldControl;
  }

  focusItem(index: number): void {
    const element = this.rows[index]?.element;
    // Focus the group, not its first radio button, which Space would check.
    (element ?? this.nextButton).focus({ preventScroll: true });
    element?.scrollIntoView({ block: "nearest" });
  }

  private createRow(item: Item, { hasLabels }: { hasLabels: boolean }): Row {
    const kind = ITEM_KINDS[item.kind];
    const control = new kind.Control(item, {
      hasLabels,
      hidesValues: kind.hidesValues ?? false,
      onPick: (value) => this.onPick(item.key, value),
      onDraw: () => this.onDraw(item),
      onShowAnnotation: (index) => this.onShowMarks(item, index),
    });
    const createSmallButton = (className: string, title: string, onclick: () => void, text = "") =>
      createElement("button", { type: "button", className, title, onclick }, text);
    const clearButton = createSmallButton(
      "clear",
      "Take the answer back (Delete)",
      () => this.onPick(item.key, null),
      "×",
    );
    Object.assign(clearButton, { tabIndex: -1, ariaLabel: `Take back the answer to ${item.label}` });
    const name = createElement(
      "span",
      { className: "name" },
      item.label,
      item.required ? "" : createElement("small", {}, " optional"),
      hasExamples(item)
        ? createSmallButton("examples", "Example images (Shift + E)", () => showExamples(item), "Examples")
        : "",
      createSmallButton("mark-count", "Show the marks, one after another", () => this.onShowMarks(item)),
      createElement("small", { className: "expected-note" }),
    );
    const element = createElement(
      "div",
      { className: "item", role: control.role, ariaLabel: item.label, tabIndex: -1 },
      name,
      control.element,
      createElement("span", { className: "state" }),
      clearButton,
    );
    if (item.help_text) {
      const help = createElement("p", { className: "help", id: `help-${item.key}` }, item.help_text);
      element.setAttribute("aria-describedby", help.id);
      element.append(help);
    }
    const row: Row = { item, element, control, value: null };
    element.dataset.item = item.key;
    element.classList.toggle("wide", isWide(item));
    for (const button of element.querySelectorAll("button")) button.onmousedown = (event) => event.preventDefault();
    return row;
  }
}

/** Renders an answer and its save status. A `draft` that differs from the stored value overrides the status. */
export function renderAnswer(
  container: HTMLElement,
  control: Control,
  answerState: AnswerState,
  draft: Draft | null,
): void {
  const isEdited = draft?.text != null && draft.text.trim() !== String(answerState.value ?? "");
  const status = draft?.isRejected ? "unsaved" : isEdited ? "editing" : answerState.status;
  control.renderValue(answerState.value, draft);
  container.dataset.state = status;
  setText(container.querySelector(".state")!, STATUS_LABELS[status]);
}

function createHeading(group: string, choices: Item["choices"]): HTMLElement {
  // Each radio carries its own label for screen readers.
  const labels = choices.map((choice) => createElement("small", {}, choice.label));
  const scale = createElement("div", { className: "scale", ariaHidden: "true" }, ...labels);
  return createElement("div", { className: "heading" }, createElement("h2", {}, group), scale);
}

function hasSameScale(item: Item, otherItem: Item): boolean {
  return getInputMode(otherItem) === "choice" && dequal(item.choices, otherItem.choices);
}

function isWide(item: Item): boolean {
  if (getInputMode(item) !== "choice") return getInputMode(item) === "toggle";
  const { choices } = item;
  return choices.length > MAX_INLINE_CHOICES || choices.some(({ label }) => label.length > MAX_INLINE_LABEL_LENGTH);
}
