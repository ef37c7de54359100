"""An irreversible action reports its consequences first, on pages and in the API."""

import re

import pytest
from django.urls import reverse

from readerstudy.cases import case_operations
from readerstudy.cases.importing import batches
from readerstudy.common.errors import InputError
from readerstudy.jobs import job_queue
from readerstudy.launch import launching
from readerstudy.members import membership
from readerstudy.models import AuditEvent, ImportBatch, Member, Read, Series, Study
from tests.factories import (
    add_case,
    create_study_fixture,
    finish_session,
    finish_study,
    get_session,
    score_read,
    start_launch,
)

pytestmark = pytest.mark.postgresql


def build_url(study_fixture, route, *args):
    return reverse(f"readerstudy:{route}", args=[study_fixture.study.id, *args])


def extract_acknowledgement_keys(response):
    return re.findall(r'name="acknowledged" value="(\w+)"', response.text)


def get_study_state():
    return Study.objects.get().state


def create_logged_in_fixture(client, **options):
    study_fixture = create_study_fixture(washout_days=0, **options)
    client.force_login(study_fixture.coordinator)
    return study_fixture


def finish_all_sessions(user):
    for session in user.memberships.get().sessions.all():
        finish_session(session)


def test_withdrawing_the_last_unfinished_reader_does_not_end_the_study(db, client):
    study_fixture = create_logged_in_fixture(client)
    finish_all_sessions(study_fixture.reader)
    url = build_url(study_fixture, "withdraw", study_fixture.readers[1].memberships.get().id)
    page = client.get(url)
    assert "0 of 9 reads finished" in page.text
    assert "The study stays open" in page.text
    client.post(url, {"acknowledged": extract_acknowledgement_keys(page), "keep_scores": "on"})
    assert (get_study_state(), Member.objects.get(number=2).active) == ("open", False)
    assert "No session is left to read" in client.get(build_url(study_fixture, "study")).text
    client.post(
        build_url(study_fixture, "end"),
        {"acknowledged": extract_acknowledgement_keys(client.get(build_url(study_fixture, "end")))},
    )
    assert get_study_state() == "finished"


def test_excluding_the_last_unread_case_requires_acknowledgement_and_does_not_end_the_study(db, client):
    study_fixture = create_logged_in_fixture(client, case_count=1)
    response = client.put(build_url(study_fixture, "api-exclusion", "C001"), {"reason": "Motion"}, "application/json")
    assert response.status_code == 409
    assert "can then never be included again" in response.json()["detail"]
    url = build_url(study_fixture, "exclude-case", "C001")
    page = client.post(url, {"reason": "Motion"})
    assert study_fixture.study.cases.included().count() == 1
    assert 'value="Motion"' in page.text
    client.post(url, {"reason": "Motion", "acknowledged": extract_acknowledgement_keys(page)})
    assert (study_fixture.study.cases.included().count(), get_study_state()) == (0, "open")
    with pytest.raises(InputError, match="a closed session has no answer"):
        case_operations.include_case(study_fixture.study.cases.get(), study_fixture.coordinator)


def test_a_reversible_exclusion_requires_no_acknowledgement(db, client):
    study_fixture = create_logged_in_fixture(client)
    url = build_url(study_fixture, "api-exclusion", "C001")
    assert client.put(url, {"reason": "Motion"}, "application/json").status_code == 200
    assert client.delete(url).json()["excluded_reason"] == ""


def test_withdrawing_the_only_reader_of_a_group_is_reported_and_does_not_end_the_study(db, client):
    study_fixture = create_logged_in_fixture(client, case_count=4, groups=2)
    url = build_url(study_fixture, "api-remove-member", study_fixture.readers[1].memberships.get().id)
    error_response = client.post(url, {}, "application/json")
    assert (error_response.status_code, Member.objects.get(number=2).active) == (409, True)
    (consequence,) = error_response.json()["consequences"]
    assert "2 cases of split-plot group 2" in consequence["text"]
    assert consequence in client.get(url).json()["consequences"]
    assert client.post(url, {"acknowledged": [consequence["key"]]}, "application/json").status_code == 204
    finish_all_sessions(study_fixture.reader)
    assert get_study_state() == "open"
    assert (
        "No reader is left to finish 2 cases of split-plot group 2"
        in client.get(build_url(study_fixture, "study")).text
    )
    assert (
        membership.add_member(study_fixture.study, name="New", role="reader", actor=study_fixture.coordinator).group
        == 1
    )
    finish_study(study_fixture)
    assert get_study_state() == "finished"


def test_a_replacement_requires_no_acknowledgement(db, client):
    study_fixture = create_logged_in_fixture(client, reader_count=1)
    url = build_url(study_fixture, "withdraw", study_fixture.reader.memberships.get().id)
    page = client.post(
        url, {"name": "Successor", "acknowledged": extract_acknowledgement_keys(client.get(url))}, follow=True
    )
    assert "Send this link to Successor" in page.text


def test_a_removal_page_from_before_launch_does_not_withdraw_the_reader(draft, client):
    client.force_login(draft.coordinator)
    url = build_url(draft, "remove-member", draft.reader.memberships.get().id)
    keys = extract_acknowledgement_keys(client.get(url))
    job_queue.run_job(start_launch(draft.study, draft.coordinator).id)
    assert "withdrawn permanently" in client.post(url, {"acknowledged": keys}).text
    assert draft.reader.memberships.get().active


def test_a_draft_with_added_cases_is_not_discarded_from_a_stale_page(draft, client):
    client.force_login(draft.coordinator)
    page = client.get(build_url(draft, "discard"))
    assert "3 cases and 9 volumes" in page.text
    add_case(draft.study, "C004")
    assert (
        "4 cases" in client.post(build_url(draft, "discard"), {"acknowledged": extract_acknowledgement_keys(page)}).text
    )
    assert draft.study.cases.count() == 4


def test_the_end_page_is_not_invalidated_by_new_answers(study_fixture, client):
    client.force_login(study_fixture.coordinator)
    keys = extract_acknowledgement_keys(client.get(build_url(study_fixture, "end")))
    score_read(get_session(study_fixture.reader).reads.first())
    client.post(build_url(study_fixture, "end"), {"acknowledged": keys})
    assert get_study_state() == "finished"


@pytest.mark.parametrize(
    ("launch", "route", "args", "expected_text"),
    [
        (True, "api-end", [], "R1 reader1 stops with 0 of 9 reads finished"),
        (False, "api-launch", [], "3 cases for 2 readers"),
        (False, "api-study-removal", [], "3 cases and 9 volumes"),
        (False, "api-case-removal", ["C001"], "deleted permanently"),
    ],
)
def test_the_api_previews_an_action_and_changes_nothing(db, client, launch, route, args, expected_text):
    study_fixture = create_logged_in_fixture(client, launch=launch)
    expected = (AuditEvent.objects.count(), Read.objects.count(), get_study_state())
    consequences = client.get(build_url(study_fixture, route, *args)).json()["consequences"]
    assert expected_text in " ".join(consequence["text"] for consequence in consequences)
    assert (AuditEvent.objects.count(), Read.objects.count(), get_study_state()) == expected


def get_consequence_texts(client, url):
    return [consequence["text"] for consequence in client.get(url).json()["consequences"]]


def test_the_api_previews_discarding_an_import(draft, client):
    client.force_login(draft.coordinator)
    batch = batches.create_batch(draft.study, draft.coordinator)
    ImportBatch.objects.update(last_label_number=4)
    url = reverse("importing:api-removal", args=[draft.study.id, batch.id])
    deletion_text, labels_text = get_consequence_texts(client, url)
    assert ("deleted permanently" in deletion_text, "list of labels" in labels_text) == (True, True)
    assert ImportBatch.objects.get().is_open
    client.delete(url.removesuffix("removal/"))
    assert get_consequence_texts(client, url) == []


@pytest.mark.parametrize(
    ("name", "expected_texts"),
    [
        ("correction", ["deletes 2 corrected volumes. Imported"]),
        ("simulation", ["deletes 1 simulated volume. Imported", "also deletes 1 corrected volume made"]),
    ],
)
def test_the_api_previews_discarding_a_derived_arm(draft, client, name, expected_texts):
    client.force_login(draft.coordinator)
    for label, source_key, target_key in (
        ("C001", "reference", "motion"),
        ("C001", "motion", "corrected"),
        ("C002", "motion", "corrected"),
    ):
        series = Series.objects.filter(case__label=label)
        series.filter(arm__key=target_key).update(made_from=series.get(arm__key=source_key))
    url = reverse(f"correction:api-{name}-removal", args=[draft.study.id])
    for text, expected_text in zip(get_consequence_texts(client, url), expected_texts, strict=True):
        assert expected_text in text
    assert Series.objects.count() == 9
    client.delete(url.removesuffix("removal/"))
    assert Series.objects.count() == 7


def test_excluding_cases_outside_the_pairing_window_requires_the_same_acknowledgement(db, client):
    study_fixture = create_logged_in_fixture(client, case_count=2)
    Series.objects.update(days_from_first_scan=0)
    Series.objects.filter(arm__key="reference").update(days_from_first_scan=400)
    page_url, api_url = (
        reverse(f"importing:{prefix}exclude-outside", args=[study_fixture.study.id]) for prefix in ("", "api-")
    )
    assert "Nothing was excluded" in client.post(page_url, follow=True).text
    error_response = client.post(api_url)
    assert (error_response.status_code, study_fixture.study.cases.included().count()) == (409, 2)
    keys = [consequence["key"] for consequence in error_response.json()["consequences"]]
    assert client.post(api_url, {"acknowledged": keys}, "application/json").json() == {"excluded": ["C001", "C002"]}


def test_launch_requires_acknowledgement_to_drop_an_import_or_excluded_cases(draft):
    batches.create_batch(draft.study, draft.coordinator)
    case_operations.exclude_case(draft.study.cases.first(), draft.coordinator, reason="Duplicate")
    with pytest.raises(InputError, match="acknowledge: excluded cases, unfinished import"):
        launching.enqueue_launch(draft.study, draft.coordinator)
    job_queue.run_job(start_launch(draft.study, draft.coordinator).id)
    assert get_study_state() == "open"


def test_an_import_that_starts_during_the_launch_job_stops_it(draft):
    job = start_launch(draft.study, draft.coordinator)
    batches.create_batch(draft.study, draft.coordinator)
    job_queue.run_job(job.id)
    job.refresh_from_db()
    assert (get_study_state(), "unfinished import" in job.message) == ("draft", True)


def test_only_the_cases_that_were_shown_outside_the_pairing_window_are_excluded(db, client):
    study = create_logged_in_fixture(client, launch=False).study
    Series.objects.update(days_from_first_scan=0)
    Series.objects.filter(arm__key="reference", case__label="C001").update(days_from_first_scan=400)
    for route in ("importing:flow", "readerstudy:schedule"):
        assert 'name="labels" value="C001"' in client.get(reverse(route, args=[study.id])).text
    flow_url, page_url, api_url = (
        reverse(f"importing:{route}", args=[study.id])
        for route in ("api-flow", "exclude-outside", "api-exclude-outside")
    )
    stale_etag = client.get(flow_url)["ETag"]
    Series.objects.filter(arm__key="reference", case__label="C002").update(days_from_first_scan=400)
    assert "Nothing was saved" in client.post(page_url, {"labels": "C001"}, follow=True).text
    assert client.post(api_url, HTTP_IF_MATCH=stale_etag).status_code == 409
    assert not study.cases.exclude(excluded_reason="").exists()
    assert "2 cases are excluded" in client.post(page_url, {"labels": "C001 C002"}, follow=True).text


def test_discarding_an_arm_first_shows_what_is_deleted(db, client):
    study = create_logged_in_fixture(client, case_count=1, launch=False).study
    Series.objects.filter(arm__key="corrected").update(made_from=Series.objects.get(arm__key="motion"))
    url = reverse("correction:discard-corrected", args=[study.id])
    page = client.get(url)
    assert ("permanently deletes 1 corrected volume" in page.text, Series.objects.count()) == (True, 3)
    client.post(url, {"acknowledged": ["stale"]})
    assert Series.objects.count() == 3
    client.post(url, {"acknowledged": [consequence.key for consequence in page.context["consequences"]]})
    assert Series.objects.count() == 2
