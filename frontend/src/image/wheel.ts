/** Converts wheel and trackpad events to slice scrolling and zoom. */

const PIXELS_PER_SLICE = 30;
/** An event after a gap this long starts a new gesture, which scrolls immediately. */
const GESTURE_TIMEOUT_MS = 100;

/**
 * Scrolls one slice per wheel notch. A trackpad's many small deltas are accumulated up to `PIXELS_PER_SLICE`.
 * A negative `deltaY` scrolls in the superior direction.
 */
export function addWheelListener(
  element: HTMLElement,
  handlers: { scroll(slices: number): void; zoom(factor: number): void },
) {
  let accumulatedDelta = 0;
  let lastEventAt = -Infinity;
  const listener = (event: WheelEvent) => {
    event.preventDefault();
    event.stopPropagation();
    // Browsers report a trackpad pinch as the wheel with Ctrl held.
    if (event.ctrlKey) return handlers.zoom(Math.exp(-Math.max(-20, Math.min(20, event.deltaY)) / 100));
    if (event.deltaY === 0) return;
    const isNewGesture = event.timeStamp - lastEventAt > GESTURE_TIMEOUT_MS;
    lastEventAt = event.timeStamp;
    accumulatedDelta = (isNewGesture ? 0 : accumulatedDelta) + event.deltaY;
    if (isNewGesture || Math.abs(accumulatedDelta) >= PIXELS_PER_SLICE) {
      handlers.scroll(-Math.sign(accumulatedDelta));
      accumulatedDelta = 0;
    }
  };
  element.addEventListener("wheel", listener, { capture: true, passive: false });
}
