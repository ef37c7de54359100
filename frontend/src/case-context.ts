/** The bar above the images: the clinical history, the overlay's score and controls, and the state of the lock. */

import type { Read } from "./api";
import { getElementById, setText } from "./dom";
import { Aid, formatScore } from "./image/aid";
import type { ReadImages } from "./image/read-images";
import type { ViewportGrid } from "./image/viewport-grid";

export class CaseContext {
  private readonly toggleButton = getElementById("toggle-aid");
  private readonly findingButton = getElementById("next-finding");

  constructor(private readonly viewportGrid: ViewportGrid) {
    this.toggleButton.onclick = () => this.toggleAid();
    this.findingButton.onclick = () => this.scrollToNextFinding();
  }

  loadRead({ history, overlay, is_locked }: Read, images: ReadImages): void {
    const aid = (images.aid = overlay && new Aid(overlay, images.viewportState.geometry));
    void aid?.decoded.then(() => this.viewportGrid.updateState(() => {}));
    getElementById("context").hidden = !history && !aid && !is_locked;
    getElementById("history").hidden = !history;
    setText(getElementById("history-text"), history);
    getElementById("lock-note").hidden = !is_locked;
    getElementById("aid").hidden = !aid;
    setText(getElementById("aid-summary"), aid ? describeAid(aid) : "");
    this.toggleButton.hidden = this.findingButton.hidden = !aid?.hasFindings;
    this.toggleButton.ariaPressed = "true";
  }

  clear(): void {
    getElementById("context").hidden = true;
  }

  toggleAid(): void {
    const aid = this.viewportGrid.images?.aid;
    if (aid) this.setAidVisible(aid, !aid.isVisible);
  }

  scrollToNextFinding(): void {
    const aid = this.viewportGrid.images?.aid;
    const finding = aid?.getNextFinding();
    if (!aid || !finding) return;
    this.viewportGrid.updateState((viewportState) => (viewportState.crosshair = finding));
    this.setAidVisible(aid, true);
  }

  private setAidVisible(aid: Aid, isVisible: boolean): void {
    this.toggleButton.ariaPressed = String(isVisible);
    this.viewportGrid.updateState(() => (aid.isVisible = isVisible));
  }
}

function describeAid({ overlay: { score, boxes, mask } }: Aid): string {
  const parts = [];
  if (score !== null) parts.push(`score ${formatScore(score)}`);
  if (boxes.length) parts.push(boxes.length === 1 ? "1 box" : `${boxes.length} boxes`);
  if (mask) parts.push("an outline");
  return parts.join(", ") || "no findings";
}
