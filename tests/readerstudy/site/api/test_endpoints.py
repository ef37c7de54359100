import pytest
from django.test import Client

from readerstudy.accounts.tokens import create_api_token
from tests.factories import get_session

pytestmark = pytest.mark.postgresql


def create_api_caller(user, study):
    client = Client(headers={"Authorization": f"Bearer {create_api_token(user, 'test')}"})

    def call_api(method, path, **body):
        url = path if path.startswith("/") else f"/api/studies/{study.id}/{path}"
        return client.get(url, body) if method == "get" else getattr(client, method)(url, body, "application/json")

    return call_api


@pytest.fixture
def api(study_fixture):
    return create_api_caller(study_fixture.coordinator, study_fixture.study)


def test_errors_raised_outside_an_endpoint_have_the_same_format(api, client):
    for response, status, cause in [
        (api("get", "tables/no such.csv"), 404, "Not found"),
        (api("post", "members/", name="x" * 3_000_000), 400, "too large"),
        (client.get("/api/studies/", headers={"host": "other.invalid"}), 400, "READERSTUDY_URL"),
    ]:
        assert (response.status_code, cause in response.json()["detail"]) == (status, True)


def test_a_post_without_a_trailing_slash_redirects_with_308(api):
    assert api("post", "members", name="Late", role="reader").status_code == 308


def test_lists_are_paginated(api):
    page = api("get", "cases/", limit=2).json()
    assert ([case["label"] for case in page["results"]], page["count"]) == (["C001", "C002"], 3)
    next_page = api("get", page["next"].removeprefix("http://testserver")).json()
    assert [case["label"] for case in next_page["results"]] == ["C003"]


def test_a_reader_sees_only_their_own_sessions_and_no_design_fields(study_fixture):
    api = create_api_caller(study_fixture.reader, study_fixture.study)
    assert {session["reader"] for session in api("get", "sessions/").json()["results"]} == {"R1"}
    assert set(api("get", "").json()) == {
        "id",
        "name",
        "instructions",
        "state",
        "simulated",
        "is_rehearsal",
        "your_role",
    }
    assert api("get", f"/api/sessions/{get_session(study_fixture.reader, 2).id}/reads/").status_code == 423


def test_every_validation_error_is_a_single_detail_string(api):
    assert api("put", "cases/C001/exclusion/").json() == {"detail": "reason: This field is required."}
    assert "has been launched" in api("patch", "protocol/", washout_days=1).json()["detail"]


def test_a_case_is_excluded_and_a_reader_replaced(api):
    assert api("put", "cases/C001/exclusion/", reason="Duplicate").json()["excluded_reason"] == "Duplicate"
    replaced_member = next(member for member in api("get", "members/").json()["results"] if member["label"] == "R1")
    invitation = api("post", f"members/{replaced_member['id']}/replace/", name="Successor").json()
    assert (invitation["member"]["label"], invitation["emailed"]) == ("R3", False)
    sessions = api("get", "sessions/").json()["results"]
    assert [(session["state"], session["total"]) for session in sessions if session["number"] == 1] == [
        ("closed", 2),
        ("open", 2),
        ("open", 2),
    ]


def test_a_plan_with_an_unknown_item_is_rejected_and_not_silently_corrected(api):
    plan_number = api("get", "plan/").json()["number"]
    assert api("post", "plan/", number=plan_number, settings={"primary_item": "shd"}, reason="Typo").status_code == 400
    updated_plan = api("post", "plan/", number=plan_number, settings={"primary_item": "sdh"}, reason="Review").json()
    assert updated_plan["settings"]["primary_item"] == "sdh"
