/** A case's slice, window, camera and annotation state. All panes share one instance, which synchronizes them. */

import type { ImageInfo, Vector, WindowLevel } from "../api";
import { clamp, type Geometry, type Plane, PLANES, type Point, type Stack } from "./geometry";
import type { Measurement } from "./measurements";
import type { Volume } from "./volume";
import { WindowState } from "./window-state";

export interface DisplayedMark {
  itemKey: string;
  world: Vector;
  /** The volume that it was placed on. */
  volume: Volume;
  label: string;
  remove(): void;
  /** Prompts for a new rating, if the mark has one. */
  rate?(): void;
}

export interface Camera {
  /** 1 when the slice exactly fits its pane. */
  zoom: number;
  /** Millimetres from the slice's centre to the point at the centre of the pane. */
  offset: Point;
  /** -1 for a flipped axis. */
  signs: Point;
}

const ZOOM_LIMITS = [0.25, 20] as const;

export class ViewportState {
  /** The plane of the main pane. */
  plane: Plane;
  /** The point through which all three planes pass. */
  crosshair: Vector;
  /** By series index. */
  windowStates: WindowState[];
  /** The series whose window the toolbar, the keys and dragging change. */
  activeSeriesIndex = 0;
  cameras!: Record<Plane, Camera>;
  /** The shapes that are only displayed. */
  measurements: Measurement[] = [];
  answerShapes: Measurement[] = [];
  marks: DisplayedMark[] = [];
  /** The indices of the acquired slices that have been rendered. */
  readonly viewedSlices = new Set<number>();
  /** The image's last size in the main pane, in device pixels. */
  screenSize?: { width: number; height: number };

  /** `geometry` is that of the first viewport. `seriesImages` has one image of each series type, by series index. */
  constructor(
    readonly geometry: Geometry,
    seriesImages: ImageInfo[],
  ) {
    this.windowStates = seriesImages.map((info) => new WindowState(info));
    const { first_slice, rows, columns } = geometry.info;
    this.plane = geometry.acquiredStack.plane;
    this.crosshair = geometry.voxelToWorld({ slice: first_slice, row: rows >> 1, column: columns >> 1 });
    this.reset();
  }

  reset(): void {
    const createDefaultCamera = (): Camera => ({ zoom: 1, offset: [0, 0], signs: [1, 1] });
    for (const windowState of this.windowStates) windowState.selectPreset(0);
    this.cameras = { axial: createDefaultCamera(), coronal: createDefaultCamera(), sagittal: createDefaultCamera() };
  }

  /** Takes the slice, plane, cameras and windows of `other`, which displays the same images. */
  copyView(other: ViewportState): void {
    const { plane, crosshair, cameras, windowStates } = other;
    Object.assign(this, { plane, crosshair, cameras, windowStates });
  }

  /** The available planes. A single slice cannot be reformatted. */
  get planes(): Plane[] {
    return this.geometry.info.slices > 1 ? PLANES : [this.geometry.acquiredStack.plane];
  }

  getSliceIndex(plane: Plane): number {
    return this.geometry.stacks[plane].getNearestIndex(this.crosshair);
  }

  /** Returns the stack of `geometry` that the main plane displays. Series keep their acquired planes together. */
  getMainStack(geometry: Geometry): Stack {
    return this.plane === this.geometry.acquiredStack.plane ? geometry.acquiredStack : geometry.stacks[this.plane];
  }

  scrollTo(stack: Stack, index: number): void {
    const clampedIndex = clamp(index, 0, stack.depth.count - 1);
    this.crosshair = stack.sliceToWorld(clampedIndex, stack.projectOntoSlice(this.crosshair, clampedIndex));
  }

  get activeWindowState(): WindowState {
    return this.windowStates[this.activeSeriesIndex];
  }

  get window(): WindowLevel {
    return this.activeWindowState.current;
  }

  setWindow(center: number, width: number): void {
    this.activeWindowState.setWindow(center, width);
  }

  zoomBy(plane: Plane, factor: number): void {
    this.cameras[plane].zoom = clamp(this.cameras[plane].zoom * factor, ...ZOOM_LIMITS);
  }

  /** Flips `plane` horizontally if `axis` is 0, and vertically if it is 1. */
  flipAxis(plane: Plane, axis: 0 | 1): void {
    this.cameras[plane].signs[axis] *= -1;
  }
}
