// While the blanking form is open, dragging on an image sets the form's coordinates, and every arm shows the rectangle.

const details = document.getElementById("blanking");
const fields = details.querySelector("form").elements;
const images = [...document.querySelectorAll("[data-stack] .panes img")];
const overlays = images.map((image) => {
  const overlay = Object.assign(document.createElement("div"), { className: "blanking-overlay", hidden: true });
  image.after(overlay);
  return overlay;
});

/** Returns the rendered image's box within its <img>, which `object-fit: contain` pads, in CSS pixels. */
function getImageBox({ clientWidth, clientHeight, naturalWidth, naturalHeight }) {
  const scale = Math.min(clientWidth / naturalWidth, clientHeight / naturalHeight);
  const [width, height] = [naturalWidth * scale, naturalHeight * scale];
  return { x: (clientWidth - width) / 2, y: (clientHeight - height) / 2, width, height };
}

function getPercentPosition(image, { offsetX, offsetY }) {
  const { x, y, width, height } = getImageBox(image);
  return [(offsetX - x) / width, (offsetY - y) / height].map((value) => 100 * Math.min(1, Math.max(0, value)));
}

function renderOverlays() {
  const [left, top, right, bottom] = ["left", "top", "right", "bottom"].map((name) => fields[name].valueAsNumber / 100);
  images.forEach((image, index) => {
    const { x, y, width, height } = getImageBox(image);
    const isAffected = ["", image.dataset.seriesType].includes(fields.series_type.value);
    overlays[index].hidden = !(details.open && isAffected && left < right && top < bottom);
    overlays[index].style.cssText =
      `left: ${x + left * width}px; top: ${y + top * height}px; ` +
      `width: ${(right - left) * width}px; height: ${(bottom - top) * height}px`;
  });
}

for (const image of images) {
  let start = null;
  image.draggable = false;
  image.addEventListener("pointerdown", (event) => {
    if (!details.open) return;
    fields.series_type.value = image.dataset.seriesType;
    image.setPointerCapture(event.pointerId);
    start = getPercentPosition(image, event);
  });
  image.addEventListener("pointermove", (event) => {
    if (!start || !image.hasPointerCapture(event.pointerId)) return;
    const end = getPercentPosition(image, event);
    fields.left.value = Math.min(start[0], end[0]).toFixed(1);
    fields.right.value = Math.max(start[0], end[0]).toFixed(1);
    fields.top.value = Math.min(start[1], end[1]).toFixed(1);
    fields.bottom.value = Math.max(start[1], end[1]).toFixed(1);
    renderOverlays();
  });
  image.addEventListener("load", renderOverlays);
}
details.addEventListener("input", renderOverlays);
details.addEventListener("toggle", renderOverlays);
addEventListener("resize", renderOverlays);
