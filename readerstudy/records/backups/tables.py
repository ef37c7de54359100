"""Database rows as JSON Lines, in the same format for SQLite and PostgreSQL.

Django's `dumpdata` truncates timestamps to milliseconds, which would invalidate the audit log's HMACs.
"""

import base64
import json
from collections.abc import Iterable
from itertools import islice
from typing import IO, Any

from django.core.management.color import no_style
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.state import StateApps

from readerstudy.core import database

# Login sessions and rate limits are not restored.
EXCLUDED_TABLES = ("django_session", "readerstudy_cacheentry")


def load_historical_apps(migrations: Iterable[tuple[str, str]]) -> StateApps:
    """Return the historical models after `migrations`, so that a backup is readable after schema changes."""
    return MigrationLoader(None).project_state(list(migrations)).apps


def get_models_by_table(apps: StateApps) -> dict[str, Any]:
    models = {model._meta.db_table: model for model in apps.get_models(include_auto_created=True)}
    return {table: model for table, model in models.items() if table not in EXCLUDED_TABLES}


def _serialize_value(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes | memoryview) else str(value)


def dump_table(model: Any, file: IO[bytes]) -> None:
    """Write a JSON line with the field names of `model` to `file`, then one line per row."""
    field_names, encode = (
        [field.attname for field in model._meta.concrete_fields],
        json.JSONEncoder(default=_serialize_value).encode,
    )
    file.write(f"{encode(field_names)}\n".encode())
    rows = model._base_manager.order_by().values_list(*field_names).iterator(database.ROW_BATCH_SIZE)
    while batch := list(islice(rows, database.ROW_BATCH_SIZE)):
        file.write("".join(f"{encode(row)}\n" for row in batch).encode())


def load_table(model: Any, file: IO[bytes]) -> None:
    field_names = json.loads(file.readline())
    fields = [model._meta.get_field(name) for name in field_names]
    rows = ([field.to_python(value) for field, value in zip(fields, json.loads(line), strict=True)] for line in file)
    database.insert_rows(model, field_names, rows)
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), [model]):
            cursor.execute(statement)
