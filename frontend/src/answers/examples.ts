/** The dialog with an item's example images. They are requested only when it opens. */

import type { Item } from "../api";
import { createElement, getElementById, setText } from "../dom";
import { showNotice } from "../messages";

export function hasExamples(item: Item): boolean {
  return item.choices.some((choice) => choice.example_url);
}

export function showExamples(item: Item | undefined): void {
  if (!item || !hasExamples(item)) return showNotice("The highlighted item has no example images.");
  const figures = item.choices
    .filter((choice) => choice.example_url)
    .map(({ value, label, example_url }) =>
      createElement(
        "figure",
        {},
        createElement("img", { src: example_url, alt: `Example of ${label}` }),
        createElement("figcaption", {}, `${value}: ${label}`),
      ),
    );
  setText(getElementById("examples-title"), item.label);
  getElementById("example-images").replaceChildren(...figures);
  getElementById<HTMLDialogElement>("examples").showModal();
}
