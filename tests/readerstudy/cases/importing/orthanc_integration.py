"""Run by test_orthanc.py, inside a private network namespace."""

import json
import os
import socket
import subprocess

import numpy as np
import pytest
import requests
from django.db import transaction
from pydicom import uid

from readerstudy.cases.importing.pacs import queries
from readerstudy.common.errors import InputError
from readerstudy.core import pacs_servers, storage
from readerstudy.core.inbox import spool
from readerstudy.jobs import job_queue
from readerstudy.models import Series, User
from readerstudy.site.inbox_listener import InboxListener
from tests.dicom_files import make_exam_slices, make_head_voxels
from tests.mock_pacs import encode_dataset
from tests.services import is_listening, wait_until


@pytest.fixture
def store_in_orthanc(tmp_path, home):
    """Start Orthanc and yield a function that uploads a list of instances to it, and has it send them to the inbox."""
    assert "lo" in (interfaces := {name for _, name in socket.if_nameindex()})
    assert not any(name.startswith(("eth", "en", "wl")) for name in interfaces)
    port, dicom_port, move_port, inbox_port = 8042, 4242, 11113, 11112
    configuration = {
        "HttpPort": port,
        "DicomPort": dicom_port,
        "DicomModalities": {
            "move": ["READERSTUDY", "127.0.0.1", move_port],
            "inbox": ["INBOX", "127.0.0.1", inbox_port],
        },
        "DicomAssociationCloseDelay": 0,
        "HttpCompressionEnabled": False,
        "AuthenticationEnabled": True,
        "RegisteredUsers": {"study": "secret"},
        "StorageDirectory": str(tmp_path),
        "SyncStorageArea": False,
        "Plugins": [os.environ["ORTHANC_PLUGIN"]],
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(configuration))
    origin = f"http://127.0.0.1:{port}"
    server_config = f'url = "{origin}/dicom-web/"\nusername = "study"\nusers = ["coordinator"]\n'
    dimse_config = f'host = "127.0.0.1"\nport = {dicom_port}\nae_title = "ORTHANC"\nusers = ["coordinator"]\n'
    entries = {
        "web": f'{server_config}password = "secret"',
        "wrong-password": f'{server_config}password = "guess"',
        "get": dimse_config,
        "move": f"{dimse_config}move_port = {move_port}",
        "wrong-title": f'{dimse_config}local_ae_title = "OTHER"',
        "wrong-port": f"{dimse_config}move_port = {move_port + 1}",
        "inbox": f'listen = "127.0.0.1"\nport = {inbox_port}\nae_title = "INBOX"\nusers = ["coordinator"]\n'
        'senders = [{ ae_title = "ORTHANC", address = "127.0.0.1" }]',
    }
    (home / "pacs.toml").write_text("".join(f"[{name}]\n{entry}\n" for name, entry in entries.items()))
    with subprocess.Popen(["Orthanc", tmp_path / "orthanc.json"]) as process, requests.Session() as session:
        session.auth, session.trust_env = ("study", "secret"), False

        def store_instances(instances):
            responses = [session.post(f"{origin}/instances", encode_dataset(instance)) for instance in instances]
            session.post(
                f"{origin}/modalities/inbox/store", json=[response.json()["ID"] for response in responses]
            ).raise_for_status()

        listener = InboxListener()
        listener.apply_configuration()

        try:
            wait_until(lambda: is_listening(port), "Orthanc")
            yield store_instances
        finally:
            process.kill()


def test_search_pair_retrieve_and_import(api, store_in_orthanc, monkeypatch, tmp_path):
    monkeypatch.setattr("imaging.pacs.client.RETRY_DELAYS_SECONDS", (0,))
    monkeypatch.setattr(spool, "QUIET_PERIOD_SECONDS", 0)
    monkeypatch.setattr(queries, "PAGE_SIZE", 2)
    monkeypatch.setattr("imaging.pacs.dicomweb.PAGE_SIZE", 4)
    name_elements = {"PatientName": "Müller^Anna Lena"}
    compressed_instances = make_exam_slices(2, "A 1", "Fixed", 12, **name_elements)
    for instance in compressed_instances:
        instance.compress(uid.RLELossless, generate_instance_uid=False)
    store_in_orthanc(compressed_instances)
    store_in_orthanc(make_exam_slices(1, "A 1", "Mobile1", 10, **name_elements))
    store_in_orthanc(make_exam_slices(3, "B", "Mobile1", 10))
    store_in_orthanc(make_exam_slices(4, "B", "Fixed", 13))
    store_in_orthanc(make_exam_slices(5, "C", "Mobile1", 20))

    for name, expected in (("wrong-password", "HTTP 401"), ("wrong-title", "queries from our AE title, OTHER")):
        with pytest.raises(InputError, match=expected):
            pacs_servers.check_server_connection(name)
    with (
        pacs_servers.create_client("wrong-port", User.objects.get(username="coordinator")) as pacs,
        pytest.raises(InputError, match="sends no images to READERSTUDY"),
    ):
        pacs.retrieve_series(pacs.search_series({"PatientID": "C"})[0], tmp_path, lambda *counts: None)
    for name in ("web", "get", "move", "inbox"):
        pacs_servers.check_server_connection(name)
        with transaction.atomic():
            check_import(api, name)
            transaction.set_rollback(True)


def check_import(api, server_name):
    api.begin_pacs(server_name)
    name_results = api.send_json("search", patient_name="m*ller*", first_day="2024-03-11").json()["results"]
    assert [
        (result["patient_name"], result["date"], result["scanner"], result["instances"]) for result in name_results
    ] == [("Müller^Anna Lena", "2024-03-12", "Fixed, Fixed", 6)]
    first_page = api.send_json("search", station="Mobile").json()
    second_page = api.send_json("search", station="Mobile", offset=first_page["next_offset"]).json()
    assert sorted(series["patient_id"] for series in first_page["results"] + second_page["results"]) == [
        "A 1",
        "B",
        "C",
    ]
    assert second_page["next_offset"] is None

    api.send_json("pick-pairs", portable=["Mobile, Mobile1"])
    job_queue.run_queued_jobs()
    assert api.get("import").json()["outcome"] == "Picked 1 pair from 3 portable scans."
    api.send_json("retrieve")
    job_queue.run_queued_jobs()
    assert {link["patient_id"] for link in api.confirm_import()} == {"A 1"}
    for arm, seed in (("motion", 1), ("reference", 2)):
        assert np.array_equal(
            storage.load_volume(Series.objects.get(arm__key=arm).image).voxels, make_head_voxels(seed=seed)
        )
