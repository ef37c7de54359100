"""Measure the export commands at 67 and 670 cases, while a reader of another study saves answers.

    python -m benchmarks.exporting

Each study has 3 readers, 3 arms, 12 items and volumes of 2×96×96. Time is CPU time, and memory is the peak
resident size of the command's process. The reader saves from this process, so it shares only the database.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count
from statistics import median
from typing import Any
from uuid import uuid4

from benchmarks.load import create_temporary_installation
from benchmarks.load_scale import measure_command

CASE_COUNTS = (67, 670)
SHAPE, SPACING = (2, 96, 96), (5, 2, 2)
SAVE_INTERVAL_SECONDS = 1
IDLE_SAVE_COUNT = 20


def generate_save_latencies(reader: Any, interval_seconds: float = SAVE_INTERVAL_SECONDS) -> Iterator[float]:
    from readerstudy.reading.answers import save_answer
    from tests.factories import get_session

    read = get_session(reader).reads.first()
    for version in count():
        time.sleep(interval_seconds)
        start = time.perf_counter()
        save_answer(read, item="edh", value=1 + version % 5, base_version=version, request_id=uuid4())
        yield time.perf_counter() - start


def format_latencies(latencies: list[float]) -> str:
    return f"{len(latencies)} saves: median {1000 * median(latencies):.0f} ms, slowest {1000 * max(latencies):.0f} ms"


def measure_study(case_count: int) -> None:
    with create_temporary_installation() as home:
        from django.db import transaction

        from benchmarks.large_study import insert_random_answers
        from tests.factories import create_study_fixture, make_head_volume

        with transaction.atomic():
            study = create_study_fixture(
                reader_count=3, case_count=case_count, volume=lambda seed: make_head_volume(seed, SHAPE, SPACING)
            ).study
        insert_random_answers(study)
        save_latencies = generate_save_latencies(create_study_fixture("other-").reader)
        print(f"{case_count} cases, idle: {format_latencies([next(save_latencies) for _ in range(IDLE_SAVE_COUNT)])}")
        directory = home.parent
        commands = {
            "export_images": ("export_images", study.id, "--out", directory / "nifti"),
            "export_images, DICOM": ("export_images", study.id, "--out", directory / "dicom", "--format", "dicom"),
            "export_study": ("export_study", study.id, directory / "tables.zip"),
            "export_study --images": ("export_study", study.id, directory / "images.zip", "--images"),
            "import_study": ("import_study", directory / "images.zip"),
        }
        for name, arguments in commands.items():
            with ThreadPoolExecutor(1) as pool:
                future, latencies = pool.submit(measure_command, home, *arguments), []
                while not future.done():
                    latencies.append(next(save_latencies))
            cost = future.result()
            print(f"  {name}: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB; {format_latencies(latencies)}", flush=True)


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as process_pool:
        list(process_pool.map(measure_study, CASE_COUNTS))
