import threading

import pytest
from django.urls import reverse

from readerstudy.cases.importing import flow
from readerstudy.common.errors import InputError
from readerstudy.core import pacs_servers
from readerstudy.jobs import job_queue, tasks
from readerstudy.models import ImportBatch, Role, Series
from tests.dicom_files import make_exam_slices, save_scan
from tests.factories import create_user, join_study


def populate_pacs(pacs, *exams):
    for instances in exams:
        pacs.add(instances)
    return list(pacs.series)


def select_two_series(api, pacs):
    uids = populate_pacs(pacs, make_exam_slices(1, "007", "Mobile1", 10), make_exam_slices(2, "007", "Fixed", 11))
    api.begin_pacs()
    api.send_json("search", patient_id="007")
    selections = [
        {"uid": uid, "case": "007", "arm": arm} for uid, arm in zip(uids, ["motion", "reference"], strict=True)
    ]
    assert len(api.send_json("picks", picks=selections).json()["picks"]) == 2
    return uids


def retrieve_selection(api):
    assert api.send_json("retrieve").status_code == 202
    job_queue.run_queued_jobs()
    return api.get("import").json()


def test_selections_from_several_pages_are_retrieved_and_imported(import_pages, pacs):
    uids = populate_pacs(pacs, *(make_exam_slices(seed, "P1", "Fixed", 10 + seed) for seed in range(3)))
    pacs.max_page_size = 2
    import_pages.begin_pacs()
    assert "Results 1 to 2" in import_pages.post("pacs-step", search="", patient_id="P1").text
    last_page = import_pages.post("pacs-step", offset=2, uid=uids[:2], case=["A", "A"], arm=["motion", ""]).text
    assert "Results 3 to 3" in last_page
    assert ">Next<" not in last_page
    import_pages.post("pacs-step", retrieve="", uid=uids[2], case="a ", arm="reference")
    job_queue.run_queued_jobs()
    links = [(link["case"], link["arm"], link["source"]) for link in import_pages.confirm_import()]
    assert links == [("A", "motion", f"main/{uids[0]}"), ("A", "reference", f"main/{uids[2]}")]
    assert dict(Series.objects.values_list("arm__key", "days_from_first_scan")) == {"motion": 0, "reference": 2}


def test_a_series_without_its_last_slice_is_reported_as_incomplete(api, pacs):
    uids = select_two_series(api, pacs)
    pacs.transform_files = lambda parts, files: files[:-1] if parts[3] == uids[0] else files
    assert retrieve_selection(api)["state"] == "preview"
    (case,) = api.get("preview").json()["cases"]
    assert "only 5 of its 6 images arrived whole" in case["losses"][0]
    assert [link["arm"] for link in api.confirm_import()] == ["reference"]


def test_after_a_server_failure_only_missing_series_are_fetched(api, pacs):
    uids = select_two_series(api, pacs)
    pacs.get_error_status = lambda parts: 503 if uids[1] in parts else None
    failed_import = retrieve_selection(api)
    assert failed_import["state"] == "picking"
    assert "HTTP 503" in failed_import["outcome"]
    pacs.get_error_status, pacs.requests = lambda parts: None, []
    assert retrieve_selection(api)["state"] == "preview"
    assert not any(uids[0] in request.path for request in pacs.requests)
    assert len(api.confirm_import()) == 2


def test_pairing_looks_up_the_fixed_scans_of_every_page(api, pacs, study):
    pacs.max_page_size = 1
    uids = populate_pacs(
        pacs,
        make_exam_slices(1, "A", "Mobile1", 10),
        make_exam_slices(2, "A", "Fixed", 12),
        make_exam_slices(3, "A", "Mobile2", 10, StudyInstanceUID="1.2.3"),
        make_exam_slices(7, "A", "Workstation", 10, StudyInstanceUID="1.2.3"),
        make_exam_slices(4, "A", "Fixed", 10, SeriesDescription="Topogram 0.6"),
        make_exam_slices(5, "B", "Mobile1", 10),
        make_exam_slices(6, "B", "Fixed", 7),
    )
    api.begin_pacs()
    assert api.send_json("search", station="Mobile1").json()["scanners"] == ["Mobile, Mobile1"]
    api.send_json("pick-pairs", portable=["Mobile, Mobile1"])
    job_queue.run_queued_jobs()
    assert api.get("import").json()["outcome"] == "Picked 1 pair from 2 portable scans."
    selected_uids = {selection["arm"]: selection["series"]["uid"] for selection in api.get("picks").json()["picks"]}
    assert selected_uids == {"motion": uids[0], "reference": uids[1]}
    api.send_json("picks", picks=[{"uid": uid, "case": "renamed", "arm": arm} for arm, uid in selected_uids.items()])
    retrieve_selection(api)
    api.confirm_import()
    assert [(stage.count, stage.excluded) for stage in flow.compute_stages(study)] == [
        (2, {"No fixed scan within ±2 days": 1}),
        (1, {}),
    ]


def test_only_listed_accounts_use_a_server_or_see_its_results(api, pacs, study, home):
    select_two_series(api, pacs)
    assert "no such PACS" in api.begin_pacs(pacs.url).json()["detail"]
    api.send_json("retrieve")
    (home / "pacs.toml").write_text((home / "pacs.toml").read_text().replace('"coordinator"', ""))
    pacs.requests.clear()
    job_queue.run_queued_jobs()
    join_study(study, other_coordinator := create_user("colleague"), Role.COORDINATOR)
    api.client.force_login(other_coordinator)
    assert api.client.get(reverse("importing:api-pacs", args=[study.id])).json() == {"servers": []}
    for response in (
        api.begin_pacs(),
        api.get("picks"),
        api.send_json("search", patient_id="007"),
        api.send_json("retrieve"),
    ):
        assert "no such PACS" in response.json()["detail"]
    assert "Mobile1" not in api.client.get(reverse("importing:batch", args=[study.id, study.imports.get().id])).text
    assert pacs.requests == []


@pytest.mark.parametrize(
    ("route", "request_data", "cause"),
    [
        ("search", {}, "at least one field"),
        ("search", {"first_day": "2024-03-02", "last_day": "2024-03-01"}, "after the last"),
        ("picks", {"picks": [{"uid": "1.2", "case": "A", "arm": "motion"}]}, "last page of results"),
        ("pick-pairs", {"portable": ["Other"]}, "which of the scanners"),
        ("retrieve", {}, "Pick the series"),
    ],
)
def test_an_invalid_step_is_rejected_with_its_cause(api, pacs, route, request_data, cause):
    api.begin_pacs()
    assert cause in api.send_json(route, **request_data).json()["detail"]
    assert pacs.requests == []


@pytest.mark.parametrize(
    ("old_text", "new_text", "cause"),
    [
        ("[main]", "[main", "cannot be read"),
        ("users", "user", "unknown key user"),
        ('["coordinator"]', '"coordinators"', "a list of account names"),
        ("http://", "http://me:abc@", "no password or query"),
    ],
)
def test_an_error_in_pacs_toml_is_reported_and_uploads_still_work(import_pages, pacs, home, old_text, new_text, cause):
    (home / "pacs.toml").write_text((home / "pacs.toml").read_text().replace(old_text, new_text))
    page = import_pages.client.get(reverse("importing:start", args=[import_pages.study.id])).text
    assert cause in page
    assert "Upload and preview" in page


def pair_in_pacs(api, *portable):
    api.send_json("pick-pairs", portable=portable)
    job_queue.run_queued_jobs()
    return api.get("picks").json()


def get_reference_scanner(query_state):
    (scanner,) = (
        selection["series"]["scanner"] for selection in query_state["picks"] if selection["arm"] == "reference"
    )
    return scanner


def test_a_scanner_that_only_the_lookup_finds_can_be_selected_as_portable(api, pacs, study):
    stations = [("Alpha1", 10), ("CereTom1", 10), ("Beta1", 11), ("Fixed1", 12)]
    populate_pacs(pacs, *(make_exam_slices(seed, "A", *station) for seed, station in enumerate(stations)))
    api.begin_pacs()
    api.send_json("search", station="Alpha")
    query_state = pair_in_pacs(api, "Alpha, Alpha1")
    assert query_state["scanners"] == ["Alpha, Alpha1", "CereTom, CereTom1", "Beta, Beta1", "Fixed, Fixed1"]
    page = api.client.get(reverse("importing:batch", args=[study.id, study.imports.get().id])).text
    assert "Taken as fixed scanners: Beta, Beta1." in page
    assert 'value="CereTom, CereTom1" checked' in page
    assert get_reference_scanner(pair_in_pacs(api, *query_state["scanners"][:3])) == "Fixed, Fixed1"


@pytest.mark.parametrize("order", [("pair", "pick"), ("pick", "pair")])
def test_a_scan_that_is_both_unpaired_and_manually_selected_counts_once(api, pacs, study, order):
    scans = [("A", "Mobile1", 10), ("A", "Fixed", 20), ("B", "Mobile1", 10), ("B", "Fixed", 10)]
    uids = populate_pacs(pacs, *(make_exam_slices(seed, *scan) for seed, scan in enumerate(scans)))
    for step in order:
        api.begin_pacs()
        api.send_json("search", first_day="2024-03-01")
        if step == "pair":
            pair_in_pacs(api, "Mobile, Mobile1")
        else:
            arms = {uids[0]: "motion", uids[1]: "reference"}
            api.send_json("picks", picks=[{"uid": uid, "case": "late", "arm": arm} for uid, arm in arms.items()])
        retrieve_selection(api)
        api.confirm_import()
    assert [(stage.count, stage.excluded) for stage in flow.compute_stages(study)] == [(2, {}), (2, {})]


def test_a_rejected_search_preserves_its_terms_and_a_truncated_one_is_flagged(import_pages, pacs):
    populate_pacs(pacs, *(make_exam_slices(seed, "P1", "Fixed", 10) for seed in range(3)))
    import_pages.begin_pacs()
    pacs.get_error_status = lambda parts: 400
    page = import_pages.post("pacs-step", search="", patient_name="Zorblat", first_day="2024-03-02").text
    assert "HTTP 400" in page
    assert 'value="Zorblat"' in page
    assert 'value="2024-03-02"' in page
    pacs.get_error_status, pacs.max_results = lambda parts: None, 2
    assert "these results are incomplete" in import_pages.post("pacs-step", search="", patient_id="P1").text


@pytest.mark.django_db(transaction=True)
def test_an_upload_is_read_while_a_pacs_hangs(api, import_pages, pacs, tmp_path, monkeypatch):
    monkeypatch.setattr(job_queue, "notify_worker", lambda queue: None)
    select_two_series(api, pacs)
    retrieval = ImportBatch.objects.get()
    request_blocked, request_released = threading.Event(), threading.Event()

    def block_request(parts):
        request_blocked.set()
        request_released.wait(60)

    pacs.get_error_status = block_request
    api.send_json("retrieve")
    save_scan(tmp_path / "a/motion", 1)
    import_pages.upload_files(tmp_path)
    tasks.drain_queue("general")
    assert request_blocked.wait(60)
    assert dict(ImportBatch.objects.values_list("id", "state")) == {
        retrieval.id: "retrieving",
        import_pages.batch.id: "preview",
    }
    request_released.set()
    for thread in threading.enumerate():
        if thread.name == tasks.NETWORK_THREAD_NAME:
            thread.join(60)
    assert ImportBatch.objects.get(id=retrieval.id).state == "preview"


def test_the_connection_check_names_the_cause_and_the_remedy(pacs):
    (name,) = pacs_servers.list_server_names()
    pacs_servers.check_server_connection(name)
    pacs.authorization = "Bearer other"
    with pytest.raises(InputError, match=r"HTTP 401\)\. Check url, the credentials"):
        pacs_servers.check_server_connection(name)
