import { expect, test } from "vitest";
import { createItem, createScale, createYesNo, Harness } from "./harness";

const side = { ...createScale("side", 2), condition: { item: "present", answers: [1] } };
const size = { ...createScale("size"), condition: { item: "side", answers: [2] } };
const conditionalItems = [createYesNo("present"), side, size, createScale("quality")];

test("the cursor enters a conditional item only while it is asked", () => {
  expect(new Harness(conditionalItems).pressKeys(..."n4").values).toEqual({ present: 0, quality: 4 });
  expect(new Harness(conditionalItems).pressKeys(..."y234").values).toEqual({
    present: 1,
    side: 2,
    size: 3,
    quality: 4,
  });
});

test("a stale answer reveals no item, and hidden items are not unanswered", () => {
  const harness = new Harness(conditionalItems, { present: 0, side: 2 }).pressKeys("4", "ArrowLeft", "ArrowLeft");
  expect(harness.machine.state.cursor).toBe(0);
  expect(harness.pressKeys("Enter").actionTypes).toEqual(["nextCase"]);
});

test("a key for an item that another tab has hidden pauses scoring", () => {
  const harness = new Harness(conditionalItems).pressKeys("y");
  harness.values.present = 0;
  expect(harness.pressKeys("1").values).toEqual({ present: 0 });
  expect(harness.modeName).toBe("paused");
});

test("digits toggle a multiple choice until Enter, and N means none", () => {
  const items = [createItem("signs", "multiple_choice", [1, 2, 3]), createScale("quality")];
  expect(new Harness(items).pressKeys(..."3212", "Enter", "5").values).toEqual({ signs: [1, 3], quality: 5 });
  expect(new Harness(items).pressKeys(..."22").values).toEqual({});
  expect(new Harness(items).pressKeys(..."2n5").values).toEqual({ signs: [], quality: 5 });
});

test("a ranking is saved only when it is complete", () => {
  const harness = new Harness([createItem("rank", "ranking", [1, 2, 3])]).pressKeys(..."223", "Enter");
  expect([harness.values, harness.actions]).toEqual([{}, []]);
  expect(harness.pressKeys("1").values).toEqual({ rank: [3, 1, 2] });
});

test("no findings cannot replace marks, and a digit is not taken for a rating", () => {
  const items = [createItem("lesions", "marks", [1, 2, 3])];
  const marks = [{ viewport: 0, points: [{ slice: 1, row: 2, column: 3 }], rating: 2 }];
  expect(new Harness(items, { lesions: marks }).pressKeys("ArrowLeft", "n").values).toEqual({ lesions: marks });
  expect(new Harness(items).pressKeys("2").modeName).toBe("paused");
  expect(new Harness(items).pressKeys(" ", "n", "Enter")).toMatchObject({
    values: { lesions: [] },
    actions: [{ type: "useTool", tool: "mark" }, { type: "nextCase" }],
  });
});
