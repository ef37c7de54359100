import errno
from uuid import uuid4

import pytest
from django.contrib.sessions.models import Session
from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.core import audit
from readerstudy.reading.answers import save_answer
from readerstudy.reading.sessions import close_session
from tests.browser.viewer import ViewerPage, get_stored_answers
from tests.factories import PASSWORD, score_read

ANSWERS_URL_PATTERN = "**/answers/"
DROP_NEXT_RESPONSE_SCRIPT = """() => {
    const originalFetch = fetch;
    window.fetch = async (url, options) => {
        const response = await originalFetch(url, options);
        if (!url.endsWith("/answers/")) return response;
        window.fetch = originalFetch;
        throw new TypeError("The response was lost.");
    };
}"""


def get_answer_history(read):
    return list(read.answers.order_by("id").values_list("item__key", "value"))


@pytest.mark.firefox_in_ci
def test_no_answer_or_note_is_lost_to_an_outage_a_lost_response_or_an_expired_login(viewer, reads, study_fixture):
    first_key, second_key, third_key, fourth_key, *_ = viewer.get_item_keys()
    viewer.page.context.set_offline(True)
    viewer.press_keys("1", "2", "ArrowLeft", "ArrowLeft", "5", "c", "x", "Enter", "h", "m", "2")
    expect(viewer.save_status).to_have_text("4 answers not saved")
    expect(viewer.items.first).to_contain_text("Not saved")
    viewer.press_keys("o")
    expect(viewer.messages).to_contain_text("have to be saved first")
    assert get_stored_answers(reads[0]) == {}
    viewer.page.context.set_offline(False)
    viewer.wait_until_saved()
    assert get_answer_history(reads[0]) == [(first_key, 1), (second_key, 2), (first_key, 5)]
    assert (get_stored_answers(reads[0])["comment"], len(get_stored_answers(reads[0])["marks"])) == ("x", 1)
    assert not [key for key in viewer.page.evaluate("Object.keys(localStorage)") if key.startswith("readerstudy")]

    viewer.page.evaluate(DROP_NEXT_RESPONSE_SCRIPT)
    viewer.press_keys("4")
    expect(viewer.save_status).to_have_text("1 answer not saved")
    Session.objects.all().delete()
    viewer.press_keys("3")
    viewer.messages.get_by_role("link", name="Log in again").click()
    viewer.page.locator("[name=username]").fill(study_fixture.reader.username)
    viewer.page.locator("[name=password]").fill(PASSWORD)
    viewer.press_keys("Enter")
    viewer.wait_for_image()
    expect(viewer.save_status).to_have_text("4 of 12 saved")
    assert get_answer_history(reads[0])[3:] == [(third_key, 4), (fourth_key, 3)]


def test_a_full_disk_is_reported_and_answers_are_saved_once_space_is_free(viewer, reads, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    first_key, second_key, *_ = viewer.get_item_keys()
    with monkeypatch.context() as patch:
        patch.setattr(audit, "record", raise_disk_full)
        viewer.press_keys("2", "4")
        expect(viewer.save_status).to_have_text("2 answers not saved")
        expect(viewer.messages).to_contain_text("The server's disk is full: tell the coordinator.")
        viewer.press_keys("Enter", "Enter")
        expect(viewer.messages).to_contain_text("The case could not be opened. The server's disk is full")
        assert get_answer_history(reads[0]) == []
    expect(viewer.save_status).to_have_text("2 of 12 saved")
    expect(viewer.page.locator("#save-problems")).to_be_empty()
    assert get_answer_history(reads[0]) == [(first_key, 2), (second_key, 4)]


def test_the_session_cannot_be_closed_until_pending_answers_are_sent(open_read, reads):
    for read in reads:
        score_read(read)
    viewer = open_read(reads[0]).wait_for_image()
    context, last_key = viewer.page.context, viewer.get_item_keys()[-1]
    context.route(ANSWERS_URL_PATTERN, lambda route: route.fulfill(status=502))
    viewer.press_keys("ArrowLeft", "5")
    expect(viewer.save_status).to_have_text("1 answer not saved")
    viewer.page.close()
    page = context.new_page()
    page.goto(reverse("readerstudy:session", args=[reads[0].session_id]))
    expect(page.locator("#close-session")).to_be_disabled()
    expect(page.locator("#unsaved-answers").get_by_role("link", name="Case 1")).to_be_visible()
    context.unroute(ANSWERS_URL_PATTERN)
    expect(page.locator("#close-session")).to_be_enabled()
    expect(page.locator("#unsaved-answers")).to_be_hidden()
    assert get_stored_answers(reads[0])[last_key] == 5


def test_a_second_tab_shows_the_answers_of_the_first(viewer, reads):
    other_viewer = ViewerPage(viewer.page.context.new_page())
    other_viewer.page.goto(viewer.page.url)
    other_viewer.wait_for_image()
    viewer.press_keys("2")
    expect(other_viewer.save_status).to_have_text("1 of 12 saved")
    assert other_viewer.get_checked_scores() == viewer.get_checked_scores()
    other_viewer.items.first.get_by_role("radio").last.click()
    expect(viewer.items.first.get_by_role("radio").last).to_be_checked()
    other_viewer.wait_until_saved()
    assert [value for _, value in get_answer_history(reads[0])] == [2, 5]


def test_an_answer_from_another_browser_is_replaced_only_after_confirmation(viewer, reads):
    first_key, second_key, *_ = viewer.get_item_keys()
    remote_answers = {first_key: 1, second_key: 1, "comment": "theirs"}
    for item, value in remote_answers.items():
        save_answer(reads[0], item=item, value=value, base_version=0, request_id=uuid4())
    viewer.page.context.set_offline(True)
    # An amendment queued after a rejected answer must not be saved before the conflict is resolved.
    viewer.press_keys("2", "ArrowLeft", "4", "5", "c", "x", "Enter")
    viewer.page.context.set_offline(False)
    choices = viewer.messages.get_by_role("button")
    expect(choices).to_have_text(["Keep 1", "Change to 4", "Keep 1", "Change to 5", "Keep “theirs”", "Change to “x”"])
    viewer.press_keys("c", "y", "Enter")
    expect(choices.last).to_have_text("Change to “xy”")
    assert get_stored_answers(reads[0]) == remote_answers
    for name in ("Change to 5", "Keep 1", "Keep “theirs”"):
        choices.get_by_text(name).click()
    expect(viewer.save_status).to_have_text("2 of 12 saved")
    assert get_stored_answers(reads[0]) == remote_answers | {second_key: 5}
    assert viewer.get_checked_scores() == {first_key: 1, second_key: 5}
    expect(viewer.page.get_by_role("textbox", name="Comment")).to_have_value("theirs")


def test_an_answer_entered_after_the_session_closed_is_shown_as_not_saved(open_read, reads):
    for read in reads:
        score_read(read)
    viewer = open_read(reads[-1]).wait_for_image()
    close_session(reads[0].session)
    viewer.press_keys("ArrowLeft", "5")
    viewer.expect_no_image("Session 1 is closed")
    expect(viewer.messages).to_contain_text("5 was not saved")


def test_an_answer_that_exceeds_the_storage_quota_is_not_shown_as_entered(viewer):
    viewer.page.evaluate("""() => {
        for (let size = 2 ** 23; size >= 1; size /= 2) {
            try { localStorage.setItem(size, "x".repeat(size)) } catch {}
        }
    }""")
    viewer.items.first.get_by_role("radio").first.click()
    expect(viewer.messages).to_contain_text("not recorded")
    assert viewer.get_checked_scores() == {}


def test_a_browser_that_blocks_storage_shows_an_error(open_read, reads, page):
    page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new DOMException() } })")
    expect(open_read(reads[0], page).overlay).to_contain_text("blocks local storage")
