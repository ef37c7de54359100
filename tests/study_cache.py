"""Builds a shared study once per process, then copies its rows and images into each test that needs it."""

import pickle
from dataclasses import dataclass

from django.apps import apps
from django.core.management.color import no_style
from django.db import connection, transaction

from readerstudy.core import database, storage
from readerstudy.models import Series, User
from readerstudy.records.backups.archive import get_image_records

_snapshots = {}


@dataclass(frozen=True)
class Snapshot:
    rows_by_model: dict
    images_by_name: dict
    pickled_fixture: bytes


def _list_models():
    """Return the project's models. Django's own tables contain only rows from migrations, and login sessions."""
    return [model for model in apps.get_models(include_auto_created=True) if not model.__module__.startswith("django.")]


def _list_field_names(model):
    return [field.attname for field in model._meta.concrete_fields]


def _take_snapshot(study_fixture):
    rows_by_model = {
        model: list(model._base_manager.values_list(*_list_field_names(model))) for model in _list_models()
    }
    images_by_name = {path.name: path.read_bytes() for path in get_image_records(Series.objects)}
    return Snapshot(rows_by_model, images_by_name, pickle.dumps(study_fixture))


@transaction.atomic
def _restore_snapshot(snapshot):
    for model, rows in snapshot.rows_by_model.items():
        database.insert_rows(model, _list_field_names(model), rows)
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), list(snapshot.rows_by_model)):
            cursor.execute(statement)
    for name, content in snapshot.images_by_name.items():
        with storage.write_volume_file(storage.get_volumes_directory() / name) as file:
            file.write(content)
    return pickle.loads(snapshot.pickled_fixture)


def get_cached_study(create_study, **options):
    """Return `create_study(**options)`, restored from a snapshot if one exists and the database is empty."""
    if User.objects.exists():
        return create_study(**options)
    key = (create_study, *sorted(options.items()))
    if key in _snapshots:
        return _restore_snapshot(_snapshots[key])
    study_fixture = create_study(**options)
    _snapshots[key] = _take_snapshot(study_fixture)
    return study_fixture
