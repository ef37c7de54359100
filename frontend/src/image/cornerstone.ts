/** Renders slices on the GPU. This module is loaded lazily, because its imports are most of the bundle. */

import {
  Enums,
  getShouldUseCPURendering,
  init,
  metaData,
  RenderingEngine,
  type StackViewport,
  type Types,
  utilities,
} from "@cornerstonejs/core";
import { getDeviceSize, type SliceView } from "./surface";
import type { SliceImage } from "./volume";

type PixelGrid = Record<"right" | "down", { count: number; step: number }>;

const MIN_PIXEL_VALUE = -(2 ** 15);

export class CornerstoneRenderer {
  private readonly engine: RenderingEngine;

  constructor(private readonly onContextLost: () => void) {
    init({ rendering: { webGlContextCount: 1 }, debug: {} });
    // Cornerstone's CPU fallback interpolates differently, and offsets the image on high-DPI screens.
    if (getShouldUseCPURendering()) throw new Error("Cornerstone found no WebGL context.");
    metaData.addProvider(getImageMetadata);
    this.engine = new RenderingEngine();
  }

  createSurface(element: HTMLDivElement, onRendered: () => void): CornerstoneSurface {
    const viewportId = String(this.engine.getViewports().length);
    this.engine.enableElement({ viewportId, type: Enums.ViewportType.STACK, element });
    const offscreen = this.engine.getOffscreenMultiRenderWindow(viewportId).getOpenGLRenderWindow().getCanvas();
    offscreen.addEventListener("webglcontextlost", this.onContextLost);
    return new CornerstoneSurface(this.engine.getViewport(viewportId) as StackViewport, onRendered);
  }
}

export class CornerstoneSurface {
  private sliceImage: SliceImage | null = null;

  constructor(
    private readonly viewport: StackViewport,
    onRendered: () => void,
  ) {
    viewport.element.addEventListener(Enums.Events.IMAGE_RENDERED, () => this.sliceImage && onRendered());
    // Cornerstone builds its lookup table from the first image's range. After a uniform image, all would render black.
    const placeholderGrid = { right: { count: 2, step: 1 }, down: { count: 1, step: 1 } };
    viewport.renderImageObject(createCornerstoneImage(placeholderGrid, Int16Array.of(0, 1)));
    viewport.setProperties({ voiRange: { lower: 0, upper: 2 } });
  }

  /** Draws in the next animation frame, and then calls `onRendered` unless `clear` was called first. */
  drawSlice({ sliceImage, windowLevel: { center, width }, focalPoint, heightMm, signs }: SliceView): void {
    const { viewport } = this;
    // The engine's own resize misses a change that is undone before the next frame, which leaves the image stretched.
    [viewport.sWidth, viewport.sHeight] = getDeviceSize(viewport.canvas);
    if (sliceImage !== this.sliceImage)
      viewport.renderImageObject(createCornerstoneImage(sliceImage.stack, sliceImage.pixels));
    this.sliceImage = sliceImage;
    viewport.setProperties({ voiRange: utilities.windowLevel.toLowHighRange(width, center) });
    const distance = Math.abs(viewport.getCamera().position![2]);
    // A slice that is flipped along one axis is viewed from behind.
    viewport.setCamera({
      focalPoint: [...focalPoint, 0],
      position: [...focalPoint, -distance * signs[0] * signs[1]],
      viewUp: [0, -signs[1], 0],
      parallelScale: heightMm / 2,
    });
    viewport.render();
  }

  /** Overwrites the pixels, and keeps the compiled shaders for the next case. */
  clear(): void {
    if (!this.sliceImage) return;
    const { imageData } = this.viewport.getImageData() as Types.IImageData;
    (imageData.getPointData().getScalars().getData() as Int16Array).fill(MIN_PIXEL_VALUE);
    imageData.modified();
    this.viewport.getRenderingEngine().fillCanvasWithBackgroundColor(this.viewport.canvas, [0, 0, 0]);
    this.sliceImage = null;
  }
}

/** Wraps `pixels` as a Cornerstone image at the origin. Its `imageId` encodes its only geometry, the pixel spacing. */
function createCornerstoneImage({ right, down }: PixelGrid, pixels: Int16Array): Types.IImage {
  const size = { width: right.count, height: down.count, numberOfComponents: 1 };
  return {
    ...size,
    imageId: `slice:${down.step},${right.step}`,
    rows: down.count,
    columns: right.count,
    rowPixelSpacing: down.step,
    columnPixelSpacing: right.step,
    dataType: "Int16Array",
    sizeInBytes: pixels.byteLength,
    minPixelValue: -(2 ** 15),
    maxPixelValue: 2 ** 15 - 1,
    slope: 1,
    intercept: 0,
    windowCenter: 0,
    windowWidth: 2 ** 16,
    voiLUTFunction: Enums.VOILUTFunctionType.LINEAR,
    color: false,
    rgba: false,
    invert: false,
    voxelManager: utilities.VoxelManager.createImageVoxelManager({ ...size, scalarData: pixels }),
    getPixelData: () => pixels,
    getCanvas: () => {
      throw new Error("Only colour images have a canvas.");
    },
  };
}

function getImageMetadata(module: string, imageId: unknown): object | undefined {
  if (typeof imageId !== "string") return undefined;
  const [rowPixelSpacing, columnPixelSpacing] = imageId.slice("slice:".length).split(",").map(Number);
  switch (module) {
    case Enums.MetadataModules.IMAGE_PLANE:
      return {
        imageOrientationPatient: [1, 0, 0, 0, 1, 0],
        rowCosines: [1, 0, 0],
        columnCosines: [0, 1, 0],
        imagePositionPatient: [0, 0, 0],
        rowPixelSpacing,
        columnPixelSpacing,
      };
    case Enums.MetadataModules.IMAGE_PIXEL:
      return {
        samplesPerPixel: 1,
        photometricInterpretation: "MONOCHROME2",
        pixelRepresentation: 1,
        bitsAllocated: 16,
        bitsStored: 16,
        highBit: 15,
      };
    case Enums.MetadataModules.GENERAL_SERIES:
      return { modality: "OT" };
    default:
      return undefined;
  }
}
