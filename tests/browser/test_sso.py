import re

from django.contrib.sessions.models import Session
from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.accounts.sso import identities
from readerstudy.members import membership
from tests.browser.viewer import ViewerPage, find_accessibility_violations, get_stored_answers
from tests.factories import PASSWORD, get_session
from tests.mock_oidc import register_client, run_mock_provider

EXTERNAL_URL_PATTERN = re.compile(r"^https?://(?!localhost:|127\.0\.0\.1:)")


def log_in_at_provider(page, subject):
    page.get_by_placeholder("sub").fill(subject)
    page.get_by_role("button", name="Authorize").click()


def test_users_link_join_and_resume_reading_through_the_provider(study_fixture, page, log_in, live_server, settings):
    page.context.route(EXTERNAL_URL_PATTERN, lambda route: route.abort())  # The mock's pages link to a CDN.
    with run_mock_provider() as provider:
        register_client(provider, settings, live_server.url)

        # The only form whose submission leads to the provider, which `form-action 'self'` must not block.
        log_in(page, study_fixture.coordinator).goto(reverse("readerstudy:account"))
        page.get_by_role("link", name="Link my account").click()
        page.get_by_label("Your password").fill(PASSWORD)
        page.get_by_role("button", name="Continue").click()
        log_in_at_provider(page, "coordinator-id")
        expect(page.get_by_role("status")).to_have_text("Your account is linked to coordinator-id.")
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_role("link", name="Log in with Hospital login")).to_be_visible()
        assert find_accessibility_violations(page) == []

        settings.OIDC_REQUIRED = True
        member = membership.add_member(study_fixture.study, name="Nia", role="reader", actor=study_fixture.coordinator)
        page.goto(membership.create_invitation_url(member, site_url=""))
        page.get_by_role("link", name="Join with Hospital login").click()
        log_in_at_provider(page, "nia-id")
        page.get_by_label("Username").fill("nia")
        page.get_by_label("Email").fill("")
        page.get_by_role("button", name="Join").click()
        expect(page.get_by_role("link", name="nia", exact=True)).to_be_visible()

        read = get_session(identities.get_links().get(uid="nia-id").user).reads.first()
        page.goto(reverse("readerstudy:read", args=[read.id]))
        viewer = ViewerPage(page).wait_for_image()
        first_key, second_key, *_ = viewer.get_item_keys()
        Session.objects.all().delete()
        viewer.press_keys("4", "2")
        viewer.messages.get_by_role("link", name="Log in again").click()
        page.get_by_role("link", name="Log in with Hospital login").click()
        log_in_at_provider(page, "nia-id")
        viewer.wait_for_image()
        expect(viewer.save_status).to_have_text("2 of 12 saved")
        assert get_stored_answers(read) == {first_key: 4, second_key: 2}
