"""Recording of active reading time, and the conditions that clear the image from a page."""

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from readerstudy.models import Read
from tests.browser.viewer import pause_requests
from tests.factories import finish_session

ACTIVITY_URL_PATTERN = "**/activity/"


@pytest.fixture
def viewer(open_read, reads, page):
    """A ViewerPage for the first read, with a mock clock installed."""
    page.clock.install()
    return open_read(reads[0], page).wait_for_image()


def capture_reported_seconds(viewer, action):
    def sum_recorded_seconds():
        return sum(Read.objects.values_list("seconds", flat=True))

    previous_seconds = sum_recorded_seconds()
    with viewer.page.expect_response(ACTIVITY_URL_PATTERN) as response_info:
        action()
    assert response_info.value.status == 204
    return sum_recorded_seconds() - previous_seconds


def set_hidden(page, hidden):
    """Override `document.hidden` and fire `visibilitychange`, because headless tabs are never hidden."""
    page.evaluate(
        """hidden => {
            Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def test_active_time_slices_seen_and_the_display_size_are_recorded(viewer, reads):
    reported_seconds = [
        capture_reported_seconds(viewer, lambda: viewer.page.clock.fast_forward(25_000)) for _ in range(4)
    ]
    assert (sum(reported_seconds), reported_seconds[-1]) == (60, 0), (
        "active time must stop after 60 s idle, while reports continue"
    )

    seconds_on_hide = capture_reported_seconds(viewer, lambda: set_hidden(viewer.page, True))
    viewer.page.clock.fast_forward(40_000)
    assert capture_reported_seconds(viewer, lambda: set_hidden(viewer.page, False)) == 0
    viewer.wait_for_image().press_keys("Home")
    expect(viewer.get_label("slice")).to_have_text("Slice 1 / 6")
    viewer.page.clock.fast_forward(5000)
    seconds_on_exit = capture_reported_seconds(viewer, viewer.go_to_next_case)
    assert 5 <= seconds_on_exit < 15
    reads[0].refresh_from_db()
    assert reads[0].seconds == 60 + seconds_on_hide + seconds_on_exit
    assert reads[0].slices_seen == [0, 3]
    assert reads[0].screen == dict.fromkeys(["width", "height"], round(viewer.pane.bounding_box()["height"]))


@pytest.mark.both_renderers
def test_an_image_remains_visible_in_a_short_outage_and_cleared_after_a_long_one_or_a_session_close(viewer, reads):
    viewer.page.context.set_offline(True)
    with viewer.page.expect_event("requestfailed", lambda request: "activity" in request.url):
        viewer.page.clock.fast_forward("05:00")
    assert viewer.capture_screenshot().max() == 255
    viewer.page.clock.fast_forward("06:00")
    viewer.expect_no_image("until the server answers")
    viewer.page.context.set_offline(False)
    viewer.press_keys("Enter")
    viewer.wait_for_image()

    finish_session(reads[0].session)
    viewer.page.clock.fast_forward(15_000)
    viewer.expect_no_image("Session 1 is closed")
    viewer.page.set_viewport_size({"width": 1200, "height": 700})
    viewer.page.add_style_tag(content=".viewport * { visibility: visible !important }")
    assert viewer.capture_screenshot().max() == 0


def test_logging_out_in_another_tab_clears_the_image(viewer):
    Session.objects.all().delete()
    viewer.page.clock.fast_forward(15_000)
    viewer.expect_no_image("no longer logged in")


def test_a_reactivated_tab_shows_nothing_until_the_server_responds(viewer, reads):
    capture_reported_seconds(viewer, lambda: set_hidden(viewer.page, True))
    finish_session(reads[0].session)
    paused_routes = pause_requests(viewer.page, ACTIVITY_URL_PATTERN)
    set_hidden(viewer.page, False)
    expect(viewer.pane).to_be_hidden()
    viewer.capture_screenshot()
    paused_routes[0].continue_()
    viewer.expect_no_image("Session 1 is closed")


@pytest.mark.both_renderers
def test_a_page_in_the_back_forward_cache_contains_no_image_and_reloads_on_return(viewer, reads):
    viewer.page.evaluate("dispatchEvent(new PageTransitionEvent('pagehide', { persisted: true }))")
    viewer.page.add_style_tag(content=".viewport * { visibility: visible !important }")
    assert viewer.capture_screenshot().max() == 0
    finish_session(reads[0].session)
    with viewer.page.expect_navigation() as navigation:
        viewer.page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', { persisted: true }))")
    assert navigation.value.status == 423


def test_going_back_to_an_earlier_case_of_a_closed_session_shows_no_image(viewer, reads):
    viewer.go_to_next_case()
    finish_session(reads[0].session)
    viewer.page.go_back()
    viewer.expect_no_image("Session 1 is closed")
