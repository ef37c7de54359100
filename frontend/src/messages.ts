/** Displays messages: a blocking overlay that covers the image, and non-blocking notices. */

import type { Read } from "./api";
import { getElementById, createElement } from "./dom";

/** Covers the image with `text` and `actions`. The overlay is visible whenever it has content. */
export function showOverlay(text: string, ...actions: HTMLElement[]): void {
  getElementById("blocking-overlay").replaceChildren(createElement("p", {}, text), ...actions);
}

export function hideOverlay(): void {
  getElementById("blocking-overlay").replaceChildren();
}

export function showNotice(...parts: (Node | string)[]): void {
  getElementById("notice").replaceChildren(createElement("p", {}, ...parts));
}

export function clearNotice(): void {
  getElementById("notice").replaceChildren();
}

export function createLoginLink(read: Read): HTMLAnchorElement {
  const url = new URL(read.login_url, location.href);
  url.searchParams.set("next", read.page_url);
  return createElement("a", { href: url.href }, "Log in again");
}
