/** Connects the state machine to the page: dispatches DOM events to it, and renders its cursor, draft and focus. */

import { getElementById, setText } from "../dom";
import { clearNotice, showNotice } from "../messages";
import { type KeyboardTarget, runAction } from "./actions";
import { describeState } from "./status-text";
import { KeyboardMachine } from "./machine";
import { getEditedKey, type KeyPress, type MachineEvent, type State } from "./state";

const AUTOSAVE_DELAY_MS = 1500;
/** After these events the focus moves to the cursor, even if the cursor has not moved. */
const REFOCUSING_EVENTS = ["caseReady", "unreadableChanged", "pick", "imageClick"];

export class KeyboardController {
  private readonly machine: KeyboardMachine;
  private readonly status = getElementById("keyboard-state");
  private autosaveTimer = 0;
  /** Set during `moveFocus`, so that programmatic focus events are ignored. */
  private isMovingFocus = false;

  constructor(private readonly readController: KeyboardTarget) {
    const { scoringPanel } = readController;
    this.machine = new KeyboardMachine({
      getItems: () => scoringPanel.items,
      getValue: (key) => scoringPanel.getValue(key),
      saveValue: (key, value) => scoringPanel.saveValue(key, value),
      getOpenDialog: () => document.querySelector("dialog[open]")?.id ?? null,
      isNewImageVisible: () => readController.isNewImageVisible,
      endDrawing: (isCancelled) => readController.tools.endDrawing(isCancelled),
      runAction: (action) => runAction(readController, action),
      showNotice,
    });
    scoringPanel.sheet.onPick = (key, value) => {
      scoringPanel.acknowledgeValue(key);
      this.dispatch({ type: "pick", key, value });
      // A click has already toggled its checkbox, even if the pick was rejected.
      scoringPanel.renderAnswers();
    };
    scoringPanel.notes.onUnreadableChange = () => this.dispatch({ type: "unreadableChanged" });
    this.addKeyListener();
    this.addFieldListeners();
    this.addClickListeners();
  }

  get unansweredCount(): number {
    return this.machine.unansweredCount;
  }

  /** Dispatches `event` and renders the new state. Returns false if the browser should handle the key. */
  dispatch(event: MachineEvent): boolean {
    const previousState = this.machine.state;
    const isConsumed = this.machine.dispatch(event);
    this.render(event, previousState);
    return isConsumed;
  }

  private addKeyListener(): void {
    addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
      const keyPress = getKeyPress(event);
      if (this.dispatch({ type: "key", ...keyPress })) event.preventDefault();
      // A rejected number stays in edit mode while the focus is elsewhere.
      else if (!keyPress.onButton && keyPress.key !== "Tab") this.moveFocus({ fieldOnly: true });
    });
  }

  private addFieldListeners(): void {
    const panel = getElementById("panel");
    panel.addEventListener("focusin", ({ target }) => {
      const key = (target as Element).closest<HTMLElement>("[data-item]")?.dataset.item;
      if (key && !this.isMovingFocus) this.dispatch({ type: "focus", key, inField: isField(target) });
    });
    panel.addEventListener("focusout", ({ target }) => {
      if (!isField(target) || this.isMovingFocus) return;
      // When the window loses the focus the field stays the active element, and typing resumes in it.
      this.dispatch({ type: document.activeElement === target ? "autosave" : "blur" });
    });
    panel.addEventListener("input", ({ target }) => {
      if (!isField(target)) return;
      this.dispatch({ type: "input", key: target.name, text: target.value });
      clearTimeout(this.autosaveTimer);
      this.autosaveTimer = window.setTimeout(() => this.dispatch({ type: "autosave" }), AUTOSAVE_DELAY_MS);
    });
  }

  private addClickListeners(): void {
    for (const id of ["stage", "toolbar", "rail"]) {
      getElementById(id).addEventListener("pointerdown", () => this.dispatch({ type: "imageClick" }), {
        capture: true,
      });
    }
    for (const action of ["previous", "next"] as const) {
      getElementById(action).onclick = () => this.dispatch({ type: "button", action });
    }
    getElementById("show-keys").onclick = () => runAction(this.readController, { type: "toggleKeyList" });
    document
      .getElementById("show-instructions")
      ?.addEventListener("click", () => runAction(this.readController, { type: "showInstructions" }));
  }

  private render(event: MachineEvent, previousState: State): void {
    const { state } = this.machine;
    const { scoringPanel } = this.readController;
    const { mode, cursor } = state;
    this.status.dataset.mode = mode.name;
    setText(this.status, describeState(state, scoringPanel.items));
    if (previousState.mode.name === "paused" && mode.name === "scoring") clearNotice();

    const editedKey = getEditedKey(state, scoringPanel.items);
    const currentKey = scoringPanel.items[cursor]?.key ?? null;
    const draft = "draft" in mode ? mode.draft : null;
    const isRejected = mode.name === "number" && !mode.typing && draft !== null;
    scoringPanel.renderCursor(
      mode.name === "opening" ? null : currentKey,
      "draft" in mode ? { key: editedKey ?? currentKey!, text: draft, isRejected } : null,
    );

    if (mode.name === "opening" || mode.name === "locked") {
      if (event.type === "unreadableChanged") getElementById("next").focus();
    } else if (event.type === "focus" || event.type === "blur") {
      if (event.type === "focus") this.moveFocus({ fieldOnly: true });
    } else {
      const wasEditing = previousState.mode.name === "text" || previousState.mode.name === "number";
      const hasMoved = cursor !== previousState.cursor || wasEditing !== (editedKey !== null);
      if (hasMoved || REFOCUSING_EVENTS.includes(event.type)) this.moveFocus();
      else if (event.type === "key" && mode !== previousState.mode) this.moveFocus({ fieldOnly: true });
    }
  }

  /** Focuses the field that is being edited or, unless `fieldOnly` is true, the item at the cursor. */
  private moveFocus({ fieldOnly = false } = {}): void {
    const { state } = this.machine;
    const { scoringPanel } = this.readController;
    const editedKey = getEditedKey(state, scoringPanel.items);
    this.isMovingFocus = true;
    if (editedKey !== null) scoringPanel.focusField(editedKey);
    else if (!fieldOnly) scoringPanel.sheet.focusItem(state.cursor);
    this.isMovingFocus = false;
  }
}

function isField(target: EventTarget | null): target is HTMLInputElement | HTMLTextAreaElement {
  return target instanceof Element && target.matches(".field");
}

function getKeyPress({ key, code, shiftKey, repeat, target }: KeyboardEvent): KeyPress {
  const field = isField(target) ? target : null;
  return {
    key,
    code,
    shift: shiftKey,
    repeat,
    onButton: target instanceof Element && target.matches("a, button:not(#next)"),
    textBeforeCaret: field !== null && field.selectionEnd !== 0,
    textAfterCaret: field !== null && field.selectionStart !== field.value.length,
  };
}
