"""Two coordinators can work on one import, so its forms detect a stale copy."""

import re

import pytest

from readerstudy.cases.importing.staging import Staging
from readerstudy.jobs import job_queue
from readerstudy.models import ImportBatch
from tests.confirmation_page import submit_confirmation
from tests.dicom_files import make_exam_slices, save_scan


def extract_version(html):
    (version,) = set(re.findall(r'name="based_on" value="(\w*)"', html))
    return version


@pytest.fixture
def preview_html(import_pages, tmp_path):
    save_scan(tmp_path / "a/motion", 1)
    save_scan(tmp_path / "b/motion", 2, "P2")
    return import_pages.upload_and_preview(tmp_path)


def test_stale_preview_forms_change_nothing(import_pages, preview_html):
    version = extract_version(preview_html)
    import_pages.post("decide", 0, action="leave out", based_on=version)
    import_pages.download_labels()
    expected = Staging(import_pages.batch.id).load_decisions()
    assert expected.actions == {"a": "leave out"}
    for route in (["decide", 0], ["pair"], ["columns"], ["confirm"]):
        html = import_pages.post(*route, action="new", based_on=version).text
        assert "someone changed this import" in html
    assert (Staging(import_pages.batch.id).load_decisions(), ImportBatch.objects.get().state) == (expected, "preview")


def test_downloading_the_labels_does_not_make_the_page_stale(import_pages, preview_html):
    import_pages.download_labels()
    import_pages.post("confirm", based_on=extract_version(preview_html))
    job_queue.run_queued_jobs()
    assert import_pages.study.cases.count() == 2


def test_the_api_rejects_a_stale_etag(api, preview_html):
    stale_etag = api.get("preview")["ETag"]
    current_etag = api.send_json("decide", 0, method="put", action="leave out")["ETag"]
    api.send_json("labels")
    responses = [api.client.post(api.build_url("confirm"), HTTP_IF_MATCH=etag) for etag in (stale_etag, current_etag)]
    assert [response.status_code for response in responses] == [409, 202]


def test_a_stale_pacs_page_preserves_the_stored_selection(import_pages, api, pacs):
    pacs.add(make_exam_slices(1, "P1", "Fixed", 10))
    (uid,) = pacs.series
    import_pages.begin_pacs()
    version = extract_version(import_pages.post("pacs-step", search="", patient_id="P1").text)
    import_pages.post("pacs-step", uid=uid, case="Theirs", arm="motion", based_on=version)
    html = import_pages.post("pacs-step", uid=uid, case="Mine", arm="reference", based_on=version).text
    assert "someone changed the picks" in html
    assert 'value="Mine"' in html
    assert api.get("picks").json()["picks"][0]["case"] == "Theirs"
    import_pages.post("pacs-step", uid=uid, case="Mine", arm="reference", based_on=extract_version(html))
    assert api.get("picks").json()["picks"][0]["case"] == "Mine"


def test_the_picks_api_rejects_a_stale_etag(api, pacs):
    pacs.add(make_exam_slices(1, "P1", "Fixed", 10))
    (uid,) = pacs.series
    api.begin_pacs()
    stale_etag = api.send_json("search", patient_id="P1")["ETag"]
    current_etag = api.send_json("picks", picks=[{"uid": uid, "case": "Theirs", "arm": "motion"}])["ETag"]
    body = {"picks": [{"uid": uid, "case": "Mine", "arm": "reference"}]}
    for route, route_body in {"picks": body, "pick-pairs": {"portable": ["Fixed, Fixed"]}, "retrieve": {}}.items():
        response = api.client.post(api.build_url(route), route_body, "application/json", HTTP_IF_MATCH=stale_etag)
        assert response.status_code == 409
    assert api.get("picks").json()["picks"][0]["case"] == "Theirs"
    response = api.client.post(api.build_url("picks"), body, "application/json", HTTP_IF_MATCH=current_etag)
    assert response.json()["picks"][0]["case"] == "Mine"


def test_the_discard_page_lists_what_is_deleted_and_detects_a_change(import_pages, preview_html):
    assert f'href="{import_pages.build_url("discard")}"' in preview_html
    html = import_pages.client.get(import_pages.build_url("discard")).text
    assert "files, picks and decisions are deleted permanently" in html
    import_pages.download_labels()
    html = import_pages.post("discard", acknowledged=re.findall(r'name="acknowledged" value="(\w+)"', html)).text
    assert ("list of labels becomes invalid" in html, ImportBatch.objects.get().state) == (True, "preview")
    import_pages.post("discard", acknowledged=re.findall(r'name="acknowledged" value="(\w+)"', html))
    assert ImportBatch.objects.get().state == "discarded"


def test_skipping_undecided_cases_requires_a_confirmation_that_is_not_stale(import_pages, tmp_path):
    save_scan(tmp_path / "a/motion", 1)
    for name in "bc":
        save_scan(tmp_path / name / "motion", 2, "P2")
    version = extract_version(import_pages.upload_and_preview(tmp_path))
    import_pages.download_labels()
    page = import_pages.post("confirm", based_on=version)
    assert ("in 2 cases, is left out" in page.text, ImportBatch.objects.get().state) == (True, "preview")

    import_pages.post("decide", 0, action="new")
    assert "someone changed this import" in submit_confirmation(import_pages.client, page).text

    page = import_pages.post("confirm", based_on=extract_version(import_pages.get_batch_html()))
    submit_confirmation(import_pages.client, page)
    job_queue.run_queued_jobs()
    assert import_pages.study.cases.count() == 1
