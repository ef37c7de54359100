"""Drawn answers, conditions, multiple choice and rankings in the viewer."""

import pytest
from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.case_tasks.regions import iterate_region_measures
from tests.browser.viewer import ViewerPage, find_accessibility_violations, get_stored_answers
from tests.designs import DETECTION_ITEMS, launch_ranking_study
from tests.factories import PASSWORD, get_session


@pytest.mark.firefox_in_ci
def test_a_detection_read_is_answered_by_keyboard_and_amended_by_mouse(open_read, launch_reads):
    read = launch_reads(DETECTION_ITEMS)[0]
    viewer = open_read(read).wait_for_image()
    page, pan_right, pan_down = viewer.page, ["Shift+ArrowLeft"] * 8, ["Shift+ArrowUp"] * 8
    expect(viewer.save_status).to_have_text("0 of 3 saved")
    # Enter gives no rating by itself, and M on a mark rates it again.
    viewer.press_keys("h", "m", "Enter", "2", *pan_right, "m", "1", "m", "3", "n")
    expect(viewer.messages).to_contain_text("Bleeds has findings")
    viewer.press_keys(
        "Escape", "Enter", " ", *pan_down, " ", "3", "2", "Enter", "1", "r", "e", *pan_right, *pan_down, "e"
    )
    viewer.press_keys(" ", *pan_right, " ", *pan_down, " ", "Enter")
    expect(viewer.save_status).to_have_text("6 of 6 saved")
    answers = get_stored_answers(read)
    assert [mark["rating"] for mark in answers["bleeds"]] == [2, 3]
    assert (answers["signs"], answers["side"], len(answers["extent"][0]["points"])) == ([2, 3], 1, 3)
    length_mm, region = answers["diameter"][0]["measures"]["length_mm"], answers["density"][0]["measures"]
    assert answers["extent"][0]["measures"]["area_mm2"] == pytest.approx(length_mm**2 / 2, rel=0.01)
    # The viewer and the server measure independently.
    expect(page.locator(".captions").first).to_contain_text(f"{region['mean']:.1f} ± {region['sd']:.1f} HU")
    expect(page.locator(".captions").first).to_contain_text(f"Largest diameter: {length_mm:.1f} mm")
    assert find_accessibility_violations(page) == []

    page.reload()
    viewer.wait_for_image()
    expect(page.locator(".shapes .answer")).to_have_count(3)
    page.get_by_role("button", name="Draw line").click()
    page.context.set_offline(True)
    viewer.drag_mouse((200, 150), (260, 150))
    expect(viewer.messages).to_contain_text("No connection")
    page.context.set_offline(False)
    expect(viewer.save_status).to_have_text("6 of 6 saved")
    viewer.drag_mouse((200, 150), (140, 150))
    expect(page.locator("[data-item=diameter] .annotations")).to_contain_text("mm")
    viewer.wait_until_saved()
    assert get_stored_answers(read)["diameter"][0]["measures"]["length_mm"] == pytest.approx(1.5 * length_mm, rel=0.01)
    for _ in range(2):
        page.get_by_role("button", name="Remove Bleeds").first.click()
    page.get_by_role("checkbox", name="No findings").click()
    expect(viewer.save_status).to_have_text("5 of 5 saved")
    expect(page.locator(".shapes .answer")).to_have_count(2)
    assert get_stored_answers(read)["bleeds"] == []


def test_three_arms_are_ranked_by_keyboard_and_by_mouse(open_read, transactional_db):
    read = get_session(launch_ranking_study(case_count=1, reader_count=1).reader).reads.get()
    viewer = open_read(read).wait_for_image()
    viewer.press_keys("2", "3", "Enter")
    expect(viewer.messages).to_contain_text("Rank all 3 images")
    viewer.press_keys("1")
    expect(viewer.save_status).to_have_text("1 of 1 saved")
    assert get_stored_answers(read) == {"rank": [3, 1, 2]}
    for name in ("Image 3", "Image 2", "Image 1"):
        viewer.page.get_by_role("checkbox", name=name).click()
    expect(viewer.page.get_by_role("checkbox", name="Image 3 1st")).to_be_checked()
    viewer.wait_until_saved()
    assert get_stored_answers(read) == {"rank": [3, 2, 1]}


def test_a_coordinator_places_regions_in_the_viewer(page, study_fixture):
    page.goto(reverse("readerstudy:login"))
    page.locator("[name=username]").fill(study_fixture.coordinator.username)
    page.locator("[name=password]").fill(PASSWORD)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.goto(reverse("readerstudy:cases", args=[study_fixture.study.id]))
    page.get_by_role("link", name="Regions for noise").click()
    page.get_by_role("link", name="C003").click()
    viewer = ViewerPage(page).wait_for_image()
    viewer.drag_mouse(viewer.get_page_position(0.65, 0.45), viewer.get_page_position(0.73, 0.55))
    viewer.press_keys("Enter")
    second_viewer = viewer.get_pane_viewer()
    viewer.drag_mouse(second_viewer.get_page_position(0.3, 0.4), second_viewer.get_page_position(0.5, 0.6))
    expect(viewer.save_status).to_have_text("2 of 2 saved")
    expect(page.locator(".shapes .answer")).to_have_count(6)
    viewer.press_keys("o")
    expect(page.get_by_role("link", name="C003")).to_contain_text("done")
    assert [round(measures.signal_mean, -1) for measures in iterate_region_measures(study_fixture.study)] == [70] * 3
