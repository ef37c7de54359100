/** Renders the overlays of a pane: the crosshair, measurements and marks. */

import { createElement, createSvgElement } from "../dom";
import type { Point } from "./geometry";
import { computeEllipse, isOnSlice, type Measurement, formatMeasurement } from "./measurements";
import type { Pane, Scene } from "./pane";
import type { DisplayedMark } from "./viewport-state";

export interface AnnotationOptions {
  hasCrosshair: boolean;
  removeMeasurement(measurement: Measurement): void;
}

/** In CSS pixels. The crosshair and the marks are hollow, so that they do not cover their target. */
const CROSSHAIR_GAP = 14;
export const MARK_RADIUS = 11;
const MAX_DRAWN_HANDLES = 20;
const CROSSHAIR_LENGTH = 10_000;
/** Reformatted slices are one pixel thick, so a mark is displayed on all those within this distance. */
const MARK_TOLERANCE_MM = 1.5;

export function getVisibleMarks({ sliceImage, viewportState, volume }: Scene): (DisplayedMark & { point: Point })[] {
  const { stack, index } = sliceImage;
  const toleranceSlices = Math.max(
    0.5,
    stack === volume.geometry.acquiredStack ? 0 : MARK_TOLERANCE_MM / stack.depth.step,
  );
  return viewportState.marks.flatMap((mark) => {
    // A position in one radiographic view means nothing in another.
    if (volume.geometry.info.is_projection && mark.volume.geometry !== volume.geometry) return [];
    const { world } = mark;
    return Math.abs(stack.getFractionalIndex(world) - index) <= toleranceSlices
      ? [{ ...mark, point: stack.projectOntoSlice(world, index) }]
      : [];
  });
}

/** Returns the shapes on the slice of `scene`, oldest first, and the answers before the others. */
export function getVisibleShapes({ sliceImage, viewportState, volume }: Scene): Measurement[] {
  // An answer is measured in one series type, though others may share its grid.
  const { series_index } = volume.viewport;
  const answerShapes = viewportState.answerShapes.filter(
    (shape) => shape.volume.viewport.series_index === series_index,
  );
  return [...answerShapes, ...viewportState.measurements].filter((shape) => isOnSlice(shape, sliceImage));
}

function createOutline({ kind, answer }: Measurement, pixels: Point[]): Element {
  const ellipse = computeEllipse(pixels);
  if (kind === "region") return createSvgElement("ellipse", ellipse);
  const { cx, cy, rx, ry } = ellipse;
  if (kind === "box") return createSvgElement("rect", { x: cx - rx, y: cy - ry, width: 2 * rx, height: 2 * ry });
  return createSvgElement(kind === "outline" && answer ? "polygon" : "polyline", { points: pixels.join(" ") });
}

/** Draws numbered shapes on `pane`. Their captions are listed in a corner, so that they cover no anatomy. */
export function renderAnnotations(
  pane: Pane,
  scene: Scene,
  { hasCrosshair, removeMeasurement }: AnnotationOptions,
): void {
  const { sliceImage, viewportState, volume } = scene;
  const annotations = [
    ...getVisibleShapes(scene).map((measurement) => {
      const { answer } = measurement;
      const lines = formatMeasurement(measurement, sliceImage, volume);
      const pixels = measurement.points.map((point) => pane.sliceToScreen(point));
      const handles = pixels.length > MAX_DRAWN_HANDLES ? pixels.slice(0, 1) : pixels;
      return {
        kind: answer ? "answer" : "measurement",
        shapes: [
          createOutline(measurement, pixels),
          ...handles.map(([cx, cy]) => createSvgElement("circle", { cx, cy, r: 2.5 })),
        ],
        corner: pixels.reduce((rightmost, pixel) => (pixel[0] >= rightmost[0] ? pixel : rightmost)),
        lines: answer ? [[answer.label, ...lines].join(": ")] : lines,
        remove: answer?.remove ?? (() => removeMeasurement(measurement)),
      };
    }),
    ...getVisibleMarks(scene).map(({ point, label, remove }) => {
      const [cx, cy] = pane.sliceToScreen(point);
      const shapes = [createSvgElement("circle", { cx, cy, r: MARK_RADIUS })];
      return { kind: "lesion", shapes, corner: [cx + MARK_RADIUS - 3, cy], lines: [label], remove };
    }),
  ];
  const formatNumber = (index: number) => (annotations.length > 1 ? String(index + 1) : "");
  const elements = annotations.map(({ kind, shapes, corner: [x, y] }, index) =>
    createSvgElement(
      "g",
      { class: kind },
      ...shapes,
      createSvgElement("text", { x: x + 6, y: y + 4 }, formatNumber(index)),
    ),
  );
  if (hasCrosshair)
    elements.push(
      createCrosshair(pane.sliceToScreen(sliceImage.stack.projectOntoSlice(viewportState.crosshair, sliceImage.index))),
    );
  const captions = annotations.map(({ kind, lines, remove }, index) => {
    const ariaLabel = `Remove ${lines[0]}`;
    const removeButton = createElement(
      "button",
      { type: "button", ariaLabel, title: "Remove (Z)", onclick: remove },
      "×",
    );
    const content = [createElement("b", {}, formatNumber(index)), createElement("span", {}, lines.join("\n"))];
    return createElement("div", { className: `caption ${kind}` }, ...content, removeButton);
  });
  pane.getChild("shapes").replaceChildren(...elements);
  pane.getChild("captions").replaceChildren(...captions);
}

function createCrosshair([x, y]: Point): Element {
  const [gap, length] = [CROSSHAIR_GAP, CROSSHAIR_LENGTH];
  const segments = [-1, 1].map(
    (sign) => `M${x + sign * gap},${y}h${sign * length} M${x},${y + sign * gap}v${sign * length}`,
  );
  return createSvgElement("path", { class: "crosshair", d: segments.join(" ") });
}
