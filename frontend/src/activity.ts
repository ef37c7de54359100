/** Reports active reading time and viewed slices. Each report also checks that the case may still be displayed. */

import { hasStatus, postJson, Status } from "./api";
import type { ViewportState } from "./image/viewport-state";

const REPORT_INTERVAL_MS = 15_000;
/** Active time stops accumulating this long after the last keyboard or pointer event. */
const IDLE_TIMEOUT_MS = 60_000;
const MAX_SECONDS_PER_REPORT = 60;
/** The image is hidden after this long without a successful report, since the server may have closed the session. */
const LEASE_MS = 10 * 60_000;

export class LeaseExpiredError extends Error {}

export class ActivityTracker {
  private readonly listenerController = new AbortController();
  private readonly timer = setInterval(() => this.sendReportIfDue(), 1000);
  private isVisible = !document.hidden;
  private unreportedMs = 0;
  private countedAt = 0;
  /** Null until the image is displayed. */
  private lastInputAt: number | null = null;
  // Wall-clock time, because `performance.now()` can stop during system sleep.
  private reportedAt = Date.now();
  private confirmedAt = Date.now();

  constructor(
    private readonly url: string,
    private readonly viewportState: ViewportState,
    private readonly onRevoked: (reason: unknown) => void,
  ) {
    const options = { signal: this.listenerController.signal, capture: true, passive: true };
    for (const type of ["keydown", "pointerdown", "pointermove", "wheel"]) {
      addEventListener(type, () => this.recordInput(), options);
    }
    document.addEventListener("visibilitychange", () => void this.handleVisibilityChange(), options);
    setImageHidden(!this.isVisible);
  }

  startTiming(): void {
    this.accumulateActiveTime();
    this.lastInputAt = this.countedAt = performance.now();
  }

  stopTracking(): void {
    clearInterval(this.timer);
    this.listenerController.abort();
    setImageHidden(false);
    if (this.isVisible) void this.sendReport();
  }

  private recordInput(): void {
    this.accumulateActiveTime();
    if (this.lastInputAt !== null) this.lastInputAt = performance.now();
  }

  private accumulateActiveTime(): void {
    if (this.lastInputAt === null) return;
    const now = performance.now();
    if (this.isVisible)
      this.unreportedMs += Math.max(0, Math.min(now, this.lastInputAt + IDLE_TIMEOUT_MS) - this.countedAt);
    this.countedAt = now;
  }

  /** Hides the image, and shows it in a visible tab only after a report request has completed. */
  private async handleVisibilityChange(): Promise<void> {
    this.recordInput();
    this.isVisible = !document.hidden;
    setImageHidden(true);
    await this.sendReport();
    if (this.isVisible && !this.listenerController.signal.aborted) setImageHidden(false);
  }

  private sendReportIfDue(): void {
    if (this.isVisible && Math.abs(Date.now() - this.reportedAt) >= REPORT_INTERVAL_MS) void this.sendReport();
  }

  private async sendReport(): Promise<void> {
    this.accumulateActiveTime();
    this.reportedAt = Date.now();
    const seconds = Math.min(MAX_SECONDS_PER_REPORT, Math.max(0, Math.round(this.unreportedMs / 1000)));
    this.unreportedMs -= seconds * 1000;
    try {
      await postJson(this.url, {
        seconds,
        slices: [...this.viewportState.viewedSlices],
        screen: this.viewportState.screenSize,
      });
      this.confirmedAt = Date.now();
    } catch (error) {
      this.unreportedMs += seconds * 1000;
      if (this.listenerController.signal.aborted) return;
      if (hasStatus(error, Status.locked, Status.loggedOut, Status.notFound)) this.onRevoked(error);
      else if (Date.now() - this.confirmedAt > LEASE_MS) this.onRevoked(new LeaseExpiredError());
    }
  }
}

function setImageHidden(isHidden: boolean): void {
  document.body.classList.toggle("image-hidden", isHidden);
}
