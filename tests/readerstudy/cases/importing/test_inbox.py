import os
import socket
import time
from types import SimpleNamespace

import numpy as np
import pytest
from django.urls import reverse
from pydicom import uid

from imaging.pacs import dimse_transport
from readerstudy.cases.importing import storing
from readerstudy.common.errors import InputError
from readerstudy.core import audit, pacs_servers, storage
from readerstudy.core.inbox import client as inbox_client
from readerstudy.core.inbox import spool
from readerstudy.erasure.patients import describe_patient_erasure, erase_patient
from readerstudy.jobs import job_queue
from readerstudy.models import Role, Series
from readerstudy.site.inbox_listener import InboxListener
from tests.confirmation_page import submit_confirmation
from tests.dicom_files import make_exam_slices, make_head_voxels
from tests.factories import create_user, join_study
from tests.mock_dimse import open_sender
from tests.services import find_free_port, is_listening, wait_until

CONFIGURATION = """[main]
listen = "127.0.0.1"
port = {port}
users = ["coordinator"]
senders = [{{ ae_title = "CT1", address = "127.0.0.1" }}, {{ ae_title = "CT2", address = "127.0.0.2/31" }}]
"""


@pytest.fixture
def inbox(home, monkeypatch):
    """A listening inbox named `main`. `configure(text)` appends `text` to its entry, and `send` returns statuses."""
    monkeypatch.setattr(spool, "QUIET_PERIOD_SECONDS", 0)
    listener, port = InboxListener(), find_free_port()

    def configure(text=""):
        (home / "pacs.toml").write_text(CONFIGURATION.format(port=port) + text)
        listener.apply_configuration()

    def send(instances, *, is_aborted=False):
        association = open_sender(port, instances)
        statuses = [association.send_c_store(instance).get("Status") for instance in instances]
        (association.abort if is_aborted else association.release)()
        wait_until(lambda: not list(home.glob("inbox/*/*/*.receiving")), "the end of the transfer")
        return statuses

    configure()
    yield SimpleNamespace(port=port, configure=configure, send=send, listener=listener)
    (home / "pacs.toml").unlink()
    listener.apply_configuration()
    assert not is_listening(port)


def list_results(api):
    return [(series["instances"], series["notice"]) for series in api.send_json("search").json()["results"]]


def retrieve_series(api, instances):
    api.begin_pacs()
    api.send_json("picks", picks=[{"uid": instances[0].SeriesInstanceUID, "case": "A", "arm": "motion"}])
    api.send_json("retrieve")
    job_queue.run_queued_jobs()
    return api.get("import").json()


def test_received_scans_are_paired_and_imported_and_then_deleted(api, inbox):
    elements = {"PatientName": "山田^太郎", "SpecificCharacterSet": "ISO_IR 192"}
    portable, fixed = (make_exam_slices(*scan, **elements) for scan in [(1, "A", "Mobile1", 10), (2, "A", "Fixed", 11)])
    for instance in fixed:
        instance.compress(uid.RLELossless, generate_instance_uid=False)
    report = make_exam_slices(3, "A", "Fixed", 11, Modality="SR", SOPClassUID=uid.XRayRadiationDoseSRStorage)[0]
    unpaired = make_exam_slices(4, "B", "Fixed", 11)[0]
    assert set(inbox.send([*portable, *fixed, *portable[:2], report, unpaired])) == {0}
    api.begin_pacs()
    assert sorted(series["instances"] for series in api.get("picks").json()["results"]) == [1, 6, 6]
    (result,) = api.send_json("search", patient_name="山田", last_day="2024-03-10").json()["results"]
    assert result["patient_name"] == "山田^太郎"
    api.send_json("pick-pairs", portable=["Mobile, Mobile1"])
    job_queue.run_queued_jobs()
    api.send_json("retrieve")
    job_queue.run_queued_jobs()
    api.confirm_import()
    for arm, seed in (("motion", 1), ("reference", 2)):
        voxels = storage.load_volume(Series.objects.get(arm__key=arm).image).voxels
        assert np.array_equal(voxels, make_head_voxels(seed=seed))
    assert [series.load_record().series.patient.id for series in spool.iterate_series()] == ["B"]


def test_only_listed_senders_are_accepted_and_only_listed_users_see_the_series(api, inbox, study):
    instances = make_exam_slices(1, "Zorblat", "Fixed", 10)[:1]
    for options in ({"ae_title": "CT2"}, {"called_ae_title": "OTHER"}, {"bind_address": ("127.0.0.4", 0)}):
        assert not open_sender(inbox.port, instances, **options).is_established
    association = open_sender(inbox.port, instances, "CT2", bind_address=("127.0.0.3", 0))
    assert association.send_c_store(instances[0]).Status == 0
    association.release()
    api.begin_pacs()
    join_study(study, colleague := create_user("colleague"), Role.COORDINATOR)
    api.client.force_login(colleague)
    for response in (api.begin_pacs(), api.get("picks"), api.send_json("inbox-delete", uids=["1.2"])):
        assert "no such PACS" in response.json()["detail"]


def test_a_series_is_not_imported_while_it_arrives_or_after_an_abort(api, inbox, monkeypatch):
    monkeypatch.setattr(inbox_client, "MAX_WAIT_SECONDS", 0)
    instances = make_exam_slices(1, "A", "Fixed", 10)
    association = open_sender(inbox.port, instances)
    for instance in instances[:4]:
        association.send_c_store(instance)
    assert "still arriving" in retrieve_series(api, instances)["outcome"]
    association.abort()
    wait_until(lambda: list_results(api) == [(4, "Its transfer was cut off. Send it again.")], "the abort")
    retrieve_series(api, instances)
    assert "its transfer was cut off" in api.get("preview").json()["cases"][0]["losses"][0]
    inbox.send(instances)
    api.begin_pacs()
    assert list_results(api) == [(6, "")]


def test_a_transfer_that_a_killed_listener_left_open_is_marked_as_cut_off(inbox):
    inbox.send(make_exam_slices(1, "A", "Fixed", 10)[:1])
    (series,) = spool.iterate_series()
    (series.directory / "1.receiving").touch()
    inbox.configure("retention_days = 1")
    assert series.get_state() is spool.TransferState.INTERRUPTED


@pytest.mark.parametrize("is_refused", [False, True])
def test_images_that_arrive_while_the_volumes_are_saved_stop_the_import(api, inbox, monkeypatch, is_refused):
    instances = make_exam_slices(1, "A", "Fixed", 10)
    inbox.send(instances[:4])
    retrieve_series(api, instances)
    if is_refused:
        inbox.configure("max_gigabytes = 1e-9")
    monkeypatch.setattr(storing.FinishedImages, "check_scans", lambda *_: inbox.send(instances[4:]))
    api.confirm_import()
    assert "arrived after the preview" in api.get("import").json()["outcome"]
    assert not Series.objects.exists()
    assert len(list(spool.iterate_series())) == 1


def test_limits_refuse_images_and_mark_their_series_until_they_arrive(api, inbox, monkeypatch):
    instances = make_exam_slices(1, "A", "Fixed", 10)
    inbox.send(instances[:1])
    (path,) = next(spool.iterate_series()).list_files(".dcm")
    inbox.configure(f"max_gigabytes = {2.5e-9 * path.stat().st_size:.12f}")
    assert inbox.send(instances[1:4]) == [0, 0xA700, 0xA700]
    inbox.configure()
    inbox.send(instances[3:])
    api.begin_pacs()
    assert list_results(api) == [(5, spool.TransferState.REFUSED.value)]
    inbox.send(instances[2:3])
    assert list_results(api) == [(6, "")]
    instances[0].PatientID = "B"
    assert inbox.send(instances[:1]) == [0xC000]
    monkeypatch.setattr(dimse_transport, "MAX_MESSAGE_BYTES", 5000)
    instances[1].PixelData = bytes(10_000)
    assert inbox.send(instances[1:2], is_aborted=True) == [None]
    assert list_results(api) == [(6, "")]


def test_a_coordinator_deletes_series_after_a_confirmation(import_pages, api, inbox, study):
    first, second = (make_exam_slices(seed, "A", "Fixed", 10) for seed in (1, 2))
    inbox.send(first[:1])
    association = open_sender(inbox.port, second)
    association.send_c_store(second[0])
    import_pages.begin_pacs()
    assert "It is still arriving" in import_pages.get_batch_html()
    assert "Tick the series" in import_pages.post("inbox-delete").text
    page = import_pages.post("inbox-delete", delete=first[0].SeriesInstanceUID)
    assert len(list(spool.iterate_series())) == 2
    submit_confirmation(import_pages.client, page)
    assert api.send_json("inbox-delete", uids=[second[0].SeriesInstanceUID]).json()["results"] == []
    assert association.send_c_store(second[1]).Status == 0xA700
    association.release()
    assert not list(spool.get_spool_root().glob("*/*"))
    assert study.events.filter(action=audit.Action.INBOX_SERIES_DELETED).count() == 2


def test_series_are_deleted_when_they_expire_or_their_patient_is_erased(api, inbox, study, empty_draft):
    def list_patient_ids():
        return sorted(series.load_record().series.patient.id for series in spool.iterate_series())

    imported, prior, expiring, recent = (make_exam_slices(seed, name, "Fixed", 10) for seed, name in enumerate("AABC"))
    inbox.send([*imported, prior[0], expiring[0], recent[0]])
    retrieve_series(api, imported)
    api.confirm_import()
    assert list_patient_ids() == ["A", "B", "C"]
    case, user = study.cases.get(), empty_draft.coordinator
    erase_patient(case, user, acknowledged=[consequence.key for consequence in describe_patient_erasure(case, user)])
    assert list_patient_ids() == ["B", "C"]
    inbox.send(prior[:1])
    for instances, age_days in ((expiring, 7.1), (recent, 6.9)):
        timestamp = time.time() - age_days * 86_400
        os.utime(spool.SpooledSeries.from_uid("main", instances[0].SeriesInstanceUID).directory, (timestamp, timestamp))
    job_queue.run_maintenance()
    assert list_patient_ids() == ["C"]


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ('address = "127.0.0.1"', 'address = "ct1"', "needs senders"),
        ("senders", "#", "needs senders"),
        ("users", 'ca_file = "ca.pem"\nusers', "needs certificate_file for TLS"),
        ("users", 'ae_title = "LONGER_THAN_SIXTEEN"\nusers', "needs ae_title, 1 to 16"),
        ("users", 'host = "pacs"\nusers', "exactly one of url"),
    ],
)
def test_an_invalid_entry_is_reported_and_stops_the_listener(inbox, home, import_pages, old_text, new_text, expected):
    pacs_servers.check_server_connection("main")
    (home / "pacs.toml").write_text((home / "pacs.toml").read_text().replace(old_text, new_text))
    inbox.listener.apply_configuration()
    assert not is_listening(inbox.port)
    assert expected in import_pages.client.get(reverse("importing:start", args=[import_pages.study.id])).text
    (home / "pacs.toml").write_text(CONFIGURATION.format(port=inbox.port))
    with pytest.raises(InputError, match="The inbox is not listening"):
        pacs_servers.check_server_connection("main")


def test_the_connection_check_needs_no_route_to_the_listener(inbox, monkeypatch):
    """`doctor` runs in the worker's container, which shares only the home directory with the listener."""
    monkeypatch.delattr(socket, "create_connection")
    pacs_servers.check_server_connection("main")
    inbox.configure(CONFIGURATION.replace("[main]", "[same-port]").format(port=inbox.port))
    with pytest.raises(InputError, match="The inbox is not listening"):
        pacs_servers.check_server_connection("same-port")
