/** The pane layout: which panes are visible, and which volume and plane each displays. */

import { getElementById, setText, waitUntilIdle } from "../dom";
import { renderAnnotations, type AnnotationOptions } from "./annotations";
import type { CornerstoneRenderer } from "./cornerstone";
import type { Plane, Point, Stack } from "./geometry";
import { computeLayout } from "./layout";
import type { ReadImages } from "./read-images";
import { Pane, type Scene } from "./pane";
import { selectRenderer } from "./surface";
import type { ViewportState } from "./viewport-state";
import type { Volume } from "./volume";

/** The server's `MAX_VIEWPORTS`. */
const PANE_COUNT = 12;
const ZOOM_TOLERANCE = 1e-3;

export class ViewportGrid {
  readonly element = getElementById("stage");
  readonly panes = Array.from(
    { length: PANE_COUNT },
    () => new Pane((pane, scene) => this.handlePaneRendered(pane, scene)),
  );
  images: ReadImages | null = null;
  /** The mouse's position in the viewport, in CSS pixels. Null while it is outside the page. */
  mousePosition: Point | null = null;
  /** Whether the ring at the centre of the main pane replaces the pointer. Reset when the mouse moves over a pane. */
  usesRing = false;
  /** Persists across cases. */
  isThreePlanesRequested = false;
  onChange = (): void => {};
  onReady = (): void => {};
  private readonly progress = getElementById<HTMLProgressElement>("progress");
  /** Null while the panes use the 2D canvas: during start-up, without a GPU, and after the WebGL context is lost. */
  private cornerstone: CornerstoneRenderer | null = null;
  private isRendererSelected = false;

  constructor() {
    getElementById("panes").append(...this.panes.map((pane) => pane.element));
    new ResizeObserver(() => this.updateState(() => {})).observe(getElementById("panes"));
    this.watchPixelRatio();
  }

  get viewportState(): ViewportState | undefined {
    return this.images?.viewportState;
  }

  /** Whether every pane displays its image. */
  get isReady(): boolean {
    return "showing" in this.element.dataset;
  }

  get isSideBySide(): boolean {
    return this.volumes.some(({ viewport }) => viewport.compared_index !== null);
  }

  get isThreePlanes(): boolean {
    return this.isThreePlanesRequested && this.volumes.length === 1 && this.viewportState!.planes.length > 1;
  }

  /** The target of keyboard actions: a pane, and the pointer's position in it, if any. */
  get target(): { pane: Pane; pixel: Point | null } {
    const activeIndex = this.viewportState?.activeSeriesIndex;
    const mainPane =
      this.panes.find(({ scene }) => scene?.volume.viewport.series_index === activeIndex) ?? this.panes[0];
    if (this.usesRing) return { pane: mainPane, pixel: mainPane.centre };
    return this.pointer ?? { pane: mainPane, pixel: null };
  }

  /** The pane under the mouse, and the position in it. Hit-tested, since a modal dialog suppresses hover events. */
  get pointer(): { pane: Pane; pixel: Point } | null {
    if (!this.mousePosition) return null;
    for (const pane of this.panes.filter(({ scene }) => scene)) {
      const { left, top, width, height } = pane.element.getBoundingClientRect();
      const [x, y] = [this.mousePosition[0] - left, this.mousePosition[1] - top];
      if (x >= 0 && y >= 0 && x < width && y < height) return { pane, pixel: [x, y] };
    }
    return null;
  }

  /** Clears the panes and displays `images` as their slices arrive. No-op if `images` is already set. */
  setImages(images: ReadImages | null): void {
    if (images === this.images) return;
    for (const pane of this.panes) pane.clear();
    this.progress.hidden = true;
    delete this.element.dataset.showing;
    this.images = images;
    for (const volume of this.volumes) volume.onProgress = () => this.renderPanes();
    this.updateState(() => {});
  }

  /** Applies `update` to the open case's viewport state, and renders the result. */
  updateState(update: (viewportState: ViewportState) => void): void {
    if (!this.viewportState) return;
    update(this.viewportState);
    this.renderLayout(this.viewportState);
    this.renderPanes();
    for (const pane of this.panes) if (pane.scene) this.renderShapes(pane, pane.scene);
    this.renderVoxelValues();
    this.onChange();
  }

  /** Activates the series of `pane`, and calls `updateState` with its plane. No-op if `pane` is empty. */
  updatePaneState(pane: Pane, update: (viewportState: ViewportState, plane: Plane) => void): void {
    const { scene } = pane;
    if (!scene) return;
    this.updateState((viewportState) => {
      viewportState.activeSeriesIndex = scene.volume.viewport.series_index;
      update(viewportState, scene.sliceImage.stack.plane);
    });
  }

  /** Makes the next series type the one that the window presets and the keys act on. */
  activateNextSeries(): void {
    this.updateState((state) => (state.activeSeriesIndex = (state.activeSeriesIndex + 1) % state.windowStates.length));
  }

  /** Moves the target pane's series by `sliceCount` slices against the first series, to align a prior scan. */
  shiftSeries(sliceCount: number): void {
    const { pane } = this.target;
    this.updatePaneState(pane, (viewportState) => {
      const { volume, sliceImage } = pane.scene!;
      if (volume.geometry !== viewportState.geometry) volume.geometry.shiftSlices(sliceImage.stack, sliceCount);
    });
  }

  /** Zooms the target pane to one screen pixel per image pixel, about the pointer. If it is so, fits it instead. */
  toggleActualSize(): void {
    const { pane, pixel } = this.target;
    this.updatePaneState(pane, (viewportState, plane) => {
      const { stack } = pane.scene!.sliceImage;
      const camera = viewportState.cameras[plane];
      const factor = 1 / (pane.scale * devicePixelRatio * Math.min(stack.right.step, stack.down.step));
      if (Math.abs(factor - 1) < ZOOM_TOLERANCE) return void Object.assign(camera, { zoom: 1, offset: [0, 0] });
      const point = pane.screenToSlice(pixel ?? pane.centre);
      camera.zoom *= factor;
      camera.offset = [point[0] - stack.centre[0], point[1] - stack.centre[1]];
    });
  }

  /** Renders the voxel value at the pointer. With several volumes, each pane shows the value at that position. */
  renderVoxelValues(): void {
    const { pane: targetPane, pixel } = this.target;
    const targetImage = targetPane.scene?.sliceImage;
    const world = pixel && targetImage?.stack.sliceToWorld(targetImage.index, targetPane.screenToSlice(pixel));
    for (const pane of this.panes) {
      const { scene } = pane;
      const isLinked = scene?.volume.geometry.info.is_projection
        ? scene.volume.viewport.series_index === targetPane.scene?.volume.viewport.series_index
        : this.volumes.length > 1 && scene?.sliceImage.stack.plane === targetImage?.stack.plane;
      const point =
        scene && world && (pane === targetPane || isLinked)
          ? scene.sliceImage.stack.projectOntoSlice(world, scene.sliceImage.index)
          : null;
      const position = point && pane.sliceToScreen(point);
      const value = point && scene!.volume.getVoxelValue(scene!.sliceImage, point);
      setText(
        pane.getChild("value-label"),
        value === null ? "" : `${value} ${scene!.volume.geometry.info.unit}`.trim(),
      );
      const ring = pane.getChild("ring");
      ring.hidden = !position || (pane === targetPane && !this.usesRing);
      if (position) ring.style.translate = `${position[0]}px ${position[1]}px`;
    }
  }

  /** Renders again when `devicePixelRatio` changes: moving a window to another screen triggers no resize. */
  private watchPixelRatio(): void {
    const onChange = () => {
      this.watchPixelRatio();
      this.updateState(() => {});
    };
    matchMedia(`(resolution: ${devicePixelRatio}dppx)`).addEventListener("change", onChange, { once: true });
  }

  private get volumes(): Volume[] {
    return this.images?.volumes ?? [];
  }

  private get annotationOptions(): AnnotationOptions {
    return {
      hasCrosshair: this.isThreePlanes,
      removeMeasurement: (measurement) =>
        this.updateState((viewportState) =>
          viewportState.measurements.splice(viewportState.measurements.indexOf(measurement), 1),
        ),
    };
  }

  private renderShapes(pane: Pane, scene: Scene): void {
    renderAnnotations(pane, scene, this.annotationOptions);
    const { aid } = this.images!;
    const { geometry, viewport } = scene.volume;
    // The findings are not those of a prior scan, and have no position in another radiographic view.
    const isAided = aid?.isVisible && (geometry.info.is_projection ? viewport.series_index === 0 : !viewport.is_common);
    pane.getChild("aid").replaceChildren(...(isAided ? aid.createShapes(pane, scene.sliceImage) : []));
  }

  private renderLayout(viewportState: ViewportState): void {
    const container = getElementById("panes");
    this.element.dataset.layout = this.isThreePlanes ? "three" : "grid";
    if (this.volumes.length === 1) return container.removeAttribute("style");
    const { columnCount, rowCount, isColumnMajor } = computeLayout(
      this.volumes.map(({ viewport }) => viewport),
      [container.clientWidth, container.clientHeight],
      viewportState.geometry.stacks[viewportState.plane].size,
    );
    container.style.gridTemplate = `repeat(${rowCount}, minmax(0, 1fr)) / repeat(${columnCount}, minmax(0, 1fr))`;
    container.style.gridAutoFlow = isColumnMajor ? "column" : "row";
  }

  private getPaneContents(viewportState: ViewportState): { volume: Volume; stack: Stack }[] {
    const otherPlanes = this.isThreePlanes ? viewportState.planes.filter((plane) => plane !== viewportState.plane) : [];
    return this.volumes.flatMap((volume) => [
      { volume, stack: viewportState.getMainStack(volume.geometry) },
      ...otherPlanes.map((plane) => ({ volume, stack: volume.geometry.stacks[plane] })),
    ]);
  }

  /** Renders each pane's slice. Until it is available, the previous slice stays displayed with its own label. */
  private renderPanes(): void {
    const { viewportState } = this;
    if (!viewportState) return;
    const paneContents = this.getPaneContents(viewportState).map(({ volume, stack }) => {
      const index = stack.getNearestIndex(viewportState.crosshair);
      const sliceImage = volume.getSliceImage(stack, index);
      return { volume, stack, sliceImage, isLoading: !sliceImage && volume.needsLoadingIndicator(stack, index) };
    });
    // Side-by-side panes update only when all slices are available.
    const isComparisonIncomplete = this.isSideBySide && paneContents.some(({ sliceImage }) => !sliceImage);
    this.panes.forEach((pane, index) => {
      const content = paneContents.at(index);
      pane.element.hidden = !content;
      if (
        pane.scene &&
        pane.scene.sliceImage.stack !== content?.stack &&
        (isComparisonIncomplete || !content?.sliceImage)
      )
        pane.clear();
      if (!content) return;
      pane.getChild("waiting").hidden = !content.isLoading;
      const { label, series_index } = content.volume.viewport;
      const { depth } = content.stack;
      const position = content.stack.getFractionalIndex(viewportState.crosshair);
      setText(pane.getChild("side-label"), label);
      pane.getChild("range-label").hidden = this.isThreePlanes || (position > -1 && position < depth.count);
      const isActive = viewportState.windowStates.length > 1 && series_index === viewportState.activeSeriesIndex;
      pane.element.classList.toggle("active", isActive);
    });
    paneContents.forEach(({ volume, sliceImage }, index) => {
      const displayedSlice = (isComparisonIncomplete ? null : sliceImage) ?? this.panes[index].scene?.sliceImage;
      if (displayedSlice)
        this.panes[index].renderScene({ volume, sliceImage: displayedSlice, viewportState }, this.cornerstone);
    });
    this.progress.value = Math.min(...this.volumes.map((volume) => volume.downloadedFraction));
    this.progress.hidden = this.progress.value >= 1;
  }

  /** Switches to Cornerstone if there is a GPU. Both the test and the start block the main thread, so they wait. */
  private async startCornerstone(): Promise<void> {
    this.isRendererSelected = true;
    await waitUntilIdle();
    if (selectRenderer() !== "cornerstone") return;
    const { CornerstoneRenderer } = await import("./cornerstone");
    this.cornerstone = new CornerstoneRenderer(() => this.stopCornerstone("The WebGL context was lost."));
    this.renderPanes();
  }

  private stopCornerstone(reason: unknown): void {
    console.warn("Rendering on the 2D canvas instead of with Cornerstone:", reason);
    this.cornerstone = null;
    this.renderPanes();
  }

  private handlePaneRendered(pane: Pane, scene: Scene): void {
    const { sliceImage, viewportState } = scene;
    this.renderShapes(pane, scene);
    this.renderVoxelValues();
    const [width, height] = sliceImage.stack.size.map((mm) => Math.round(mm * pane.scale * devicePixelRatio));
    if (sliceImage.stack === viewportState.geometry.acquiredStack) viewportState.viewedSlices.add(sliceImage.index);
    if (pane === this.panes[0]) viewportState.screenSize = { width, height };
    const areAllPanesRendered = this.volumes.every((_, index) => this.panes[index].element.dataset.drawn);
    if (this.isReady || !areAllPanesRendered) return;
    this.element.dataset.showing = "";
    this.onReady();
    if (!this.isRendererSelected) this.startCornerstone().catch((error: unknown) => this.stopCornerstone(error));
  }
}
