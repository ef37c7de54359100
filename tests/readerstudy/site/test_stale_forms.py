"""Optimistic locking: a stale form or API client cannot overwrite a concurrent change."""

import re
from urllib.parse import urlencode

import pytest
from django.urls import reverse

from readerstudy.cases import case_operations
from readerstudy.design import protocol
from readerstudy.design.forms import DesignForms
from readerstudy.members import membership
from readerstudy.models import Case, Job, Study
from tests.confirmation_page import submit_confirmation


@pytest.fixture
def build_url(draft, client):
    client.force_login(draft.coordinator)
    return lambda route, *args: reverse(f"readerstudy:{route}", args=[draft.study.id, *args])


def extract_version(response, index=0):
    return re.findall(r'name="based_on" value="(\w+)"', response.text)[index]


def build_design_data(study):
    """Return the POST data that a browser sends for the unchanged design form."""
    forms = DesignForms(study, None)
    all_forms = [
        forms.settings,
        *(form for rows in (forms.arms, forms.items) for form in (rows.management_form, *rows)),
    ]
    values = {field.html_name: field.value() for form in all_forms for field in form}
    data = {name: "" if value is None else value for name, value in values.items() if value is not False}
    return data | {"based_on": forms.base_version}


def test_a_design_conflict_preserves_the_edits_and_offers_both_resolutions(draft, client, build_url):
    data = build_design_data(draft.study) | {"instructions": "Mine"}
    protocol.apply_protocol(draft.study, {"washout_days": 28}, draft.coordinator)
    page = client.post(build_url("design"), data)
    assert (Study.objects.get().washout_days, Study.objects.get().instructions) == (28, "")
    assert "differs from the saved one in: Instructions for readers, Washout days." in page.text
    assert f'<a href="{build_url("design")}">Discard my edits' in page.text
    assert "Mine</textarea>" in page.text
    client.post(build_url("design"), data | {"based_on": [extract_version(page), extract_version(page, -1)]})
    assert (Study.objects.get().washout_days, Study.objects.get().instructions) == (14, "Mine")


def test_the_design_form_can_delete_70_of_100_items(draft, client, build_url):
    items = [{"key": f"item{index}", "label": f"Item {index}", "kind": "yes_no"} for index in range(100)]
    protocol.apply_protocol(draft.study, {"items": items}, draft.coordinator)
    data = build_design_data(draft.study) | {f"items-{index}-DELETE": "on" for index in range(70)}
    client.post(build_url("design"), urlencode(data), "application/x-www-form-urlencoded")
    assert draft.study.items.count() == 30


def test_a_stale_practice_form_preserves_both_versions(draft, client, build_url):
    data = {"arm": "motion", "feedback": "Mine", "based_on": extract_version(client.get(build_url("case", "C001")))}
    case_operations.set_practice_case(Case.objects.first(), draft.coordinator, arm="reference", feedback="Theirs")
    page = client.post(build_url("practice-case", "C001"), data)
    assert (Case.objects.first().feedback, "Mine</textarea>" in page.text) == ("Theirs", True)
    client.post(build_url("practice-case", "C001"), data | {"based_on": extract_version(page, -1)})
    assert Case.objects.first().feedback == "Mine"


@pytest.mark.parametrize("route", ["exclude-case", "include-case"])
def test_a_stale_exclusion_form_changes_nothing(draft, client, build_url, route):
    version = extract_version(client.get(build_url("case", "C001")))
    case_operations.exclude_case(Case.objects.first(), draft.coordinator, reason="Theirs")
    page = client.post(build_url(route, "C001"), {"reason": "Mine", "based_on": version}, follow=True)
    assert (Case.objects.first().excluded_reason, "someone changed case C001" in page.text) == ("Theirs", True)


def test_a_stale_schedule_page_does_not_launch(draft, client, build_url):
    version = extract_version(client.get(build_url("schedule")))
    protocol.apply_protocol(draft.study, {"washout_days": 0}, draft.coordinator)
    page = client.post(build_url("launch"), {"based_on": version}, follow=True)
    assert (Job.objects.count(), "Not launched" in page.text) == (0, True)
    client.post(build_url("launch"), {"based_on": extract_version(page)})
    assert Job.objects.count() == 1


@pytest.mark.parametrize(
    ("source", "method", "target", "body"),
    [
        (["api-protocol"], "patch", ["api-protocol"], {"washout_days": 1}),
        (["api-case", "C001"], "put", ["api-practice", "C001"], {"arm": "motion"}),
        (["api-case", "C001"], "put", ["api-exclusion", "C001"], {"reason": "Motion"}),
    ],
)
def test_the_api_rejects_a_stale_etag(client, build_url, source, method, target, body):
    headers = {"If-Match": client.get(build_url(*source))["ETag"]}
    responses = [getattr(client, method)(build_url(*target), body, "application/json", headers=headers) for _ in "12"]
    assert [response.status_code for response in responses] == [200, 409]


def test_a_stale_page_does_not_change_analysis_inclusion(study_fixture, client):
    study, coordinator = study_fixture.study, study_fixture.coordinator
    reader = study.members.get(user=study_fixture.reader)
    membership.set_analysis_inclusion(reader, in_analysis=False, actor=coordinator)
    client.force_login(coordinator)

    def open_confirmation_page():
        version = extract_version(client.get(reverse("readerstudy:people", args=[study.id])))
        url = reverse("readerstudy:count-scores", args=[study.id, reader.id])
        return client.post(url, {"counted": "true", "based_on": version})

    stale_page = open_confirmation_page()
    for in_analysis in (True, False):
        membership.set_analysis_inclusion(reader, in_analysis=in_analysis, actor=coordinator)

    assert "someone changed whose scores count" in submit_confirmation(client, stale_page).text
    assert not study.members.get(id=reader.id).in_analysis
    submit_confirmation(client, open_confirmation_page())
    assert study.members.get(id=reader.id).in_analysis
