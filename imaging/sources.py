"""Lists the files under a path, and extracts archives within size and depth limits."""

import io
import lzma
import os
import shutil
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path, PurePosixPath
from typing import IO

from imaging.limits import MAX_PATH_DEPTH
from imaging.scan_results import SourceFile
from readerstudy.common.errors import InputError

MAX_FILES = 500_000
MAX_UNPACKED_BYTES = 256 * 2**30
MAX_ARCHIVE_DEPTH = 3
# zipfile and tarfile read these structures into memory before any member can be counted.
MAX_ZIP_DIRECTORY_BYTES = 200 * MAX_FILES
MAX_TAR_HEADER_BYTES = 2**16
MAX_NAME_LENGTH = 4096
# Scans compress by about 20:1 at most. The ratio is not checked below `MIN_RATIO_CHECK_BYTES`.
MAX_COMPRESSION_RATIO = 200
MIN_RATIO_CHECK_BYTES = 2**30

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
NIFTI_SUFFIXES = (".nii", ".nii.gz")
# The two files of a NIfTI pair.
HEADER_SUFFIXES, VOXEL_SUFFIXES = (".hdr", ".hdr.gz"), (".img", ".img.gz")
ZIP_UTF8_FLAG = 0x800
OS_METADATA_NAMES = {
    *("__macosx", ".ds_store", ".appledouble", ".trashes", ".spotlight-v100"),
    *("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
}
TAR_HEADER_TYPES = (b"L", b"K", b"x", b"X", b"g")  # long names, and pax headers
CORRUPT_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    UnicodeError,
    RecursionError,
)


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_nifti(name: str) -> bool:
    return name.lower().endswith(NIFTI_SUFFIXES)


def is_nifti_input(name: str) -> bool:
    """Return whether `name` is a NIfTI file or a pair's header file. Pairs are supported only as input."""
    return name.lower().endswith(NIFTI_SUFFIXES + HEADER_SUFFIXES)


def strip_format_suffix(name: str) -> str:
    """Return `name` without its archive or NIfTI suffix."""
    suffixes = ARCHIVE_SUFFIXES + NIFTI_SUFFIXES + HEADER_SUFFIXES + VOXEL_SUFFIXES
    suffix = next((suffix for suffix in suffixes if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)]


def normalize_path(text: str) -> PurePosixPath:
    """Return a POSIX or Windows path as a relative NFC path, for display and comparison only, never for writing."""
    # macOS decomposes accents in file names.
    normalized_text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
    return PurePosixPath(
        *(part for part in normalized_text.replace("\\", "/").split("/") if part not in ("", ".", ".."))
    )


def is_os_metadata_file(name: PurePosixPath) -> bool:
    """Return whether `name` is a metadata or lock file of macOS, Windows or Office."""
    is_sidecar_file = name.name.startswith(("._", "~$")) or name.name.endswith("Zone.Identifier")
    return is_sidecar_file or any(part.lower() in OS_METADATA_NAMES for part in name.parts)


def iter_source_files(path: Path) -> Iterator[SourceFile]:
    """Yield the file at `path` (both files of a NIfTI pair), or all files below it. Names start with `path.name`."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder")
    root_name = normalize_path(Path(os.path.abspath(path)).name)  # noqa: PTH100  (resolve() would rename a link)
    if path.is_dir():
        yield from _walk_directory(path, root_name, frozenset())
        return
    yield SourceFile(root_name, path)
    for input_suffixes, sibling_suffixes in permutations((HEADER_SUFFIXES, VOXEL_SUFFIXES)):
        if path.name.lower().endswith(input_suffixes):
            for sibling in sorted(path.parent.iterdir()):
                if sibling.name.lower().endswith(sibling_suffixes) and strip_format_suffix(
                    sibling.name
                ) == strip_format_suffix(path.name):
                    yield SourceFile(normalize_path(sibling.name), sibling)


def _merge_nifti_pairs(files: list[SourceFile]) -> list[SourceFile]:
    """Return `files` with each .img file that has a .hdr file merged into it as `voxel_path`."""

    def get_key(source: SourceFile) -> tuple[PurePosixPath, str]:
        return source.name.parent, strip_format_suffix(source.name.name)

    voxel_paths = {get_key(file): file.path for file in files if file.name.name.lower().endswith(VOXEL_SUFFIXES)}
    merged_files = [
        replace(file, voxel_path=voxel_paths.get(get_key(file)))
        if file.name.name.lower().endswith(HEADER_SUFFIXES)
        else file
        for file in files
    ]
    merged_paths = {file.voxel_path for file in merged_files}
    return [file for file in merged_files if file.path not in merged_paths]


def _check_depth(source: SourceFile) -> None:
    if len(source.name.parts) > MAX_PATH_DEPTH:
        root = replace(source, name=PurePosixPath(source.name.parts[0]))
        raise LimitError(root, f"directories are nested more than {MAX_PATH_DEPTH} deep")


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """Return the member's name. macOS and Info-ZIP write UTF-8 without its flag, which zipfile decodes as CP437."""
    if not member.flag_bits & ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _walk_directory(directory: Path, name: PurePosixPath, ancestors: frozenset[Path]) -> Iterator[SourceFile]:
    _check_depth(SourceFile(name, directory))
    resolved_path = directory.resolve()
    if resolved_path in ancestors:
        return
    with os.scandir(directory) as iterator:
        entries = sorted(iterator, key=lambda entry: entry.name)
    for entry in entries:
        entry_name = name / normalize_path(entry.name)
        if is_os_metadata_file(entry_name):
            continue
        if entry.is_dir():
            yield from _walk_directory(Path(entry.path), entry_name, ancestors | {resolved_path})
        elif entry.is_file():
            yield SourceFile(entry_name, Path(entry.path))


class LimitError(InputError):
    """A limit was exceeded. This rejects the entire input, whereas a corrupt archive is only skipped."""

    def __init__(self, source: SourceFile, cause: str) -> None:
        super().__init__(f"{source.name}: {cause}")
        self.cause = cause


class _ZipReader(io.BufferedReader):
    def __init__(self, archive: SourceFile) -> None:
        super().__init__(io.FileIO(archive.path))
        self.archive = archive

    def read(self, size: int | None = -1) -> bytes:
        if size and size > MAX_ZIP_DIRECTORY_BYTES:
            raise LimitError(self.archive, f"the archive's list of files is over {MAX_ZIP_DIRECTORY_BYTES // 10**6} MB")
        return super().read(size)


class _TarMember(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """Check the header size and name length. tarfile calls this subclass hook for each header."""
        if self.type in TAR_HEADER_TYPES and self.size > MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError
        member = super()._proc_member(archive)  # type: ignore[misc]
        if len(member.name) > MAX_NAME_LENGTH:
            raise tarfile.ReadError
        return member


@dataclass
class ArchiveExtractor:
    """Collects an input's regular files in `files`, extracting archives to `scratch_directory` under random names.

    on_file: called for each extracted file, so that the caller can report progress or cancel.
    """

    scratch_directory: Path
    on_file: Callable[[], object] = lambda: None
    files: list[SourceFile] = field(default_factory=list)
    _file_count: int = 0
    _unpacked_bytes: int = 0
    _packed_bytes: int = 0

    def add_files(self, sources: Iterable[SourceFile], depth: int = 0) -> "ArchiveExtractor":
        for source in sources:
            if is_os_metadata_file(source.name):
                continue
            _check_depth(source)
            if depth == 0:
                self._check_limits(source, file_count=1)
            if is_archive(source.name.name):
                self._unpack_archive(source, depth + 1)
            else:
                self.files.append(source)
        if depth == 0:
            self.files = _merge_nifti_pairs(self.files)
        return self

    def _unpack_archive(self, archive: SourceFile, depth: int) -> None:
        if depth > MAX_ARCHIVE_DEPTH:
            raise LimitError(archive, f"archives are nested more than {MAX_ARCHIVE_DEPTH} deep")
        if depth == 1:
            self._packed_bytes += archive.path.stat().st_size
        extract_members = (
            self._extract_zip_members if archive.name.suffix.lower() == ".zip" else self._extract_tar_members
        )
        try:
            # Extract every member before adding any: a partial archive could be mistaken for a shorter scan.
            extracted_files = list(extract_members(archive))
        except LimitError:
            raise
        except InputError as error:
            self.files.append(replace(archive, error=str(error)))
        except (*CORRUPT_ARCHIVE_ERRORS, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            self.files.append(replace(archive, error="the archive is damaged or cut short"))
        else:
            self.add_files(sorted(extracted_files, key=lambda member: member.name), depth)

    def _extract_zip_members(self, archive: SourceFile) -> Iterator[SourceFile]:
        with _ZipReader(archive) as file, zipfile.ZipFile(file) as zip_file:
            members = [member for member in zip_file.infolist() if not member.filename.endswith(("/", "\\"))]
            self._check_limits(archive, file_count=len(members), byte_count=sum(member.file_size for member in members))
            if any(member.flag_bits & 1 for member in members):
                raise InputError("the archive has a password; unpack it first")
            for member in members:
                try:
                    stream = zip_file.open(member)
                except NotImplementedError:
                    raise InputError("the archive's compression method is not supported; unpack it first") from None
                with stream:
                    yield self._extract_member(archive, _decode_member_name(member), stream)

    def _extract_tar_members(self, archive: SourceFile) -> Iterator[SourceFile]:
        with tarfile.open(archive.path, tarinfo=_TarMember) as tar_file:
            for member in tar_file:
                self._check_limits(archive, file_count=1, byte_count=member.size)
                if member.isfile() and (stream := tar_file.extractfile(member)):
                    yield self._extract_member(archive, member.name, stream)
            # tarfile treats truncation between two members as EOF, so check for the end-of-archive block.
            if len(tar_file.fileobj.read(2**20)) < tarfile.BLOCKSIZE:
                raise EOFError

    def _extract_member(self, archive: SourceFile, name: str, stream: IO[bytes]) -> SourceFile:
        self.on_file()
        descriptor, path = tempfile.mkstemp(dir=self.scratch_directory)
        with os.fdopen(descriptor, "wb") as target:
            shutil.copyfileobj(stream, target, 2**20)
        return SourceFile(archive.name / normalize_path(name), Path(path))

    def _check_limits(self, source: SourceFile, *, file_count: int, byte_count: int = 0) -> None:
        self._file_count += file_count
        self._unpacked_bytes += byte_count
        if self._file_count > MAX_FILES:
            raise LimitError(source, f"the input has more than {MAX_FILES:,} files")
        if self._unpacked_bytes > MAX_UNPACKED_BYTES:
            raise LimitError(source, f"the input unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB")
        if self._unpacked_bytes > max(MIN_RATIO_CHECK_BYTES, MAX_COMPRESSION_RATIO * self._packed_bytes):
            raise LimitError(source, f"the archive unpacks to more than {MAX_COMPRESSION_RATIO} times its size")
        if byte_count and byte_count > shutil.disk_usage(self.scratch_directory).free:
            raise LimitError(source, "there is not enough disk space to unpack it")
