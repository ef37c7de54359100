/** The viewer page's controller: navigates between reads, and determines when one may be displayed and scored. */

import { ActivityTracker, LeaseExpiredError } from "./activity";
import { connectAnnotationTools } from "./annotation-tools";
import { Outbox } from "./answers/outbox";
import { ScoringPanel } from "./answers/scoring-panel";
import {
  hasStatus,
  HttpError,
  isLocked,
  isLoggedOut,
  postJson,
  type Read,
  type ReadLink,
  sendRequest,
  Status,
} from "./api";
import { CaseContext } from "./case-context";
import { createButton, getElementById, createElement, setText, waitUntilIdle } from "./dom";
import { ReadImages } from "./image/read-images";
import { ViewportGrid } from "./image/viewport-grid";
import { Toolbar } from "./image/toolbar";
import { ToolController } from "./image/tools";
import { CorruptSliceError } from "./image/volume";
import type { KeyboardTarget } from "./keyboard/actions";
import { KeyboardController } from "./keyboard/controller";
import { clearNotice, showOverlay, createLoginLink, showNotice, hideOverlay } from "./messages";

export class ReadController implements KeyboardTarget {
  readonly viewportGrid = new ViewportGrid();
  readonly tools = new ToolController(this.viewportGrid);
  readonly toolbar = new Toolbar(this.viewportGrid, this.tools);
  readonly caseContext = new CaseContext(this.viewportGrid);
  readonly scoringPanel: ScoringPanel;
  private readonly outbox: Outbox;
  private readonly keyboard: KeyboardController;
  /** The open read's images, or null after `releaseImages`. */
  private images: ReadImages | null = null;
  private prefetchedImages: ReadImages | null = null;
  private activityTracker: ActivityTracker | null = null;
  private destination: ReadLink | null = null;
  private hasImageFailed = false;
  private isLocking = false;

  constructor(private read: Read) {
    this.outbox = new Outbox([read.session_url]);
    this.scoringPanel = new ScoringPanel(this.outbox, this.viewportGrid, read);
    this.keyboard = new KeyboardController(this);
    connectAnnotationTools(this, this.keyboard);
    this.viewportGrid.onReady = () => this.startReading();
    this.outbox.onLocked = (answersUrl, detail) =>
      answersUrl === this.read.answers_url && this.showLockedOverlay(detail);

    addEventListener("popstate", ({ state }) => state && void this.navigateToRead(state, "replaceState"));
    // The back/forward cache preserves the page: release the images on leaving, and reload on return.
    addEventListener("pagehide", () => this.lockScoring());
    addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
    addEventListener("beforeunload", (event) => {
      this.keyboard.dispatch({ type: "blur" });
      const { syncError } = this.outbox;
      if (syncError && syncError !== "loggedOut" && this.outbox.getEntries().length) event.preventDefault();
    });

    this.updateHistory("replaceState");
    this.openRead(read);
    void this.outbox.flush();
  }

  /** Whether a slice of the case that is being opened is displayed. */
  get isNewImageVisible(): boolean {
    const images = this.destination ? this.getPrefetchedImages(this.destination) : this.images;
    return images !== null && this.viewportGrid.images === images && this.viewportGrid.panes[0].scene !== null;
  }

  openPreviousCase(): void {
    if (this.read.previous && !this.destination) void this.navigateToRead(this.read.previous, "pushState");
  }

  async openNextCase(): Promise<void> {
    const { read, scoringPanel } = this;
    if (this.destination) return;
    if (read.session_kind === "practice" && this.keyboard.unansweredCount === 0 && !scoringPanel.feedback) {
      // The feedback is in the response to the last answer, so wait for it before navigating.
      await this.outbox.flush();
      if (scoringPanel.feedback || this.read !== read || this.destination) return;
    }
    if (read.lock_url && !(await this.lockAnswers(read.lock_url))) return;
    if (read.next) void this.navigateToRead(read.next, "pushState");
    else void this.openOverview();
  }

  /** Saves and locks the answers of the unaided read. Returns whether the aided read should now be opened. */
  private async lockAnswers(lockUrl: string): Promise<boolean> {
    const { read } = this;
    if (this.isLocking) return false;
    this.isLocking = true;
    const wasLocked = read.is_locked;
    try {
      await this.outbox.flush();
      if (this.read !== read || this.destination) return false;
      if (this.outbox.getEntries().some((entry) => entry.answers_url === read.answers_url)) {
        showNotice("Your answers have to be saved first.");
        return false;
      }
      // An answer given during the request would arrive after the lock, and be rejected.
      read.is_locked = true;
      await postJson(lockUrl);
      this.updateScoringEnabled();
      return this.read === read && !this.destination;
    } catch (error) {
      read.is_locked = wasLocked;
      this.updateScoringEnabled();
      showNotice(error instanceof HttpError ? error.message : "The answers were not locked. Check your connection.");
      return false;
    } finally {
      this.isLocking = false;
    }
  }

  /** Flushes the outbox and opens the session's case list. Stays on the page if a sync error leaves answers unsent. */
  async openOverview(): Promise<void> {
    await this.outbox.flush();
    if (this.outbox.syncError && this.outbox.getEntries().length) showNotice("Your answers have to be saved first.");
    else location.assign(this.read.session_url);
  }

  private async navigateToRead(link: ReadLink, historyMethod: "pushState" | "replaceState"): Promise<void> {
    this.keyboard.dispatch({ type: "caseOpening" });
    this.destination = link;
    this.updateScoringEnabled();
    const request = sendRequest(link.api_url)
      .then(async (response) => ({ read: (await response.json()) as Read }))
      .catch((error: unknown) => ({ error }));
    // Display prefetched images immediately unless there is a sync error. Scoring stays disabled until the response.
    this.viewportGrid.setImages((!this.outbox.syncError && this.getPrefetchedImages(link)) || this.images);
    const result = await request;
    if (this.destination !== link) return;
    this.destination = null;
    if ("read" in result) {
      // Prefetched images have no overlay, so scores that were typed for them are not aided answers.
      if (result.read.overlay) this.keyboard.dispatch({ type: "caseOpening" });
      this.openRead(result.read);
      this.updateHistory(historyMethod);
      return;
    }
    this.updateHistory("replaceState");
    // Dispatch first: `setImages` can call `startReading` synchronously, which would replay the keys on the wrong case.
    this.keyboard.dispatch({ type: this.images ? "caseOpenFailed" : "caseLocked" });
    this.viewportGrid.setImages(this.images);
    this.updateScoringEnabled();
    if (this.isImageReady) this.keyboard.dispatch({ type: "caseReady" });
    if (isLocked(result.error)) this.showLockedOverlay(result.error.message);
    else if (hasStatus(result.error, Status.excluded, Status.conflict))
      location.assign(link.page_url); // That page shows the reason, or the unaided read that comes first.
    else if (isLoggedOut(result.error)) showNotice("The case could not be opened. ", createLoginLink(this.read));
    else if (result.error instanceof HttpError) showNotice(`The case could not be opened. ${result.error.message}`);
    else showNotice("The case could not be opened. Check your connection and try again.");
  }

  private updateHistory(historyMethod: "pushState" | "replaceState"): void {
    const { page_url, api_url, pixels_urls } = this.read;
    history[historyMethod]({ page_url, api_url, pixels_urls }, "", page_url);
  }

  private getPrefetchedImages({ pixels_urls }: ReadLink): ReadImages | null {
    return this.prefetchedImages?.urls[0] === pixels_urls[0] && !this.prefetchedImages.hasFailed
      ? this.prefetchedImages
      : null;
  }

  private openRead(read: Read): void {
    const images = this.getPrefetchedImages(read) ?? new ReadImages(read.pixels_urls, read.viewports);
    // The aid appears in the view that the reader had.
    if (read.overlay && this.read.is_locked && this.read.next?.api_url === read.api_url && this.images)
      images.viewportState.copyView(this.images.viewportState);
    this.releaseImages({ except: images });
    images.onFailure = (reason) => this.handleImageError(reason);
    this.read = read;
    this.images = images;
    this.activityTracker = new ActivityTracker(read.activity_url, images.viewportState, (reason) =>
      this.handleImageError(reason),
    );
    showOverlay("Loading…");
    this.renderHeadings();
    this.toolbar.loadRead(read);
    this.caseContext.loadRead(read, images);
    this.scoringPanel.loadRead(read, images);
    if (this.viewportGrid.isReady) this.startReading();
    else this.viewportGrid.setImages(images);
  }

  /** Whether the displayed images are ready and belong to the open read. */
  private get isImageReady(): boolean {
    return this.viewportGrid.isReady && this.viewportGrid.images === this.images;
  }

  private startReading(): void {
    const { images, read } = this;
    if (!images || !this.isImageReady) return;
    hideOverlay();
    this.activityTracker?.startTiming();
    this.updateScoringEnabled();
    if (!this.destination) this.keyboard.dispatch({ type: "caseReady" });
    void images.downloadsSettled.then(waitUntilIdle).then(() => {
      if (this.images === images && read.next)
        this.prefetchedImages ??= new ReadImages(read.next.pixels_urls, read.next.viewports);
    });
  }

  /** Clears the display and releases the current and prefetched images, other than `except`. */
  private releaseImages({ except }: { except?: ReadImages } = {}): void {
    this.activityTracker?.stopTracking();
    if (this.viewportGrid.images !== except) this.viewportGrid.setImages(null);
    for (const images of [this.images, this.prefetchedImages]) if (images !== except) images?.discard();
    this.activityTracker = this.images = this.prefetchedImages = null;
    this.hasImageFailed = false;
    this.caseContext.clear();
    this.updateScoringEnabled();
    clearNotice();
  }

  private lockScoring(): void {
    this.keyboard.dispatch({ type: "caseLocked" });
    this.releaseImages();
  }

  private showLockedOverlay(detail: string): void {
    this.lockScoring();
    showOverlay(detail, createElement("a", { href: this.read.session_url }, "Go to the reading session"));
  }

  private handleImageError(reason: unknown): void {
    if (isLocked(reason) || hasStatus(reason, Status.excluded)) return this.showLockedOverlay(reason.message);
    this.lockScoring();
    const retryButton = createButton("Try again", () => void this.navigateToRead(this.read, "replaceState"));
    this.hasImageFailed = true;
    this.updateScoringEnabled();
    if (isLoggedOut(reason))
      showOverlay("You are no longer logged in as this case's reader.", createLoginLink(this.read));
    else if (reason instanceof CorruptSliceError)
      showOverlay("The image arrived damaged, so it cannot be scored.", retryButton);
    else if (reason instanceof LeaseExpiredError)
      showOverlay("The image is hidden until the server answers again.", retryButton);
    else if (reason instanceof HttpError) showOverlay(`The image could not be loaded. ${reason.message}`, retryButton);
    else showOverlay("The image did not arrive in full, so it cannot be scored.", retryButton);
    retryButton.focus();
  }

  private updateScoringEnabled(): void {
    const [isCurrentRead, { isImageReady }] = [this.destination === null, this];
    getElementById("panel").classList.toggle("outdated", !isCurrentRead);
    const isEditable = isCurrentRead && !this.read.is_locked;
    this.scoringPanel.setEnabled({
      canScore: isEditable && isImageReady,
      canMarkUnreadable: isEditable && (isImageReady || this.hasImageFailed),
    });
  }

  private get nextLabel(): string {
    if (this.read.lock_url) return "Lock, show aid";
    return this.read.next ? "Next case" : "Review and finish";
  }

  private renderHeadings(): void {
    const { position, count, study_name, previous } = this.read;
    document.title = `Case ${position} of ${count} · ${study_name}`;
    setText(getElementById("position"), `Case ${position} of ${count}`);
    getElementById("session-progress").style.width = `${(100 * position) / count}%`;
    setText(getElementById("next-label"), this.nextLabel);
    getElementById<HTMLButtonElement>("previous").disabled = !previous;
  }
}
