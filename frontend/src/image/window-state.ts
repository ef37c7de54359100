/** The grey window of one series type. */

import type { ImageInfo, WindowLevel } from "../api";

export class WindowState {
  current!: WindowLevel;
  /** The preset that `current` was last set to. */
  private preset!: ImageInfo["windows"][number];

  constructor(readonly info: ImageInfo) {
    this.selectPreset(0);
  }

  selectPreset(index: number): void {
    const preset = this.info.windows[index];
    if (preset) this.current = this.preset = preset;
  }

  /** Returns the window label. Values without a unit are relative to the preset, or they would identify the case. */
  formatLabel(): string {
    const { current, preset } = this;
    if (this.info.unit) return `W ${Math.round(current.width)}  L ${Math.round(current.center)}`;
    if (current === preset) return preset.name;
    const widthPercent = Math.round((100 * current.width) / preset.width);
    const levelPercent = Math.round((100 * (current.center - preset.center)) / preset.width);
    return `${preset.name}  W ${widthPercent}%  L ${levelPercent < 0 ? "" : "+"}${levelPercent}%`;
  }

  setWindow(center: number, width: number): void {
    this.current = { center, width: Math.max(2, width) };
  }

  /** Changes the width by `widthSteps` tenths of the width, and the level by `levelSteps` twentieths of it. */
  stepWindow(widthSteps: number, levelSteps: number): void {
    const { center, width } = this.current;
    // Integer steps would make an MR label depend on the case.
    if (!this.info.unit) return this.setWindow(center + (levelSteps * width) / 20, width + (widthSteps * width) / 10);
    this.setWindow(
      Math.round(center) + levelSteps * Math.ceil(width / 20),
      Math.round(width) + widthSteps * Math.ceil(width / 10),
    );
  }
}
