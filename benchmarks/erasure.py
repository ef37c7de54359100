"""Measure an erasure and a study's deletion at 67 and 670 cases, while a reader of another study saves answers.

    python -m benchmarks.erasure

Each study has 3 readers, 3 arms, 12 items, tiny volumes and one stored run. Time is CPU time, and memory is the peak
that Python allocates. The reader saves from another process, so it shares only the database.
"""

import multiprocessing
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from benchmarks.exporting import CASE_COUNTS, format_latencies, generate_save_latencies
from benchmarks.load import create_temporary_installation

SAVE_INTERVAL_SECONDS = 0.05
IDLE_SECONDS = 3


def report_save_latencies(reader: Any, queue: Any) -> None:
    for latency in generate_save_latencies(reader, SAVE_INTERVAL_SECONDS):
        queue.put(latency)


def measure_operation(name: str, operation: Callable[[], object], queue: Any) -> None:
    while not queue.empty():
        queue.get()
    start = time.process_time()
    operation()
    seconds = time.process_time() - start
    latencies = [queue.get()]
    time.sleep(1)  # Include a save that was still blocked.
    while not queue.empty():
        latencies.append(queue.get())
    print(f"  {name}: {seconds:.2f} s; {format_latencies(latencies)}", flush=True)


def measure_study(case_count: int) -> None:
    with create_temporary_installation():
        from django.db import connection, transaction

        from analysis import plans, runs
        from benchmarks.large_study import insert_random_answers
        from readerstudy.erasure import patients, studies
        from readerstudy.jobs import job_queue
        from readerstudy.reading.sessions import end_reading
        from tests.factories import create_study_fixture, make_head_volume

        with transaction.atomic():
            fixture = create_study_fixture(
                reader_count=3,
                case_count=case_count,
                volume=lambda seed: make_head_volume(seed, (2, 16, 16), (5, 8, 8)),
            )
        study, user = fixture.study, fixture.coordinator
        insert_random_answers(study)
        runs.get_or_create_run(study, user, plans.get_current_plan(study))
        reader = create_study_fixture("other-").reader
        connection.close()
        context = multiprocessing.get_context("fork")
        queue = context.Queue()
        reader_process = context.Process(target=report_save_latencies, args=(reader, queue), daemon=True)
        reader_process.start()

        def erase_patient(label: str) -> None:
            case = study.cases.get(label=label)
            keys = [consequence.key for consequence in patients.describe_patient_erasure(case, user)]
            patients.erase_patient(case, user, acknowledged=keys)

        def delete_study() -> None:
            end_reading(study, user)
            job_queue.run_job(studies.enqueue_study_deletion(study, user).id)

        print(f"{case_count} cases")
        measure_operation("Idle", partial(time.sleep, IDLE_SECONDS), queue)
        measure_operation("Erase a patient", partial(erase_patient, "C010"), queue)
        tracemalloc.start()
        erase_patient("C020")
        print(f"  Memory of an erasure: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
        tracemalloc.stop()
        measure_operation("Delete the study", delete_study, queue)
        reader_process.terminate()


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        list(pool.map(measure_study, CASE_COUNTS))
