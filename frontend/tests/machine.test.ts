import { describe, expect, test } from "vitest";
import { describeState } from "../src/keyboard/status-text";
import { createNumber, createScale, createText, createYesNo, Harness } from "./harness";

const createScales = () => [createScale("a"), createScale("b"), createScale("c")];

describe("choices", () => {
  test("digits answer the empty items in order and never an answered one", () => {
    expect(new Harness(createScales(), { b: 1 }).pressKeys(..."345").values).toEqual({ a: 3, b: 1, c: 4 });
  });

  test("Y and N answer a yes or no item", () => {
    expect(new Harness([createYesNo("a"), createYesNo("b")]).pressKeys("Shift+Y", "n").values).toEqual({ a: 1, b: 0 });
  });

  test.each(["Backspace", "Escape", "Delete"])("%s cancels the first of two digits", (key) => {
    const harness = new Harness([createScale("a", 10)], { a: 7 }).pressKeys(
      "ArrowLeft",
      "1",
      key,
      "ArrowRight",
      "Enter",
    );
    expect(harness.values).toEqual({ a: 7 });
  });

  test("a long scale takes two digits, or one and Enter", () => {
    const harness = new Harness([createScale("a", 10), createScale("b", 10)]).pressKeys(..."101", "Enter");
    expect([harness.values, harness.actions]).toEqual([{ a: 10, b: 1 }, []]);
  });

  test.each(["7", "0", "y"])("%s, which the scale lacks, pauses scoring until Esc", (key) => {
    const harness = new Harness(createScales()).pressKeys("3", key, "4", "Enter", "2");
    expect([harness.values, harness.modeName, harness.actions]).toEqual([{ a: 3 }, "paused", []]);
    expect(harness.pressKeys("Escape", ..."14").values).toEqual({ a: 3, b: 1, c: 4 });
  });
});

describe("numbers", () => {
  test.each([
    ["-5", -5],
    [".5", 0.5],
    ["1,5", 1.5],
    ["12 ", 12],
  ])("%s is saved as %d", (text, expected) => {
    expect(new Harness([createNumber("a")]).pressKeys(...text, "Enter").values).toEqual({ a: expected });
  });

  test.each(["5 mm", "1e1", "2001", "1,500", "1.2.3", "-"])("%s is rejected and runs no shortcut", (text) => {
    const harness = new Harness([createNumber("a")], { a: 7 }).pressKeys(
      "ArrowLeft",
      ...text,
      "Enter",
      "p",
      "ArrowRight",
    );
    expect([harness.values, harness.actions, harness.modeName]).toEqual([{ a: 7 }, [], "number"]);
    expect(harness.notices.at(-1)).toContain(`“${text}” was not saved`);
  });

  test("erasing a replacement restores the saved number, and erasing the number itself clears it", () => {
    const harness = new Harness([createNumber("a")], { a: 7 }).pressKeys("ArrowLeft", "5", "Backspace", "Enter");
    expect(harness.values).toEqual({ a: 7 });
    expect(harness.pressKeys("ArrowLeft", " ", "Backspace", "Enter").values).toEqual({});
  });

  test("an interrupted number is discarded, and an interrupted text is saved", () => {
    for (const [item, expected] of [
      [createNumber("a"), {}],
      [createText("a"), { a: "1" }],
    ] as const) {
      const harness = new Harness([item]).pressKeys("1");
      harness.machine.dispatch({ type: "caseLocked" });
      expect(harness.values).toEqual(expected);
    }
  });
});

describe("text", () => {
  test("a saved text is edited only after Space", () => {
    const harness = new Harness([createText("a")], { a: "old" }).pressKeys("Backspace", "Backspace", "s");
    expect([harness.values, harness.actionTypes]).toEqual([{ a: "old" }, ["preset"]]);
    expect(harness.pressKeys(" ", ..."er", "Escape").values).toEqual({ a: "older" });
  });

  test.each([
    ["a text item", [createText("note"), createScale("a")], "", { note: "check bone", a: 4 }],
    ["the comment", [createScale("a")], "c", { comment: "check bone", a: 4 }],
  ])("a click on the image ends %s", (_, items, prefix, expected) => {
    const harness = new Harness(items).pressKeys(...prefix, ..."check bone");
    harness.machine.dispatch({ type: "imageClick" });
    expect(harness.pressKeys("4").values).toEqual(expected);
  });
});

describe("leaving and opening a case", () => {
  test.each([createScale("a"), createNumber("a"), createText("a")])(
    "a second Enter skips an unanswered $kind item",
    (unansweredItem) => {
      const harness = new Harness([unansweredItem, createScale("b")], { b: 1 }).pressKeys(
        "ArrowRight",
        "ArrowRight",
        "Enter",
      );
      expect([harness.machine.state.cursor, harness.actions]).toEqual([0, []]);
      expect(harness.pressKeys("Enter").actionTypes).toEqual(["nextCase"]);
    },
  );

  function typeWhileOpening(harness: Harness, keys: string[], { fails = false } = {}) {
    harness.machine.dispatch({ type: "caseOpening" });
    harness.pressKeys(...keys);
    expect(harness.values).toEqual({});
    if (fails) harness.machine.dispatch({ type: "caseOpenFailed" });
    harness.machine.dispatch({ type: "caseReady" });
    return harness;
  }

  test("digits typed for a visible image are applied once the case is open", () => {
    const harness = typeWhileOpening(new Harness(createScales()), ["1", "Backspace", "2", "3"]);
    expect(harness.pressKeys("4").values).toEqual({ a: 2, b: 3, c: 4 });
  });

  test("digits typed before the image is visible pause scoring", () => {
    const harness = Object.assign(new Harness(createScales()), { imageVisible: false });
    expect([typeWhileOpening(harness, ["1"]).pressKeys("2").values, harness.modeName]).toEqual([{}, "paused"]);
  });

  test("digits typed for a case that fails to open never reach the previous one", () => {
    expect(typeWhileOpening(new Harness(createScales()), ["1"], { fails: true }).pressKeys("2").values).toEqual({});
  });

  test.each(["1-5", "1."])("the queue %s stops at a number, so that no part of it is saved", (keys) => {
    const harness = typeWhileOpening(new Harness([createScale("a"), createNumber("b")]), [...keys]);
    expect([harness.pressKeys("0", "Enter").values, harness.modeName]).toEqual([{ a: 1 }, "paused"]);
  });
});

test("a digit in the mark dialog chooses the mark's item and scores nothing", () => {
  const harness = Object.assign(new Harness(createScales()), { openDialog: "mark-item" }).pressKeys("2");
  expect([harness.values, harness.actions]).toEqual([{}, [{ type: "chooseMarkItem", index: 1 }]]);
});

test("each mode has its own description", () => {
  const harness = new Harness([createScale("a", 10), createNumber("b"), createText("c")]);
  const descriptions = ["Escape", "1", "5", "ArrowRight", "2", "Enter", "Escape"].map((key) =>
    describeState(harness.pressKeys(key).machine.state, harness.items),
  );
  expect(descriptions).toEqual([
    "Digits score",
    "Typed 1: second digit, or Enter",
    "Scoring paused: press Esc",
    "Type a number",
    "Number: Enter saves, Esc cancels",
    "Typing text: Esc leaves it",
    "Space edits the text",
  ]);
});
