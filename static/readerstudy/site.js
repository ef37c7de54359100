// Behaviours that pages enable with data attributes.

const INITIAL_POLL_INTERVAL_MS = 200; // Most jobs are short.
const MAX_POLL_INTERVAL_MS = 1000;
const RESUBMIT_DELAY_MS = 2000;
const submittedForms = new WeakSet();

document.cookie = `time_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/; samesite=lax`;

document.addEventListener("submit", (event) => {
  if (submittedForms.has(event.target)) return event.preventDefault();
  // The double-click guard expires, because a form that returns a download does not navigate.
  submittedForms.add(event.target);
  setTimeout(() => submittedForms.delete(event.target), RESUBMIT_DELAY_MS);
});

document.addEventListener("click", (event) => {
  if (!event.target.matches("[data-copy]")) return;
  const input = event.target.previousElementSibling;
  input.select();
  navigator.clipboard?.writeText(input.value).then(() => (event.target.textContent = "Copied"));
});

// The server rejects an oversized upload without reading it, which a browser may report as a connection reset.
document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-max-bytes]")) return;
  const isTooLarge = [...target.files].some((file) => file.size > Number(target.dataset.maxBytes));
  target.setCustomValidity(isTooLarge ? target.dataset.sizeError : "");
  target.reportValidity();
});

// A field that changes a preview submits its form immediately. submit() skips the double-click guard above.
document.addEventListener("change", (event) => {
  if (event.target.matches("[data-submit-on-change]")) event.target.form.submit();
});

// A list of presets copies its choice into another field of its row.
document.addEventListener("change", ({ target }) => {
  if (!target.dataset.fills || !target.value) return;
  target.closest("tr").querySelector(`[name$=${target.dataset.fills}]`).value = target.value;
});

// Adds a formset row by copying the row template.
document.addEventListener("click", (event) => {
  const prefix = event.target.dataset.addRow;
  if (!prefix) return;
  const totalFormsInput = document.getElementById(`id_${prefix}-TOTAL_FORMS`);
  const template = document.getElementById(`${prefix}-blank`);
  template.insertAdjacentHTML("beforebegin", template.innerHTML.replaceAll("__prefix__", totalFormsInput.value++));
  template.previousElementSibling.querySelector("input").focus();
});

// Polls for the element with an id and data-refresh. The page reloads when the server omits that attribute.
async function pollElement(intervalMs) {
  const element = document.querySelector("[data-refresh]");
  if (!element) return;
  try {
    const response = await fetch(location.href);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const newElement = page.getElementById(element.id);
    if (!newElement?.hasAttribute("data-refresh")) return location.replace(location.pathname + location.search);
    // Replacing a pressed or focused button would lose its click event.
    if (!element.querySelector("button:active, :focus-visible")) element.replaceWith(newElement);
  } catch {
    // The server may be restarting, so keep polling.
  }
  schedulePoll(Math.min(1.5 * intervalMs, MAX_POLL_INTERVAL_MS));
}
const schedulePoll = (intervalMs) => setTimeout(pollElement, intervalMs, intervalMs);
schedulePoll(INITIAL_POLL_INTERVAL_MS);

// Slice images of several volumes, with synchronized scrolling.
for (const stack of document.querySelectorAll("[data-stack]")) {
  const slider = stack.querySelector("[name=slice]");
  const renderSlices = () => {
    const sliceCount = Number(slider.max) + 1;
    stack.querySelector("output").value = `${slider.valueAsNumber + 1} of ${sliceCount}`;
    for (const image of stack.querySelectorAll("img[data-src]")) {
      const slice = Math.floor(((slider.valueAsNumber + 0.5) * (image.dataset.slices ?? sliceCount)) / sliceCount);
      const url = new URL(image.dataset.src, location.href);
      url.searchParams.set("slice", slice);
      url.searchParams.set("window", stack.querySelector("[name=window]").value);
      image.src = url;
    }
  };
  const goToSlice = (slice) => {
    slider.value = slice;
    renderSlices();
  };
  stack.addEventListener("input", renderSlices);
  stack.addEventListener("click", (event) => event.target.dataset.slice && goToSlice(event.target.dataset.slice));
  stack.querySelector(".panes").addEventListener("wheel", (event) => {
    event.preventDefault();
    goToSlice(slider.valueAsNumber + Math.sign(event.deltaY));
  });
  renderSlices();
}
