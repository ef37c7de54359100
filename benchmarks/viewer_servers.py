"""The two servers of the viewer benchmark, serving the same series. Both must run in a private network namespace."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import django
import numpy as np
import pydicom

from imaging.files import read_series, write_volume
from imaging.volume import Volume

ROOT = Path(__file__).parent.parent
READERSTUDY_URL, ORTHANC_URL = "http://127.0.0.1:8000", "http://127.0.0.1:8042"
PLUGINS = Path("/usr/share/orthanc/plugins")
READER, PASSWORD = "reader1", "a long test password"
SLICE_COUNT = 200
PANE_COUNT = 4


def load_head_volume(data_directory: Path) -> Volume:
    """Return a real 512×512 head CT, with its slices repeated up to `SLICE_COUNT`."""
    head = read_series(data_directory / "dicom/ct_philips_tilt_localizer_study.tar.xz")[0][0].volume
    voxels = np.resize(head.voxels, (SLICE_COUNT, *head.voxels.shape[1:]))
    return Volume(voxels, np.diag([*head.spacing[:0:-1], 0.8, 1]), "CT")


@contextmanager
def _run_server(command: list[Any], url: str) -> Iterator[None]:
    server = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0:
                    break
            if server.poll() is not None:
                raise RuntimeError(f"{command[0]} exited with status {server.returncode} during start-up.")
            time.sleep(0.2)
        yield
    finally:
        server.terminate()
        server.wait()


@contextmanager
def run_readerstudy_server(volume: Volume, scratch_directory: Path, case_count: int) -> Iterator[list[str]]:
    """Run `manage.py serve` with a launched study, and yield its reads' URL paths. The last read has four panes.

    The first two cases show `volume`. Later ones alternate between it and a slightly cropped copy, so that the viewer
    also handles grid changes.
    """
    os.environ.update(
        READERSTUDY_HOME=str(scratch_directory / "home"), DJANGO_SETTINGS_MODULE="readerstudy.site.settings"
    )
    django.setup()
    from django.core.management import call_command
    from django.urls import reverse

    from readerstudy.models import Series
    from tests.factories import create_study_fixture, get_session, make_head_volume

    (scratch_directory / "home").mkdir()
    call_command("migrate", verbosity=0, skip_checks=True)
    large_volumes = [volume, volume.replace_voxels(volume.voxels[:, 16:-16, 32:-32])]
    study_fixture = create_study_fixture(
        case_count=case_count,
        reader_count=1,
        volume=lambda seed: large_volumes[seed // 3] if seed < 6 else make_head_volume(),
    )
    # The launch is not timed, so the other cases reuse these two display volumes.
    display_records = [Series.objects.filter(case__label=label)[0].display for label in ("C001", "C002")]
    reads = list(get_session(study_fixture.reader).reads.all())
    for index, read in enumerate(reads):
        Series.objects.filter(viewports__read=read).update(display=display_records[index % 2 if index > 1 else 0])
    main_series = reads[-1].shown_series[0]
    Series.objects.filter(id=main_series.id).update(display=display_records[0])
    for position in range(1, PANE_COUNT):
        series_type = study_fixture.study.series_types.create(
            name=f"Phase {position}", windows=main_series.series_type.windows, position=position
        )
        series = main_series.case.series.create(
            arm=main_series.arm, series_type=series_type, image=main_series.image, display=display_records[0]
        )
        reads[-1].viewports.create(position=position, series=series)
    with _run_server(
        [sys.executable, "manage.py", "serve", "--port", READERSTUDY_URL.rpartition(":")[2]], READERSTUDY_URL
    ):
        yield [reverse("readerstudy:read", args=[read.id]) for read in reads]


def install_ohif(dist_directory: Path, scratch_directory: Path) -> None:
    """Install OHIF under /ohif/ with Orthanc as its data source, and remove its CDN-hosted service worker."""
    site_directory = shutil.copytree(
        dist_directory, scratch_directory / "ohif", ignore=shutil.ignore_patterns("*.map", "*.wasm.gz")
    )
    index_html = re.sub(
        r'<script[^>]*init-service-worker.js"></script>', "", (site_directory / "index.html").read_text()
    )
    index_html = index_html.replace('="/', '="/ohif/')
    # Orthanc serves only static files, so the page rewrites its own URL to the one that the router expects.
    route_script = '<script>history.replaceState(null, "", "/ohif/viewer" + location.search)</script>'
    (site_directory / "index.html").write_text(index_html.replace("<head>", f"<head>{route_script}"))
    for bundle in site_directory.glob("app.bundle.*.js"):
        bundle.write_text(re.sub(r'(\.p ?= ?)"/"', r'\1"/ohif/"', bundle.read_text()))
    root_urls = dict.fromkeys(["qidoRoot", "wadoRoot"], "/dicom-web")
    data_source = {"name": "orthanc", "imageRendering": "wadors", "thumbnailRendering": "wadors", **root_urls}
    data_source |= {
        "enableStudyLazyLoad": True,
        "qidoSupportsIncludeField": True,
        "omitQuotationForMultipartRequest": True,
    }
    with (site_directory / "app-config.js").open("a") as config:
        config.write(f"""
            config.routerBasename = "/ohif";
            config.investigationalUseDialog = {{ option: "never" }};
            config.dataSources[0].configuration = {json.dumps(data_source)};
        """)


@contextmanager
def run_orthanc(scratch_directory: Path, *, compress: bool) -> Iterator[None]:
    settings = {
        **dict.fromkeys(["StorageDirectory", "IndexDirectory"], str(scratch_directory / "orthanc")),
        "Plugins": [str(PLUGINS / name) for name in ("libOrthancDicomWeb.so", "libServeFolders.so")],
        "DicomServerEnabled": False,
        "HttpCompressionEnabled": compress,
        "SyncStorageArea": False,
        "ServeFolders": {"Folders": {"/ohif": str(scratch_directory / "ohif")}, "AllowCache": True},
        # The fastest mode that returns every tag OHIF requires: tags are read from the index, not from each file.
        "DicomWeb": {
            "StudiesMetadata": "MainDicomTags",
            "SeriesMetadata": "Extrapolate",
            "SeriesMetadataExtrapolatedTags": [
                *("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelSpacing"),
                *("SamplesPerPixel", "PhotometricInterpretation", "RescaleSlope", "RescaleIntercept", "SOPClassUID"),
                *("SliceThickness", "FrameOfReferenceUID", "WindowCenter", "WindowWidth"),
            ],
        },
    }
    (scratch_directory / "orthanc.json").write_text(json.dumps(settings))
    with _run_server([shutil.which("Orthanc") or "/usr/sbin/Orthanc", scratch_directory / "orthanc.json"], ORTHANC_URL):
        yield


def store_study(volume: Volume, directory: Path) -> str:
    """Upload `volume` to the running Orthanc as a new study, and return its StudyInstanceUID."""
    write_volume(volume, directory)
    for path in directory.iterdir():
        headers = {"Content-Type": "application/dicom"}
        urllib.request.urlopen(urllib.request.Request(f"{ORTHANC_URL}/instances", path.read_bytes(), headers)).close()
    return pydicom.dcmread(path, stop_before_pixels=True).StudyInstanceUID
