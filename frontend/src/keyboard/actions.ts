/** Executes the actions that the state machine delegates to the page. */

import { showExamples } from "../answers/examples";
import type { ScoringPanel } from "../answers/scoring-panel";
import type { CaseContext } from "../case-context";
import { getElementById } from "../dom";
import type { ViewportGrid } from "../image/viewport-grid";
import type { Toolbar } from "../image/toolbar";
import type { ToolController } from "../image/tools";
import type { Action } from "./state";

/** The part of `ReadController` that keyboard handling depends on. */
export interface KeyboardTarget {
  readonly viewportGrid: ViewportGrid;
  readonly tools: ToolController;
  readonly toolbar: Toolbar;
  readonly caseContext: CaseContext;
  readonly scoringPanel: ScoringPanel;
  readonly isNewImageVisible: boolean;
  openNextCase(): Promise<void>;
  openPreviousCase(): void;
  openOverview(): Promise<void>;
}

export function runAction(readController: KeyboardTarget, action: Action): void {
  const { viewportGrid, tools, toolbar } = readController;
  const { notes, marks } = readController.scoringPanel;
  switch (action.type) {
    case "nextCase":
      return void readController.openNextCase();
    case "previousCase":
      return readController.openPreviousCase();
    case "overview":
      return void readController.openOverview();
    case "askUnreadable":
      return notes.openUnreadableDialog();
    case "showInstructions":
      return document.querySelector<HTMLDialogElement>("#instructions")?.showModal();
    case "showExamples":
      return showExamples(readController.scoringPanel.currentItem);
    case "toggleKeyList": {
      const dialog = getElementById<HTMLDialogElement>("keys");
      return dialog.open ? dialog.close() : dialog.showModal();
    }
    case "scroll":
      return tools.scrollBy(action.slices);
    case "preset":
      return toolbar.selectPreset(action.index);
    case "stepWindow":
      return viewportGrid.updateState((viewportState) =>
        viewportState.activeWindowState.stepWindow(action.widthSteps, action.levelSteps),
      );
    case "zoom":
      return tools.zoomBy(action.factor);
    case "pan":
      return tools.panBy(action.right, action.down);
    case "flip":
      return tools.flipImage(action.axis);
    case "nextPlane":
      return toolbar.selectNextPlane();
    case "toggleThreePlanes":
      return toolbar.toggleThreePlanes();
    case "resetView":
      return viewportGrid.updateState((viewportState) => viewportState.reset());
    case "actualSize":
      return viewportGrid.toggleActualSize();
    case "nextSeries":
      return viewportGrid.activateNextSeries();
    case "shiftSeries":
      return viewportGrid.shiftSeries(action.slices);
    case "toggleAid":
      return readController.caseContext.toggleAid();
    case "nextFinding":
      return readController.caseContext.scrollToNextFinding();
    case "toggleRing":
      return tools.toggleRing();
    case "nextTool":
      return toolbar.selectNextTool();
    case "useTool":
      return tools.applyToolAtPointer(action.tool);
    case "nextMark":
      return marks.scrollToMark();
    case "removeNewest":
      return tools.removeLastAnnotation();
    case "chooseMarkItem":
      return marks.dialogs.chooseOption(action.index);
    case "moveMarkChoice":
      return marks.dialogs.moveSelection(action.step);
    default:
      action satisfies never;
  }
}
