"""Compare the save latency of 50 concurrent readers, during a correction job, with that of a single reader.

    python -m benchmarks.load [--readers 50] [--seconds 20] [--rounds 2]

It starts `serve` on loopback with default settings, in a temporary home, and alternates single and concurrent rounds.
Each reader does what the viewer does: opens a case, fetches its images, saves twelve scores, and reports activity.
"""

import argparse
import json
import os
import random
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any
from uuid import uuid4

import django
import numpy as np

# Range of the delay between scores: 24 s per case on average, several times faster than a radiologist.
PAUSE_SECONDS = (1.0, 3.0)
SHAPE, SPACING = (32, 512, 512), (5.0, 0.45, 0.45)
CASE_COUNT, CORRECTION_CASE_COUNT = 3, 200


@contextmanager
def create_temporary_installation() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        for name in [name for name in os.environ if name.startswith("READERSTUDY_")]:
            del os.environ[name]
        os.environ.update(READERSTUDY_HOME=f"{directory}/home", DJANGO_SETTINGS_MODULE="readerstudy.site.settings")
        django.setup()
        from django.conf import settings

        from readerstudy.core import database, home

        # A fast hasher shortens account creation.
        settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
        home.create_home_directory()
        database.apply_migrations()
        yield home.HOME


def generate_save_latencies(reader: Any, delay_range: tuple[float, float]) -> Iterator[float]:
    """Score cases indefinitely and yield each save's latency in seconds. Raise AssertionError if a request fails."""

    def send_request(path: str, data: object = None) -> bytes:
        status, body = reader.send_request(path, data)
        assert status < 300, (path, status, body[:200])
        return body

    # Start at a random item, so that the readers are not synchronized.
    items = reader.item_keys[reader.random.randrange(len(reader.item_keys)) :]
    versions: dict[tuple[str, str], int] = {}
    for index, read_id in enumerate(cycle(reader.frame_hashes)):
        if index:
            for path_suffix in ("", "pixels/"):
                send_request(f"/api/reads/{read_id}/{path_suffix}")
        for item in reader.item_keys if index else items:
            time.sleep(reader.random.uniform(*delay_range))
            answer = {
                "item": item,
                "value": 3,
                "base_version": versions.get((read_id, item), 0),
                "request_id": str(uuid4()),
            }
            start = time.perf_counter()
            versions[read_id, item] = json.loads(send_request(f"/api/reads/{read_id}/answers/", answer))["version"]
            yield time.perf_counter() - start
        send_request(f"/api/reads/{read_id}/activity/", {"seconds": 24, "slices": list(range(SHAPE[0]))})


def collect_latencies(readers: list[Iterator[float]], duration_seconds: float) -> list[float]:
    deadline = time.monotonic() + duration_seconds

    def run_reader(reader: Iterator[float]) -> list[float]:
        time.sleep(random.uniform(0, 1))
        latencies = []
        while time.monotonic() < deadline:
            latencies.append(next(reader))
        return latencies

    with ThreadPoolExecutor(len(readers)) as pool:
        return [latency for latencies in pool.map(run_reader, readers) for latency in latencies]


def measure_save_latency(home: Path, *, readers: int, seconds: float, rounds: int) -> None:
    from correction import arms, registry, sources
    from imaging.files import read_volume
    from readerstudy.cases import case_operations
    from readerstudy.jobs import job_queue
    from readerstudy.models import Answer
    from readerstudy.records import integrity
    from tests import server
    from tests.factories import add_case, create_study_fixture, make_head_volume
    from tests.operations.http_clients import SimulatedReader
    from tests.services import wait_until

    study_fixture = create_study_fixture(
        reader_count=readers + 1, case_count=CASE_COUNT, volume=lambda seed: make_head_volume(seed, SHAPE, SPACING)
    )
    draft = create_study_fixture("draft-", case_count=0, launch=False)
    server.run_command(home, "generate_heads", home.parent / "heads", "--cases", "1").check_returncode()
    series_fields = case_operations.save_series_volume(read_volume(next(home.parent.glob("heads/*/motion.nii*"))))
    series_fields["series_type"] = draft.study.series_types.get()
    for index in range(CORRECTION_CASE_COUNT):
        add_case(draft.study, f"C{index + 1:03}").series.create(arm=draft.study.arms.get(key="motion"), **series_fields)
    model_sha256 = next(card.sha256 for card in registry.list_cards() if card.modality == "CT")
    correction_jobs = draft.study.jobs.filter(kind="correct")
    single_latencies, concurrent_latencies = [], []
    with server.start_command(home) as site:
        clients = [SimulatedReader(site.url, user) for user in study_fixture.readers]
        # The single reader has shorter delays, to collect enough latencies for a percentile.
        single_reader, concurrent_readers = (
            generate_save_latencies(clients[0], (0.1, 0.2)),
            [generate_save_latencies(entry, PAUSE_SECONDS) for entry in clients[1:]],
        )
        collect_latencies([single_reader], 3)
        for _ in range(rounds):
            single_latencies += collect_latencies([single_reader], seconds / 2)
            arms.start_correction(draft.study, None, model_sha256=model_sha256)
            wait_until(lambda: correction_jobs.filter(progress__gt=0).exists(), "the correction")
            concurrent_latencies += collect_latencies(concurrent_readers, seconds)
            assert correction_jobs.filter(state="queued").exists(), "The correction ended before the round did"
            assert not correction_jobs.filter(state="failed").exists(), "The correction failed"
            job_queue.cancel_jobs(correction_jobs)
            wait_until(lambda: len(list(home.glob("scratch/[!.]*"))) == 4, "the correction to stop")
            arms.discard_derived_series(draft.study, draft.coordinator, sources.CORRECTION)
    assert Answer.objects.count() >= len(single_latencies) + len(concurrent_latencies)
    assert integrity.verify_study(study_fixture.study) == []
    print("| | Saves | Median, ms | 95th percentile, ms | Slowest, ms |\n|---|---|---|---|---|")
    for name, latencies in (
        ("A lone reader", single_latencies),
        (f"{readers} readers and a correction", concurrent_latencies),
    ):
        print(
            f"| {name} | {len(latencies)} |",
            *(f"{1000 * entry:.1f} |" for entry in np.percentile(latencies, [50, 95, 100])),
        )
    ratio = np.percentile(concurrent_latencies, 95) / np.percentile(single_latencies, 95)
    print(f"\nNo errors. Ratio of the 95th percentiles: {ratio:.1f} (goal: at most 5)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--readers", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=20, help="of each crowded round")
    parser.add_argument("--rounds", type=int, default=2)
    options = vars(parser.parse_args())
    with create_temporary_installation() as home_directory:
        measure_save_latency(home_directory, **options)
