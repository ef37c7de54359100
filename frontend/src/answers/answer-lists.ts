/** Edits the answers that are lists of annotations. Each edit applies to the list as it is at that moment. */

import type { Annotation, Item, Mark, Value } from "../api";

interface AnswerSource {
  getAskedItems(): Item[];
  getValue(key: string): Value;
  saveList(key: string, value: Value): void;
}

export class AnswerLists {
  /** Called when an item has as many annotations as it takes. */
  onListFull = (_key: string): void => {};

  constructor(private readonly source: AnswerSource) {}

  getAskedItems(): Item[] {
    return this.source.getAskedItems();
  }

  getList<Entry extends Mark | Annotation>(key: string): Entry[] {
    return (this.source.getValue(key) as Entry[] | null) ?? [];
  }

  /** Removing the last entry takes the answer back: "no findings" is an answer that the reader has to give. */
  saveList(key: string, entries: (Mark | Annotation)[]): void {
    this.source.saveList(key, entries.length ? (entries as Value) : null);
  }

  /** Appends `annotation` or, if `item` takes only one, replaces that. */
  addAnnotation(item: Item, annotation: Annotation): void {
    const annotations = [...(item.max_count > 1 ? this.getList<Annotation>(item.key) : []), annotation];
    this.saveList(item.key, annotations);
    if (annotations.length === item.max_count) this.onListFull(item.key);
  }

  /** Replaces the last entry that satisfies `isMatch`, or removes it if `newEntry` is null. */
  replaceEntry(key: string, isMatch: (entry: Mark | Annotation) => boolean, newEntry: Annotation | null): void {
    const entries = this.getList(key);
    const index = entries.findLastIndex(isMatch);
    if (index >= 0) this.saveList(key, entries.toSpliced(index, 1, ...(newEntry ? [newEntry] : [])));
  }
}
