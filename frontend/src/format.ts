/** Formats values for display. */

import type { Annotation, Mark, Value, Voxel } from "./api";

const MAX_QUOTE_LENGTH = 40;

export function formatCount(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function isAnnotationList(value: Value): value is Mark[] | Annotation[] {
  return Array.isArray(value) && typeof value[0] === "object";
}

/** Returns a summary of `value` that is short enough for a button label. */
export function formatAnswer(value: Value): string {
  if (value === null) return "blank";
  if (isAnnotationList(value)) return formatCount(value.length, "plane" in value[0] ? "shape" : "mark");
  if (Array.isArray(value)) return value.join(", ") || "none";
  if (typeof value === "number") return String(value);
  return `“${value.length > MAX_QUOTE_LENGTH ? `${value.slice(0, MAX_QUOTE_LENGTH)}…` : value}”`;
}

/** Returns a mark's description, with a one-based slice number as in the pane's label. */
export function formatMark({ slice, row, column }: Voxel, label: string): string {
  return `${label} on slice ${Math.round(slice) + 1} (row ${Math.round(row)}, column ${Math.round(column)})`;
}

/** Returns a summary of the measures that the server computed for a shape. */
export function formatMeasures({ length_mm, angle_degrees, mean, sd, area_mm2 }: Record<string, number>): string {
  if (length_mm !== undefined) return `${length_mm.toFixed(1)} mm`;
  if (angle_degrees !== undefined) return `${angle_degrees.toFixed(1)}°`;
  return `Mean ${mean.toFixed(1)}, SD ${sd.toFixed(1)}, ${area_mm2.toFixed(0)} mm²`;
}
