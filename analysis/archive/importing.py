"""Imports an archive as a read-only study: a `Study` row for its members and audit trail, and the archive's file."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from django.db import transaction

from analysis.archive import layout
from analysis.archive.reading import StudyArchive, open_archive
from analysis.report.documents import UNPRINTABLE
from analysis.report.outline import build_sections
from readerstudy.common.errors import InputError
from readerstudy.core import audit, disk, storage
from readerstudy.models import AuditEvent, Member, Role, Study, User


def import_study(file: IO[bytes], name: str, owner: User | None) -> Member:
    """Verify and store the archive in the seekable `file`, and return the new study's coordinator.

    If `owner` is None, that member has no account yet. An invalid archive raises InputError and stores nothing.
    """
    byte_count = file.seek(0, 2)
    if byte_count > layout.MAX_ARCHIVE_BYTES:
        raise InputError(f"{name} is too large: the limit is {layout.MAX_ARCHIVE_BYTES / 1e9:g} GB.")
    if byte_count > (free_bytes := disk.get_free_bytes()):
        raise InputError(f"{name} has {byte_count / 1e9:.1f} GB, and the server has {free_bytes / 1e9:.1f} GB free.")
    with open_archive(file, name) as archive:
        _check_not_imported(archive, owner)
        archive.verify_checksums()
        context = archive.build_report_context()
        build_sections(context)  # A report that cannot be built must fail now, not on every later view.
    study = Study(
        name=UNPRINTABLE.sub(" ", archive.manifest.name),
        state=Study.State.IMPORTED,
        is_rehearsal=archive.manifest.is_rehearsal,
        simulated=bool(context.simulated_note),
    )
    path = storage.get_imported_archive_path(study.id)
    file.seek(0)
    with storage.atomic_write(path) as stored_file:
        shutil.copyfileobj(file, stored_file)
    try:
        return _create_study(study, archive, owner, storage.compute_file_hash(path))
    except BaseException:
        path.unlink()
        raise


def _check_not_imported(archive: StudyArchive, owner: User | None) -> None:
    events = AuditEvent.objects.filter(action=audit.Action.ARCHIVE_IMPORTED, detail__fingerprint=archive.fingerprint)
    if owner and (event := events.filter(study__members__user=owner, study__members__active=True).first()):
        raise InputError(f"{archive.name} is already imported, as the study with the id {event.study_id}.")


@transaction.atomic
def _create_study(study: Study, archive: StudyArchive, owner: User | None, file_sha256: str) -> Member:
    study.save()
    audit.record(
        audit.Action.ARCHIVE_IMPORTED,
        study=study,
        user=owner,
        fingerprint=archive.fingerprint,
        file_sha256=file_sha256,
        source_study=archive.manifest.study_id,
    )
    member_name = owner.username[:100] if owner else "Coordinator"
    return Member.objects.create(study=study, user=owner, role=Role.COORDINATOR, name=member_name)


@contextmanager
def open_imported_archive(study: Study) -> Iterator[StudyArchive]:
    """Yield the archive of the imported `study`. Raise InputError unless it has the fingerprint signed at import."""
    path, name = storage.get_imported_archive_path(study.id), "The stored archive"
    if not path.exists():
        raise InputError(f"{name} is missing. Import it again, or ask the administrator to restore a backup.")
    with open_archive(path, name) as archive:
        events = study.events.filter(action=audit.Action.ARCHIVE_IMPORTED, detail__fingerprint=archive.fingerprint)
        if not events.exists():
            raise InputError(f"{name} is not the one that was imported.")
        yield archive
