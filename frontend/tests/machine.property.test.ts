import fc from "fast-check";
import { expect, test } from "vitest";
import type { Item, Value } from "../src/api";
import { KEYMAP } from "../src/keyboard/keymap";
import type { MachineEvent } from "../src/keyboard/state";
import { createNumber, createScale, createText, createYesNo, Harness } from "./harness";

fc.configureGlobal({ seed: 1, numRuns: 2000 });

const NAVIGATION_KEYS = ["ArrowLeft", "ArrowRight", "Backspace", "Enter", "Escape"];
const IMAGE_KEYS = KEYMAP.Image.flatMap(({ actions }) => Object.keys(actions!));
const EVENT_TYPES = ["imageClick", "autosave", "blur", "caseOpening", "caseReady", "caseLocked"] as const;
const ITEM_FACTORIES: [(key: string) => Item, Value][] = [
  [createScale, 3],
  [(key) => createScale(key, 12), 11],
  [createYesNo, 0],
  [createNumber, -12.5],
  [createText, "saved text"],
];

const sheetArbitrary = fc.array(fc.tuple(fc.constantFrom(...ITEM_FACTORIES), fc.boolean(), fc.boolean()), {
  minLength: 1,
  maxLength: 6,
});
type Sheet = typeof sheetArbitrary extends fc.Arbitrary<infer T> ? T : never;

function createHarness(sheet: Sheet): Harness {
  const items = sheet.map(([[createItem], , required], index) => ({ ...createItem(`item${index}`), required }));
  const answers = sheet.flatMap(([[, value], isAnswered], index) => (isAnswered ? [[`item${index}`, value]] : []));
  return new Harness(items, { ...Object.fromEntries(answers), comment: "saved comment" });
}

function generateSteps(keys: string[]): fc.Arbitrary<(string | MachineEvent)[]> {
  const step = fc.oneof(
    { weight: 4, arbitrary: fc.constantFrom(...NAVIGATION_KEYS) },
    { weight: 3, arbitrary: fc.constantFrom(...keys) },
    { weight: 1, arbitrary: fc.constantFrom(...EVENT_TYPES.map((type) => ({ type }))) },
  );
  return fc.array(step, { maxLength: 40, size: "max" });
}

function runSteps(harness: Harness, steps: (string | MachineEvent)[]): void {
  for (const step of steps) {
    if (typeof step === "string") harness.pressKeys(step);
    else harness.machine.dispatch(step);
  }
}

test("no sequence of navigation, image or cancel keys changes a saved answer", () => {
  fc.assert(
    fc.property(sheetArbitrary, generateSteps(IMAGE_KEYS), (sheet, steps) => {
      const harness = createHarness(sheet);
      const savedValues = { ...harness.values };
      runSteps(harness, steps);
      expect(harness.values).toMatchObject(savedValues);
      // An empty text item takes letters as text. No other item may gain an answer.
      const newlyAnsweredItems = harness.items.filter(({ key }) => key in harness.values && !(key in savedValues));
      expect(newlyAnsweredItems.filter(({ kind }) => kind !== "text")).toEqual([]);
      expect(harness.actionTypes).not.toContain("useTool");
    }),
  );
});

test("for any key sequence, each saved value is valid for its item, and after Esc navigation saves nothing", () => {
  const anyKeys = generateSteps([..."0123456789011-.,yn emc", "Delete"]);
  fc.assert(
    fc.property(sheetArbitrary, anyKeys, generateSteps(["ArrowUp", "Home"]), (sheet, steps, navigationSteps) => {
      const harness = createHarness(sheet);
      runSteps(harness, [...steps, { type: "caseReady" }, "Escape"]);
      for (const { key, kind, choices } of harness.items.filter(({ key }) => key in harness.values)) {
        const value = harness.values[key];
        if (kind === "text") expect(value).toMatch(/^\S/);
        else if (kind === "number") expect(Math.abs(value as number)).toBeLessThanOrEqual(2000);
        else expect(choices.map((choice) => choice.value)).toContain(value);
      }
      const savedValues = { ...harness.values };
      runSteps(harness, navigationSteps);
      expect(harness.values).toEqual(savedValues);
    }),
  );
});

test("each digit of a sequence is saved only to the item that it was typed for", () => {
  const digits = fc.array(fc.integer({ min: 0, max: 7 }), { maxLength: 6 });
  fc.assert(
    fc.property(digits, fc.nat(6), fc.boolean(), (scores, earlyCount, imageVisible) => {
      const harness = new Harness([..."abcdef"].map((key) => createScale(key)));
      harness.imageVisible = imageVisible;
      const keys = scores.map(String);
      const [earlyKeys, lateKeys] = [keys.slice(0, earlyCount), keys.slice(earlyCount)];
      runSteps(harness, [{ type: "caseOpening" }, ...earlyKeys, { type: "caseReady" }, ...lateKeys]);
      const savedScores = Object.values(harness.values);
      expect(savedScores).toEqual(scores.slice(0, savedScores.length));
      expect(harness.modeName).toBe(savedScores.length < scores.length ? "paused" : "scoring");
    }),
  );
});
