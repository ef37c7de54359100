/** Draws and adjusts shapes, by dragging or point by point. Its callers render the viewport state afterwards. */

import { getVisibleShapes } from "./annotations";
import type { Point } from "./geometry";
import { computeDistance, containsPoint, isOnSlice, type Measurement, type ShapeTool } from "./measurements";
import type { Pane } from "./pane";

/** Each receives the pointer's position and movement, in CSS pixels. */
export interface ShapeDrag {
  move(pixel: Point, delta: Point): void;
  end(): void;
}

const POINT_COUNTS: Record<ShapeTool, number> = { length: 2, box: 2, region: 2, angle: 3, outline: Infinity };
/** The server's `MAX_OUTLINE_POINTS`. */
const MAX_OUTLINE_POINTS = 200;
const HANDLE_PIXELS = 8;
/** A click without a drag creates a shape smaller than this. */
const MIN_SIZE_PIXELS = 2;
const FREEHAND_STEP_PIXELS = 4;

export class DrawingController {
  /** Receives each finished shape. Returns true if it is an answer, and so no longer only displayed. */
  onShape = (_shape: Measurement): boolean => false;
  /** The unfinished shape, whose last point follows the pointer. */
  private pending: { shape: Measurement; pane: Pane } | null = null;

  /** False once the shape has been removed or its case has been left. */
  get isDrawing(): boolean {
    return this.pending?.pane.scene?.viewportState.measurements.includes(this.pending.shape) ?? false;
  }

  /** Starts a shape at `pixel`, or fixes the pending shape's next point there. */
  placePoint(pane: Pane, kind: ShapeTool, pixel: Point): void {
    if (!this.isDrawing) return void this.startShape(pane, kind, pixel);
    const { shape } = this.pending!;
    if (!isOnSlice(shape, pane.scene!.sliceImage)) return this.finishShape();
    this.followPointer(pane, pixel);
    const { points } = shape;
    const isNear = (point: Point) => computeDistance(pane.sliceToScreen(point), pixel) <= HANDLE_PIXELS;
    const closesOutline = shape.kind === "outline" && points.length > 3 && [points[0], points.at(-2)!].some(isNear);
    if (closesOutline || points.length === POINT_COUNTS[shape.kind]) this.finishShape();
    else points.push(points.at(-1)!);
  }

  followPointer(pane: Pane, pixel: Point): void {
    const shape = this.pending?.shape;
    if (shape && pane.scene && isOnSlice(shape, pane.scene.sliceImage))
      shape.points[shape.points.length - 1] = pane.screenToSlice(pixel);
  }

  /** Handles a press with a shape tool. An angle or an outline takes clicks, and an outline also a freehand drag. */
  startDrawing(pane: Pane, kind: ShapeTool, pixel: Point): ShapeDrag | null {
    if (this.isDrawing) {
      this.placePoint(pane, kind, pixel);
      return null;
    }
    const { points } = this.startShape(pane, kind, pixel);
    return {
      move: (pixel) => {
        this.followPointer(pane, pixel);
        const stepPixels = computeDistance(points.at(-2)!, points.at(-1)!) * pane.scale;
        if (kind === "outline" && stepPixels >= FREEHAND_STEP_PIXELS) points.push(points.at(-1)!);
      },
      end: () => {
        const hasMoved = computeDistance(points[0], points[1]) * pane.scale > HANDLE_PIXELS;
        if (POINT_COUNTS[kind] === 2 || points.length > 5) this.finishShape();
        else if (kind === "angle" && hasMoved) points.push(points[1]);
      },
    };
  }

  /** Returns the drag of the point at `pixel` or of the region around it, if that has the active `tool`. */
  startAdjustment(pane: Pane, tool: string, pixel: Point): ShapeDrag | null {
    if (this.isDrawing) return null;
    const shapes = getVisibleShapes(pane.scene!).reverse();
    // With another tool, a drag across a freehand outline would change an answer by accident.
    for (const { points, answer } of shapes.filter((shape) => shape.kind !== "outline" || tool === "outline")) {
      const index = points.findLastIndex((point) => computeDistance(pane.sliceToScreen(point), pixel) <= HANDLE_PIXELS);
      if (index >= 0)
        return { move: (pixel) => (points[index] = pane.screenToSlice(pixel)), end: () => answer?.save() };
    }
    const region = shapes.find((shape) => shape.kind === tool && containsPoint(shape, pane.screenToSlice(pixel)));
    if (!region) return null;
    return {
      move: (_, [right, down]) => {
        const pixels = region.points.map((point) => pane.sliceToScreen(point));
        region.points = pixels.map(([x, y]) => pane.screenToSlice([x + right, y + down]));
      },
      end: () => region.answer?.save(),
    };
  }

  /** Ends the pending shape. It is removed if it is incomplete or degenerate, or if `isCancelled` is true. */
  finishShape(isCancelled = false): void {
    if (!this.isDrawing) return;
    const { shape, pane } = this.pending!;
    const { viewportState } = pane.scene!;
    this.pending = null;
    // The last point of an outline is the pointer's position.
    if (shape.kind === "outline") shape.points.pop();
    const stride = Math.ceil(shape.points.length / MAX_OUTLINE_POINTS);
    shape.points = shape.points.filter(
      (point, index, points) =>
        index % stride === 0 &&
        (index === 0 || computeDistance(point, points[index - 1]) * pane.scale >= MIN_SIZE_PIXELS),
    );
    const isComplete = shape.points.length >= Math.min(POINT_COUNTS[shape.kind], 3);
    if (isCancelled || !isComplete || this.onShape(shape))
      viewportState.measurements = viewportState.measurements.filter((otherShape) => otherShape !== shape);
  }

  private startShape(pane: Pane, kind: ShapeTool, pixel: Point): Measurement {
    const { volume, sliceImage, viewportState } = pane.scene!;
    const start = pane.screenToSlice(pixel);
    const shape = { kind, volume, stack: sliceImage.stack, index: sliceImage.index, points: [start, start] };
    viewportState.measurements.push(shape);
    this.pending = { shape, pane };
    return shape;
  }
}
