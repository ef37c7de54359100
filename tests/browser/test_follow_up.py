from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.reading.sessions import end_reading
from tests.factories import PASSWORD, create_study_fixture


def test_a_coordinator_reopens_a_study_follows_it_up_and_rehearses(transactional_db, page):
    study_fixture = create_study_fixture(reader_count=1)
    end_reading(study_fixture.study, study_fixture.coordinator)
    page.goto(reverse("readerstudy:study", args=[study_fixture.study.id]))
    page.get_by_label("Username").fill("coordinator")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Reopen for another reader").click()
    page.get_by_label("New reader's name").fill("Second reader")
    page.get_by_label("Reason").fill("A referee asked")
    page.get_by_role("button", name="Reopen").click()
    expect(page.get_by_text("Send this link to Second reader")).to_be_visible()

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="New follow-up study").click()
    page.get_by_label("Cases:").fill("C001, C003\nC007")
    page.get_by_role("button", name="Create follow-up study").click()
    expect(page.get_by_text("no case with the label “C007”")).to_be_visible()
    page.get_by_label("Cases:").fill("C001, C003")
    page.get_by_role("button", name="Create follow-up study").click()
    expect(page.get_by_text("This is the follow-up study, with 2 cases.")).to_be_visible()

    page.get_by_role("link", name="Cases", exact=True).click()
    page.get_by_role("link", name="C001").click()
    page.get_by_text("Link it to other cases of its patient").click()
    page.get_by_label("Other cases of this patient").fill("c003")
    page.get_by_role("button", name="Save links").click()
    expect(page.get_by_text("The same patient is in C003")).to_be_visible()

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("button", name="Make a rehearsal copy").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Rehearsal of Follow-up of study")
    expect(page.get_by_text("0 days of washout")).to_be_visible()
