/** The viewer's keyboard shortcuts. The help dialog on `?` is rendered from the same table. */

import type { Action, KeyPress } from "./state";

interface Shortcut {
  labels: string[];
  description: string;
  /** Keyed by the result of `getKeyName`. If omitted, the state machine handles the keys itself. */
  actions?: Record<string, Action>;
  /** Whether holding the key down repeats it. */
  repeats?: boolean;
}

/** Not adjacent to the digit row, so that a mistyped key does not enter a score. */
export const PRESET_KEYS = ["a", "s", "d", "f", "g"];
const PAN_PIXELS = 10;
const ZOOM_FACTOR = 1.2;

function bindKey(key: string, description: string, action: Action): Shortcut {
  return { labels: [key.toUpperCase()], description, actions: { [key]: action } };
}

export const KEYMAP: Record<string, Shortcut[]> = {
  Scoring: [
    { labels: ["0–9"], description: "Score the item and go on" },
    { labels: ["Y", "N"], description: "Yes; no, none or no findings" },
    { labels: ["←", "→"], description: "Previous, next item" },
    { labels: ["Space"], description: "Edit a number or text; draw an answer" },
    { labels: ["Esc"], description: "Stop typing" },
    { labels: ["Delete"], description: "Take the answer back" },
    { labels: ["Enter"], description: "Next case" },
    bindKey("p", "Previous case", { type: "previousCase" }),
    { labels: ["C"], description: "Comment" },
    bindKey("u", "Cannot read this case", { type: "askUnreadable" }),
    bindKey("o", "Overview of all cases", { type: "overview" }),
    bindKey("b", "The study's instructions", { type: "showInstructions" }),
    { labels: ["Shift + E"], description: "The item's examples", actions: { "Shift+e": { type: "showExamples" } } },
    bindKey("?", "This list", { type: "toggleKeyList" }),
  ],
  Image: [
    {
      labels: ["↑", "↓"],
      description: "One slice up, down",
      actions: { ArrowUp: { type: "scroll", slices: 1 }, ArrowDown: { type: "scroll", slices: -1 } },
      repeats: true,
    },
    {
      labels: ["PgUp", "PgDn"],
      description: "Five slices up, down",
      actions: { PageUp: { type: "scroll", slices: 5 }, PageDown: { type: "scroll", slices: -5 } },
      repeats: true,
    },
    {
      labels: ["Home", "End"],
      description: "First, last slice",
      actions: { Home: { type: "scroll", slices: -Infinity }, End: { type: "scroll", slices: Infinity } },
    },
    {
      labels: ["A", "S", "D", "…"],
      description: "Window presets",
      actions: Object.fromEntries(PRESET_KEYS.map((key, index) => [key, { type: "preset", index }])),
    },
    {
      labels: ["J", "L"],
      description: "Narrower, wider window",
      actions: {
        j: { type: "stepWindow", widthSteps: -1, levelSteps: 0 },
        l: { type: "stepWindow", widthSteps: 1, levelSteps: 0 },
      },
      repeats: true,
    },
    {
      labels: ["I", "K"],
      description: "Brighter, darker",
      actions: {
        i: { type: "stepWindow", widthSteps: 0, levelSteps: -1 },
        k: { type: "stepWindow", widthSteps: 0, levelSteps: 1 },
      },
      repeats: true,
    },
    {
      labels: ["+", "−"],
      description: "Zoom in, out",
      actions: {
        "+": { type: "zoom", factor: ZOOM_FACTOR },
        "=": { type: "zoom", factor: ZOOM_FACTOR },
        "-": { type: "zoom", factor: 1 / ZOOM_FACTOR },
      },
      repeats: true,
    },
    {
      labels: ["Shift + arrows"],
      description: "Pan",
      actions: {
        "Shift+ArrowLeft": { type: "pan", right: -PAN_PIXELS, down: 0 },
        "Shift+ArrowRight": { type: "pan", right: PAN_PIXELS, down: 0 },
        "Shift+ArrowUp": { type: "pan", right: 0, down: -PAN_PIXELS },
        "Shift+ArrowDown": { type: "pan", right: 0, down: PAN_PIXELS },
      },
      repeats: true,
    },
    bindKey("v", "Axial, coronal, sagittal", { type: "nextPlane" }),
    bindKey("x", "Three planes at once", { type: "toggleThreePlanes" }),
    {
      labels: ["Shift + H, V"],
      description: "Flip horizontally, vertically",
      actions: { "Shift+h": { type: "flip", axis: 0 }, "Shift+v": { type: "flip", axis: 1 } },
    },
    bindKey("r", "Reset the view", { type: "resetView" }),
    { labels: ["Shift + F"], description: "Full size, whole image", actions: { "Shift+f": { type: "actualSize" } } },
  ],
  "At the pointer": [
    bindKey("q", "Start, end a length", { type: "useTool", tool: "length" }),
    bindKey("e", "Start, end a region", { type: "useTool", tool: "region" }),
    bindKey("w", "Put the crosshair here", { type: "useTool", tool: "crosshair" }),
    bindKey("m", "Mark a lesion, or rate it again", { type: "useTool", tool: "mark" }),
    { labels: ["Shift + M"], description: "Go to the next mark", actions: { "Shift+m": { type: "nextMark" } } },
    bindKey("z", "Remove the last one drawn", { type: "removeNewest" }),
    bindKey("h", "Aim with a ring, by panning", { type: "toggleRing" }),
    bindKey("t", "Change what dragging does", { type: "nextTool" }),
  ],
  "Several series, and aids": [
    { labels: ["Shift + S"], description: "Next series", actions: { "Shift+s": { type: "nextSeries" } } },
    {
      labels: ["Shift + PgUp, PgDn"],
      description: "Scroll this series alone",
      actions: {
        "Shift+PageUp": { type: "shiftSeries", slices: 1 },
        "Shift+PageDown": { type: "shiftSeries", slices: -1 },
      },
      repeats: true,
    },
    { labels: ["Shift + A"], description: "Hide, show the aid", actions: { "Shift+a": { type: "toggleAid" } } },
    { labels: ["Shift + G"], description: "Go to its next finding", actions: { "Shift+g": { type: "nextFinding" } } },
  ],
};

export const BINDINGS = new Map(
  Object.values(KEYMAP)
    .flat()
    .flatMap(({ actions = {}, repeats = false }) =>
      Object.entries(actions).map(([name, action]) => [name, { action, repeats }] as const),
    ),
);

/**
 * Returns `key` with letters in lower case, prefixed by "Shift+" if `BINDINGS` has that combination.
 * Keys are identified by their character, not their position: a Czech layout has + where others have 1. Letters and
 * digits of non-Latin scripts are identified by `code`.
 */
export function getKeyName({ key, code = "", shift }: KeyPress): string {
  const isNonLatin = /^(?![\p{Script=Latin}\d])[\p{L}\p{M}\p{Nd}]$/u.test(key);
  const character = isNonLatin ? code.replace(/^(Key|Digit)/, "") : key;
  const name = character.length === 1 ? character.toLowerCase() : character;
  return shift && BINDINGS.has(`Shift+${name}`) ? `Shift+${name}` : name;
}
