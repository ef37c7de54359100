"""Measure how long each large operation holds SQLite's write lock, during which no reader of any study can save.

    python -m benchmarks.write_lock [--readers 30] [--cases 670] [--answers]

A hold lasts from BEGIN IMMEDIATE to the end of COMMIT, or for one statement outside a transaction.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

from benchmarks.load import create_temporary_installation


@dataclass(frozen=True, order=True)
class Hold:
    seconds: float
    cpu_seconds: float


class HoldRecorder:
    """An execute wrapper that records the holds of this thread's connection."""

    def __init__(self, connection: Any) -> None:
        self.connection, self.commit_transaction = connection, connection.commit
        self.holds: list[Hold] = []
        self.start: Hold | None = None

    def start_hold(self) -> None:
        self.start = Hold(time.perf_counter(), time.thread_time())

    def end_hold(self) -> None:
        if self.start:
            seconds, cpu_seconds = time.perf_counter() - self.start.seconds, time.thread_time() - self.start.cpu_seconds
            self.holds.append(Hold(seconds, cpu_seconds))
        self.start = None

    def __call__(self, execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
        is_single_write = not self.connection.in_atomic_block and not sql.startswith(("SELECT", "BEGIN"))
        if is_single_write or sql == "BEGIN IMMEDIATE":
            self.start_hold()
        result = execute(sql, *arguments)
        if is_single_write:
            self.end_hold()
        return result

    def commit(self) -> None:
        self.commit_transaction()
        self.end_hold()


def measure_holds(name: str, operation: Callable[[], Any]) -> Any:
    """Print a table row for `operation`, and return its result."""
    from django.db import connections

    connection = connections["default"]
    recorder = HoldRecorder(connection)
    with connection.execute_wrapper(recorder), mock.patch.object(connection, "commit", recorder.commit):
        result = operation()
    cpu_seconds = max(hold.cpu_seconds for hold in recorder.holds)
    print(f"| {name} | {max(recorder.holds).seconds:.2f} | {cpu_seconds:.2f} | {len(recorder.holds)} |", flush=True)
    return result


def measure_operations(study: Any, user: Any, *, with_answers: bool) -> None:
    from benchmarks.large_study import insert_random_answers
    from readerstudy.cases.case_operations import exclude_case
    from readerstudy.erasure import patients
    from readerstudy.follow_up.copying import create_follow_up
    from readerstudy.follow_up.reopening import reopen_study
    from readerstudy.jobs import job_queue
    from readerstudy.members.membership import replace_reader
    from readerstudy.overview.discarding import discard_draft
    from readerstudy.reading.sessions import end_reading, get_active_readers
    from tests.factories import start_launch

    print("| | Longest hold, s | In CPU time, s | Holds |\n|---|---|---|---|")
    job = measure_holds("Request the launch", lambda: start_launch(study, user))
    measure_holds("Launch", lambda: job_queue.run_job(job.id))
    study.refresh_from_db()
    assert not study.is_draft
    if with_answers:
        insert_random_answers(study)
    reader, excluded_case, erased_case = get_active_readers(study).last(), study.cases.first(), study.cases.last()
    measure_holds("Replace a reader", lambda: replace_reader(reader, name="Successor", actor=user))
    measure_holds("Exclude a case", lambda: exclude_case(excluded_case, user, reason="Benchmark"))
    follow_up = measure_holds("Create a follow-up", lambda: create_follow_up(study, user, name="Follow-up"))
    measure_holds("Discard a draft", lambda: discard_draft(follow_up, user))
    keys = [consequence.key for consequence in patients.describe_patient_erasure(erased_case, user)]
    measure_holds("Erase a patient", lambda: patients.erase_patient(erased_case, user, acknowledged=keys))
    end_reading(study, user)
    measure_holds("Reopen", lambda: reopen_study(study, user, reason="Benchmark", name="Late reader"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--readers", type=int, default=30)
    parser.add_argument("--cases", type=int, default=670)
    parser.add_argument("--answers", action="store_true", help="answer every item after launch; takes minutes")
    options = parser.parse_args()
    with create_temporary_installation():
        from django.db import transaction

        from tests.factories import create_study_fixture, make_head_volume

        with transaction.atomic():
            fixture = create_study_fixture(
                reader_count=options.readers,
                case_count=options.cases,
                launch=False,
                volume=lambda seed: make_head_volume(seed, (2, 16, 16), (5, 8, 8)),
            )
        measure_operations(fixture.study, fixture.coordinator, with_answers=options.answers)


if __name__ == "__main__":
    main()
