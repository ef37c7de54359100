/** Draws an aided read's overlay: boxes, and the outline of a mask. */

import type { Overlay, Vector, Voxel } from "../api";
import { createSvgElement } from "../dom";
import { clamp, type Geometry, type Point } from "./geometry";
import type { Pane } from "./pane";
import type { SliceImage } from "./volume";

type Mask = NonNullable<Overlay["mask"]>;
/** A box that only touches a slice is not drawn on it. In slices. */
const TOUCH_TOLERANCE = 0.02;

export class Aid {
  isVisible = true;
  /** Resolves when the mask is decoded. */
  readonly decoded: Promise<void>;
  private maskBits = new Uint8Array();
  private outlineCache = new WeakMap<SliceImage, string>();
  private visitedCount = 0;

  /** The positions in `overlay` are voxels of `geometry`. */
  constructor(
    readonly overlay: Overlay,
    private readonly geometry: Geometry,
  ) {
    this.decoded = this.decodeMask();
  }

  get hasFindings(): boolean {
    return this.overlay.boxes.length > 0 || this.overlay.mask !== null;
  }

  /** Returns a point in the next box, or in the next run of slices that the mask covers. */
  getNextFinding(): Vector | null {
    const boxCentres = this.overlay.boxes.map(({ lower, upper }) => ({
      slice: (lower.slice + upper.slice) / 2,
      row: (lower.row + upper.row) / 2,
      column: (lower.column + upper.column) / 2,
    }));
    const voxels = [...boxCentres, ...this.findMaskRuns()];
    return voxels.length ? this.geometry.voxelToWorld(voxels[this.visitedCount++ % voxels.length]) : null;
  }

  createShapes(pane: Pane, sliceImage: SliceImage): Element[] {
    const shapes = this.overlay.boxes.flatMap((box) => {
      const bounds = this.projectBox(box.lower, box.upper, sliceImage);
      if (!bounds) return [];
      const [[x1, y1], [x2, y2]] = bounds.map((point) => pane.sliceToScreen(point));
      const [x, y] = [Math.min(x1, x2), Math.min(y1, y2)];
      return [
        createSvgElement("rect", { x, y, width: Math.abs(x2 - x1), height: Math.abs(y2 - y1) }),
        createSvgElement("text", { x, y: y - 5 }, `${box.label} ${formatScore(box.score)}`.trim()),
      ];
    });
    const outline = this.outlineCache.get(sliceImage) ?? this.traceOutline(sliceImage);
    this.outlineCache.set(sliceImage, outline);
    if (!outline) return shapes;
    const { right, down } = sliceImage.stack;
    const [x, y] = pane.sliceToScreen([-right.step / 2, -down.step / 2]);
    const [nextX, nextY] = pane.sliceToScreen([right.step / 2, down.step / 2]);
    const transform = `translate(${x} ${y}) scale(${nextX - x} ${nextY - y})`;
    return [...shapes, createSvgElement("path", { d: outline, transform })];
  }

  private async decodeMask(): Promise<void> {
    if (!this.overlay.mask) return;
    const bytes = Uint8Array.from(atob(this.overlay.mask.bits), (character) => character.charCodeAt(0));
    const inflated = new Response(bytes).body!.pipeThrough(new DecompressionStream("deflate"));
    this.maskBits = new Uint8Array(await new Response(inflated).arrayBuffer());
    this.outlineCache = new WeakMap();
  }

  private isBitSet(offset: number): boolean {
    return ((this.maskBits[offset >> 3] >> (7 - (offset & 7))) & 1) === 1;
  }

  private isInMask({ start, size }: Mask, voxel: Voxel): boolean {
    const slice = Math.round(voxel.slice) - start.slice;
    const row = Math.round(voxel.row) - start.row;
    const column = Math.round(voxel.column) - start.column;
    const isInBounds =
      Math.min(slice, row, column) >= 0 && slice < size.slice && row < size.row && column < size.column;
    return isInBounds && this.isBitSet((slice * size.row + row) * size.column + column);
  }

  /** Returns a voxel of the mask in the middle slice of each run of consecutive slices that it covers. */
  private findMaskRuns(): Voxel[] {
    if (!this.overlay.mask) return [];
    const { start, size } = this.overlay.mask;
    const sliceSize = size.row * size.column;
    const runs: Voxel[][] = [[]];
    for (let slice = 0; slice < size.slice; slice++) {
      let offset = 0;
      while (offset < sliceSize && !this.isBitSet(slice * sliceSize + offset)) offset++;
      const [row, column] = [start.row + Math.floor(offset / size.column), start.column + (offset % size.column)];
      if (offset < sliceSize) runs.at(-1)!.push({ slice: start.slice + slice, row, column });
      else runs.push([]);
    }
    return runs.filter((run) => run.length).map((run) => run[run.length >> 1]);
  }

  /** Returns opposite corners of the box's projection onto the slice, or null if it does not cross the slice. */
  private projectBox(lower: Voxel, upper: Voxel, { stack, index }: SliceImage): [Point, Point] | null {
    const ends = [lower, upper];
    const corners = ends.flatMap(({ slice }) =>
      ends.flatMap(({ row }) => ends.map(({ column }) => this.geometry.voxelToWorld({ slice, row, column }))),
    );
    const offsets = corners.map((corner) => stack.getFractionalIndex(corner) - index);
    const [minOffset, maxOffset] = [Math.min(...offsets), Math.max(...offsets)];
    const isNearestSlice = Math.round((minOffset + maxOffset) / 2) === 0;
    if (!isNearestSlice && Math.max(minOffset, -maxOffset) > 0.5 - TOUCH_TOLERANCE) return null;
    const points = corners.map((corner) => stack.projectOntoSlice(corner, index));
    const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
    return [
      [Math.min(...xs), Math.min(...ys)],
      [Math.max(...xs), Math.max(...ys)],
    ];
  }

  /** Returns an SVG path of the edges between pixels inside and outside the mask, in pixels of the slice. */
  private traceOutline(sliceImage: SliceImage): string {
    const { mask } = this.overlay;
    if (!mask) return "";
    const { stack, index } = sliceImage;
    const { start, size } = mask;
    const bounds = this.projectBox(
      { slice: start.slice - 0.5, row: start.row - 0.5, column: start.column - 0.5 },
      { slice: start.slice + size.slice, row: start.row + size.row, column: start.column + size.column },
      sliceImage,
    );
    if (!bounds) return "";
    const [[left, top], [right, bottom]] = bounds.map(([x, y], end) => [
      clamp(Math.floor(x / stack.right.step) + 2 * end, 0, stack.right.count),
      clamp(Math.floor(y / stack.down.step) + 2 * end, 0, stack.down.count),
    ]);
    const getVoxel = (column: number, row: number) =>
      this.geometry.worldToVoxel(stack.sliceToWorld(index, [column * stack.right.step, row * stack.down.step]));
    const [firstVoxel, nextVoxel] = [getVoxel(0, 0), getVoxel(1, 0)];
    const previousRow = new Uint8Array(right + 1);
    const edges: string[] = [];
    for (let row = top; row <= bottom; row++) {
      const voxel = getVoxel(left, row);
      for (let column = left, wasInside = 0; column <= right; column++) {
        const isInside = Number(row < bottom && column < right && this.isInMask(mask, voxel));
        if (isInside !== wasInside) edges.push(`M${column} ${row}v1`);
        if (isInside !== previousRow[column]) edges.push(`M${column} ${row}h1`);
        previousRow[column] = wasInside = isInside;
        voxel.slice += nextVoxel.slice - firstVoxel.slice;
        voxel.row += nextVoxel.row - firstVoxel.row;
        voxel.column += nextVoxel.column - firstVoxel.column;
      }
    }
    return edges.join("");
  }
}

export function formatScore(score: number | null): string {
  return score === null ? "" : String(Number(score.toPrecision(3)));
}
