import base64
import logging
import threading
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from pydicom import uid

from imaging.files import read_volume
from imaging.pacs import client, dicomweb, http_deadline
from imaging.pacs.client import ResponseError, ServerError
from imaging.pacs.dicomweb import DicomWebClient
from imaging.pacs.dicomweb_session import DicomWebConfig
from tests.dicom_files import make_exam_slices, make_head_voxels
from tests.mock_pacs import run_mock_pacs


@pytest.fixture
def pacs_server(monkeypatch):
    monkeypatch.setattr(client, "RETRY_DELAYS_SECONDS", (0.001, 0.002))
    with run_mock_pacs() as server:
        server.add(make_exam_slices(1, "Zorblat", "Mobile1", 10))
        yield server


def retrieve_voxels(pacs_server, directory):
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        pacs.retrieve_series(pacs.search_series({})[0], directory, lambda received_count, expected_count: None)
    return read_volume(directory).voxels


def is_series_request(path_segments):
    return len(path_segments) == 4


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda files: files,
        lambda files: files[:-1],
        lambda files: [*files[:-1], files[-1][:-10]],
        lambda files: [*files[:-1], files[-1][:700]],
        lambda files: [*files[:-1], files[0]],
        lambda files: [*files[:2], b"not DICOM"],
    ],
    ids=["whole", "last missing", "cut in the pixels", "cut in the header", "one twice", "rubbish"],
)
def test_instances_missing_from_a_response_are_fetched_individually(pacs_server, tmp_path, corrupt):
    pacs_server.transform_files = lambda path_segments, files: (
        corrupt(files) if is_series_request(path_segments) else files
    )
    assert np.array_equal(retrieve_voxels(pacs_server, tmp_path), make_head_voxels(seed=1))


@pytest.mark.parametrize("compressed", [False, True])
def test_a_series_that_remains_incomplete_is_rejected(pacs_server, tmp_path, compressed):
    (instances,) = pacs_server.series.values()
    for instance in instances if compressed else ():
        instance.compress(uid.RLELossless, generate_instance_uid=False)
    pacs_server.transform_files = lambda path_segments, files: [*files[:-1], files[-1][:-30]]
    with pytest.raises(ResponseError, match="Only 5 of its 6 images"):
        retrieve_voxels(pacs_server, tmp_path)


def test_the_series_instance_count_is_enforced_when_the_instance_list_is_also_truncated(pacs_server, tmp_path):
    pacs_server.max_page_size, pacs_server.ignores_offset = 4, True
    pacs_server.transform_files = lambda path_segments, files: files[:4]
    with pytest.raises(ResponseError, match="Only 4 of its 6 images"):
        retrieve_voxels(pacs_server, tmp_path)


def test_paging_continues_past_the_server_page_limit_and_stops_at_the_client_limit(pacs_server):
    for seed in range(6):
        pacs_server.add(make_exam_slices(seed, f"P{seed}", "Fixed", 10))
    pacs_server.max_page_size = 2
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        assert len(pacs.search_all_series({}, max_count=7)) == 7
        with pytest.raises(ResponseError, match="more than 3 matches"):
            pacs.search_all_series({}, max_count=3)


def test_a_server_that_cannot_page_returns_all_its_results_or_an_error(pacs_server, monkeypatch):
    for seed in range(4):
        pacs_server.add(make_exam_slices(seed, f"P{seed}", "Fixed", 10))
    monkeypatch.setattr(dicomweb, "PAGE_SIZE", 2)
    pacs_server.ignores_offset = pacs_server.ignores_limit = True
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        assert len(pacs.search_all_series({}, max_count=9)) == 5
        pacs_server.max_page_size = 3
        with pytest.raises(ResponseError, match="more matches than the 3"):
            pacs.search_all_series({}, max_count=9)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
def test_images_are_retrieved_in_their_stored_transfer_syntax(pacs_server, tmp_path, syntax):
    (instances,) = pacs_server.series.values()
    for instance in instances:
        if syntax.is_compressed:
            instance.compress(syntax, generate_instance_uid=False)
        instance.file_meta.TransferSyntaxUID = syntax
    assert np.array_equal(retrieve_voxels(pacs_server, tmp_path), make_head_voxels(seed=1))


def test_transient_errors_are_retried(pacs_server, tmp_path):
    statuses = iter([503, 429, None, 502, None, None, 500])
    pacs_server.get_error_status = lambda path_segments: next(statuses, None)
    assert np.array_equal(retrieve_voxels(pacs_server, tmp_path), make_head_voxels(seed=1))


@pytest.mark.parametrize(("status", "attempt_count"), [(401, 1), (400, 1), (503, 3)])
def test_an_error_includes_its_status_and_no_query_value(pacs_server, caplog, status, attempt_count):
    caplog.set_level(logging.DEBUG)
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        pacs.search_series({"PatientID": "Zorblat"})
        pacs_server.get_error_status = lambda path_segments: status
        with pytest.raises((ServerError, ResponseError), match=f"HTTP {status}") as exception_info:
            pacs.search_series({"PatientID": "Zorblat"})
    assert len(pacs_server.requests) == 1 + attempt_count
    assert exception_info.value.__suppress_context__
    assert "Zorblat" not in str(exception_info.value) + caplog.text


def test_tokens_and_passwords_are_sent_and_a_token_file_is_reloaded(pacs_server, tmp_path):
    credentials_by_header = {
        "Bearer abc": {"token": "abc"},
        f"Basic {base64.b64encode('me:pä'.encode()).decode()}": {"username": "me", "password": "pä"},
    }
    for pacs_server.authorization, credentials in credentials_by_header.items():
        with DicomWebClient(DicomWebConfig(pacs_server.url, **credentials)) as pacs:
            assert pacs.search_series({})
    with DicomWebClient(DicomWebConfig(pacs_server.url, token_file=str(tmp_path / "token"))) as pacs:
        for token in ("old", "new"):
            (tmp_path / "token").write_text(f"{token}\n")
            pacs_server.authorization = f"Bearer {token}"
            assert pacs.search_series({})
    assert pacs_server.requests[-1].headers["Host"] == pacs_server.origin.removeprefix("http://")


def test_a_redirect_is_followed_only_within_the_server(pacs_server, monkeypatch):
    with ExitStack() as stack:
        other_server, pacs = (
            stack.enter_context(run_mock_pacs()),
            stack.enter_context(DicomWebClient(DicomWebConfig(pacs_server.origin, token="abc"))),
        )
        monkeypatch.setenv("http_proxy", other_server.origin)
        pacs_server.redirect, pacs_server.authorization = "/web", "Bearer abc"
        assert pacs.search_series({})
        pacs_server.redirect = other_server.url
        with pytest.raises(ServerError, match="redirects to another address"):
            pacs.search_series({})
        assert other_server.requests == []


@pytest.mark.parametrize("warns", [True, False])
@pytest.mark.parametrize("filters", [{}, {"StudyDate": "20240301-20240331"}])
def test_a_cap_on_the_total_of_results_is_an_error(pacs_server, warns, filters):
    for seed in range(4):
        pacs_server.add(make_exam_slices(seed, f"P{seed}", "Fixed", 11 + seed))
    pacs_server.max_results, pacs_server.warns = 3, warns
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        with pytest.raises(ResponseError, match="more matches than the 3"):
            pacs.search_all_series(filters, max_count=9)
        pacs_server.max_results = 5
        assert len(pacs.search_all_series(filters, max_count=9)) == 5


def test_retry_after_is_waited_for_up_to_a_limit(pacs_server, tmp_path, monkeypatch):
    delays = []
    monkeypatch.setattr(dicomweb.time, "sleep", delays.append)
    statuses = iter([429, None, None, None, 503])
    pacs_server.get_error_status, pacs_server.error_headers = (
        lambda path_segments: next(statuses, None),
        {"Retry-After": "7"},
    )
    assert np.array_equal(retrieve_voxels(pacs_server, tmp_path), make_head_voxels(seed=1))
    assert [delay for delay in delays if delay] == [7, 7]
    pacs_server.get_error_status, pacs_server.error_headers, pacs_server.requests = (
        lambda path_segments: 429,
        {"Retry-After": "3600"},
        [],
    )
    with pytest.raises(ServerError, match="in 3600 seconds"):
        retrieve_voxels(pacs_server, tmp_path)
    assert len(pacs_server.requests) == 1


@pytest.mark.parametrize("level", ["series", "instances", "files"])
@pytest.mark.parametrize("suffix", [b"; a=", b"\r\n\r\n"], ids=["in the headers", "in the body"])
@pytest.mark.parametrize("limit_name", ["BASE_SECONDS", "MAX_SECONDS"])
def test_an_endless_response_is_stopped_at_its_deadline(pacs_server, tmp_path, monkeypatch, level, suffix, limit_name):
    def get_prefix(path_segments):
        if level != ("files" if is_series_request(path_segments) else path_segments[-1]):
            return None
        monkeypatch.setattr(http_deadline, limit_name, 0.05)
        return b'HTTP/1.0 200 OK\r\nContent-Type: multipart/related; type="application/dicom"; boundary=edge' + suffix

    pacs_server.get_infinite_prefix = get_prefix
    with pytest.raises(ServerError, match=r"too slow, and was stopped after \d+ bytes"):
        retrieve_voxels(pacs_server, tmp_path)


def test_received_bytes_extend_the_deadline(pacs_server, tmp_path, monkeypatch):
    expected = retrieve_voxels(pacs_server, tmp_path)
    monkeypatch.setattr(http_deadline, "time", SimpleNamespace(monotonic=count(step=100).__next__))
    monkeypatch.setattr(http_deadline, "MIN_BYTES_PER_SECOND", 0.01)
    monkeypatch.setattr(http_deadline, "MAX_SECONDS", 10**6)
    assert np.array_equal(retrieve_voxels(pacs_server, tmp_path), expected)


def test_a_timeout_is_not_retried(pacs_server, tmp_path, monkeypatch):
    monkeypatch.setattr(dicomweb, "TIMEOUT_SECONDS", (5, 0.05))
    release_event = threading.Event()
    pacs_server.get_error_status = lambda path_segments: release_event.wait(30) and 503
    with pytest.raises(ServerError, match=r"does not answer within 0\.05 seconds"):
        retrieve_voxels(pacs_server, tmp_path)
    release_event.set()
    assert len(pacs_server.requests) <= 1


@pytest.mark.parametrize("hours", [(8, 10, 14), (14, 10, 8), (8, 14, 10), (10, 10, 14), (8, 14, 14)])
def test_a_cap_with_no_warning_is_detected_within_one_day(pacs_server, hours):
    for seed, hour in enumerate(hours):
        pacs_server.add(make_exam_slices(seed, f"P{seed}", "Fixed", 20, f"{hour:02}0000"))
    filters = {"StudyDate": "20240320-20240320"}
    pacs_server.max_results, pacs_server.warns = 2, False
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        with pytest.raises(ResponseError, match="more matches than the 2"):
            pacs.search_all_series(filters, max_count=9)
        pacs_server.max_results = 3
        assert len(pacs.search_all_series(filters, max_count=9)) == 3


def test_a_server_that_rejects_study_time_still_returns_its_results(pacs_server):
    for seed in range(2):
        pacs_server.add(make_exam_slices(seed, f"P{seed}", "Fixed", 20))
    pacs_server.get_error_status = lambda path_segments: 400 if "StudyTime=" in pacs_server.requests[-1].path else None
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        assert len(pacs.search_all_series({"StudyDate": "20240320-20240320"}, max_count=9)) == 2


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"PatientName": "*Doe*"}, ["P1", "P3"]),
        ({"StationName": "*fixed0*", "StudyDate": "20240312-"}, ["P2", "P4"]),
        ({"PatientID": "P*3"}, ["P3"]),
        ({"PatientID": "Q*"}, []),
    ],
)
def test_wildcards_are_matched_on_the_client_if_the_server_has_none(pacs_server, filters, expected):
    for seed in range(5):
        name = "Doe^Jane" if seed % 2 else "Roe^Jane"
        pacs_server.add(make_exam_slices(seed, f"P{seed}", f"Fixed{seed % 2}", 10 + seed, PatientName=name)[:1])
    pacs_server.supports_wildcards, pacs_server.max_page_size = False, 2
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        assert [series.patient.id for series in pacs.search_series(filters, offset=1, limit=1)] == expected[1:]
        assert not pacs.has_more_results
        assert [series.patient.id for series in pacs.search_all_series(filters, max_count=2)] == expected
    pacs_server.max_results = 1
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs, pytest.raises(ResponseError, match="more matches"):
        pacs.search_all_series(filters, max_count=2)


def test_an_empty_result_from_a_server_with_wildcards_does_not_widen_the_search(pacs_server):
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        assert pacs.search_series({"StationName": "*Other*"}) == []
    assert len(pacs_server.requests) == 2
    assert "limit=1&" in f"{pacs_server.requests[1].path}&"


def test_the_default_transfer_syntax_is_requested_if_the_server_rejects_any(pacs_server, tmp_path):
    pacs_server.rejects_any_syntax = True
    assert np.array_equal(retrieve_voxels(pacs_server, tmp_path), make_head_voxels(seed=1))
    assert uid.ExplicitVRLittleEndian in pacs_server.requests[-1].headers["Accept"]


@pytest.mark.parametrize("supports_wildcards", [True, False])
def test_a_radiography_search_finds_every_radiographic_modality(pacs_server, supports_wildcards):
    for seed, code in enumerate(["MG", "DX", "CR", "US", "CR", "CR"]):
        pacs_server.add(make_exam_slices(seed, f"P{seed}", "Fixed", 10 + seed, Modality=code)[:1])
    pacs_server.supports_wildcards, pacs_server.max_page_size = supports_wildcards, 2
    filters, expected = {"Modality": "DX", "StationName": "*Fixed*"}, ["P1", "P2", "P4", "P5", "P0"]
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        pages = [pacs.search_series(filters, offset=offset, limit=3) for offset in (0, 3)]
        assert [series.patient.id for page in pages for series in page] == expected
        assert not pacs.has_more_results
        assert [series.patient.id for series in pacs.search_all_series(filters, max_count=5)] == expected
        with pytest.raises(ResponseError, match="more than 4 matches"):
            pacs.search_all_series(filters, max_count=4)
    pacs_server.max_results = 2
    with DicomWebClient(DicomWebConfig(pacs_server.url)) as pacs:
        assert len(pacs.search_series({"Modality": "DX"}, limit=9)) == 4
        assert pacs.has_more_results
