"""Measure time, memory and queries of every page, endpoint and database command, in a typical study and in one with
ten times the readers and ten times the cases.

    python -m benchmarks.load_scale [--no-memory]

Time is CPU time: the minimum of three calls, or of one if it takes a second. Memory is the peak that Python
allocated in a further call, or for a command the peak of its process.
"""

import argparse
import os
import subprocess
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import psutil

from benchmarks.load import create_temporary_installation

SIZES = ((3, 67), (30, 670))
Operation = tuple[str, Callable[[], object]]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    queries: int | None


class RequestRejectedError(Exception):
    """The route returned an unsuccessful status for this role."""


def measure_operation(operation: Callable[[], object], *, memory: bool) -> Cost:
    """Return the cost of `operation`, rolling back its database changes. Trace allocations if `memory` is true."""
    from django.db import connection, transaction
    from django.test.utils import CaptureQueriesContext

    from analysis import runs

    @transaction.atomic
    def run_and_roll_back() -> None:
        runs.analyze_inputs_cached.cache_clear()
        operation()
        transaction.set_rollback(True)

    durations: list[float] = []
    while len(durations) < 3 and sum(durations) < 1:
        start = time.process_time()
        with CaptureQueriesContext(connection) as queries:
            run_and_roll_back()
        durations.append(time.process_time() - start)
        query_count = len(queries)
    if memory:
        tracemalloc.start()
        run_and_roll_back()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Cost(min(durations), peak_bytes / 1e6, query_count)


def measure_command(home: Path, *arguments: object) -> Cost:
    from tests import server

    command = [*server.MANAGE_COMMAND, *map(str, arguments)]
    initial_cpu_seconds, peak_bytes = sum(os.times()[2:4]), 0
    process = psutil.Popen(command, env=server.build_environment(home), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.02)
    assert process.returncode == 0, arguments
    return Cost(sum(os.times()[2:4]) - initial_cpu_seconds, peak_bytes / 1e6, None)


def build_request_sender(user: Any) -> Callable[..., None]:
    from django.test import Client

    client = Client(headers={"host": "localhost"})
    client.force_login(user)

    def send_request(method: str, path: str, data: object = None) -> None:
        request_options = {"content_type": "application/json"} if data else {}
        response = getattr(client, method)(path, data, **request_options)
        if response.status_code >= (300 if method == "get" else 400):
            raise RequestRejectedError(path, response.status_code)
        for _ in response:
            pass

    return send_request


def generate_draft_operations(study_fixture: Any) -> Iterator[Operation]:
    send_request, study_path = build_request_sender(study_fixture.coordinator), f"/studies/{study_fixture.study.id}"
    yield "Draft: schedule", partial(send_request, "get", f"{study_path}/schedule/")
    yield "Draft: api-launch", partial(send_request, "get", f"/api{study_path}/launch/")
    yield "Draft: discard", partial(send_request, "delete", f"/api{study_path}/")


def generate_open_study_operations(study_fixture: Any, url_kwargs: dict[str, Any]) -> Iterator[Operation]:
    from analysis.report.files import FILE_BUILDERS
    from analysis.runs import STORED_FILES
    from readerstudy.records.exports import EXPORTS
    from tests.routes import build_url, iter_routes

    send_as_coordinator, send_as_reader, study_path = (
        build_request_sender(study_fixture.coordinator),
        build_request_sender(study_fixture.reader),
        f"/api/studies/{study_fixture.study.id}",
    )
    for route, arguments in iter_routes():
        if "name" not in arguments:
            for role, send_request in (("Coordinator", send_as_coordinator), ("Reader", send_as_reader)):
                yield f"{role}: {route}", partial(send_request, "get", build_url(route, arguments, url_kwargs))
    for name in EXPORTS:
        yield f"Download {name}.csv", partial(send_as_coordinator, "get", f"{study_path}/tables/{name}.csv")
    for name in FILE_BUILDERS | STORED_FILES:
        yield (
            f"Download {name}",
            partial(send_as_coordinator, "get", f"{study_path}/runs/{url_kwargs['run_id']}/{name}"),
        )
    answer = {"item": "edh", "value": 2, "base_version": 1, "request_id": str(uuid4())}
    yield "Save an answer", partial(send_as_reader, "post", f"/api/reads/{url_kwargs['read_id']}/answers/", answer)
    yield "Close a session", partial(send_as_reader, "post", f"/api/sessions/{url_kwargs['session_id']}/close/")
    yield (
        "Exclude a case",
        partial(send_as_coordinator, "put", f"{study_path}/cases/C002/exclusion/", {"reason": "Timing"}),
    )
    yield (
        "Add a reader",
        partial(send_as_coordinator, "post", f"{study_path}/members/", {"name": "Late", "role": "reader"}),
    )

    def run_analysis() -> None:
        study_fixture.study.runs.all().delete()
        send_as_coordinator("post", f"{study_path}/runs/")

    yield "Analyse", run_analysis


def measure_operations(operations: Iterator[Operation], *, memory: bool) -> dict[str, Cost]:
    costs = {}
    for name, operation in operations:
        with suppress(RequestRejectedError):
            costs[name] = measure_operation(operation, memory=memory)
    return costs


def measure_study(home: Path, reader_count: int, case_count: int, *, memory: bool) -> dict[str, Cost]:
    from django.db import transaction

    from benchmarks.large_study import insert_random_answers
    from readerstudy.jobs import job_queue
    from tests.factories import create_study_fixture, make_head_volume, start_launch
    from tests.routes import build_url_kwargs

    with transaction.atomic():
        study_options = {"reader_count": reader_count, "case_count": case_count, "launch": False}
        study_fixture = create_study_fixture(
            **study_options, volume=lambda seed: make_head_volume(seed, (2, 16, 16), (5, 8, 8))
        )
    costs = measure_operations(generate_draft_operations(study_fixture), memory=memory)
    job_queue.run_job(start_launch(study_fixture.study, study_fixture.coordinator).id)
    study_fixture.study.refresh_from_db()
    insert_random_answers(study_fixture.study)
    backup_path = home.parent / "backup.zip"
    costs["`audit`"] = measure_command(home, "audit")
    costs["`backup`"] = measure_command(home, "backup", backup_path)
    costs["`restore`"] = measure_command(backup_path.with_suffix(""), "restore", backup_path)
    return costs | measure_operations(
        generate_open_study_operations(study_fixture, build_url_kwargs(study_fixture)), memory=memory
    )


def measure_in_temporary_home(size: tuple[int, int], *, memory: bool) -> dict[str, Cost]:
    with create_temporary_installation() as home:
        return measure_study(home, *size, memory=memory)


def print_report(baseline_costs: dict[str, Cost], large_costs: dict[str, Cost]) -> None:
    print("From 3 readers × 67 cases to 30 × 670, which is 100 times the reads:\n")
    print("| | Seconds | Growth | Memory, MB | Growth | Queries |\n|---|---|---|---|---|---|")
    for name, large_cost in sorted(large_costs.items(), key=lambda row: -row[1].seconds):
        baseline_cost = baseline_costs[name]
        print(
            f"| {name} | {baseline_cost.seconds:.3f} → {large_cost.seconds:.2f} | "
            f"{large_cost.seconds / baseline_cost.seconds:.0f}× | {baseline_cost.megabytes:.1f} → "
            f"{large_cost.megabytes:.1f} | {large_cost.megabytes / (baseline_cost.megabytes or 1):.0f}× | "
            f"{f'{baseline_cost.queries} → {large_cost.queries}' if large_cost.queries else ''} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--no-memory", dest="memory", action="store_false", help="several times quicker")
    options = vars(parser.parse_args())
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print_report(*pool.map(partial(measure_in_temporary_home, **options), SIZES))
