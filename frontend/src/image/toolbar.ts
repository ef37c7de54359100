/** The toolbar buttons and the slice slider. They are stateless, and render the state of `ViewportGrid`. */

import type { ImageInfo, Read } from "../api";
import { getElementById, createElement } from "../dom";
import { getItemTool } from "../item-kinds";
import { PRESET_KEYS } from "../keyboard/keymap";
import type { Plane } from "./geometry";
import type { ViewportGrid } from "./viewport-grid";
import type { Tool, ToolController } from "./tools";

export class Toolbar {
  private readonly presets = getElementById("presets");
  /** The image whose presets have buttons. */
  private presetsImage: ImageInfo | null = null;
  private overriddenTool: Tool | null = null;
  private readonly slider = getElementById<HTMLInputElement>("slice-slider");
  private readonly toolButtons = [...getElementById("drag-tools").querySelectorAll("button")];
  private readonly planeButtons = [...getElementById("planes").querySelectorAll("button")];
  private readonly threePlanesButton = getElementById("three-planes");
  private readonly flipButtons = [getElementById("flip-across"), getElementById("flip-down")];

  constructor(
    private readonly viewportGrid: ViewportGrid,
    private readonly tools: ToolController,
  ) {
    viewportGrid.onChange = () => this.renderState();
    for (const button of this.toolButtons) button.onclick = () => this.selectTool(button.value as Tool);
    for (const button of this.planeButtons)
      button.onclick = () => viewportGrid.updateState((viewportState) => (viewportState.plane = button.value as Plane));
    this.threePlanesButton.onclick = () => this.toggleThreePlanes();
    this.flipButtons.forEach((button, axis) => (button.onclick = () => tools.flipImage(axis as 0 | 1)));
    this.slider.oninput = () =>
      viewportGrid.updateState((viewportState) =>
        viewportState.scrollTo(viewportState.geometry.stacks[viewportState.plane], this.slider.valueAsNumber),
      );
    getElementById("actual-size").onclick = () => viewportGrid.toggleActualSize();
    getElementById("reset").onclick = () => viewportGrid.updateState((viewportState) => viewportState.reset());
    // Prevent a clicked button from taking the focus, where it would receive the next Enter.
    for (const id of ["toolbar", "rail"]) getElementById(id).onmousedown = (event) => event.preventDefault();
  }

  /** Hides the controls that do not apply to the read. */
  loadRead({ image, items, pixels_urls }: Read): void {
    getElementById("planes").hidden = image.slices < 2;
    getElementById("actual-size").hidden = !image.is_projection;
    this.slider.hidden = image.slices < 2;
    this.threePlanesButton.hidden = image.slices < 2 || pixels_urls.length > 1;
    const isUnused = (tool: Tool) => !items.some((item) => (item.markable ? "mark" : getItemTool(item)) === tool);
    const isToolUnavailable = {
      mark: isUnused("mark"),
      angle: isUnused("angle"),
      box: isUnused("box"),
      outline: isUnused("outline"),
      crosshair: this.threePlanesButton.hidden,
    };
    for (const button of this.toolButtons)
      button.hidden = isToolUnavailable[button.value as keyof typeof isToolUnavailable] ?? false;
    if (isToolUnavailable[this.tools.activeTool as keyof typeof isToolUnavailable]) this.tools.activeTool = "window";
  }

  selectPreset(index: number): void {
    this.viewportGrid.updateState((viewportState) => viewportState.activeWindowState.selectPreset(index));
  }

  selectNextTool(): void {
    const availableTools = this.toolButtons.filter((button) => !button.hidden).map((button) => button.value as Tool);
    this.selectTool(getNextOption(this.tools.activeTool, availableTools));
  }

  selectNextPlane(): void {
    this.viewportGrid.updateState(
      (viewportState) => (viewportState.plane = getNextOption(viewportState.plane, viewportState.planes)),
    );
  }

  toggleThreePlanes(): void {
    this.viewportGrid.updateState(() => {
      this.viewportGrid.isThreePlanesRequested = !this.viewportGrid.isThreePlanes;
      if (this.viewportGrid.isThreePlanes) this.tools.activeTool = "crosshair";
      else if (this.tools.activeTool === "crosshair") this.tools.activeTool = "window";
    });
  }

  selectTool(tool: Tool): void {
    if (tool !== this.tools.activeTool) this.overriddenTool = null;
    this.viewportGrid.updateState(() => (this.tools.activeTool = tool));
  }

  /** Selects `tool` until it is undefined in a later call, which restores the tool that the reader had selected. */
  overrideTool(tool: Tool | undefined): void {
    if (!tool && !this.overriddenTool) return;
    const selectedTool = this.overriddenTool ?? this.tools.activeTool;
    this.overriddenTool = tool ? selectedTool : null;
    this.tools.activeTool = tool ?? selectedTool;
    this.viewportGrid.updateState(() => {});
  }

  private renderPresets(image: ImageInfo): void {
    if (image === this.presetsImage) return;
    this.presetsImage = image;
    const buttons = image.windows.map(({ name, width, center }, index) => {
      const key = PRESET_KEYS.slice(index, index + 1).map((key) => createElement("kbd", {}, key.toUpperCase()));
      const title = image.unit ? `Width ${Math.round(width)}, level ${Math.round(center)}` : "";
      return createElement("button", { type: "button", title, onclick: () => this.selectPreset(index) }, name, ...key);
    });
    this.presets.replaceChildren(...buttons);
  }

  private renderState(): void {
    const viewportState = this.viewportGrid.viewportState!;
    const setPressed = (button: Element, isPressed: boolean) => {
      if (button.ariaPressed !== String(isPressed)) button.ariaPressed = String(isPressed);
    };
    this.renderPresets(viewportState.activeWindowState.info);
    viewportState.activeWindowState.info.windows.forEach(({ width, center }, index) => {
      setPressed(
        this.presets.children[index],
        width === viewportState.window.width && center === viewportState.window.center,
      );
    });
    for (const button of this.toolButtons) setPressed(button, button.value === this.tools.activeTool);
    for (const button of this.planeButtons) setPressed(button, button.value === viewportState.plane);
    this.flipButtons.forEach((button, axis) =>
      setPressed(button, viewportState.cameras[viewportState.plane].signs[axis] < 0),
    );
    setPressed(this.threePlanesButton, this.viewportGrid.isThreePlanes);
    this.viewportGrid.element.dataset.tool = this.tools.activeTool;
    const [index, { count }] = [
      viewportState.getSliceIndex(viewportState.plane),
      viewportState.geometry.stacks[viewportState.plane].depth,
    ];
    this.slider.max = String(count - 1);
    this.slider.valueAsNumber = index;
    this.slider.ariaValueText = `${index + 1} of ${count}`;
  }
}

function getNextOption<T>(current: T, options: T[]): T {
  return options[(options.indexOf(current) + 1) % options.length];
}
