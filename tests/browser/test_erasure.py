import pytest
from django.test import Client
from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.reading.sessions import end_reading
from tests.factories import PASSWORD

pytestmark = pytest.mark.extended


def confirm_with_password(page, button, password=PASSWORD):
    page.get_by_label("Your password").fill(password)
    page.get_by_role("button", name=button).click()


def test_a_coordinator_erases_the_case_that_a_reader_has_open_then_deletes_the_study(
    study_fixture, reads, viewer, page, live_server, settings
):
    study, label, client = study_fixture.study, reads[0].case.label, Client()
    client.force_login(study_fixture.coordinator)
    name = settings.SESSION_COOKIE_NAME
    page.context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": live_server.url}])
    page.goto(reverse("readerstudy:case", args=[study.id, label]))
    page.get_by_text("Erase this patient").click()
    page.get_by_role("link", name="Review the erasure").click()
    confirm_with_password(page, "Erase patient", "wrong")
    expect(page.get_by_text("The password is incorrect.")).to_be_visible()
    confirm_with_password(page, "Erase patient")
    expect(page.get_by_text(f"The patient is erased: {label}")).to_be_visible()

    viewer.page.keyboard.press("3")
    expect(viewer.overlay).to_contain_text("taken that case out of the study")
    assert viewer.page.evaluate("Object.keys(localStorage).filter(key => key.includes('.answer.'))") == []

    end_reading(study, None)
    page.goto(reverse("readerstudy:records", args=[study.id]))
    page.get_by_text("Delete this study").click()
    page.get_by_role("link", name="Review the deletion").click()
    confirm_with_password(page, "Delete study")
    expect(page.get_by_text("“study” is deleted.")).to_be_visible()
