/** Marks: those that answer an item of the kind "marks", and the read's list of unrated marks for lesion items. */

import { dequal } from "dequal/lite";
import { type Annotation, type Item, type Mark, MARKS, type Voxel } from "../api";
import { formatCount } from "../format";
import { roundVoxel } from "../image/geometry";
import type { ReadImages } from "../image/read-images";
import type { ViewportGrid } from "../image/viewport-grid";
import type { DisplayedMark } from "../image/viewport-state";
import { showNotice } from "../messages";
import type { AnswerLists } from "./answer-lists";
import { MarkDialogs } from "./mark-dialogs";

const MAX_LESION_MARKS = 200;

export class MarkController {
  readonly dialogs = new MarkDialogs();
  private images!: ReadImages;
  private marks: DisplayedMark[] = [];
  private navigationCount = 0;

  constructor(
    private readonly lists: AnswerLists,
    private readonly viewportGrid: ViewportGrid,
  ) {}

  loadImages(images: ReadImages): void {
    this.images = images;
  }

  /** Updates the viewport state's marks from the answers, without rendering the panes. */
  updateMarks(): void {
    this.marks = this.lists
      .getAskedItems()
      .flatMap((item) => (item.kind === "marks" ? this.createRatedMarks(item) : []))
      .concat(this.createLesionMarks());
    this.images.viewportState.marks = this.marks;
  }

  countLesionMarks(item: Item): number {
    return item.markable ? this.marks.filter((mark) => mark.itemKey === item.key).length : 0;
  }

  /** Adds a mark at `voxel` of the viewport at position `viewport`, after prompting for its item and its rating. */
  addMark(viewport: number, voxel: Voxel, currentItem: Item | undefined): void {
    const point = roundVoxel(voxel);
    const items = this.lists.getAskedItems().filter((item) => item.markable || item.kind === "marks");
    this.dialogs.promptForItem(currentItem?.kind === "marks" ? [currentItem] : items, currentItem, (item) => {
      const [key, maxCount] = item.markable ? [MARKS.key, MAX_LESION_MARKS] : [item.key, item.max_count];
      if (maxCount > 1 && this.lists.getList(key).length >= maxCount) {
        showNotice(`${item.markable ? "A case" : item.label} takes up to ${formatCount(maxCount, "mark")}.`);
      } else if (item.markable) {
        this.lists.saveList(key, [
          ...this.lists.getList<Mark>(key),
          { item: item.key, ...point, ...(viewport && { viewport }) },
        ]);
      } else {
        this.dialogs.promptForRating(item, undefined, (rating) =>
          this.lists.addAnnotation(item, { viewport, points: [point], ...(rating && { rating }) }),
        );
      }
    });
  }

  /** Scrolls to the mark of `item` at `index`. Without `index`, to its next mark; without `item`, to the next of all. */
  scrollToMark(item?: Item, index = this.navigationCount++): void {
    const marks = this.marks.filter((mark) => !item || mark.itemKey === item.key);
    if (marks.length === 0) return;
    this.viewportGrid.updateState((viewportState) => (viewportState.crosshair = marks[index % marks.length].world));
  }

  private createLesionMarks(): DisplayedMark[] {
    const askedItems = this.lists.getAskedItems();
    return this.lists.getList<Mark>(MARKS.key).flatMap((mark) => {
      const item = askedItems.find(({ key }) => key === mark.item);
      if (!item) return [];
      const volume = this.images.volumes[mark.viewport ?? 0];
      const remove = () => this.lists.replaceEntry(MARKS.key, (entry) => dequal(entry, mark), null);
      return [{ itemKey: item.key, volume, world: volume.geometry.voxelToWorld(mark), label: item.label, remove }];
    });
  }

  private createRatedMarks(item: Item): DisplayedMark[] {
    return this.lists.getList<Annotation>(item.key).map((mark) => {
      const replace = (newMark: Annotation | null) =>
        this.lists.replaceEntry(item.key, (entry) => dequal(entry, mark), newMark);
      const ratingLabel = item.choices.find(({ value }) => value === mark.rating)?.label ?? mark.rating;
      return {
        itemKey: item.key,
        volume: this.images.volumes[mark.viewport],
        world: this.images.volumes[mark.viewport].geometry.voxelToWorld(mark.points[0]),
        label: mark.rating ? `${item.label}: ${ratingLabel}` : item.label,
        remove: () => replace(null),
        rate: mark.rating
          ? () => this.dialogs.promptForRating(item, mark.rating, (rating) => replace({ ...mark, rating }))
          : undefined,
      };
    });
  }
}
