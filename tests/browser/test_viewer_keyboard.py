"""Keyboard input saves the intended answers. Unit tests of the state machine are in frontend/tests."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.viewer import find_accessibility_violations, get_stored_answers, pause_requests

ITEMS = [
    {"key": "shift", "label": "Shift", "kind": "number", "minimum": -20, "maximum": 20},
    {"key": "finding", "label": "Finding", "kind": "text"},
    {"key": "noise", "label": "Noise", "scale": [str(value + 1) for value in range(10)]},
    {"key": "bleed", "label": "Bleed", "role": "lesion", "kind": "yes_no"},
]


def test_number_and_text_answers_change_only_by_their_own_input(open_read, launch_reads):
    read, *_ = launch_reads(ITEMS)
    viewer = open_read(read).wait_for_image()
    page, type_text = viewer.page, viewer.page.keyboard.type
    page.mouse.move(*viewer.get_page_position(0.5, 0.5))
    type_text("7\n")
    viewer.press_keys("Backspace")
    for text in ("5 mm", "1e1"):
        type_text(f"{text}\n")
        expect(viewer.messages).to_contain_text(f"“{text}” was not saved")
        expect(viewer.items.first).to_have_attribute("data-state", "unsaved")
        viewer.press_keys("Escape")
    viewer.wait_until_saved()
    assert get_stored_answers(read) == {"shift": 7}

    for text, expected in [("-5", -5), (".5", 0.5)]:
        page.locator("#slice-slider").click()
        type_text(f"{text}\n")
        viewer.wait_until_saved()
        assert get_stored_answers(read) == {"shift": expected}
        viewer.press_keys("ArrowLeft")

    viewer.press_keys("ArrowRight")
    type_text("check bone")
    expect(viewer.keyboard_state).to_contain_text("Typing text")
    page.mouse.click(*viewer.get_page_position(0.5, 0.5))
    for key in ("Backspace", "Escape", "Delete"):
        viewer.press_keys("1")
        expect(viewer.keyboard_state).to_contain_text("Typed 1")
        viewer.press_keys(key)
    type_text("cthin slices")
    page.get_by_role("button", name="Bone").click()
    viewer.press_keys("4", "y", *["Backspace"] * 6, *["ArrowRight"] * 4)
    expect(viewer.save_status).to_have_text("4 of 4 saved")
    expected = {"shift": 0.5, "finding": "check bone", "noise": 4, "bleed": 1, "comment": "thin slices"}
    assert get_stored_answers(read) == expected
    assert read.answers.filter(item__key="noise").count() == 1

    viewer.press_keys(*["Backspace"] * 3, "Space", "s", "Enter")
    viewer.wait_until_saved()
    assert get_stored_answers(read) == expected | {"finding": "check bones"}

    viewer.go_to_next_case()
    viewer.press_keys("ArrowRight", "ArrowRight", "3", "y", "Enter")
    expect(viewer.messages).to_contain_text("Press Enter again")
    assert viewer.go_to_next_case()


def test_a_mark_is_placed_at_the_current_pointer_position(viewer, reads):
    page = viewer.page
    viewer.items.first.hover()
    viewer.press_keys("m")
    expect(viewer.messages).to_contain_text("Point at the image")
    viewer.press_keys("h")
    page.mouse.move(*viewer.get_page_position(0.7, 0.5))
    expect(viewer.get_label("value")).to_have_text(re.compile(r"(6[7-9]|7[0-3]) HU"))
    viewer.press_keys("m")
    viewer.capture_screenshot()
    viewer.press_keys("1", "ArrowUp")
    viewer.capture_screenshot()
    viewer.press_keys("m", "2")
    viewer.wait_until_saved()
    marks = [[mark["slice"], mark["row"], mark["column"]] for mark in get_stored_answers(reads[0])["marks"]]
    assert np.array(marks) == pytest.approx(np.array([[3, 15.5, 21.9], [4, 15.5, 21.9]]), abs=0.2)


def test_no_digit_is_applied_to_another_item_after_an_invalid_one_or_while_a_case_opens(viewer, reads):
    keys = viewer.get_item_keys()
    viewer.wait_for_next_volume().press_keys("3", "7", "4", "2")
    expect(viewer.keyboard_state).to_contain_text("paused")
    assert find_accessibility_violations(viewer.page) == []
    viewer.press_keys("Escape", "5")
    expect(viewer.save_status).to_have_text("2 of 12 saved")
    assert get_stored_answers(reads[0]) == {keys[0]: 3, keys[1]: 5}

    paused_routes = pause_requests(viewer.page, f"**/api/**/{reads[1].id}/")
    viewer.press_keys("Enter", "Enter", "1", "2")
    expect(viewer.keyboard_state).to_contain_text("2 keys queued")
    paused_routes[0].continue_()
    expect(viewer.page.locator("h1")).to_have_text("Case 2 of 3")
    viewer.press_keys("3")
    expect(viewer.save_status).to_have_text("3 of 12 saved")
    assert get_stored_answers(reads[1]) == dict(zip(keys[:3], [1, 2, 3], strict=True))
