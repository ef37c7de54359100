/** Connects the image tools to the items whose answers are drawn. */

import { getItemTool } from "./item-kinds";
import type { KeyboardTarget } from "./keyboard/actions";
import type { KeyboardController } from "./keyboard/controller";

export function connectAnnotationTools(
  { tools, toolbar, scoringPanel }: KeyboardTarget,
  keyboard: KeyboardController,
): void {
  const { sheet, lists, marks, shapes } = scoringPanel;
  tools.onMark = (viewport, voxel) => sheet.isEnabled && marks.addMark(viewport, voxel, scoringPanel.currentItem);
  tools.drawing.onShape = (shape) => sheet.isEnabled && shapes.addShape(shape, scoringPanel.currentItem);
  lists.onListFull = (key) => keyboard.dispatch({ type: "listFull", key });
  sheet.onDraw = (item) => {
    keyboard.dispatch({ type: "focus", key: item.key, inField: false });
    toolbar.selectTool(getItemTool(item)!);
  };
  // Marks are left out: a reader who is searching for lesions drags to change the window.
  scoringPanel.onCursorMove = (item) => toolbar.overrideTool(item?.kind === "marks" ? undefined : getItemTool(item));
}
