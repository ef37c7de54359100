/** Renders slices on a 2D canvas as Cornerstone does: bilinear interpolation at each device pixel, then the window. */

import { clamp } from "./geometry";
import { getDeviceSize, type SliceView } from "./surface";

const OPAQUE_BLACK = 0xff << 24;

/** The device pixels along one axis that lie in the slice, each between two of the slice's pixels. */
interface AxisSamples {
  /** The index of the first such device pixel. */
  start: number;
  lowerIndices: Int32Array;
  upperIndices: Int32Array;
  upperWeights: Float32Array;
}

export class CanvasSurface {
  private image: ImageData | null = null;

  constructor(private readonly canvas: HTMLCanvasElement) {}

  drawSlice(view: SliceView): void {
    const { canvas } = this;
    const [width, height] = getDeviceSize(canvas);
    if (this.image?.width !== width || this.image.height !== height) {
      Object.assign(canvas, { width, height });
      this.image = new ImageData(width, height);
    }
    resampleSlice(view, this.image);
    // `willReadFrequently` keeps the canvas in main memory, where a graphics driver reset cannot erase it.
    canvas.getContext("2d", { willReadFrequently: true })!.putImageData(this.image, 0, 0);
  }

  clear(): void {
    if (!this.image) return;
    this.image = null;
    this.canvas.width = 0;
  }
}

function computeAxisSamples(view: SliceView, image: ImageData, axis: 0 | 1): AxisSamples {
  const { right, down } = view.sliceImage.stack;
  const { step, count } = [right, down][axis];
  const length = [image.width, image.height][axis];
  const mmPerDevicePixel = (view.signs[axis] * view.heightMm) / image.height;
  const allPositions = Array.from(
    { length },
    (_, index) => (view.focalPoint[axis] + (index + 0.5 - length / 2) * mmPerDevicePixel) / step,
  );
  const isInSlice = (position: number) => position >= -0.5 && position < count - 0.5;
  const positions = allPositions.filter(isInSlice).map((position) => clamp(position, 0, count - 1));
  return {
    start: allPositions.findIndex(isInSlice),
    lowerIndices: Int32Array.from(positions, Math.floor),
    upperIndices: Int32Array.from(positions, Math.ceil),
    upperWeights: Float32Array.from(positions, (position) => position % 1),
  };
}

/** Overwrites `image` with `view`. Interpolation is separable, so each slice row is interpolated horizontally once. */
function resampleSlice(view: SliceView, image: ImageData): void {
  const { stack, pixels } = view.sliceImage;
  const { center, width } = view.windowLevel;
  const [columns, rows] = [computeAxisSamples(view, image, 0), computeAxisSamples(view, image, 1)];
  // DICOM's linear window function, plus 0.5 so that truncation rounds to the nearest integer.
  const slope = 255 / (width - 1);
  const offset = 128 - (center - 0.5) * slope;
  const createRowCache = () => {
    const greys = new Float32Array(columns.lowerIndices.length);
    let cachedIndex = -1;
    return (rowIndex: number) => {
      if (rowIndex !== cachedIndex)
        interpolateRow(pixels.subarray(rowIndex * stack.right.count), columns, slope, offset, greys);
      cachedIndex = rowIndex;
      return greys;
    };
  };
  // Two adjacent rows differ in parity, so they never evict each other.
  const rowCaches = [createRowCache(), createRowCache()];
  const getRow = (rowIndex: number) => rowCaches[rowIndex % 2](rowIndex);
  const colours = new Int32Array(image.data.buffer).fill(OPAQUE_BLACK);
  rows.upperWeights.forEach((weight, index) => {
    const outputRow = colours.subarray((rows.start + index) * image.width + columns.start);
    blendRows(getRow(rows.lowerIndices[index]), getRow(rows.upperIndices[index]), weight, outputRow);
  });
}

/** Writes the unclamped grey levels of `row` at `columns` to `greys`. */
function interpolateRow(row: Int16Array, columns: AxisSamples, slope: number, offset: number, greys: Float32Array) {
  const { lowerIndices, upperIndices, upperWeights } = columns;
  for (let index = 0; index < greys.length; index++) {
    const lower = row[lowerIndices[index]];
    greys[index] = (lower + (row[upperIndices[index]] - lower) * upperWeights[index]) * slope + offset;
  }
}

function blendRows(lowerGreys: Float32Array, upperGreys: Float32Array, upperWeight: number, colours: Int32Array) {
  for (let index = 0; index < lowerGreys.length; index++) {
    const grey = lowerGreys[index] + (upperGreys[index] - lowerGreys[index]) * upperWeight;
    colours[index] = OPAQUE_BLACK | ((grey < 0 ? 0 : grey > 255 ? 255 : grey | 0) * 0x010101);
  }
}
