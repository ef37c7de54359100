"""Time searches, retrievals and the inbox against a real Orthanc, beside DICOMweb and DCMTK's tools.

    apt-get install orthanc orthanc-dicomweb dcmtk iproute2
    READERSTUDY_TEST_DATA=DATA python -m benchmarks.pacs

Each figure is the median of interleaved rounds. The page and the API go through `serve` on loopback.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pydicom
import requests
from django.test import Client

from benchmarks.importing import REAL_SERIES, extract_series, write_synthetic_series
from benchmarks.load import create_temporary_installation
from benchmarks.viewer import enter_network_namespace
from tests import server
from tests.services import is_listening, wait_until

HTTP_PORT, DICOM_PORT, INBOX_PORT, MOVE_PORT, STORESCP_PORT = 8042, 4242, 11112, 11113, 11114
# By patient id: the slice count and the pixel stride.
SERIES = {"256x256x20": (20, 2), "512x512x200": (200, 1)}
STUDY_COUNT = 200
DIMSE_ENTRY = f'host = "127.0.0.1"\nport = {DICOM_PORT}\nae_title = "ORTHANC"'
SENDER = '{ ae_title = "STORESCU", address = "127.0.0.1" }'
ENTRIES = {
    "DICOMweb": f'url = "http://127.0.0.1:{HTTP_PORT}/dicom-web"',
    "C-GET": DIMSE_ENTRY,
    "C-MOVE": f"{DIMSE_ENTRY}\nmove_port = {MOVE_PORT}",
    "Inbox": f'listen = "127.0.0.1"\nport = {INBOX_PORT}\nsenders = [{SENDER}]',
}
# pynetdicom installs programs of the same names.
DCMTK_DIRECTORY = Path("/usr/bin")
# Without this, DCMTK waits for delayed ACKs and is an unfairly slow baseline.
DCMTK_ENVIRONMENT = {"TCP_NODELAY": "1"}


@contextmanager
def run_process(port: int, *command: object) -> Iterator[None]:
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port), str(command[0]))
            yield
        finally:
            process.kill()


def write_orthanc_configuration(directory: Path) -> Path:
    configuration = {
        "HttpPort": HTTP_PORT,
        "DicomPort": DICOM_PORT,
        "HttpCompressionEnabled": False,
        "StorageDirectory": str(directory / "orthanc"),
        "SyncStorageArea": False,
        "DicomModalities": {"site": ["READERSTUDY", "127.0.0.1", MOVE_PORT]},
        "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
    }
    (path := directory / "orthanc.json").write_text(json.dumps(configuration))
    return path


def write_inputs(directory: Path, data_directory: Path) -> None:
    """Write `SERIES` and, under `many`, `STUDY_COUNT` studies of one small image."""
    source = extract_series(data_directory, directory, *next(iter(REAL_SERIES.values())))
    study_directories = [directory / "many" / f"P{index}" for index in range(STUDY_COUNT)]
    write_synthetic_series(source, study_directories, 1, 16)
    for patient_id, size in SERIES.items():
        write_synthetic_series(source, [directory / patient_id], *size)
    for series_directory in (*study_directories, *(directory / patient_id for patient_id in SERIES)):
        study_uid = pydicom.uid.generate_uid()
        for path in series_directory.iterdir():
            dataset = pydicom.dcmread(path)
            dataset.update({"PatientID": series_directory.name, "StudyInstanceUID": study_uid})
            dataset.save_as(path)


def time_dcmtk(program: str, *arguments: object) -> float:
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        command = [DCMTK_DIRECTORY / program, "--max-pdu", "131072", *map(str, arguments)]
        subprocess.run(command, env=DCMTK_ENVIRONMENT, cwd=directory, check=True)
        return time.perf_counter() - start


def time_sending(directory: Path, port: int, ae_title: str = "READERSTUDY") -> float:
    return time_dcmtk("storescu", "-aec", ae_title, "+sd", "+r", "127.0.0.1", port, directory)


def time_getscu(directory: Path) -> float:
    header = pydicom.dcmread(directory / "0.dcm")
    keys = ["0008,0052=SERIES", f"0020,000D={header.StudyInstanceUID}", f"0020,000E={header.SeriesInstanceUID}"]
    options = [option for key in keys for option in ("-k", key)]
    return time_dcmtk("getscu", "-S", "+B", "-aet", "READERSTUDY", *options, "127.0.0.1", DICOM_PORT)


class SiteTimer:
    def __init__(self, site: Any) -> None:
        from readerstudy.accounts.tokens import create_api_token
        from tests.factories import create_user

        self.url, self.user = site.url, create_user("coordinator", may_create_studies=True)
        self.api, self.browser = requests.Session(), requests.Session()
        self.api.trust_env = self.browser.trust_env = False
        self.api.headers["Authorization"] = f"Bearer {create_api_token(self.user, 'benchmark')}"
        (client := Client()).force_login(self.user)
        self.browser.cookies.update({name: cookie.value for name, cookie in client.cookies.items()})
        self.study_path = f"studies/{self.request_json('studies/', name='Study')['id']}/"

    def request_json(self, path: str, method: str = "POST", **data: Any) -> Any:
        response = self.api.request(method, f"{self.url}/api/{path}", json=data or None)
        assert response.ok, response.text
        return response.json()

    def begin_import(self, server_name: str) -> str:
        return f"{self.study_path}imports/{self.request_json(f'{self.study_path}pacs/', server=server_name)['id']}/"

    def time_api_search(self, patient_id: str, server_name: str) -> float:
        batch_path = self.begin_import(server_name)
        start = time.perf_counter()
        assert self.request_json(f"{batch_path}search/", patient_id=patient_id)["results"]
        return time.perf_counter() - start

    def time_page_search(self, patient_id: str, server_name: str) -> float:
        batch_url = f"{self.url}/{self.begin_import(server_name)}"
        token = self.browser.get(batch_url).text.partition('csrfmiddlewaretoken" value="')[2].partition('"')[0]
        start = time.perf_counter()
        form = {"csrfmiddlewaretoken": token, "search": "", "patient_id": patient_id}
        assert "Results 1 to" in self.browser.post(f"{batch_url}pacs/", form).text
        return time.perf_counter() - start

    def time_preview(self, patient_id: str, server_name: str) -> float:
        batch_path = self.begin_import(server_name)
        (series,) = self.request_json(f"{batch_path}search/", patient_id=patient_id)["results"]
        self.request_json(f"{batch_path}picks/", picks=[{"uid": series["uid"], "case": "A", "arm": "motion"}])
        start = time.perf_counter()
        self.request_json(f"{batch_path}retrieve/")
        wait_until(lambda: not self.request_json(batch_path, "GET")["job"], "the retrieval")
        seconds = time.perf_counter() - start
        (case,) = self.request_json(f"{batch_path}preview/", "GET")["cases"]
        assert not case["losses"], case
        return seconds

    def time_transfer(self, patient_id: str, server_name: str) -> float:
        """Time only `retrieve_series`, in this process."""
        from readerstudy.core import pacs_servers

        with pacs_servers.create_client(server_name, self.user) as pacs, tempfile.TemporaryDirectory() as directory:
            (series,) = pacs.search_series({"PatientID": patient_id})
            start = time.perf_counter()
            pacs.retrieve_series(series, Path(directory), lambda *counts: None)
            return time.perf_counter() - start


def print_timings(title: str, timers: dict[str, Callable[[], float]], round_count: int) -> None:
    rounds = [[timer() for timer in timers.values()] for _ in range(round_count)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{title}:",
        ", ".join(f"{name} {seconds:.2f} s" for name, seconds in zip(timers, medians, strict=True)),
        flush=True,
    )


def print_all_timings(timer: SiteTimer, directory: Path, round_count: int) -> None:
    def bind_servers(method: Callable[[str, str], float], patient_id: str) -> dict[str, Callable[[], float]]:
        return {name: partial(method, patient_id, name) for name in ENTRIES}

    for patient_id in SERIES:
        ports = {"Inbox": INBOX_PORT, "storescp": STORESCP_PORT}
        senders = {name: partial(time_sending, directory / patient_id, port) for name, port in ports.items()}
        print_timings(f"Receiving {patient_id}", senders, round_count)
    for patient_id in ("P7", "P*"):
        print_timings(f"API search for {patient_id}", bind_servers(timer.time_api_search, patient_id), round_count)
        print_timings(f"Page search for {patient_id}", bind_servers(timer.time_page_search, patient_id), round_count)
    for patient_id in SERIES:
        getscu = {"getscu": partial(time_getscu, directory / patient_id)}
        print_timings(f"Transfer of {patient_id}", bind_servers(timer.time_transfer, patient_id) | getscu, round_count)
        print_timings(f"API preview of {patient_id}", bind_servers(timer.time_preview, patient_id), round_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    options, data_directory = parser.parse_known_args()[0], Path(os.environ["READERSTUDY_TEST_DATA"])
    enter_network_namespace()
    with create_temporary_installation() as home:
        directory = home.parent
        write_inputs(directory, data_directory)
        (home / "pacs.toml").write_text(
            "".join(f'[{name}]\nusers = ["coordinator"]\n{entry}\n' for name, entry in ENTRIES.items())
        )
        storescp = [DCMTK_DIRECTORY / "storescp", "--max-pdu", 131072, "+B", "-od", tempfile.mkdtemp(dir=directory)]
        with (
            run_process(DICOM_PORT, "/usr/sbin/Orthanc", write_orthanc_configuration(directory)),
            run_process(STORESCP_PORT, "env", "TCP_NODELAY=1", *storescp, STORESCP_PORT),
            server.start_command(home, "serve", "--queue", "general") as site,
        ):
            with requests.Session() as session:
                session.trust_env = False
                for path in (path for name in ("many", *SERIES) for path in (directory / name).rglob("*.dcm")):
                    session.post(f"http://127.0.0.1:{HTTP_PORT}/instances", path.read_bytes()).raise_for_status()
            wait_until(lambda: is_listening(INBOX_PORT), "the inbox")
            time_sending(directory / "many", INBOX_PORT)
            print_all_timings(SiteTimer(site), directory, options.rounds)


if __name__ == "__main__":
    main()
