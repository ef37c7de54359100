/** What the two renderers have in common, and which of them a browser uses. */

import type { WindowLevel } from "../api";
import type { Point } from "./geometry";
import type { SliceImage } from "./volume";

export type RendererName = "canvas" | "cornerstone";

export interface SliceView {
  sliceImage: SliceImage;
  windowLevel: WindowLevel;
  /** The slice coordinates at the centre of the pane. */
  focalPoint: Point;
  /** The vertical field of view. */
  heightMm: number;
  /** -1 for a flipped axis. */
  signs: Point;
}

const SOFTWARE_DEVICES = /SwiftShader|llvmpipe|softpipe|Basic Render/;

/** Returns "cornerstone" if WebGL runs on a GPU. Emulated WebGL is several times slower than the 2D canvas. */
export function selectRenderer(): RendererName {
  const context = document.createElement("canvas").getContext("webgl2", { failIfMajorPerformanceCaveat: true });
  if (!context) return "canvas";
  const debugInfo = context.getExtension("WEBGL_debug_renderer_info");
  const device = context.getParameter(debugInfo?.UNMASKED_RENDERER_WEBGL ?? context.RENDERER);
  return SOFTWARE_DEVICES.test(device) ? "canvas" : "cornerstone";
}

/** Returns the width and height of `element` in device pixels, to which browsers snap each of its edges. */
export function getDeviceSize(element: Element): Point {
  const { left, top, right, bottom } = element.getBoundingClientRect();
  const countPixels = (start: number, end: number) =>
    Math.max(1, Math.round(end * devicePixelRatio) - Math.round(start * devicePixelRatio));
  return [countPixels(left, right), countPixels(top, bottom)];
}
