/** The display check page: compares the typed digits, measures the display, and sends the report. */

import { HttpError, postJson } from "./api";
import type { DisplayReportRequest } from "./api-types";
import { getElementById } from "./dom";
import { selectRenderer } from "./image/surface";

const form = getElementById<HTMLFormElement>("display-check");
const digitInputs = [...form.querySelectorAll<HTMLInputElement>("[data-digit]")];
const cardSlider = getElementById<HTMLInputElement>("card-width");
const errorNotice = getElementById("display-check-error");
/** Undefined unless the reader has moved the slider. */
let cardWidth: number | undefined;

digitInputs.forEach((input, index) => {
  input.onfocus = () => input.select();
  input.oninput = () => input.value && digitInputs[index + 1]?.focus();
});

cardSlider.oninput = () => {
  cardWidth = cardSlider.valueAsNumber;
  getElementById("card-outline").style.width = `${cardWidth}px`;
};

async function sendReport(): Promise<void> {
  await postJson(form.action, {
    missed_greys: digitInputs
      .filter(({ value, dataset }) => value !== dataset.digit)
      .map(({ dataset }) => Number(dataset.grey)) as DisplayReportRequest["missed_greys"],
    screen_width: screen.width,
    screen_height: screen.height,
    window_width: innerWidth,
    window_height: innerHeight,
    pixel_ratio: Math.round(devicePixelRatio * 100) / 100,
    card_width: cardWidth,
    renderer: selectRenderer(),
  });
  location.replace(getElementById<HTMLAnchorElement>("skip").href);
}

form.onsubmit = (event) => {
  event.preventDefault();
  const button = form.querySelector("button")!;
  button.disabled = true;
  sendReport().catch((error: unknown) => {
    const cause = error instanceof HttpError ? error.message : "Check your connection and try again.";
    errorNotice.textContent = `The result was not recorded. ${cause}`;
    errorNotice.hidden = button.disabled = false;
  });
};
