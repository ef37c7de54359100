import logging
import socket
import threading
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from imaging.files import read_volume
from imaging.pacs import client, dimse_transport
from imaging.pacs.client import ResponseError, ServerError
from imaging.pacs.dimse import FIND_MODEL, DimseClient
from imaging.pacs.dimse_association import DimseConfig
from imaging.pacs.dimse_retrieval import MOVE_MODEL
from tests.dicom_files import make_exam_slices, make_head_voxels
from tests.mock_dimse import run_mock_dimse
from tests.services import find_free_port


@pytest.fixture
def pacs(monkeypatch):
    monkeypatch.setattr(client, "RETRY_DELAYS_SECONDS", (0,))
    with run_mock_dimse() as server:
        server.instances = make_exam_slices(1, "Zorblat", "Mobile1", 10)
        server.config = DimseConfig("127.0.0.1", server.port, "PACS")
        yield server


def enable_move(pacs):
    pacs.move_ports["READERSTUDY"] = find_free_port()
    pacs.config = replace(pacs.config, move_port=pacs.move_ports["READERSTUDY"])


def add_studies(pacs, count):
    for index in range(count):
        pacs.instances += make_exam_slices(index, f"P{index}", f"Fixed{index % 2}", 11 + index)[:1]


def retrieve_voxels(pacs, directory, on_file=lambda received_count, expected_count: None):
    with DimseClient(pacs.config) as dimse:
        dimse.retrieve_series(dimse.search_series({"Modality": "CT"})[0], directory, on_file)
    return read_volume(directory).voxels


@pytest.mark.parametrize("uses_move", [False, True])
def test_compressed_images_arrive_unchanged_and_nothing_is_logged(pacs, tmp_path, caplog, uses_move):
    caplog.set_level(logging.DEBUG)
    for instance in pacs.instances[:3]:
        instance.compress(uid.RLELossless, generate_instance_uid=False)
    if uses_move:
        enable_move(pacs)
    assert np.array_equal(retrieve_voxels(pacs, tmp_path), make_head_voxels(seed=1))
    assert sum(uid.RLELossless.encode() in path.read_bytes() for path in tmp_path.iterdir()) == 3
    assert caplog.text == ""


@pytest.mark.parametrize("unsupported_levels", [(), ("IMAGE",)])
def test_a_transfer_that_is_aborted_is_repeated_and_never_taken_as_complete(pacs, tmp_path, unsupported_levels):
    abort_flags = [True, True, True, False]

    def abort_before_the_last(event, instances):
        yield from instances[:-1]
        if abort_flags.pop(0):
            event.assoc.abort()
        yield instances[-1]

    pacs.transform_instances, pacs.unsupported_levels = abort_before_the_last, unsupported_levels
    with pytest.raises(ResponseError, match="did not confirm" if unsupported_levels else "Only 5 of its 6 images"):
        retrieve_voxels(pacs, tmp_path)
    assert np.array_equal(retrieve_voxels(pacs, tmp_path), make_head_voxels(seed=1))


def test_an_image_that_the_pacs_omits_without_an_error_is_noticed(pacs, tmp_path):
    pacs.transform_instances = lambda event, instances: [*instances[:-1], instances[0]]
    with pytest.raises(ResponseError, match="Only 5 of its 6 images"):
        retrieve_voxels(pacs, tmp_path)


def test_a_stalled_transfer_ends_at_the_timeout_or_when_it_is_cancelled(pacs, tmp_path, monkeypatch):
    release_event = threading.Event()

    def stall(event, instances):
        monkeypatch.setattr(dimse_transport.ConnectionMonitor, "idle_seconds", 61)
        release_event.wait(30)
        return []

    def cancel(received_count, expected_count):
        raise KeyboardInterrupt

    pacs.transform_instances = stall
    with pytest.raises(ServerError, match="does not answer within 60 seconds"):
        retrieve_voxels(pacs, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        retrieve_voxels(pacs, tmp_path, cancel)
    release_event.set()


def test_results_are_paged_newest_first_and_ignored_keys_are_matched_on_the_client(pacs):
    add_studies(pacs, 6)
    pacs.ignored_keys = ["StationName"]
    with DimseClient(pacs.config) as dimse:
        first_page = dimse.search_series({"StationName": "*fixed1*"}, limit=1)
        assert len(pacs.queries) == 4
        last_page = dimse.search_series({"StationName": "*fixed1*"}, offset=1, limit=5)
        assert [series.patient.id for series in first_page + last_page] == ["P5", "P3", "P1"]
        assert not dimse.has_more_results
    with DimseClient(pacs.config, search_timeout=0) as dimse, pytest.raises(ResponseError, match="more than 0 seconds"):
        dimse.search_series({})


@pytest.mark.parametrize("truncation_status", [0x0000, 0xA700, 0xFE00])
def test_a_limit_on_matches_is_detected_with_or_without_a_status(pacs, truncation_status):
    add_studies(pacs, 3)
    pacs.max_study_count, pacs.truncation_status = 3, truncation_status
    with DimseClient(pacs.config) as dimse:
        assert len(dimse.search_series({}, limit=50)) == 3
        assert dimse.has_more_results
        with pytest.raises(ResponseError, match="more matches"):
            dimse.search_all_series({}, max_count=9)
        pacs.max_study_count = 4
        assert len(dimse.search_all_series({}, max_count=9)) == 4


def test_names_are_sent_and_received_in_their_character_set(pacs):
    character_sets = {"Müller^Änne": "ISO_IR 100", "山田^太郎": "ISO_IR 192"}
    with DimseClient(pacs.config) as dimse:
        for name, character_set in character_sets.items():
            elements = {"PatientName": name, "SeriesDescription": name[:2], "SpecificCharacterSet": character_set}
            pacs.instances, pacs.queries = make_exam_slices(1, "A", "Fixed", 10, **elements), []
            (series,) = dimse.search_series({"PatientName": f"{name[:2]}*"})
            assert (series.patient.name, series.description) == (name, name[:2])
            assert pacs.queries[0].SpecificCharacterSet == character_set


def test_the_connection_check_names_each_wrong_setting(pacs):
    def check_connection(**changes):
        with DimseClient(replace(pacs.config, **changes)) as dimse:
            dimse.check_connection()

    check_connection()
    with socket.socket() as bound_socket, run_mock_dimse([FIND_MODEL, MOVE_MODEL]) as move_only_pacs:
        bound_socket.bind(("127.0.0.1", 0))
        for changes, expected in [
            ({"ae_title": "OTHER"}, "does not have the AE title OTHER"),
            ({"local_ae_title": "OTHER"}, "does not know our AE title, OTHER"),
            ({"port": bound_socket.getsockname()[1]}, "cannot be reached"),
            ({"port": move_only_pacs.port}, "does not offer C-GET. To use C-MOVE, set move_port"),
            ({"move_port": find_free_port()}, "does not know the move destination READERSTUDY"),
            ({"move_port": pacs.port}, "Address already in use"),
        ]:
            with pytest.raises(ServerError, match=expected):
                check_connection(**changes)


def test_a_move_to_another_port_than_ours_names_the_registration(pacs, tmp_path):
    enable_move(pacs)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        pacs.move_ports["READERSTUDY"] = bound_socket.getsockname()[1]
        with pytest.raises(ServerError, match=f"the worker's address and port {pacs.config.move_port}"):
            retrieve_voxels(pacs, tmp_path)
