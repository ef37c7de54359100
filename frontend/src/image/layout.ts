/** Arranges a read's viewports in a grid. */

import type { ViewportInfo } from "../api";
import type { Point } from "./geometry";

export interface Layout {
  columnCount: number;
  rowCount: number;
  /** Whether the panes fill the grid column by column. */
  isColumnMajor: boolean;
}

/**
 * Returns the layout of `viewports` in an area of `areaSize`. A pair, and compared images that have several series,
 * get a column each. Otherwise the grid is the one in which an image of `imageSize` is largest.
 */
export function computeLayout(viewports: ViewportInfo[], areaSize: Point, imageSize: Point): Layout {
  const paneCount = viewports.length;
  const seriesPerImage = viewports.filter(({ compared_index }) => compared_index === 0).length;
  const isPair = Math.max(...viewports.map(({ compared_index }) => compared_index ?? 0)) === 1;
  if (isPair || seriesPerImage > 1)
    return { columnCount: Math.ceil(paneCount / seriesPerImage), rowCount: seriesPerImage, isColumnMajor: true };
  const layouts = viewports.map((_, index) => {
    const rowCount = index + 1;
    return { columnCount: Math.ceil(paneCount / rowCount), rowCount, isColumnMajor: false };
  });
  const computeScale = ({ columnCount, rowCount }: Layout) =>
    Math.min(areaSize[0] / columnCount / imageSize[0], areaSize[1] / rowCount / imageSize[1]);
  // A further row must enlarge the images by a tenth, since radiologists compare from left to right.
  return layouts.reduce((best, layout) => (computeScale(layout) > 1.1 * computeScale(best) ? layout : best));
}
