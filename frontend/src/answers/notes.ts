/** The controls for a read's notes: the comment, and the reason why the case is unreadable. */

import { COMMENT, type Question, UNREADABLE } from "../api";
import { getElementById, setText } from "../dom";
import type { AnswerState } from "./answer-store";
import { MAX_TEXT_LENGTH, TextControl } from "./field-control";
import type { Draft } from "./control";
import { renderAnswer } from "./score-sheet";

export class NotesPanel {
  /** Null unless the reader has marked the case as unreadable. */
  unreadableReason: string | null = null;
  readonly comment = new TextControl(COMMENT);
  onUnreadableChange = (): void => {};
  private readonly form = getElementById<HTMLFieldSetElement>("notes");
  private readonly dialog = getElementById<HTMLDialogElement>("unreadable");
  private readonly reasonField = getElementById<HTMLInputElement>("unreadable-reason");

  constructor(saveReason: (reason: string | null) => void) {
    this.comment.element.placeholder = "Comment (C)";
    getElementById("comment").prepend(this.comment.element);

    this.reasonField.maxLength = MAX_TEXT_LENGTH;
    getElementById("cannot-read").onclick = () => this.openUnreadableDialog();
    getElementById("unreadable-cancel").onclick = () => this.dialog.close();
    getElementById("unreadable-undo").onclick = () => {
      saveReason(null);
      this.onUnreadableChange();
    };
    this.dialog.onsubmit = (event) => {
      event.preventDefault();
      this.dialog.close();
      saveReason(this.reasonField.value.trim());
      this.onUnreadableChange();
    };
  }

  /** Enables the controls separately: a comment requires the image, but a case without one can be marked unreadable. */
  setEnabled({ canComment, canMarkUnreadable }: { canComment: boolean; canMarkUnreadable: boolean }): void {
    this.comment.element.disabled = !canComment;
    this.form.disabled = !canMarkUnreadable;
    if (!canMarkUnreadable) this.dialog.close();
  }

  renderNotes(getAnswerState: (question: Question) => AnswerState, draft: Draft | null): void {
    renderAnswer(
      getElementById("comment"),
      this.comment,
      getAnswerState(COMMENT),
      draft?.key === COMMENT.key ? draft : null,
    );
    this.unreadableReason = getAnswerState(UNREADABLE).value as string | null;
    getElementById("unreadable-note").hidden = this.unreadableReason === null;
    setText(getElementById("unreadable-text"), this.unreadableReason ?? "");
  }

  openUnreadableDialog(): void {
    if (this.form.disabled) return;
    this.reasonField.value = this.unreadableReason ?? "";
    this.dialog.showModal();
  }
}
