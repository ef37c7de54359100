"""Verifies and reads a study archive. It needs no database, and extracts nothing to disk."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

from pydantic import ValidationError

from analysis.archive import layout
from analysis.inputs import (
    CASES_TABLE,
    RATINGS_TABLE,
    AnalysisInputs,
    analyze_inputs_cached,
    count_changed_results,
)
from analysis.report.context import ReportContext, get_versions
from analysis.stats import Plan
from imaging.sources import is_os_metadata_file
from readerstudy.common.bounded_json import parse_json
from readerstudy.common.errors import InputError

CHECKSUM_LINE = re.compile(r"([0-9a-f]{64})  ((?:\w[\w.-]*/)*\w[\w.-]*)", re.ASCII)
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError, OverflowError)
ENCRYPTED_FLAG = 0x1
# Iterative fits can stop at slightly different points on different processors.
RELATIVE_TOLERANCE = 1e-4
# Images are compressed already, so they hardly expand when unpacked.
MAX_IMAGE_EXPANSION = 20


class StudyArchive:
    """An open archive whose size, format and member list are valid. `read_member` verifies each checksum.

    `fingerprint` is the SHA-256 of the checksum list, and so identifies the content of every member.
    """

    def __init__(self, zip_file: zipfile.ZipFile, name: str) -> None:
        self.zip_file, self.name = zip_file, name
        self.members = self._list_members()
        self._check_limits()
        checksum_list = self._read_unverified(layout.CHECKSUMS)
        self.fingerprint = hashlib.sha256(checksum_list).hexdigest()
        self.checksums = self._parse_checksums(checksum_list)
        manifest_content = self.read_member(layout.MANIFEST)
        self._check_format(manifest_content)
        with self._convert_parse_errors(layout.MANIFEST):
            self.manifest = layout.Manifest.model_validate_json(manifest_content)

    def _list_members(self) -> dict[str, zipfile.ZipInfo]:
        """Return the files by name. A file manager that zips an archive again adds a root directory and metadata."""
        infos = [
            info
            for info in self.zip_file.infolist()
            if not info.filename.endswith("/") and not is_os_metadata_file(PurePosixPath(info.filename))
        ]
        roots = [info.filename for info in infos if PurePosixPath(info.filename).name == layout.MANIFEST]
        root = min(roots, key=len, default="").removesuffix(layout.MANIFEST)
        members = {info.filename.removeprefix(root): info for info in infos}
        if len(members) < len(infos):
            raise InputError(f"{self.name} was altered: it has two files with the same name.")
        if layout.MANIFEST not in members:
            hint = " It is a backup: use `restore`." if "manifest.json" in members else ""
            raise InputError(f"{self.name} is not a study archive: it has no {layout.MANIFEST}.{hint}")
        if layout.CHECKSUMS not in members:
            raise InputError(f"{self.name} was altered: {layout.CHECKSUMS} is missing.")
        return members

    def _check_limits(self) -> None:
        """Check the declared sizes, beyond which `zipfile` does not read."""
        if len(self.members) > layout.MAX_MEMBER_COUNT:
            raise InputError(f"{self.name} is too large: it has over {layout.MAX_MEMBER_COUNT:,} files.")
        table_bytes = image_bytes = compressed_bytes = 0
        for name, info in self.members.items():
            if info.flag_bits & ENCRYPTED_FLAG or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{self.name} was altered: {name} is encrypted, or compressed by another method.")
            compressed_bytes += info.compress_size
            if name.startswith(layout.IMAGES_DIRECTORY):
                image_bytes += info.file_size
            else:
                table_bytes += info.file_size
                max_bytes = layout.MAX_TABLE_BYTES if name.endswith(".csv") else layout.MAX_JSON_BYTES
                self._check_size(f"{name} unpacks", info.file_size, max_bytes)
        self._check_size("its tables unpack", table_bytes, layout.MAX_TOTAL_TABLE_BYTES)
        max_image_bytes = layout.MAX_TABLE_BYTES + MAX_IMAGE_EXPANSION * compressed_bytes
        self._check_size("its images unpack", image_bytes, min(max_image_bytes, layout.MAX_ARCHIVE_BYTES))

    def _check_size(self, subject: str, byte_count: int, max_bytes: int) -> None:
        if byte_count > max_bytes:
            raise InputError(
                f"{self.name} is too large: {subject} to {byte_count / 1e6:,.0f} MB, "
                f"and the limit is {max_bytes / 1e6:,.0f} MB."
            )

    def _parse_checksums(self, checksum_list: bytes) -> dict[str, str]:
        checksums = {}
        for line_number, line in enumerate(checksum_list.decode(errors="replace").splitlines(), start=1):
            if not (match := CHECKSUM_LINE.fullmatch(line)):
                raise InputError(f"{self.name} was altered: line {line_number} of {layout.CHECKSUMS} is not valid.")
            checksums[match[2]] = match[1]
        if missing_names := checksums.keys() - self.members.keys():
            raise InputError(f"{self.name} was altered: {min(missing_names)} is missing.")
        if added_names := self.members.keys() - checksums.keys() - {layout.CHECKSUMS}:
            raise InputError(f"{self.name} was altered: {min(added_names)} is not listed in {layout.CHECKSUMS}.")
        return checksums

    def _check_format(self, manifest_content: bytes) -> None:
        with self._convert_parse_errors(layout.MANIFEST):
            manifest = parse_json(manifest_content)
        archive_format = manifest.get("format") if isinstance(manifest, dict) else None
        if isinstance(archive_format, int) and archive_format != layout.FORMAT:
            raise InputError(
                f"{self.name} has format {archive_format}, and this version of readerstudy reads format "
                f"{layout.FORMAT}. Upgrade readerstudy."
            )

    @contextmanager
    def _convert_parse_errors(self, member_name: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except ValidationError as error:
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"]))
            hint = " It may be from a newer readerstudy." if first_error["type"] == "extra_forbidden" else ""
            raise InputError(
                f"{self.name}: {member_name} is not valid at “{field_path}”: {first_error['msg']}.{hint}"
            ) from error
        except ValueError as error:
            raise InputError(f"{self.name}: {member_name} is not valid JSON: {error}.") from error

    @contextmanager
    def _open_member(self, name: str) -> Iterator[IO[bytes]]:
        if name not in self.members:
            raise InputError(f"{self.name} was altered: {name} is missing.")
        try:
            with self.zip_file.open(self.members[name]) as file:
                yield file
        except (*ZIP_ERRORS, ValueError, OSError) as error:  # The last two come from a seek to a corrupt offset.
            raise InputError(f"{self.name} is damaged: {name} cannot be unpacked.") from error

    def _read_unverified(self, name: str) -> bytes:
        with self._open_member(name) as file:
            # Without a size, `zipfile` inflates up to 1 GB before it truncates to the declared one.
            return file.read(self.members[name].file_size + 1)

    def _check_digest(self, name: str, digest: str) -> None:
        if digest != self.checksums[name]:
            raise InputError(f"{self.name} was altered: {name} does not match its checksum.")

    def read_member(self, name: str) -> bytes:
        content = self._read_unverified(name)
        self._check_digest(name, hashlib.sha256(content).hexdigest())
        return content

    def verify_checksums(self) -> None:
        for name in self.checksums:
            with self._open_member(name) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
            self._check_digest(name, digest)

    def list_table_names(self) -> list[str]:
        """Return the names of the members other than images."""
        return [name for name in self.checksums if not name.startswith(layout.IMAGES_DIRECTORY)]

    def load_inputs(self) -> AnalysisInputs:
        table_names = {RATINGS_TABLE, CASES_TABLE} | {
            name.removeprefix(layout.INPUTS_DIRECTORY)
            for name in self.checksums
            if name.startswith(layout.INPUTS_DIRECTORY) and name != layout.PLAN
        }
        with self._convert_parse_errors(layout.PLAN):
            plan = parse_json(self.read_member(layout.PLAN))
        if not isinstance(plan, dict):
            raise InputError(f"{self.name}: {layout.PLAN} is not an object of settings.")
        return AnalysisInputs({name: self.read_member(layout.INPUTS_DIRECTORY + name) for name in table_names}, plan)

    def build_report_context(self, plan: Plan | None = None) -> ReportContext:
        """Recompute the report. A `plan` that differs from the archive's replaces it, with a caution."""
        inputs = self.load_inputs()
        with self._convert_parse_errors(layout.REPORT):
            report_fields = layout.decode_report(self.read_member(layout.REPORT))
        context = ReportContext(analysis=analyze_inputs_cached(inputs), **report_fields)
        cautions = [*context.cautions, *self._check_results(context)]
        archived_settings = Plan.from_dict(inputs.plan).to_dict()
        settings = plan.to_dict() if plan else archived_settings
        if changed_names := [name for name in settings if settings[name] != archived_settings[name]]:
            context = replace(context, analysis=analyze_inputs_cached(replace(inputs, plan=settings)))
            name_list = ", ".join(changed_names).replace("_", " ")
            cautions.append(f"This is not the study's plan. These settings were changed for this report: {name_list}.")
        return replace(context, cautions=cautions)

    def _check_results(self, context: ReportContext) -> Iterator[str]:
        """Raise InputError if a result differs from `RESULTS`, or yield a caution if the software versions differ."""
        changed_count = count_changed_results(self.read_member(layout.RESULTS), context.analysis, RELATIVE_TOLERANCE)
        if changed_count and self.manifest.versions == get_versions():
            raise InputError(
                f"{self.name} was altered: {changed_count:,} of its results do not follow from its ratings and plan."
            )
        if changed_count:
            yield f"The archive was made with other versions of the software, and {changed_count:,} results differ now."


@contextmanager
def open_archive(source: Path | IO[bytes], name: str) -> Iterator[StudyArchive]:
    """Yield the archive in `source`, which messages call `name`. Raise InputError with the cause if it is invalid."""
    try:
        zip_file = zipfile.ZipFile(source)
    except ZIP_ERRORS as error:
        raise InputError(f"{name} is damaged or cut short, or is not a zip file.") from error
    with zip_file:
        yield StudyArchive(zip_file, name)
