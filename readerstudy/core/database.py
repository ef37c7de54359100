"""Backend-specific helpers for SQLite and PostgreSQL, and schema migration."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, lru_cache
from itertools import islice
from operator import call
from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.db import connection, connections, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast

from readerstudy.common.errors import InputError
from readerstudy.core import home, locks
from readerstudy.models import AuditHead

ROW_BATCH_SIZE = 500
FOREIGN_KEY_CACHE_SIZE = 4096


@contextmanager
def open_snapshot() -> Iterator[None]:
    """Open a read transaction that sees one consistent snapshot and does not block writers."""
    if connection.in_atomic_block:
        yield
    elif connection.vendor == "postgresql":
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield
    else:
        sqlite_connection: Any = connection
        sqlite_connection.ensure_connection()
        previous_mode, sqlite_connection.transaction_mode = sqlite_connection.transaction_mode, "DEFERRED"
        try:
            with transaction.atomic():
                yield
        finally:
            sqlite_connection.transaction_mode = previous_mode


def acquire_write_lock() -> AbstractContextManager[None]:
    """Return a context manager that holds an exclusive file lock on `turn.lock`.

    Use it around short write transactions: SQLite's busy handler polls with increasing delays, while the file lock
    wakes a waiter on release. No-op on PostgreSQL and inside `atomic()`.
    """
    if connection.vendor != "sqlite" or connection.in_atomic_block:
        return nullcontext()
    return locks.acquire_lock(home.HOME / "turn.lock")


def lock_table(model: Any) -> None:
    """Block other writers to the table of `model` until the transaction ends. SQLite has only one writer anyway."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"LOCK TABLE {connection.ops.quote_name(model._meta.db_table)} IN SHARE ROW EXCLUSIVE MODE")


def truncate_write_ahead_log() -> None:
    """Truncate SQLite's WAL, whose old pages still contain deleted rows. Call it outside a transaction."""
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def cast_to_text(field_name: str) -> Cast:
    """Return `field_name` cast to text, to skip UUID and JSON deserialization, which dominates large queries."""
    return Cast(field_name, TextField())


def create_json_parser() -> Callable[[str | None], Any]:
    """Return a memoized parser for JSON fields fetched with `cast_to_text`."""
    return cache(lambda text: text and json.loads(text))


def _build_value_converter(field: Any, database: Any) -> Callable[[Any], Any]:
    """Return a function that converts a value of `field` for `database`. Foreign keys repeat, so they are cached."""
    value_field = field.target_field if field.is_relation else field

    def convert_value(value: Any) -> Any:
        return None if value is None and field.null else value_field.get_db_prep_save(value, database)

    return lru_cache(FOREIGN_KEY_CACHE_SIZE)(convert_value) if field.is_relation else convert_value


def insert_rows(model: Any, field_names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Insert `rows` of values for `field_names`. Each other field's default is evaluated once for all rows.

    Uses raw SQL, which is several times faster than `bulk_create` and does not overwrite `auto_now_add` values.
    """
    database = connections["default"]
    named_fields = [model._meta.get_field(name) for name in field_names]
    other_fields = [
        field for field in model._meta.concrete_fields if field not in named_fields and not field.db_returning
    ]
    defaults = [field.get_db_prep_save(field.get_default(), database) for field in other_fields]
    table, *columns = map(
        database.ops.quote_name, [model._meta.db_table, *(field.column for field in named_fields + other_fields)]
    )
    statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(['%s'] * len(columns))})"

    converters = [_build_value_converter(field, database) for field in named_fields]
    values = ([*map(call, converters, row), *defaults] for row in rows)
    with database.cursor() as cursor:
        # Django would retain every row of a single large iterator in memory.
        while batch := list(islice(values, ROW_BATCH_SIZE)):
            cursor.executemany(statement, batch)


def delete_rows(rows: QuerySet[Any]) -> None:
    """Delete `rows` in one statement. Unlike `rows.delete()`, it loads nothing: no other row may refer to them."""
    table = connection.ops.quote_name(rows.model._meta.db_table)
    subquery, parameters = rows.order_by().values("id").query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(f"DELETE FROM {table} WHERE id IN ({subquery})", parameters)


def get_applied_migrations(executor: MigrationExecutor) -> list[tuple[str, str]]:
    applied_migrations = sorted(executor.loader.applied_migrations)
    if set(applied_migrations) - set(executor.loader.disk_migrations):
        raise InputError("The database was last used by a newer version of readerstudy. Upgrade this host.")
    return applied_migrations


def check_home_matches_database() -> None:
    """Raise InputError if the home directory does not belong to the database, or has an unfinished restore.

    Otherwise a missing setting would create a second audit key, or a second database for the same images.
    """
    if (settings.HOME / home.RESTORE_MARKER_NAME).exists():
        raise InputError(f"A restore into {settings.HOME} has not finished. Empty the folder and restore again.")
    has_schema = AuditHead._meta.db_table in connection.introspection.table_names()
    if has_schema and AuditHead.objects.exists() and not (home.HOME / "audit.key").exists():
        raise InputError(f"{settings.HOME} lacks this database's keys. Set READERSTUDY_HOME to its own folder.")
    if not has_schema and any(settings.HOME.glob("volumes/*")):
        raise InputError(
            f"{settings.HOME} holds the images of another database. Check READERSTUDY_DATABASE_URL; "
            "to change databases, use backup and restore."
        )


def apply_migrations() -> None:
    """Apply pending migrations under `start.lock`, which serializes hosts that start concurrently."""
    with locks.acquire_lock(settings.HOME / "start.lock"):
        check_home_matches_database()
        executor = MigrationExecutor(connection)
        get_applied_migrations(executor)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, skip_checks=True)
