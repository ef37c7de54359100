/** Provides the slices of a downloaded volume in any plane. Slices are decoded lazily. */

import type { ViewportInfo, Voxel } from "../api";
import { decodeFrame, type VolumeDownload } from "./download";
import { clamp, type Geometry, type Point, type Stack } from "./geometry";

export interface SliceImage {
  stack: Stack;
  index: number;
  /** Row-major, top row first. */
  pixels: Int16Array;
}

export class CorruptSliceError extends Error {}

/** Offsets from the displayed slice that are decoded in advance, to reduce scrolling latency. */
const PREFETCH_OFFSETS = [1, -1, 2, -2];
const AIR_HU = -1000;

export class Volume {
  /** Called when a frame has been received or a slice has been decoded. */
  onProgress = (): void => {};
  onDecodeError = (_error: CorruptSliceError): void => {};
  /** Rejects unless every slice arrived. */
  readonly downloadCompleted: Promise<void>;
  private readonly slices = new Map<number, Int16Array>();
  private readonly requestedIndices = new Set<number>();
  private readonly sliceImageCache = new Map<Stack, SliceImage>();
  private isDecodingAll = false;
  private isDiscarded = false;

  constructor(
    private readonly download: VolumeDownload,
    readonly geometry: Geometry,
    readonly viewport: ViewportInfo,
  ) {
    download.onFrame = () => this.onProgress();
    this.downloadCompleted = download.finished.then(() => {
      const hasMissingSlices = Array.from({ length: geometry.info.slices }).some(
        (_, index) => !download.frames.has(index),
      );
      if (hasMissingSlices) {
        throw new Error(`Slices are missing: expected ${geometry.info.slices}, received ${download.frames.size}.`);
      }
    });
  }

  get downloadedFraction(): number {
    return this.download.frames.size / this.geometry.info.slices;
  }

  /** Returns whether an unavailable slice requires a download or a reformat, not just a fast decode. */
  needsLoadingIndicator(stack: Stack, index: number): boolean {
    return stack !== this.geometry.acquiredStack || !this.download.frames.has(index);
  }

  /** Returns the slice, or null if it is not available yet, in which case `onProgress` is called later. */
  getSliceImage(stack: Stack, index: number): SliceImage | null {
    const cachedImage = this.sliceImageCache.get(stack);
    if (cachedImage?.index === index) return cachedImage;
    const pixels =
      stack === this.geometry.acquiredStack
        ? this.getAcquiredPixels(index)
        : this.computeReformattedPixels(stack, index);
    if (!pixels) return null;
    const sliceImage = { stack, index, pixels };
    this.sliceImageCache.set(stack, sliceImage);
    return sliceImage;
  }

  /** Returns the value of the voxel nearest to `point` on a slice, or null outside the volume. */
  getVoxelValue({ stack, index }: SliceImage, point: Point): number | null {
    const voxel = this.geometry.worldToVoxel(stack.sliceToWorld(index, point));
    if (!this.geometry.containsVoxel(voxel)) return null;
    const offset = Math.round(voxel.row) * this.geometry.info.columns + Math.round(voxel.column);
    return this.slices.get(Math.round(voxel.slice))?.[offset] ?? null;
  }

  discard(): void {
    this.isDiscarded = true;
    this.download.discard();
    this.slices.clear();
    this.sliceImageCache.clear();
  }

  private getAcquiredPixels(index: number): Int16Array | undefined {
    const pixels = this.slices.get(index);
    if (pixels) for (const offset of PREFETCH_OFFSETS) void this.decodeSlice(index + offset);
    else void this.decodeSlice(index);
    return pixels;
  }

  private async decodeSlice(index: number): Promise<void> {
    const frame = this.download.frames.get(index);
    if (!frame || this.requestedIndices.has(index)) return;
    this.requestedIndices.add(index);
    const pixels = await decodeFrame(frame, this.geometry.info.rows, this.geometry.info.columns).catch(() => null);
    if (this.isDiscarded) return;
    if (!pixels) return this.onDecodeError(new CorruptSliceError());
    this.slices.set(index, pixels);
    this.onProgress();
  }

  private async decodeAllSlices(): Promise<void> {
    if (this.isDecodingAll) return;
    this.isDecodingAll = true;
    // A Map iterator also visits frames that are inserted during the iteration.
    for (const index of this.download.frames.keys()) await this.decodeSlice(index);
    this.isDecodingAll = false;
  }

  private computeReformattedPixels(stack: Stack, index: number): Int16Array | undefined {
    const { geometry } = this;
    if (this.slices.size < geometry.info.slices) return void this.decodeAllSlices();
    const { right, down } = stack;
    const getVoxel = (x: number, y: number) => geometry.worldToVoxel(stack.sliceToWorld(index, [x, y]));
    const [firstVoxel, nextVoxel] = [getVoxel(0, 0), getVoxel(right.step, 0)];
    const pixels = new Int16Array(down.count * right.count).fill(geometry.info.unit === "HU" ? AIR_HU : 0);
    for (let row = 0; row < down.count; row++) {
      const voxel = getVoxel(0, row * down.step);
      for (let column = 0; column < right.count; column++) {
        if (geometry.containsVoxel(voxel))
          pixels[row * right.count + column] = Math.round(this.interpolateVoxel(voxel));
        voxel.slice += nextVoxel.slice - firstVoxel.slice;
        voxel.row += nextVoxel.row - firstVoxel.row;
        voxel.column += nextVoxel.column - firstVoxel.column;
      }
    }
    return pixels;
  }

  /** Interpolates bilinearly within the nearest acquired slice, which tilt shifts by a fraction of a pixel. */
  private interpolateVoxel({ slice, row, column }: Voxel): number {
    const { rows, columns } = this.geometry.info;
    const pixels = this.slices.get(Math.round(slice))!;
    const top = clamp(Math.floor(row), 0, rows - 1);
    const left = clamp(Math.floor(column), 0, columns - 1);
    const bottom = Math.min(top + 1, rows - 1);
    const right = Math.min(left + 1, columns - 1);
    const upper = interpolateLinear(pixels[top * columns + left], pixels[top * columns + right], column - left);
    const lower = interpolateLinear(pixels[bottom * columns + left], pixels[bottom * columns + right], column - left);
    return interpolateLinear(upper, lower, row - top);
  }
}

function interpolateLinear(from: number, to: number, fraction: number): number {
  return from + (to - from) * Math.max(0, fraction);
}
