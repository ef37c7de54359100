"""Exports a study as an archive. Tables are staged in temporary files, then streamed with the images."""

import hashlib
import io
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import IO, Any

from django.core.serializers.json import DjangoJSONEncoder
from django.template.loader import render_to_string
from django.utils import timezone

from analysis import history, plans, runs
from analysis.archive import layout
from analysis.archive.columns import build_column_dictionary
from analysis.archive.pseudonyms import build_pseudonyms, write_audit_csv
from analysis.models import Run
from analysis.report.context import get_versions
from analysis.report.files import build_results_csv
from analysis.run_inputs import load_inputs
from readerstudy.cases.importing.flow import compute_stages
from readerstudy.common.errors import InputError
from readerstudy.common.tables import encode_csv
from readerstudy.common.zip_stream import ZipEntry, iter_zip_chunks
from readerstudy.core import audit, storage
from readerstudy.design.protocol import export_protocol
from readerstudy.models import Study, User
from readerstudy.models.people import pseudonymize_users
from readerstudy.records.exports import EXPORTS, build_export_csv
from readerstudy.records.images import export as images


def export_study(study: Study, user: User | None, *, include_images: bool) -> Iterator[bytes]:
    """Audit the export and return the archive's chunks. Invalid input raises InputError before the first chunk."""
    if study.is_draft:
        raise InputError("A draft has no ratings to archive. Its design is in protocol.json.")
    image_export = images.plan_image_export(study, images.ImageOptions()) if include_images else None
    run = runs.get_or_create_run(study, user, plans.get_current_plan(study))
    history.record_results_view(study, user, "archive")
    audit.record(audit.Action.ARCHIVE_STARTED, study=study, user=user, images=include_images)
    entries: Iterable[ZipEntry] = _stage_tables(run, len(image_export.stems_by_series) if image_export else 0)
    if image_export:
        images.record_image_export(image_export, user)
        entries = chain(entries, images.iter_image_entries(image_export, layout.IMAGES_DIRECTORY))
    return _iter_archive_chunks(study, user, entries)


def write_archive_file(
    study: Study, path: Path, *, include_images: bool, report_progress: Callable[[int], object] = lambda count: None
) -> None:
    """Export `study` to the new file `path`, passing each chunk's length to `report_progress`."""
    if path.exists():
        raise InputError(f"{path} exists. Give a name for a new file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    # `storage.atomic_write` would hold its lock, and so delay the erasure of images, for the whole export.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=storage.TEMPORARY_PREFIX) as directory:
        temporary_path = Path(directory, "partial")
        with temporary_path.open("wb") as file:
            for chunk in export_study(study, None, include_images=include_images):
                report_progress(file.write(chunk))
        temporary_path.replace(path)


def _encode_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, cls=DjangoJSONEncoder).encode()


def _iter_tables(run: Run, series_count: int) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each member but the audit trail, the column dictionary and the images."""
    study, inputs, context = run.study, load_inputs(run), runs.build_manuscript_context(run)
    manifest = layout.Manifest(
        format=layout.FORMAT,
        study_id=str(study.id),
        name=study.name,
        state=study.state,
        is_rehearsal=study.is_rehearsal,
        exported_at=timezone.now(),
        versions=get_versions(),
        series_count=series_count,
    )
    yield layout.MANIFEST, manifest.model_dump_json(indent=1).encode()
    yield "README.txt", render_to_string("archive/readme.txt", {"manifest": manifest, "subject": context}).encode()
    yield "protocol.json", _encode_json(export_protocol(study))
    yield layout.RESULTS, build_results_csv(context)
    yield layout.REPORT, layout.encode_report(context)
    yield layout.PLAN, _encode_json(inputs.plan)
    for name, content in inputs.tables.items():
        yield layout.INPUTS_DIRECTORY + name, content
    for name, content in _iter_records(run, context.history):
        yield layout.RECORDS_DIRECTORY + name, content


def _iter_records(run: Run, history_entries: Iterable[tuple[str, str]]) -> Iterator[tuple[str, bytes]]:
    study = run.study
    plan_versions = [
        {
            "number": version.number,
            "stage": version.stage,
            "at": version.created_at,
            "user": version.user and str(version.user),
            "reason": version.reason,
            "settings": version.settings,
        }
        for version in study.plan_versions.select_related("user")
    ]
    yield "plan-versions.json", _encode_json(plan_versions)
    yield "history.csv", encode_csv(("at", "event"), history_entries)
    yield "case-flow.json", _encode_json(list(map(asdict, compute_stages(study))))
    yield "answers.csv", runs.build_run_file(run, "answers.csv")
    for name in EXPORTS:
        if name != "audit":
            yield f"{name}.csv", build_export_csv(study, name)


def _stage_tables(run: Run, series_count: int) -> Iterator[ZipEntry]:
    """Write all members but the images to temporary files now, so that a slow download holds no database cursor."""
    files: dict[str, IO[bytes]] = {}

    def create_file(name: str) -> IO[bytes]:
        files[name] = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `iter_entries`)
        return files[name]

    def iter_entries() -> Iterator[ZipEntry]:
        for name, file in files.items():
            with file:
                yield ZipEntry(name, file)

    pseudonyms = build_pseudonyms(run.study)
    with pseudonymize_users(pseudonyms):
        for name, content in _iter_tables(run, series_count):
            create_file(name).write(content)
    write_audit_csv(run.study, pseudonyms, create_file(f"{layout.RECORDS_DIRECTORY}audit.csv"))
    column_dictionary = build_column_dictionary(run.study, files)
    create_file("columns.csv").write(column_dictionary)
    return iter_entries()


def _iter_archive_chunks(study: Study, user: User | None, entries: Iterable[ZipEntry]) -> Iterator[bytes]:
    checksum_list = io.BytesIO()

    def iter_hashed_entries() -> Iterator[ZipEntry]:
        for entry in entries:
            entry.file.seek(0)
            digest = hashlib.file_digest(entry.file, "sha256").hexdigest()  # type: ignore[call-overload]
            checksum_list.write(f"{digest}  {entry.name}\n".encode())
            yield entry
        fingerprint = hashlib.sha256(checksum_list.getvalue()).hexdigest()
        audit.record(audit.Action.ARCHIVE_EXPORTED, study=study, user=user, fingerprint=fingerprint)
        yield ZipEntry(layout.CHECKSUMS, checksum_list)

    return iter_zip_chunks(iter_hashed_entries())
