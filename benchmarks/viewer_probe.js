// Runs in both viewers' pages before their own scripts, and times both in the same way.
const probe = (window.probe = { frames: 0, imageAt: null, unlockedAt: null, volumesAt: [] });
const afterPaint = (callback) => requestAnimationFrame(() => setTimeout(() => callback(performance.now())));
let isImageAwaited = true;

/** Counts a frame drawn in `element`. Returns whether it is the first one that is not black since an image was requested. */
function recordFrame(element, canvas) {
  probe.frames++;
  probe.viewport = element;
  if (!isImageAwaited) return false;
  const row = canvas.getContext("2d").getImageData(0, canvas.height >> 1, canvas.width, 1).data;
  isImageAwaited = !row.some((level, index) => index % 4 === 0 && level > 20);
  return !isImageAwaited;
}

addEventListener(
  "CORNERSTONE_IMAGE_RENDERED",
  ({ target }) => {
    // OHIF also renders thumbnails. The event fires in an animation frame, so the paint precedes the next task.
    if (target.clientWidth >= 400 && recordFrame(target, target.querySelector("canvas")))
      setTimeout(() => (probe.imageAt = performance.now()));
  },
  true,
);

new MutationObserver(([{ target }]) => {
  if (target.dataset.drawn === "canvas" && recordFrame(target, target.querySelector(".canvas-surface")))
    afterPaint((now) => (probe.imageAt = now));
}).observe(document, { subtree: true, attributeFilter: ["data-drawn"] });

new MutationObserver(() => {
  if (!document.querySelector(".pane:not([hidden], [data-drawn])")) afterPaint((now) => (probe.allPanesAt ??= now));
}).observe(document, { subtree: true, attributeFilter: ["data-drawn"] });

new MutationObserver(() => {
  if (document.getElementById("item-fields")?.disabled === false) afterPaint((now) => (probe.unlockedAt ??= now));
}).observe(document, { subtree: true, attributeFilter: ["disabled"] });

new PerformanceObserver((list) => {
  for (const { name, responseEnd } of list.getEntries())
    if (name.endsWith("/pixels/")) probe.volumesAt.push(responseEnd);
}).observe({ type: "resource" });

/** Returns the milliseconds from `action` to the painting of the next image and, in our viewer, of the unlocked items. */
probe.timeToImage = async (action) => {
  isImageAwaited = true;
  probe.imageAt = probe.unlockedAt = null;
  const start = performance.now();
  action();
  const locked = () => document.getElementById("items") && probe.unlockedAt === null;
  while (probe.imageAt === null || locked()) await new Promise((resolve) => setTimeout(resolve, 20));
  return { next: probe.imageAt - start, "next unlocked": probe.unlockedAt - start };
};

/** Turns the wheel one notch in every display frame, and returns the frames per second in which the image was redrawn. */
probe.scroll = async (notches, direction) => {
  const { left, top, width, height } = probe.viewport.getBoundingClientRect();
  const wheel = { deltaY: 100 * direction, clientX: left + width / 2, clientY: top + height / 2 };
  const start = await new Promise(requestAnimationFrame);
  let changed = 0;
  for (let notch = 0; notch < notches; notch++) {
    const before = probe.frames;
    probe.viewport.dispatchEvent(new WheelEvent("wheel", { ...wheel, bubbles: true, cancelable: true }));
    await new Promise(requestAnimationFrame);
    if (probe.frames > before) changed++;
  }
  return (1000 * changed) / (performance.now() - start);
};
