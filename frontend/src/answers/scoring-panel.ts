/** The scoring panel: a read's items, notes, marks and feedback. All answers are saved through one `Outbox`. */

import { COMMENT, type Feedback, type Item, MARKS, type Question, type Read, UNREADABLE, type Value } from "../api";
import { getElementById, setText } from "../dom";
import { formatAnswer } from "../format";
import type { ReadImages } from "../image/read-images";
import type { ViewportGrid } from "../image/viewport-grid";
import { getItemTool } from "../item-kinds";
import { clearNotice, showNotice } from "../messages";
import { AnswerLists } from "./answer-lists";
import { AnswerStore } from "./answer-store";
import { isAsked } from "./conditions";
import type { Draft } from "./control";
import { MarkController } from "./marks";
import { NotesPanel } from "./notes";
import type { Outbox } from "./outbox";
import { SaveStatus } from "./save-status";
import { ScoreSheet } from "./score-sheet";
import { ShapeController } from "./shapes";

const NOTES = [COMMENT, UNREADABLE, MARKS];

export class ScoringPanel {
  readonly sheet = new ScoreSheet(getElementById("next"));
  readonly notes: NotesPanel;
  readonly lists: AnswerLists;
  readonly marks: MarkController;
  readonly shapes: ShapeController;
  onCursorMove = (_item: Item | undefined): void => {};
  private readonly answerStore: AnswerStore;
  private readonly saveStatus: SaveStatus;
  private currentKey: string | null = null;
  private draft: Draft | null = null;

  constructor(
    outbox: Outbox,
    private readonly viewportGrid: ViewportGrid,
    private read: Read,
  ) {
    this.answerStore = new AnswerStore(outbox);
    this.saveStatus = new SaveStatus(outbox, this.answerStore);
    this.notes = new NotesPanel((value) => this.saveValue(UNREADABLE.key, value));
    this.lists = new AnswerLists({
      getAskedItems: () => this.items.filter((item) => this.isAsked(item)),
      getValue: (key) => this.getValue(key),
      saveList: (key, value) => {
        if (!this.sheet.isEnabled) return;
        // The list was built from the displayed one.
        this.acknowledgeValue(key);
        this.saveValue(key, value);
      },
    });
    this.marks = new MarkController(this.lists, viewportGrid);
    this.shapes = new ShapeController(this.lists, viewportGrid);
    this.sheet.onShowMarks = (item, index) =>
      item.markable || getItemTool(item) === "mark"
        ? this.marks.scrollToMark(item, index)
        : this.shapes.scrollToShape(item, index!);
    this.answerStore.onRemoteChange = ({ answers_url, item, value }) => {
      const question = answers_url === this.read.answers_url && this.findQuestion(item);
      if (question) showNotice(`${question.label} was changed to ${formatAnswer(value)} in another tab.`);
    };
    outbox.onChange = () => this.renderPanel();
  }

  get items(): Item[] {
    return this.read.items;
  }

  get currentItem(): Item | undefined {
    return this.items.find((item) => item.key === this.currentKey);
  }

  get feedback(): Feedback | null {
    return this.answerStore.getFeedback(this.read);
  }

  loadRead(read: Read, images: ReadImages): void {
    this.read = read;
    this.currentKey = this.draft = null;
    this.answerStore.loadAnswers(read);
    this.sheet.buildRows(read.items);
    this.marks.loadImages(images);
    this.shapes.loadImages(images);
    this.renderPanel();
  }

  setEnabled({ canScore, canMarkUnreadable }: { canScore: boolean; canMarkUnreadable: boolean }): void {
    this.sheet.isEnabled = canScore;
    this.notes.setEnabled({ canComment: canScore, canMarkUnreadable });
    if (!canScore) this.marks.dialogs.close();
  }

  getValue(key: string): Value {
    return this.answerStore.getAnswerState(this.read, this.findQuestion(key)!).value;
  }

  saveValue(key: string, value: Value): void {
    if (this.read.is_locked) return showNotice("These answers are locked.");
    clearNotice();
    try {
      this.answerStore.setAnswer(this.read, this.findQuestion(key)!, value);
    } catch (error) {
      if (!(error instanceof DOMException)) throw error;
      showNotice("That answer was not recorded: this browser's storage is full or blocked.");
    }
    this.renderPanel();
  }

  /** Records that the reader has seen the displayed value, so that a new one may replace it without a conflict. */
  acknowledgeValue(key: string): void {
    this.answerStore.pinVersion(this.read, this.findQuestion(key)!);
  }

  renderCursor(currentKey: string | null, draft: Draft | null): void {
    if (currentKey === this.currentKey && JSON.stringify(draft) === JSON.stringify(this.draft)) return;
    if (currentKey !== null && currentKey !== this.currentKey) this.acknowledgeValue(currentKey);
    if (draft?.key === COMMENT.key && this.draft?.key !== COMMENT.key) this.acknowledgeValue(COMMENT.key);
    const hasMoved = currentKey !== this.currentKey;
    this.currentKey = currentKey;
    this.draft = draft;
    this.renderAnswers();
    if (hasMoved) this.onCursorMove(this.currentItem);
  }

  focusField(key: string): void {
    (key === COMMENT.key ? this.notes.comment : this.sheet.getField(key)).focus();
  }

  private isAsked(item: Item): boolean {
    return isAsked(item, this.items, (key) => this.getValue(key));
  }

  private findQuestion(key: string): Question | undefined {
    return [...this.items, ...NOTES].find((question) => question.key === key);
  }

  private renderPanel(): void {
    const { feedback } = this;
    this.marks.updateMarks();
    this.shapes.updateShapes();
    this.viewportGrid.updateState(() => {});
    this.renderAnswers();
    this.sheet.renderExpectedAnswers(feedback?.expected ?? {});
    getElementById("feedback").hidden = !feedback?.text;
    setText(getElementById("feedback-text"), feedback?.text ?? "");
  }

  renderAnswers(): void {
    const { read, currentKey, draft } = this;
    const getAnswerState = (question: Question) => this.answerStore.getAnswerState(read, question);
    this.sheet.renderAnswers({
      currentKey,
      draft,
      getAnswerState,
      getMarkCount: (item) => this.marks.countLesionMarks(item),
      isAsked: (item) => this.isAsked(item),
    });
    this.notes.renderNotes(getAnswerState, draft);
    this.saveStatus.renderStatus(read, NOTES, {
      isUnreadable: this.notes.unreadableReason !== null,
      hasRejectedDraft: draft?.isRejected,
    });
  }
}
