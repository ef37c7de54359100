from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.reading.display_checks import get_latest_display_check
from tests.browser.viewer import ViewerPage, find_accessibility_violations


def test_a_reader_fails_the_display_check_passes_it_and_starts_reading(create_page, log_in, study_fixture, reads):
    session = reads[0].session
    page = log_in(create_page(device_scale_factor=2), study_fixture.reader)
    page.goto(reverse("readerstudy:session", args=[session.id]))

    def open_check(link_name):
        page.get_by_role("link", name=link_name).click()
        page.wait_for_url("**/display-check/")
        return "".join(page.locator(".patch").all_inner_texts())

    digits = open_check("Check your display")
    assert find_accessibility_violations(page) == []
    page.keyboard.type(f"1{digits[1:]}\n")
    expect(page.locator("main")).to_contain_text("1 of 5 digits were missed")
    report = get_latest_display_check(session).report
    assert (report.missed_greys, report.card_width, report.pixel_ratio, report.renderer) == ([0], None, 2, "canvas")
    assert (report.window_width, report.window_height) == (1366, 650)

    page.keyboard.type(open_check("Check again"))
    page.get_by_text("Measure the screen's size").click()
    page.get_by_role("slider").fill("400")
    assert page.locator("#card-outline").bounding_box()["width"] == 400
    page.get_by_role("button", name="Record the result").click()
    expect(page.locator(".badge")).to_have_text("Passed")
    assert get_latest_display_check(session).report.card_width == 400
    page.get_by_role("link", name="Start reading").click()
    ViewerPage(page).wait_for_image()
