"""Every kind of item and note, practice, and side-by-side reads."""

import numpy as np
import pytest
from playwright.sync_api import expect

from readerstudy.core import storage
from readerstudy.models import Case
from tests.browser.viewer import find_accessibility_violations, get_stored_answers, pause_requests
from tests.designs import launch_with_design
from tests.factories import create_study_fixture, get_session, make_head_volume

ITEMS = [
    {"key": "bleed", "label": "Bleed", "role": "lesion", "kind": "yes_no"},
    {"key": "fracture", "label": "Fracture", "role": "lesion", "kind": "yes_no"},
    *({"key": key, "label": key, "scale": [str(n + 1) for n in range(12)]} for key in ("noise", "detail", "contrast")),
    {"key": "site", "label": "Site", "kind": "choice", "scale": ["Above the tentorium cerebelli", "Below it"]},
    {"key": "shift", "label": "Shift, mm", "kind": "number", "minimum": -2000, "maximum": 2000},
    {"key": "volume", "label": "Volume", "kind": "number", "minimum": 0, "maximum": 9, "required": False},
    {"key": "finding", "label": "Finding", "kind": "text"},
    *({"key": f"extra{n}", "label": f"Extra {n}", "scale": ["a", "b"], "required": False} for n in range(25)),
]


@pytest.fixture
def draft(transactional_db):
    return create_study_fixture(reader_count=1, launch=False)


def test_every_kind_of_item_is_answered_by_keyboard(open_read, draft):
    read = get_session(launch_with_design(draft, items=ITEMS).reader).reads.first()
    viewer = open_read(read).wait_for_image()
    type_text = viewer.page.keyboard.type
    viewer.press_keys("y", "0", "1", "2", "1", "Enter", "7", "2")
    for invalid_text in ("2001", "1,500", "1.2.3"):
        type_text(f"{invalid_text}\n")
        expect(viewer.messages).to_contain_text("takes a number from -2000 to 2000")
        viewer.press_keys("p", "o", "ControlOrMeta+a")
    viewer.press_keys("d", "ArrowUp")
    expect(viewer.get_label("slice")).to_have_text("Slice 5 / 6")
    expect(viewer.get_label("window")).to_have_text("W 2800 L 600")
    type_text("-1,5\n\nSmall 2 mm <b>bleed</b> \n")
    expect(viewer.save_status).to_have_text("8 of 8 saved")
    entered_values = {"bleed": 1, "fracture": 0, "noise": 12, "detail": 1, "contrast": 7, "site": 2, "shift": -1.5}
    assert get_stored_answers(read) == entered_values | {"finding": "Small 2 mm <b>bleed</b>"}
    read.refresh_from_db()
    assert read.finished
    assert find_accessibility_violations(viewer.page) == []

    viewer.press_keys(*["ArrowRight"] * 24, "2", "ArrowLeft")
    expect(viewer.items.last).to_be_in_viewport(ratio=0.9)
    expect(viewer.save_status).to_have_text("9 of 9 saved")
    viewer.press_keys("Delete", "c")
    type_text("Typed as the tab closes")
    viewer.page.reload()
    viewer.wait_for_image().wait_until_saved()
    assert (get_stored_answers(read)["extra24"], get_stored_answers(read)["comment"]) == (
        None,
        "Typed as the tab closes",
    )
    expect(viewer.page.get_by_role("textbox", name="Shift")).to_have_value("-1.5")


def test_practice_feedback_is_sent_only_once_the_case_is_finished(open_read, draft, page):
    arm = draft.study.arms.first()
    Case.objects.exclude(label="C001").update(practice_arm=arm)
    first_read, second_read = get_session(launch_with_design(draft, items=ITEMS[:2]).reader, 0).reads.all()
    Case.objects.update(feedback="Left bleed.", expected={"bleed": 1})
    responses = []
    page.on(
        "response", lambda response: "pixels" in response.url or "static" in response.url or responses.append(response)
    )
    viewer = open_read(first_read, page).wait_for_image()
    viewer.press_keys("n")
    expect(viewer.save_status).to_have_text("1 of 2 saved")
    assert not [
        captured_response.url
        for captured_response in responses
        if captured_response.status == 200 and "Left bleed" in captured_response.text()
    ]

    paused_routes = pause_requests(page, "**/answers/")
    viewer.press_keys("n", "Enter")
    viewer.capture_screenshot()
    paused_routes[0].continue_()
    expect(page.locator("#feedback")).to_contain_text("Left bleed.")
    expect(viewer.items.first).to_contain_text("expected: yes")
    expect(page.locator("h1")).to_have_text("Case 1 of 2")
    assert find_accessibility_violations(page) == []
    viewer.go_to_next_case()
    expect(page.locator("#feedback")).to_be_hidden()

    viewer.press_keys("u", "Space", "Enter")
    page.keyboard.type("Vertex cut off\n")
    expect(viewer.save_status).to_have_text("Saved as unreadable")
    second_read.refresh_from_db()
    assert (second_read.finished, second_read.unreadable_reason) == (True, "Vertex cut off")
    page.get_by_role("button", name="Undo").click()
    expect(viewer.save_status).to_have_text("0 of 2 saved")
    second_read.refresh_from_db()
    assert (second_read.finished, second_read.unreadable_reason) == (False, "")


@pytest.mark.both_renderers
def test_side_by_side_panes_show_their_own_arms_and_are_synchronized(open_read, transactional_db):
    def make_gradient_volume(seed):
        volume = make_head_volume()
        brain_mask = abs(volume.voxels - 30) < 5
        return volume.replace_voxels(np.where(brain_mask, 10 * (seed % 3) + np.arange(6)[:, None, None], volume.voxels))

    draft = create_study_fixture(case_count=2, reader_count=1, volume=make_gradient_volume, launch=False)
    read = get_session(launch_with_design(draft, items=[], side_by_side=("motion", "reference")).reader).reads.first()
    left_viewer = open_read(read).wait_for_image()
    right_viewer = left_viewer.get_pane_viewer()
    left_viewer.press_keys("ArrowUp")
    expect(right_viewer.get_label("slice")).to_have_text("Slice 5 / 6")
    right_viewer.page.mouse.move(*right_viewer.get_page_position(0.4, 0.5))
    for pane, series in zip((left_viewer, right_viewer), read.shown_series, strict=True):
        value = storage.load_volume(series.display).voxels[4, 16, 12]
        expect(pane.get_label("value")).to_have_text(f"{value} HU")
        assert pane.get_grey_level(0.4, 0.5) == pytest.approx(value / 79 * 255, abs=1)

    initial_box = left_viewer.measure_bright_box()
    x, y = right_viewer.get_page_position(0.5, 0.5)
    right_viewer.page.mouse.wheel(0, 100)
    right_viewer.drag_mouse((x, y), (x + 30, y - 10), "middle")
    right_viewer.drag_mouse((x, y), (x, y + 40), "right")
    left_viewer.press_keys("s", "Shift+H")
    for pane in (left_viewer, right_viewer):
        expect(pane.get_label("slice")).to_have_text("Slice 4 / 6")
        expect(pane.get_label("window")).to_have_text("W 215 L 75")
        assert pane.get_orientation_labels()["left"] == "L"
    assert left_viewer.measure_bright_box() == pytest.approx(right_viewer.measure_bright_box(), abs=2)
    assert left_viewer.measure_bright_box()[2] < 0.8 * initial_box[2]
    assert find_accessibility_violations(left_viewer.page) == []
    assert left_viewer.score_all_items([2]) == get_stored_answers(read) == {"preference": 2}
    assert left_viewer.go_to_next_case()
    assert right_viewer.capture_screenshot().max() == 255
