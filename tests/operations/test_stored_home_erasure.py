"""Erasure in a home directory of release 0.1.0, whose audit events contain answers and reasons in signed detail."""

import json
import sqlite3
from contextlib import closing

import pytest
from django.db import connection

from tests import server
from tests.operations.stored_study import extract_released_homes
from tests.readerstudy.erasure.byte_search import find_planted_values

pytestmark = [pytest.mark.slow, pytest.mark.skipif(connection.vendor != "sqlite", reason="It searches SQLite's files")]

EVENTS_OF_CASE = "FROM readerstudy_auditevent WHERE study_id = ? AND json_extract(detail, '$.case') = 'C006'"


def execute_sql(home, statement, *parameters):
    with closing(sqlite3.connect(home / "readerstudy.sqlite3")) as database, database:
        return database.execute(statement, parameters).fetchall()


def test_erasure_removes_signed_values_and_tampering_remains_detectable(tmp_path):
    extract_released_homes(tmp_path)
    home = tmp_path / "sqlite/home"
    study_id = json.loads((tmp_path / "sqlite/expected.json").read_text())["studies"]["finished"]
    study_key = study_id.replace("-", "")
    details = [json.loads(text) for (text,) in execute_sql(home, f"SELECT detail {EVENTS_OF_CASE}", study_key)]
    values = {detail["read"]: detail["read"] for detail in details if "read" in detail} | {
        "reason": "Consent withdrawn"
    }
    assert find_planted_values(home, values) == set(values)
    event_ids = [row[0] for row in execute_sql(home, f"SELECT id {EVENTS_OF_CASE} AND action = 'answered'", study_key)]
    tamper = "UPDATE readerstudy_auditevent SET detail = json_set(detail, '$.reader', 'R9') WHERE id = ?"
    execute_sql(home, tamper, event_ids[0])

    result = server.run_command(home, "erase_patient", study_id, "C006", "--yes")

    assert result.returncode == 0, result.stderr
    assert find_planted_values(home, values) == set()
    assert not any('"value"' in text for (text,) in execute_sql(home, f"SELECT detail {EVENTS_OF_CASE}", study_key))
    # Only the events that were edited, before and after the erasure, are reported.
    execute_sql(home, tamper, event_ids[1])
    errors = server.run_command(home, "audit").stderr.splitlines()[1:]
    assert ["was changed, or events before it" in error for error in errors] == [True, True], errors
