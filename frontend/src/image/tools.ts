/** The image tools (window, zoom, pan, crosshair, measurements and marks), for pointer and keyboard input. */

import type { Voxel } from "../api";
import { showNotice } from "../messages";
import { getVisibleMarks, getVisibleShapes, MARK_RADIUS } from "./annotations";
import { DrawingController, type ShapeDrag } from "./drawing";
import type { Point } from "./geometry";
import { type AnnotationTool, computeDistance } from "./measurements";
import type { Pane } from "./pane";
import type { ViewportGrid } from "./viewport-grid";
import type { ViewportState } from "./viewport-state";
import { addWheelListener } from "./wheel";

export type Tool = "window" | "zoom" | "pan" | "crosshair" | AnnotationTool;
/** Called on each pointer move with the position `pixel` and the movement `delta`, in CSS pixels. */
type DragHandler = (viewportState: ViewportState, pixel: Point, delta: Point) => void;

const MouseButton = { left: 0, middle: 1, right: 2 };
/** Dragging this far changes the level by one width, or the width or the zoom by a factor of e. */
const DRAG_SCALE_PIXELS = 250;

export class ToolController {
  activeTool: Tool = "window";
  onMark = (_viewport: number, _voxel: Voxel): void => {};
  readonly drawing = new DrawingController();
  private shapeDrag: ShapeDrag | null = null;

  constructor(private readonly viewportGrid: ViewportGrid) {
    for (const pane of viewportGrid.panes) this.addPaneListeners(pane);
    this.trackMouse();
  }

  scrollBy(sliceCount: number, pane = this.viewportGrid.target.pane): void {
    this.viewportGrid.updatePaneState(pane, (viewportState) => {
      const { stack } = pane.scene!.sliceImage;
      viewportState.scrollTo(stack, stack.getNearestIndex(viewportState.crosshair) + sliceCount);
    });
  }

  zoomBy(factor: number, pane = this.viewportGrid.target.pane): void {
    this.viewportGrid.updatePaneState(pane, (viewportState, plane) => viewportState.zoomBy(plane, factor));
  }

  panBy(right: number, down: number): void {
    const { pane } = this.viewportGrid.target;
    this.viewportGrid.updatePaneState(pane, () => {
      pane.panBy([right, down]);
      this.updatePendingShape();
    });
  }

  flipImage(axis: 0 | 1): void {
    this.viewportGrid.updatePaneState(this.viewportGrid.target.pane, (viewportState, plane) =>
      viewportState.flipAxis(plane, axis),
    );
  }

  toggleRing(): void {
    this.viewportGrid.updateState(() => (this.viewportGrid.usesRing = !this.viewportGrid.usesRing));
  }

  applyToolAtPointer(tool: "crosshair" | AnnotationTool): void {
    const { pane, pixel } = this.viewportGrid.target;
    if (!pixel) return showNotice("Point at the image first, or press H to aim with a ring.");
    this.viewportGrid.updatePaneState(pane, (viewportState) => {
      if (tool === "mark") this.addMark(pane, pixel);
      else if (tool === "crosshair") this.setCrosshair(viewportState, pane, pixel);
      else this.drawing.placePoint(pane, tool, pixel);
    });
  }

  /** Finishes or cancels the shape that is being drawn. Returns false if there is none. */
  endDrawing(isCancelled: boolean): boolean {
    const { isDrawing } = this.drawing;
    if (isDrawing) this.viewportGrid.updateState(() => this.drawing.finishShape(isCancelled));
    return isDrawing;
  }

  /** Removes the slice's most recent shape or, if it has none, its most recent mark. */
  removeLastAnnotation(): void {
    const { scene } = this.viewportGrid.target.pane;
    if (!scene) return;
    const shape = getVisibleShapes(scene).at(-1);
    if (!shape || shape.answer) (shape?.answer ?? getVisibleMarks(scene).at(-1))?.remove();
    else this.viewportGrid.updateState(({ measurements }) => measurements.splice(measurements.indexOf(shape), 1));
  }

  private trackMouse(): void {
    const { viewportGrid } = this;
    const onMove = ({ isPrimary, clientX, clientY }: PointerEvent) => {
      const [x, y] = viewportGrid.mousePosition ?? [];
      if (!isPrimary || (clientX === x && clientY === y)) return;
      viewportGrid.mousePosition = [clientX, clientY];
      if (viewportGrid.pointer) viewportGrid.usesRing = false;
      viewportGrid.renderVoxelValues();
    };
    for (const type of ["pointermove", "pointerdown"] as const) addEventListener(type, onMove, { capture: true });
    document.documentElement.addEventListener("pointerleave", () => {
      // Opening a modal dialog can also fire this event, although the mouse has not moved.
      if (document.querySelector("dialog[open]")) return;
      viewportGrid.mousePosition = null;
      viewportGrid.renderVoxelValues();
    });
  }

  private addPaneListeners(pane: Pane): void {
    const { viewportGrid } = this;
    const { element } = pane;
    let dragHandler: DragHandler | null = null;
    let lastPixel: Point = [0, 0];
    const getEventPixel = ({ clientX, clientY }: MouseEvent): Point => {
      const { left, top } = element.getBoundingClientRect();
      return [clientX - left, clientY - top];
    };
    const isButtonEvent = ({ target }: Event) => (target as Element).matches("button");
    addWheelListener(element, {
      scroll: (sliceCount) => this.scrollBy(sliceCount, pane),
      zoom: (factor) => this.zoomBy(factor, pane),
    });
    element.oncontextmenu = (event) => event.preventDefault();
    // The focus stays on the item that is being scored.
    element.onmousedown = (event) => event.preventDefault();
    element.onpointerdown = (event) => {
      if (isButtonEvent(event) || !event.isPrimary) return;
      element.setPointerCapture(event.pointerId);
      lastPixel = getEventPixel(event);
      viewportGrid.updatePaneState(
        pane,
        (viewportState) => (dragHandler = this.startDrag(viewportState, pane, lastPixel, event)),
      );
    };
    element.onpointermove = (event) => {
      if (!event.isPrimary) return;
      const pixel = getEventPixel(event);
      const delta: Point = [pixel[0] - lastPixel[0], pixel[1] - lastPixel[1]];
      lastPixel = pixel;
      if (dragHandler) viewportGrid.updatePaneState(pane, (viewportState) => dragHandler!(viewportState, pixel, delta));
      else if (this.drawing.isDrawing && !isButtonEvent(event))
        viewportGrid.updateState(() => this.updatePendingShape());
    };
    element.onlostpointercapture = () => {
      dragHandler = null;
      viewportGrid.updatePaneState(pane, () => this.shapeDrag?.end());
      this.shapeDrag = null;
    };
  }

  private startDrag(
    viewportState: ViewportState,
    pane: Pane,
    pixel: Point,
    { button, shiftKey }: PointerEvent,
  ): DragHandler | null {
    const tool =
      button === MouseButton.right ? "zoom" : button === MouseButton.middle || shiftKey ? "pan" : this.activeTool;
    const dragShape: DragHandler = (_, pixel, delta) => this.shapeDrag!.move(pixel, delta);
    this.shapeDrag = button === MouseButton.left && !shiftKey ? this.drawing.startAdjustment(pane, tool, pixel) : null;
    if (this.shapeDrag) return dragShape;
    const { plane } = pane.scene!.sliceImage.stack;
    switch (tool) {
      case "window":
        // Scale by the width: a fixed rate that suits a bone window would span a brain window in 20 pixels.
        return (viewportState, _, [right, down]) => {
          const { center, width } = viewportState.window;
          viewportState.setWindow(
            center + (down / DRAG_SCALE_PIXELS) * Math.max(width, 20),
            width * Math.exp(right / DRAG_SCALE_PIXELS),
          );
        };
      case "zoom":
        return (viewportState, _, [, down]) => viewportState.zoomBy(plane, Math.exp((-2 * down) / DRAG_SCALE_PIXELS));
      case "pan":
        return (_viewportState, _, delta) => pane.panBy(delta);
      case "crosshair":
        this.setCrosshair(viewportState, pane, pixel);
        return (viewportState, pixel) => this.setCrosshair(viewportState, pane, pixel);
      case "mark":
        this.addMark(pane, pixel);
        return null;
      default:
        this.shapeDrag = this.drawing.startDrawing(pane, tool, pixel);
        return this.shapeDrag && dragShape;
    }
  }

  private updatePendingShape(): void {
    const { pane, pixel } = this.viewportGrid.target;
    if (pixel) this.drawing.followPointer(pane, pixel);
  }

  private setCrosshair(viewportState: ViewportState, pane: Pane, pixel: Point): void {
    const { stack, index } = pane.scene!.sliceImage;
    viewportState.crosshair = stack.sliceToWorld(index, pane.screenToSlice(pixel));
    this.viewportGrid.isThreePlanesRequested = true;
  }

  /** Adds a mark at `pixel` or, if a rated mark is there, prompts for its new rating. */
  private addMark(pane: Pane, pixel: Point): void {
    const { sliceImage, volume } = pane.scene!;
    const ratedMark = getVisibleMarks(pane.scene!).find(
      ({ point, rate }) => rate && computeDistance(pane.sliceToScreen(point), pixel) <= MARK_RADIUS,
    );
    if (ratedMark) return ratedMark.rate!();
    const world = sliceImage.stack.sliceToWorld(sliceImage.index, pane.screenToSlice(pixel));
    const voxel = volume.geometry.worldToVoxel(world);
    if (volume.geometry.containsVoxel(voxel)) this.onMark(this.viewportGrid.images!.volumes.indexOf(volume), voxel);
  }
}
