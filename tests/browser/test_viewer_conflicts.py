"""Concurrent changes by other tabs, other browsers and the coordinator during a read."""

import itertools
from dataclasses import replace
from uuid import uuid4

import numpy as np
from django.contrib.sessions.models import Session
from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.cases.case_operations import exclude_case
from readerstudy.members import membership
from readerstudy.reading.answers import save_answer
from readerstudy.reading.late_answers import list_late_answers
from readerstudy.reading.sessions import close_session
from tests.browser.viewer import ViewerPage, get_stored_answers
from tests.factories import PASSWORD, create_study_fixture, get_session, make_head_volume, score_read

ANSWERS_URL_PATTERN = "**/answers/"


def test_a_digit_does_not_overwrite_a_concurrent_answer_from_another_tab(viewer, reads):
    first_key = viewer.get_item_keys()[0]
    other_viewer = ViewerPage(viewer.page.context.new_page())
    other_viewer.page.goto(viewer.page.url)
    other_viewer.wait_for_image()
    viewer.press_keys("2")
    expect(other_viewer.save_status).to_have_text("1 of 12 saved")
    other_viewer.press_keys("4")
    expect(other_viewer.messages.get_by_role("button")).to_have_text(["Keep 2", "Change to 4"])
    assert get_stored_answers(reads[0]) == {first_key: 2}
    other_viewer.messages.get_by_text("Change to 4").click()
    expect(viewer.messages).to_contain_text("was changed to 4 in another tab")
    assert get_stored_answers(reads[0]) == {first_key: 4}


def test_a_conflict_between_marks_shows_their_difference(viewer, reads):
    mark = {"item": "sdh", "slice": 0, "row": 5, "column": 6}
    save_answer(reads[0], item="marks", value=[mark], base_version=0, request_id=uuid4())
    viewer.press_keys("h", "m", "1")
    expect(viewer.messages).to_contain_text("on slice 1 (row 5, column 6). Only here:")
    viewer.messages.get_by_role("button", name="Keep the other window's").click()
    viewer.wait_until_saved()
    assert get_stored_answers(reads[0]) == {"marks": [mark]}


def test_an_unsent_amendment_is_recorded_and_reported_after_the_session_closed_elsewhere(
    open_read, reads, study_fixture
):
    for read in reads:
        score_read(read)
    viewer = open_read(reads[0]).wait_for_image()
    page, last_key = viewer.page, viewer.get_item_keys()[-1]
    page.route(ANSWERS_URL_PATTERN, lambda route: route.fulfill(status=500))
    viewer.press_keys("ArrowLeft", "4", "ArrowLeft", "5")
    expect(viewer.messages).to_contain_text("The server reported an error")
    page.close()
    close_session(reads[0].session)

    page = page.context.new_page()

    def load_page_and_wait_for_both_versions(url):
        response_numbers = itertools.count(1)
        with page.expect_response(lambda response: "answers" in response.url and next(response_numbers) == 2):
            page.goto(url)

    for url in ("/", reverse("readerstudy:study", args=[study_fixture.study.id]), f"/reads/{reads[0].id}/"):
        load_page_and_wait_for_both_versions(url)
        expect(page.locator("#unsaved-answers")).to_contain_text(": 5. Session 1 is closed. The late answer is in")
    late_answers = [(answer.item, answer.value) for answer in list_late_answers(study_fixture.study)]
    assert late_answers == [(last_key, 4), (last_key, 5)]
    assert get_stored_answers(reads[0])[last_key] == 3
    page.get_by_role("button", name="Discard").click()
    expect(page.locator("#unsaved-answers")).to_be_hidden()


def test_a_session_closes_despite_a_conflict_on_an_excluded_case_and_an_expired_login(viewer, reads, study_fixture):
    page, first_key = viewer.page, viewer.get_item_keys()[0]
    for read in reads:
        score_read(read)
    viewer.press_keys("5")
    expect(viewer.messages).to_contain_text("Keep 3")
    exclude_case(reads[0].case, study_fixture.coordinator, reason="Wrong patient")
    page.goto(reverse("readerstudy:read", args=[reads[1].id]))
    expect(page.locator("h1")).to_have_text("Case 1 of 2")
    viewer.messages.get_by_role("link", name="Review it").click()
    expect(page.locator(".tiles a")).to_have_text(["Case 1 done", "Case 2 done"])
    expect(page.locator("#close-session")).to_be_disabled()
    with page.expect_navigation():
        page.get_by_role("button", name="Change to 5").click()
    assert get_stored_answers(reads[0])[first_key] == 5

    Session.objects.all().delete()
    page.locator("#close-session").click()
    page.locator("[name=username]").fill(study_fixture.reader.username)
    page.locator("[name=password]").fill(PASSWORD)
    viewer.press_keys("Enter")
    page.locator("#close-session").click()
    expect(page.get_by_text("Session 1 is closed. Thank you.")).to_be_visible()


def test_a_withdrawn_reader_is_notified(open_read, transactional_db):
    study_fixture = create_study_fixture()
    viewer = open_read(get_session(study_fixture.reader).reads.first()).wait_for_image()
    membership.remove_member(study_fixture.reader.memberships.get(), actor=study_fixture.coordinator)
    viewer.press_keys("3")
    viewer.expect_no_image("withdrawn you from this study")
    expect(viewer.messages).not_to_contain_text("logged out")
    viewer.page.reload()
    expect(viewer.page.locator(".card")).to_contain_text("withdrawn you from this study")


def test_an_mri_window_label_is_the_same_for_every_case(open_read, transactional_db):
    def make_mri_volume(seed):
        volume = make_head_volume(seed)
        return replace(volume, voxels=np.abs(volume.voxels) // (2 + seed // 3), modality="MR")

    study_fixture = create_study_fixture(case_count=2, reader_count=1, volume=make_mri_volume, modality="MR")
    viewer = open_read(get_session(study_fixture.reader).reads.first()).wait_for_image()
    default_widths = set()
    for _ in range(2):
        default_widths.add(viewer.fetch_read_payload()["image"]["windows"][0]["width"])
        expect(viewer.get_label("window")).to_have_text("Standard")
        viewer.press_keys("s", "k", "l")
        expect(viewer.get_label("window")).to_have_text("Dark tissue W 110% L +5%")
        expect(viewer.page.locator("#presets [title*=Width]")).to_have_count(0)
        viewer.go_to_next_case()
    assert len(default_widths) == 2
