/** Displays one slice with its labels, and converts between screen and slice coordinates. */

import { getElementById, setText } from "../dom";
import { CanvasSurface } from "./canvas-surface";
import type { CornerstoneRenderer, CornerstoneSurface } from "./cornerstone";
import type { Plane, Point } from "./geometry";
import type { RendererName } from "./surface";
import type { Camera, ViewportState } from "./viewport-state";
import type { SliceImage, Volume } from "./volume";
import type { WindowState } from "./window-state";

export interface Scene {
  volume: Volume;
  sliceImage: SliceImage;
  viewportState: ViewportState;
}

function formatPlaneName(plane: Plane): string {
  return plane[0].toUpperCase() + plane.slice(1);
}

export class Pane {
  readonly element = document
    .importNode(getElementById<HTMLTemplateElement>("pane").content, true)
    .querySelector("div")!;
  /** The scene that is displayed, or will be in the next frame. */
  scene: Scene | null = null;
  private readonly canvasSurface = new CanvasSurface(this.getChild<HTMLCanvasElement>("canvas-surface"));
  private cornerstoneSurface: CornerstoneSurface | null = null;
  private size: Point = [0, 0];
  /** The serialized settings of the last frame, used to skip identical frames. */
  private lastRenderSettings = "";

  constructor(private readonly onRendered: (pane: Pane, scene: Scene) => void) {}

  getChild<T extends Element = HTMLElement>(name: string): T {
    return this.element.querySelector<T>(`.${name}`)!;
  }

  /** CSS pixels per millimetre. */
  get scale(): number {
    const [width, height] = this.scene!.sliceImage.stack.size;
    return Math.min(this.size[0] / width, this.size[1] / height) * this.camera.zoom;
  }

  /** In CSS pixels. */
  get centre(): Point {
    return [this.size[0] / 2, this.size[1] / 2];
  }

  /** The slice coordinates at the centre of the pane. */
  private get focalPoint(): Point {
    return this.scene!.sliceImage.stack.centre.map((centre, axis) => centre + this.camera.offset[axis]) as Point;
  }

  private get camera(): Camera {
    return this.scene!.viewportState.cameras[this.scene!.sliceImage.stack.plane];
  }

  private get windowState(): WindowState {
    return this.scene!.viewportState.windowStates[this.scene!.volume.viewport.series_index];
  }

  /** Converts slice coordinates in millimetres to CSS pixels from the pane's top left corner. */
  sliceToScreen(point: Point): Point {
    const { centre, focalPoint, scale, camera } = this;
    return point.map(
      (coordinate, axis) => centre[axis] + (coordinate - focalPoint[axis]) * scale * camera.signs[axis],
    ) as Point;
  }

  screenToSlice(pixel: Point): Point {
    const { centre, focalPoint, scale, camera } = this;
    return pixel.map(
      (coordinate, axis) => focalPoint[axis] + ((coordinate - centre[axis]) / scale) * camera.signs[axis],
    ) as Point;
  }

  /** Translates the image by `pixels`, in CSS pixels. */
  panBy(pixels: Point): void {
    const { camera, scale } = this;
    camera.offset = camera.offset.map((offset, axis) => offset - (pixels[axis] / scale) * camera.signs[axis]) as Point;
  }

  /** Renders with `cornerstone` in the next frame or, if it is null, on the 2D canvas immediately. */
  renderScene(scene: Scene, cornerstone: CornerstoneRenderer | null): void {
    const isSameSlice = scene.sliceImage === this.scene?.sliceImage;
    this.scene = scene;
    this.size = [this.element.clientWidth, this.element.clientHeight];
    const windowLevel = this.windowState.current;
    const settings = JSON.stringify([windowLevel, this.camera, this.size, devicePixelRatio, !cornerstone]);
    if (isSameSlice && settings === this.lastRenderSettings) return;
    this.lastRenderSettings = settings;
    const view = {
      sliceImage: scene.sliceImage,
      windowLevel,
      focalPoint: this.focalPoint,
      heightMm: this.size[1] / this.scale,
      signs: this.camera.signs,
    };
    if (cornerstone) {
      this.cornerstoneSurface ??= cornerstone.createSurface(this.getChild("cornerstone-surface"), () => {
        this.canvasSurface.clear();
        this.handleRendered("cornerstone");
      });
      this.cornerstoneSurface.drawSlice(view);
    } else {
      this.cornerstoneSurface?.clear();
      this.canvasSurface.drawSlice(view);
      this.handleRendered("canvas");
    }
  }

  clear(): void {
    this.scene = null;
    this.cornerstoneSurface?.clear();
    this.canvasSurface.clear();
    delete this.element.dataset.drawn;
  }

  private handleRendered(rendererName: RendererName): void {
    this.element.dataset.drawn = rendererName;
    this.updateLabels();
    this.onRendered(this, this.scene!);
  }

  /** Updates the labels. Call it in the frame that draws the pixels, so that the two always match. */
  private updateLabels(): void {
    const { sliceImage, volume } = this.scene!;
    const { stack, index } = sliceImage;
    const { signs, zoom } = this.camera;
    const [[left, right], [top, bottom]] = stack.orientationLabels.map((labels, axis) =>
      signs[axis] < 0 ? labels.reverse() : labels,
    );
    this.element.classList.toggle("projection", volume.geometry.info.is_projection);
    for (const [edge, letter] of Object.entries({ left, right, top, bottom })) setText(this.getChild(edge), letter);
    setText(
      this.getChild("plane-label"),
      formatPlaneName(stack.plane) + (stack === volume.geometry.acquiredStack ? "" : " reformat"),
    );
    setText(this.getChild("flip-label"), signs.includes(-1) ? "Flipped" : "");
    setText(this.getChild("slice-label"), `Slice ${index + 1} / ${stack.depth.count}`);
    setText(this.getChild("window-label"), this.windowState.formatLabel());
    setText(this.getChild("zoom-label"), `Zoom ${Math.round(zoom * 100)}%`);
  }
}
