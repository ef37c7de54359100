"""Deleting the volume files that no series refers to."""

from django.db.models.fields.json import KT

from readerstudy.core import storage
from readerstudy.models import Series


def _get_referenced_hashes() -> set[str]:
    hash_lookups = ("image__sha256", "display__sha256", "display__frames__sha256")
    rows = Series.objects.values_list(*map(KT, hash_lookups))
    return {sha256 for row in rows.iterator() for sha256 in row}


def delete_unreferenced_files() -> None:
    """Delete the files of deleted series, and those orphaned by failed or killed jobs."""
    storage.delete_unreferenced_volumes(_get_referenced_hashes)


def delete_files(records: list[storage.Record]) -> None:
    for record in records:
        storage.mark_deletion_candidate(storage.get_volume_path(record))
    delete_unreferenced_files()
