from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.design import protocol
from readerstudy.models import Study, User
from tests.browser.viewer import find_accessibility_violations
from tests.factories import PASSWORD, advance_days, create_study_fixture, finish_session, finish_study, get_session


def log_in(page, username):
    page.goto("/")
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Studies")).to_be_visible()


def test_the_editor_adds_removes_and_reorders_and_preserves_its_input_after_a_validation_error(
    transactional_db, create_page
):
    study = create_study_fixture(case_count=0, launch=False).study
    page = create_page(timezone_id="Asia/Tokyo")
    log_in(page, "coordinator")
    page.goto(reverse("readerstudy:design", args=[study.id]))
    page.get_by_label("Washout days").fill("21")
    page.locator("[name=items-1-DELETE]").check()
    page.locator("[name=arms-2-DELETE]").check()
    page.get_by_role("button", name="Add an item").click()
    page.keyboard.type("side")
    page.keyboard.press("Tab")
    page.keyboard.type("Side of the bleed")
    page.locator("[name=items-12-kind]").select_option("choice")
    page.locator("[name=items-12-ORDER]").fill("0")
    page.get_by_role("button", name="Add an item").click()
    page.get_by_role("button", name="Save design").click()
    expect(page.get_by_role("status")).to_contain_text("Side of the bleed")
    page.locator("[name=items-12-scale]").fill("left; right ;both")
    page.get_by_role("button", name="Save design").click()
    expect(page.get_by_text("Design saved.")).to_be_visible()
    expect(page.get_by_text("2 reading sessions")).to_be_visible()
    design = protocol.serialize_design(Study.objects.get())
    assert (design["washout_days"], len(design["arms"]), len(design["items"])) == (21, 2, 12)
    assert [item["key"] for item in design["items"][:3]] == ["side", "overall_quality", "motion_artifacts"]
    assert design["items"][0]["scale"] == ["left", "right", "both"]
    assert User.objects.get(username="coordinator").time_zone == "Asia/Tokyo"


def test_instructions_can_be_edited_when_other_fields_are_locked(study_fixture, page):
    finish_session(get_session(study_fixture.reader))
    log_in(page, "coordinator")
    page.goto(reverse("readerstudy:design", args=[study_fixture.study.id]))
    expect(page.get_by_label("Washout days")).to_be_disabled()
    expect(page.locator("[name=items-0-label]")).to_be_disabled()
    page.get_by_label("Instructions").fill("Use the subdural window.")
    page.get_by_role("button", name="Save design").click()
    expect(page.get_by_text("Design saved.")).to_be_visible()
    assert Study.objects.get().instructions == "Use the subdural window."


def test_the_staff_pages_pass_axe(transactional_db, page):
    study_fixture = create_study_fixture()
    draft = create_study_fixture("draft-", launch=False).study
    draft.members.filter(role="coordinator").update(user=study_fixture.coordinator)
    finish_session(get_session(study_fixture.reader))
    page.goto("/")
    violations_by_page = {"login": find_accessibility_violations(page)}
    log_in(page, "coordinator")

    def check_page(route, *arguments):
        assert page.goto(reverse(route, args=arguments)).ok
        violations_by_page[route, *arguments] = find_accessibility_violations(page)

    for route in ("home", "new-study", "account"):
        check_page(f"readerstudy:{route}")
    for route in ("mfa_index", "correction:models", "phantom:list", "analysis:power"):
        check_page(route)
    for route in ("study", "design", "cases", "people", "schedule"):
        check_page(f"readerstudy:{route}", draft.id)
    for route in ("correction:study", "importing:start", "analysis:plan"):
        check_page(route, draft.id)
    check_page("readerstudy:case", draft.id, "C001")
    check_page("readerstudy:study", study_fixture.study.id)
    check_page("readerstudy:records", study_fixture.study.id)
    advance_days(14)
    finish_study(study_fixture)
    check_page("analysis:results", study_fixture.study.id)
    assert {page_key: violations for page_key, violations in violations_by_page.items() if violations} == {}


def test_the_design_page_fits_a_width_of_1280_pixels(transactional_db, page):
    study = create_study_fixture(case_count=0, launch=False).study
    page.set_viewport_size({"width": 1280, "height": 800})
    log_in(page, "coordinator")
    page.goto(reverse("readerstudy:design", args=[study.id]))
    overflows = page.locator("html, fieldset").evaluate_all("all => all.map(e => e.scrollWidth - e.clientWidth)")
    assert max(overflows) == 0
