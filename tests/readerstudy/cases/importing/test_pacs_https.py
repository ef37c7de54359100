import shutil
import ssl
import subprocess
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from imaging.files import read_volume
from imaging.pacs import tls
from imaging.pacs.dimse import DimseClient
from imaging.pacs.dimse_association import DimseConfig
from readerstudy.common.errors import InputError
from readerstudy.core import pacs_servers, storage
from readerstudy.jobs import job_queue
from readerstudy.models import Series
from readerstudy.site.inbox_listener import InboxListener
from tests.dicom_files import make_exam_slices, make_head_voxels
from tests.mock_dimse import open_sender, run_mock_dimse
from tests.mock_pacs import run_mock_pacs
from tests.services import find_free_port


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    """Two CA certificates and two leaf certificates signed by `hospital`: one for 127.0.0.1, one for another host."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    directory = tmp_path_factory.mktemp("certificates")
    ca_options = "-addext keyUsage=critical,keyCertSign"
    leaf_options = "-CA hospital.pem -CAkey hospital.key -addext basicConstraints=CA:FALSE -addext subjectAltName="
    options_by_name = {
        "hospital": ca_options,
        "stranger": ca_options,
        "own": f"{leaf_options}IP:127.0.0.1",
        "misnamed": f"{leaf_options}DNS:a",
    }
    for name, options in options_by_name.items():
        command = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run(f"{command} {options}".split(), cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture
def start_pacs(certificate_directory, home, monkeypatch):
    """A function that starts the PACS `main`. Its URL uses https even if `certificate` is None."""
    monkeypatch.setattr("imaging.pacs.client.RETRY_DELAYS_SECONDS", (0.001, 0.002))
    shutil.copytree(certificate_directory, home, dirs_exist_ok=True)
    (home / "token").write_text("abc")

    def start_server(certificate, ca_file):
        ssl_context = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if ssl_context:
            ssl_context.load_cert_chain(home / f"{certificate}.pem", home / f"{certificate}.key")
        pacs = stack.enter_context(run_mock_pacs(ssl_context))
        pacs.add(make_exam_slices(1, "007", "Mobile1", 10))
        pacs.authorization = "Bearer abc"
        entry = f'url = "https://127.0.0.1:{pacs.server_port}/web"\ntoken_file = "token"\nca_file = "{ca_file}"'
        (home / "pacs.toml").write_text(f'[main]\nusers = ["coordinator"]\n{entry}')
        return pacs

    with ExitStack() as stack:
        yield start_server


@pytest.mark.parametrize("is_absolute_path", [True, False])
def test_a_series_is_imported_from_a_server_signed_by_the_hospital_ca(api, start_pacs, home, is_absolute_path):
    (uid,) = start_pacs("own", home / "hospital.pem" if is_absolute_path else "hospital.pem").series
    api.begin_pacs()
    api.send_json("search", patient_id="007")
    api.send_json("picks", picks=[{"uid": uid, "case": "007", "arm": "motion"}])
    api.send_json("retrieve")
    job_queue.run_queued_jobs()
    api.confirm_import()
    assert np.array_equal(storage.load_volume(Series.objects.get().image).voxels, make_head_voxels(seed=1))


@pytest.mark.parametrize(
    ("certificate", "ca_file", "cause"),
    [
        ("own", "", "not trusted (unable to get local issuer certificate)"),
        ("own", "stranger.pem", "not trusted (unable to get local issuer certificate)"),
        ("misnamed", "hospital.pem", "not trusted (IP address mismatch"),
        ("own", "absent.pem", "ca_file cannot be read"),
        ("own", "token", "ca_file cannot be read"),
        (None, "hospital.pem", "HTTPS connection to the PACS failed"),
    ],
)
def test_nothing_is_sent_to_a_server_that_cannot_be_verified(api, start_pacs, certificate, ca_file, cause):
    pacs = start_pacs(certificate, ca_file)
    api.begin_pacs()
    assert cause in api.send_json("search", patient_id="007").json()["detail"]
    assert pacs.requests == []


def test_the_system_certificate_store_is_trusted_unless_ca_file_is_set(start_pacs, home, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "hospital.pem"))
    start_pacs("own", "")
    pacs_servers.check_server_connection("main")
    start_pacs("own", "stranger.pem")
    with pytest.raises(InputError, match="not trusted"):
        pacs_servers.check_server_connection("main")


def test_classic_dicom_verifies_the_certificate_and_moves_over_tls(certificate_directory, tmp_path):
    ca_file, *own_files = (str(certificate_directory / name) for name in ("hospital.pem", "own.pem", "own.key"))
    with run_mock_dimse(ssl_context=tls.create_server_context(ca_file, *own_files)) as pacs:
        pacs.instances, pacs.move_ports["READERSTUDY"] = make_exam_slices(1, "A", "Fixed", 10), find_free_port()
        pacs.move_tls_args = tls.create_client_context(ca_file), "127.0.0.1"
        config = DimseConfig(
            *("127.0.0.1", pacs.port, "PACS"),
            move_port=pacs.move_ports["READERSTUDY"],
            tls=True,
            certificate_file=own_files[0],
            key_file=own_files[1],
        )
        with DimseClient(replace(config, ca_file=ca_file)) as dimse:
            dimse.retrieve_series(dimse.search_series({})[0], tmp_path, lambda *counts: None)
        with DimseClient(config) as dimse, pytest.raises(InputError, match="certificate is not trusted"):
            dimse.check_connection()
    assert np.array_equal(read_volume(tmp_path).voxels, make_head_voxels(seed=1))


def test_an_inbox_with_a_ca_file_requires_a_client_certificate(certificate_directory, home):
    shutil.copytree(certificate_directory, home, dirs_exist_ok=True)
    listener, port, instances = InboxListener(), find_free_port(), make_exam_slices(1, "A", "Fixed", 10)
    (home / "pacs.toml").write_text(
        f'[main]\nusers = []\nlisten = "127.0.0.1"\nport = {port}\n'
        'senders = [{ ae_title = "CT1", address = "127.0.0.1" }]\n'
        'ca_file = "hospital.pem"\ncertificate_file = "own.pem"\nkey_file = "own.key"'
    )
    listener.apply_configuration()

    def connect(*certificate_paths):
        context = tls.create_client_context(home / "hospital.pem", *certificate_paths)
        return open_sender(port, instances, tls_args=(context, "127.0.0.1"))

    assert not open_sender(port, instances).is_established
    assert not connect().is_established
    association = connect(home / "own.pem", home / "own.key")
    assert association.send_c_store(instances[0]).Status == 0
    association.release()
    (home / "pacs.toml").unlink()
    listener.apply_configuration()
