/** A read's volumes, one per viewport, with their `ViewportState`. It can be created early to prefetch. */

import { dequal } from "dequal/lite";
import type { ImageInfo, ViewportInfo } from "../api";
import type { Aid } from "./aid";
import { VolumeDownload } from "./download";
import { Geometry } from "./geometry";
import { ViewportState } from "./viewport-state";
import { Volume } from "./volume";

/**
 * Returns the geometry of each viewport. Viewports on one grid share one instance, except different radiographic views,
 * and common series, which the reader can move.
 */
function createGeometries(viewports: ViewportInfo[]): Geometry[] {
  const grids = viewports.map(({ image, placement, series_index, is_common }) => ({
    ...image,
    windows: [],
    placement,
    view: (image.is_projection || is_common) && series_index,
  }));
  const geometries = viewports.map(({ image, placement }) => new Geometry(image, placement));
  return grids.map((grid) => geometries[grids.findIndex((otherGrid) => dequal(grid, otherGrid))]);
}

export class ReadImages {
  /** By viewport position. */
  readonly volumes: Volume[];
  readonly viewportState: ViewportState;
  /** Resolves when all downloads have completed, or one has failed. */
  readonly downloadsSettled: Promise<unknown>;
  /** Set when an aided read opens. Prefetched images have none. */
  aid: Aid | null = null;
  hasFailed = false;
  onFailure = (_reason: unknown): void => {};

  constructor(
    readonly urls: string[],
    viewports: ViewportInfo[],
  ) {
    const geometries = createGeometries(viewports);
    const seriesImages: ImageInfo[] = [];
    for (const { series_index, image } of viewports) seriesImages[series_index] ??= image;
    const handleFailure = (reason: unknown) => {
      this.hasFailed = true;
      this.onFailure(reason);
    };
    this.viewportState = new ViewportState(geometries[0], seriesImages);
    // The first pane's slice has the whole bandwidth, unless the panes are compared and so appear together.
    const firstDownload = new VolumeDownload(urls[0]);
    const startSignal = viewports[0].compared_index === null ? firstDownload.firstFrameReceived : undefined;
    const downloads = [firstDownload, ...urls.slice(1).map((url) => new VolumeDownload(url, startSignal))];
    this.volumes = downloads.map((download, index) => new Volume(download, geometries[index], viewports[index]));
    this.downloadsSettled = Promise.all(this.volumes.map((volume) => volume.downloadCompleted)).catch(handleFailure);
    for (const volume of this.volumes) {
      volume.onDecodeError = handleFailure;
      // Decodes the first slice in advance, until `ViewportGrid` replaces this callback.
      const stack = volume.geometry.acquiredStack;
      volume.onProgress = () => volume.getSliceImage(stack, stack.getNearestIndex(this.viewportState.crosshair));
    }
  }

  /** Aborts the downloads and releases the pixel data. */
  discard(): void {
    this.onFailure = () => {};
    for (const volume of this.volumes) volume.discard();
  }
}
