"""Assigns files to cases and arms, by directory layout or by a manifest."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import groupby
from pathlib import PurePosixPath

from imaging.files import is_scan_candidate
from imaging.scan_results import SkippedSeries, SourceFile
from imaging.sources import is_archive, is_nifti_input, normalize_path, strip_format_suffix
from readerstudy.cases.importing.manifest import ManifestRow, format_arm_choices
from readerstudy.common.tables import compute_column_key
from readerstudy.design.series_slots import KEY_SEPARATOR, get_slot_arm_key, list_series_slots
from readerstudy.models import Study

PathParts = tuple[str, ...]


@dataclass
class CaseArmFiles:
    """The files of one case in one arm, with their manifest row, if any.

    missing: expected series that were not found or not retrieved.
    unknown_arms: names of scans in the same case directory that may be misspelt arm names.
    """

    case: str
    arm: str
    files: list[SourceFile] = field(default_factory=list)
    row: ManifestRow | None = None
    missing: list[SkippedSeries] = field(default_factory=list)
    unknown_arms: list[str] = field(default_factory=list)


def get_arm_aliases(study: Study) -> dict[str, str]:
    """Return the key of an arm or a series slot for each column key that names it.

    An arm is named by its key or its name; its series, by either of these followed by the series type; a common
    series, by its type.
    """
    slots, aliases = list_series_slots(study), {}
    for slot in slots:
        if slot.series_type.common:
            aliases[compute_column_key(slot.series_type.name)] = slot.key
        elif any(KEY_SEPARATOR in other_slot.key for other_slot in slots):
            for arm_alias in (slot.arm.name, slot.arm.key):
                aliases[compute_column_key(f"{arm_alias} {slot.series_type.name}")] = slot.key
    arms = [slot.arm for slot in slots]
    arm_aliases = {compute_column_key(arm.name): arm.key for arm in arms}
    return aliases | arm_aliases | {compute_column_key(arm.key): arm.key for arm in arms}


def _locate_slot(parts: PathParts, arm_index: int, arms: Mapping[str, str]) -> tuple[PathParts, str]:
    """Return the case directory and the slot key. A series type may precede or follow the arm at `arm_index`."""
    arm_key = arms[compute_column_key(parts[arm_index])]
    for type_index, case_length in ((arm_index + 1, arm_index), (arm_index - 1, arm_index - 1)):
        if 0 < type_index < len(parts):
            key = arms.get(compute_column_key(f"{parts[arm_index]} {parts[type_index]}"), "")
            if KEY_SEPARATOR in key or key == arm_key:
                return parts[:case_length], key
    return parts[:arm_index], arm_key


def group_by_directory(
    files: list[SourceFile], arms: Mapping[str, str], derived_arms: Collection[str] = ()
) -> tuple[list[CaseArmFiles], list[SkippedSeries]]:
    """Group `files` by path: the arm is the last component found in `arms`, and the case is its parent directory.

    derived_arms: the keys of arms that a case usually lacks at import.
    """
    assigned_files: dict[tuple[PathParts, str], list[SourceFile]] = defaultdict(list)
    unassigned_files = []
    for source in files:
        parts = _split_path(source)
        arm_keys = [arms.get(compute_column_key(part)) for part in parts]
        if any(arm_keys[1:-1]) and not is_nifti_input(source.name.name):
            arm_keys[-1] = None  # A slice's file name, such as 1 or 2, can equal an arm key.
        index = max((index for index, arm in enumerate(arm_keys) if arm), default=0)
        if index and not arm_keys[index - 1]:
            assigned_files[_locate_slot(parts, index, arms)].append(source)
        else:
            unassigned_files.append(source)
    case_names = _compute_shortest_unique_names({directory for directory, _ in assigned_files})
    file_groups = {
        (directory, arm): CaseArmFiles(case_names[directory], arm, sources)
        for (directory, arm), sources in assigned_files.items()
    }
    _record_unknown_arms(file_groups, unassigned_files, arms, derived_arms)
    skip_reason = f"not laid out as case/arm, where the arm is one of {format_arm_choices(arms)}"
    return list(file_groups.values()), _summarize_skipped_files(unassigned_files, skip_reason)


def _split_path(source: SourceFile) -> PathParts:
    # Collapse consecutive duplicates: an archive usually contains a root directory with its own name.
    return tuple(part for part, _ in groupby(map(_normalize_part, source.name.parts)))


def _record_unknown_arms(
    file_groups: dict[tuple[PathParts, str], CaseArmFiles],
    unassigned_files: list[SourceFile],
    arms: Mapping[str, str],
    derived_arms: Collection[str],
) -> None:
    """Append to `unknown_arms` the scan names that match no arm, in the directory of a case that lacks an arm."""
    groups_by_directory = {directory: file_group for (directory, _), file_group in file_groups.items()}
    names: dict[tuple[PathParts, str], None] = {}
    for source in unassigned_files:
        parts = _split_path(source)
        for length in range(len(parts) - 1, 0, -1):
            if parts[:length] in groups_by_directory:
                if (parts[:length], parts[length]) not in names and is_scan_candidate(source):
                    names[parts[:length], parts[length]] = None
                break
    filled_arms = {(directory, get_slot_arm_key(key) or key) for directory, key in file_groups}
    for directory, name in names:
        missing_arms = {
            alias: key for alias, key in arms.items() if (directory, get_slot_arm_key(key) or key) not in filled_arms
        }
        if set(map(get_slot_arm_key, missing_arms.values())) - set(derived_arms) or get_close_matches(
            compute_column_key(name), missing_arms
        ):
            groups_by_directory[directory].unknown_arms.append(name)


def group_by_manifest(
    files: list[SourceFile], rows: list[ManifestRow]
) -> tuple[list[CaseArmFiles], list[SkippedSeries]]:
    """Group `files` by the paths in `rows`, ignoring letter case and missing or extra leading directories."""
    files_by_prefix: dict[PathParts, list[SourceFile]] = defaultdict(list)
    for source in files:
        for length in range(1, len(source.name.parts) + 1):
            files_by_prefix[source.name.parts[:length]].append(source)
    prefixes_by_last_part: dict[str, list[PathParts]] = defaultdict(list)
    for parts in files_by_prefix:
        prefixes_by_last_part[_casefold_parts(parts)[-1]].append(parts)

    file_groups = []
    for row in rows:
        requested_parts = normalize_path(row.path).parts
        matches = (
            _select_outermost_paths(
                _find_matching_paths(requested_parts, prefixes_by_last_part[_casefold_parts(requested_parts)[-1]])
            )
            if requested_parts
            else []
        )
        if len(matches) == 1:
            file_groups.append(CaseArmFiles(row.case, row.arm, files_by_prefix[matches[0]], row))
        else:
            cause = f"fits {len(matches)} places; give more of it" if matches else "is not among the files"
            missing_entry = SkippedSeries(row.path, f"the path in row {row.number} of the manifest {cause}")
            file_groups.append(CaseArmFiles(row.case, row.arm, [], row, [missing_entry]))
    assigned_files = {source for file_group in file_groups for source in file_group.files}
    return file_groups, _summarize_skipped_files(
        [source for source in files if source not in assigned_files], "not in the manifest"
    )


def _normalize_part(part: str) -> str:
    # macOS decomposes accents in file names.
    return unicodedata.normalize("NFC", strip_format_suffix(part)).strip()


def _casefold_parts(parts: PathParts) -> PathParts:
    return tuple(_normalize_part(part).casefold() for part in parts)


def _find_matching_paths(requested_parts: PathParts, candidates: list[PathParts]) -> list[PathParts]:
    """Return the `candidates` equal to `requested_parts`, else those that end with it, else those it ends with.

    In the last case, a candidate is compared from its root or from the root of an archive in it.
    """
    exact_matches = [parts for parts in candidates if parts[-len(requested_parts) :] == requested_parts]
    requested_parts = _casefold_parts(requested_parts)
    normalized_paths = {parts: _casefold_parts(parts) for parts in exact_matches or candidates}
    full_matches = [
        parts for parts, normalized_parts in normalized_paths.items() if normalized_parts == requested_parts
    ]
    suffix_matches = [
        parts
        for parts, normalized_parts in normalized_paths.items()
        if normalized_parts[-len(requested_parts) :] == requested_parts
    ]
    return (
        full_matches
        or suffix_matches
        or [
            parts
            for parts, normalized_parts in normalized_paths.items()
            # Require at least two matching components: one, such as "motion", is ambiguous.
            for start_index in range(len(parts) - 1)
            if (not start_index or is_archive(parts[start_index - 1]))
            and requested_parts[start_index - len(parts) :] == normalized_parts[start_index:]
        ]
    )


def _select_outermost_paths(matches: list[PathParts]) -> list[PathParts]:
    unique_paths = set(matches)
    return [parts for parts in unique_paths if not any(parts[:length] in unique_paths for length in range(len(parts)))]


def _compute_shortest_unique_names(directories: set[PathParts]) -> dict[PathParts, str]:
    """Return the shortest unique path suffix of each of `directories`, for use as its case name."""
    suffix_counts = Counter(directory[-length:] for directory in directories for length in range(1, len(directory) + 1))
    return {
        directory: "/".join(
            next((directory[-n:] for n in range(1, len(directory)) if suffix_counts[directory[-n:]] == 1), directory)
        )
        for directory in directories
    }


def _summarize_skipped_files(files: list[SourceFile], reason: str) -> list[SkippedSeries]:
    names_by_directory: dict[tuple[PurePosixPath, str], list[PurePosixPath]] = defaultdict(list)
    for source in files:
        names_by_directory[source.name.parent, source.error or reason].append(source.name)
    return [
        SkippedSeries(f"{names[0]} and {len(names) - 1} more beside it" if len(names) > 1 else str(names[0]), cause)
        for (_, cause), names in names_by_directory.items()
    ]
