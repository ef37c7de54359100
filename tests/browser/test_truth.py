from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.truth import panel
from readerstudy.truth.lesions import load_truths
from tests.browser.viewer import ViewerPage
from tests.factories import PASSWORD, create_study_fixture, create_user, finish_study, join_study

ITEMS = [{"key": "bleed", "label": "Bleed", "role": "lesion", "kind": "marks", "minimum": 1, "maximum": 5}]


def open_study(page, study, username):
    page.context.clear_cookies()
    page.goto(f"{reverse('readerstudy:login')}?next={reverse('readerstudy:study', args=[study.id])}")
    page.locator("[name=username]").fill(username)
    page.locator("[name=password]").fill(PASSWORD)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_an_adjudicator_settles_a_lesion_and_the_statistician_sees_its_hits(page, transactional_db):
    study_fixture = create_study_fixture(case_count=1, reader_count=1, items=ITEMS)
    study = study_fixture.study
    for username, role in [("first", "expert"), ("second", "expert"), ("third", "adjudicator")]:
        join_study(study, create_user(username), role)
        open_study(page, study, username)
        page.get_by_role("link", name="C001").click()
        viewer = ViewerPage(page).wait_for_image()
        if username == "second":
            viewer.press_keys("n")
        else:
            viewer.drag_mouse(viewer.get_page_position(0.62, 0.5), viewer.get_page_position(0.78, 0.5))
        expect(viewer.save_status).to_have_text("1 of 1 saved")
    expect(page.locator("#aid-summary")).to_have_text("1 box")
    assert [verdict.status for verdict in panel.list_verdicts(study)] == [panel.Status.ADJUDICATED]

    open_study(page, study, study_fixture.statistician.username)
    page.get_by_role("link", name="Cases", exact=True).click()
    page.get_by_role("link", name="Truth from experts").click()
    page.get_by_role("button", name="Store as the truth").click()
    expect(page.get_by_text("Stored the truth of 1 case.")).to_be_visible()
    assert len(load_truths(study)["C001", "bleed"].lesions) == 1

    marks = [{"points": [{"slice": 3, "row": 15.5, "column": column}], "rating": 4} for column in (22, 9)]
    finish_study(study_fixture, lambda read, item: marks)
    page.goto(reverse("readerstudy:lesions", args=[study.id]))
    page.get_by_role("link", name="Hits and misses").click()
    page.get_by_role("link", name="C001").click()
    expect(page.get_by_text("R1: hit on lesion 1, rated 4.")).to_have_count(3)
    expect(page.locator("svg .false")).to_have_count(3)
