/** The control of an item that is drawn: its annotations, a button for its tool, and "no findings". */

import type { Annotation, Item, Value } from "../api";
import { createButton, createElement } from "../dom";
import { formatMeasures } from "../format";
import { type Control, type ControlOptions, NONE } from "./control";

export class AnnotationControl implements Control {
  readonly element: HTMLElement;
  readonly role = "group";
  private readonly noneInput: HTMLInputElement;
  private readonly list = createElement("div", { className: "annotations" });

  constructor(
    private readonly item: Item,
    private readonly options: ControlOptions,
  ) {
    const isMarks = item.kind === "marks";
    const drawButton = createButton(isMarks ? "Mark" : `Draw ${item.kind}`, options.onDraw);
    drawButton.append(createElement("kbd", {}, isMarks ? "M" : "Space"));
    this.noneInput = createElement("input", { type: "checkbox", name: item.key, onclick: () => options.onPick(NONE) });
    const noneLabel = createElement("span", {}, isMarks ? "No findings " : "None ", createElement("kbd", {}, "N"));
    const actions = createElement("div", { className: "choices" }, drawButton);
    actions.append(createElement("label", {}, this.noneInput, noneLabel));
    this.element = createElement("div", { className: "drawn" }, actions, this.list);
  }

  renderValue(value: Value): void {
    const annotations = value as Annotation[] | null;
    this.noneInput.checked = annotations?.length === 0;
    const labels = (annotations ?? []).map((annotation) => this.formatLabel(annotation));
    if (labels.join("") === this.list.textContent) return;
    const buttons = labels.map((label, index) => createButton(label, () => this.options.onShowAnnotation(index)));
    for (const button of buttons) button.onmousedown = (event) => event.preventDefault();
    this.list.replaceChildren(...buttons);
  }

  private formatLabel({ points, rating, measures }: Annotation): string {
    if (this.item.kind !== "marks") return measures ? formatMeasures(measures) : "Measuring…";
    return `Slice ${Math.round(points[0].slice) + 1}${rating ? `, rated ${rating}` : ""}`;
  }
}
