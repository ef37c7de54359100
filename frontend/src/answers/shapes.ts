/** The shapes that are answers: converts between a drawn `Measurement` and the API's annotation. */

import { dequal } from "dequal/lite";
import type { Annotation, Item, Mark } from "../api";
import { formatCount } from "../format";
import { roundVoxel } from "../image/geometry";
import { type Measurement, SCRATCH_TOOLS, type ShapeTool } from "../image/measurements";
import type { ReadImages } from "../image/read-images";
import type { ViewportGrid } from "../image/viewport-grid";
import { getItemTool } from "../item-kinds";
import { showNotice } from "../messages";
import type { AnswerLists } from "./answer-lists";

export class ShapeController {
  private images!: ReadImages;
  private renderedPoints: unknown = null;

  constructor(
    private readonly lists: AnswerLists,
    private readonly viewportGrid: ViewportGrid,
  ) {}

  loadImages(images: ReadImages): void {
    this.images = images;
    this.renderedPoints = null;
  }

  /** Updates the viewport state's shapes from the answers. No-op if no point changed, since one may be being dragged. */
  updateShapes(): void {
    const entries = this.getShapeItems().flatMap((item) =>
      this.lists.getList<Annotation>(item.key).map((annotation) => ({ item, annotation })),
    );
    const points = entries.map(({ item, annotation }) => [item.key, annotation.viewport, annotation.points]);
    if (dequal(points, this.renderedPoints)) return;
    this.renderedPoints = points;
    this.images.viewportState.answerShapes = entries.map(({ item, annotation }) => this.createShape(item, annotation));
  }

  /** Saves `shape` for the item that takes it, and returns whether there is one. Otherwise it is only displayed. */
  addShape(shape: Measurement, currentItem: Item | undefined): boolean {
    const items = this.getShapeItems().filter((item) => getItemTool(item) === shape.kind);
    const isOnlyForAnswers = !SCRATCH_TOOLS.includes(shape.kind);
    const item = items.find((item) => item === currentItem) ?? (isOnlyForAnswers && items.length === 1 && items[0]);
    if (!item) {
      if (items.length) showNotice("That shape is not an answer. To save one, go to its item and draw it there.");
      return false;
    }
    if (item.max_count > 1 && this.lists.getList(item.key).length >= item.max_count) {
      showNotice(`${item.label} takes up to ${formatCount(item.max_count, "shape")}. Remove one first.`);
    } else this.lists.addAnnotation(item, this.createAnnotation(shape));
    return true;
  }

  scrollToShape(item: Item, index: number): void {
    const { viewport, points, plane } = this.lists.getList<Annotation>(item.key)[index];
    const { geometry } = this.images.volumes[viewport];
    this.viewportGrid.updateState((viewportState) => {
      const isAcquired = plane === geometry.acquiredStack.plane;
      viewportState.plane = isAcquired ? viewportState.geometry.acquiredStack.plane : plane!;
      viewportState.crosshair = geometry.voxelToWorld(points[0]);
    });
  }

  private getShapeItems(): Item[] {
    return this.lists.getAskedItems().filter((item) => getItemTool(item) && item.kind !== "marks");
  }

  private createAnnotation({ volume, stack, index, points }: Measurement): Annotation {
    return {
      viewport: this.images.volumes.indexOf(volume),
      points: points.map((point) => roundVoxel(volume.geometry.worldToVoxel(stack.sliceToWorld(index, point)))),
      plane: stack.plane,
    };
  }

  private createShape(item: Item, annotation: Annotation): Measurement {
    const volume = this.images.volumes[annotation.viewport];
    const stack = volume.geometry.stacks[annotation.plane!];
    const worldPoints = annotation.points.map((voxel) => volume.geometry.voxelToWorld(voxel));
    const index = stack.getNearestIndex(worldPoints[0]);
    const isMatch = (entry: Mark | Annotation) => "points" in entry && dequal(entry.points, annotation.points);
    const shape: Measurement = {
      kind: getItemTool(item) as ShapeTool,
      volume,
      stack,
      index,
      points: worldPoints.map((world) => stack.projectOntoSlice(world, index)),
      answer: {
        label: item.label,
        save: () => {
          const newAnnotation = this.createAnnotation(shape);
          if (!isMatch(newAnnotation)) this.lists.replaceEntry(item.key, isMatch, newAnnotation);
          // Moves the shape back if the answer is locked.
          this.renderedPoints = null;
          this.updateShapes();
        },
        remove: () => this.lists.replaceEntry(item.key, isMatch, null),
      },
    };
    return shape;
  }
}
