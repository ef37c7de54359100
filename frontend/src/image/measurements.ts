/** Shapes drawn on a slice, and their measures for display. The server measures those that are answers again. */

import type { Point, Stack } from "./geometry";
import type { SliceImage, Volume } from "./volume";

export type ShapeTool = "length" | "angle" | "box" | "region" | "outline";
export type AnnotationTool = ShapeTool | "mark";
/** The shape tools that every read has. The others are offered only for an item. */
export const SCRATCH_TOOLS: ShapeTool[] = ["length", "region"];

export interface Measurement {
  kind: ShapeTool;
  /** The volume that it was drawn on. */
  volume: Volume;
  /** Viewports on one grid share their stacks, so a measurement is displayed in each of them. */
  stack: Stack;
  index: number;
  /** The vertices or, for a box or an ellipse, opposite corners of the bounding box. */
  points: Point[];
  /** Set if the shape is saved as an answer. */
  answer?: { label: string; save(): void; remove(): void };
}

export function isOnSlice({ stack, index }: Measurement, sliceImage: SliceImage): boolean {
  return stack === sliceImage.stack && index === sliceImage.index;
}

export function computeDistance([x1, y1]: Point, [x2, y2]: Point): number {
  return Math.hypot(x2 - x1, y2 - y1);
}

export function computeEllipse([[x1, y1], [x2, y2]]: Point[]): { cx: number; cy: number; rx: number; ry: number } {
  return { cx: (x1 + x2) / 2, cy: (y1 + y2) / 2, rx: Math.abs(x2 - x1) / 2, ry: Math.abs(y2 - y1) / 2 };
}

/** Returns whether a box or an ellipse contains the point. */
export function containsPoint({ kind, points }: Measurement, [x, y]: Point): boolean {
  const { cx, cy, rx, ry } = computeEllipse(points);
  const offsets = [Math.abs(x - cx) / rx, Math.abs(y - cy) / ry];
  return (kind === "region" && Math.hypot(...offsets) <= 1) || (kind === "box" && Math.max(...offsets) <= 1);
}

function computeAngleDegrees([first, vertex, second]: Point[]): number {
  const [firstAngle, secondAngle] = [first, second].map(([x, y]) => Math.atan2(y - vertex[1], x - vertex[0]));
  return (Math.acos(Math.cos(secondAngle - firstAngle)) * 180) / Math.PI;
}

/** Returns the caption lines: a length, an angle, or a region's mean, SD and area. The server measures an outline. */
export function formatMeasurement(measurement: Measurement, sliceImage: SliceImage, volume: Volume): string[] {
  const { kind, points } = measurement;
  if (kind === "length") return [`${computeDistance(points[0], points[1]).toFixed(1)} mm`];
  if (kind === "angle") return [points.length < 3 ? "Angle" : `${computeAngleDegrees(points).toFixed(1)}°`];
  if (kind === "outline") return measurement.answer ? [] : ["Outline: Enter closes it"];
  const { rx, ry } = computeEllipse(points);
  const area = `Area ${((kind === "box" ? 4 : Math.PI) * rx * ry).toFixed(1)} mm²`;
  const values = getRegionValues(measurement, sliceImage, volume);
  if (values.length < 2) return [area];
  const mean = values.reduce((sum, value) => sum + value) / values.length;
  const variance = values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / (values.length - 1);
  const formatWithUnit = (value: number) => `${value.toFixed(1)} ${volume.geometry.info.unit}`.trim();
  // The item's row has the details, and a longer caption would cover the anatomy.
  if (measurement.answer) return [`${mean.toFixed(1)} ± ${formatWithUnit(Math.sqrt(variance))}`];
  return [`Mean ${formatWithUnit(mean)}`, `SD ${formatWithUnit(Math.sqrt(variance))}`, area];
}

/** Returns the voxel values at the pixel centres inside `region`. Interpolation would underestimate the noise. */
function getRegionValues(region: Measurement, sliceImage: SliceImage, volume: Volume): number[] {
  const { right, down } = sliceImage.stack;
  const { cx, cy, rx, ry } = computeEllipse(region.points);
  const getPixelCentres = (centre: number, radius: number, { step, count }: typeof right) =>
    Array.from({ length: count }, (_, index) => index * step).filter(
      (coordinate) => Math.abs(coordinate - centre) <= radius,
    );
  const columnCentres = getPixelCentres(cx, rx, right);
  return getPixelCentres(cy, ry, down)
    .flatMap((y) =>
      columnCentres.filter((x) => containsPoint(region, [x, y])).map((x) => volume.getVoxelValue(sliceImage, [x, y])),
    )
    .filter((value) => value !== null);
}
