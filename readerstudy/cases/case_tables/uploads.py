"""Previews and saves an uploaded case table. Stored values that the table does not cover are unchanged."""

import hashlib
import io
import json
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from django.db import transaction

from readerstudy.cases.case_tables import changes, matching, store, truth_changes
from readerstudy.cases.case_tables.columns import CASE, TRUTH_PREFIX, ColumnChoices, format_headings, parse_columns
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import CASE_ALIASES, ColumnError, compute_column_key
from readerstudy.common.tables import Table, read_table
from readerstudy.models import Study, User

MAX_COLUMNS = 300
MAX_ROWS = 20_000


class UnconfirmedUploadError(InputError):
    """The upload has errors, or effects that the user has not seen in a preview."""


@dataclass(frozen=True)
class Upload:
    """An uploaded case table. `match_by` is a key of `matching.MATCH_MODES`, or empty to infer it."""

    content: bytes
    file_name: str
    choices: ColumnChoices = field(default_factory=ColumnChoices)
    match_by: str = ""


@dataclass
class Preview:
    """The effect of saving an upload.

    unmatched_rows: identifiers that match no case. If `keeps_unmatched_rows`, they are stored for a later import.
    unchanged_columns: stored columns that the upload does not modify.
    requires_reason: the upload changes the truth of a launched study.
    """

    columns: list[changes.ColumnChange] = field(default_factory=list)
    table_errors: list[str] = field(default_factory=list)
    match_by: str = ""
    matched_count: int = 0
    unmatched_rows: list[str] = field(default_factory=list)
    keeps_unmatched_rows: bool = False
    cases_without_row: list[str] = field(default_factory=list)
    unchanged_columns: list[str] = field(default_factory=list)
    requires_reason: bool = False

    @property
    def errors(self) -> list[str]:
        return self.table_errors + [change.column.error for change in self.columns if change.column.error]

    @property
    def columns_not_kept(self) -> list[str]:
        columns = (change.column for change in self.columns)
        return [column.key for column in columns if not (column.is_used or column.use == CASE or column.is_blank)]

    @property
    def warnings(self) -> list[str]:
        """Descriptions of the effects that require confirmation before saving."""
        warnings = [
            f"Stored values of “{change.column.heading}” are removed for: {changes.format_names(change.removed_cases)}."
            for change in self.columns
            if change.removed_cases
        ]
        if self.unmatched_rows and (self.cases_without_row or not self.keeps_unmatched_rows):
            outcome = "are kept for a later import" if self.keeps_unmatched_rows else "are not stored"
            warnings.append(f"These rows match no case, and {outcome}: {changes.format_names(self.unmatched_rows)}.")
        return warnings

    @property
    def notices(self) -> list[str]:
        notices = []
        if self.keeps_unmatched_rows and not self.cases_without_row:
            notices.append(f"These rows are kept for a later import: {changes.format_names(self.unmatched_rows)}.")
        if self.cases_without_row:
            notices.append(
                f"These cases have no row, and do not change: {changes.format_names(self.cases_without_row)}."
            )
        if self.unchanged_columns:
            notices.append(f"These stored columns do not change: {changes.format_names(self.unchanged_columns)}.")
        return notices

    @property
    def digest(self) -> str:
        """A hash of the changes that saving would apply."""
        effects = [(change.column.name, change.values, change.description) for change in self.columns if change.values]
        return hashlib.sha256(json.dumps(effects, sort_keys=True).encode()).hexdigest()[:32]


def build_preview(study: Study, upload: Upload, planned_subgroups: Collection[str] = ()) -> Preview:
    """Return the preview, with any errors that a choice can resolve. Raise InputError if `upload` is not a table."""
    table, case_key = _read_upload(upload)
    preview = Preview(match_by=upload.match_by)
    uses, targets = dict(upload.choices.uses), None
    if case_key:
        uses[table.headings[case_key]] = CASE
    analysed_labels = list(study.cases.analysed().values_list("label", flat=True))
    try:
        if not case_key or list(uses.values()).count(CASE) > 1:
            raise InputError(
                f"{table.name}: choose the one column that identifies the cases (in the API, with columns). "
                f"Its headings are: {format_headings(table)}."
            )
        match = matching.match_rows(study, table, case_key, upload.match_by)
    except InputError as error:
        preview.table_errors.append(str(error))
    else:
        targets, matched_labels = match.targets, set(match.labels.values())
        preview.match_by, preview.matched_count = match.mode, len(matched_labels)
        preview.unmatched_rows = [name for name in dict.fromkeys(table.columns[case_key]) if name not in match.labels]
        preview.keeps_unmatched_rows = bool(set(targets) - matched_labels - {None})
        preview.cases_without_row = [label for label in analysed_labels if label not in matched_labels]

    columns = parse_columns(
        table,
        targets or [None] * len(table.row_numbers),
        store.get_lesion_labels(study),
        replace(upload.choices, uses=uses),
        subgroup_names=[*planned_subgroups, *changes.list_stored_subgroups(study)],
    )
    if targets:
        preview.columns = changes.compute_changes(study, columns, analysed_labels, allow_removal=True)
    else:
        preview.columns = [changes.ColumnChange(column) for column in columns]
    new_values = {change.column.name: change.values for change in preview.columns if change.values}
    preview.requires_reason = bool(truth_changes.find_differences(study, new_values))
    used_names = {column.name for column in columns}
    preview.unchanged_columns = [
        name.removeprefix(TRUTH_PREFIX) for name in store.get_columns(study) if name not in used_names
    ]
    return preview


@transaction.atomic
def save_upload(
    study: Study,
    user: User,
    upload: Upload,
    planned_subgroups: Collection[str] = (),
    *,
    digest: str = "",
    reason: str = "",
) -> Preview:
    """Save `upload`. `digest` is the confirmed `Preview.digest`, which is required if the preview has warnings."""
    study = study.lock_for_update()
    preview = build_preview(study, upload, planned_subgroups)
    if preview.errors:
        raise UnconfirmedUploadError(" ".join(preview.errors))
    if digest and digest != preview.digest:
        raise UnconfirmedUploadError(
            "Nothing was saved: the choices or the stored values changed after the preview. Check it again."
        )
    if preview.warnings and not digest:
        raise UnconfirmedUploadError(
            f"Nothing was saved. {' '.join(preview.warnings)} To accept this, send the preview's digest."
        )
    changes.save_changes(study, user, preview.columns, source="upload", reason=reason)
    return preview


def _read_upload(upload: Upload) -> tuple[Table, str]:
    """Return the table, keyed by its original headings, and the key of its case column, or "" if it has none."""

    def read_with_heading(heading: str, aliases: dict[str, str]) -> Table:
        file, required_keys = io.BytesIO(upload.content), [compute_column_key(heading)]
        return read_table(file, required=required_keys, aliases=aliases, max_columns=MAX_COLUMNS, name=upload.file_name)

    uses = {compute_column_key(heading): use for heading, use in upload.choices.uses.items()}
    case_key = next((key for key, use in uses.items() if use == CASE), "")
    try:
        table = read_with_heading(case_key or CASE, {} if case_key else CASE_ALIASES)
        case_key = compute_column_key(table.headings[case_key or CASE])
    except ColumnError as error:
        if case_key or not error.headings:
            raise
        table = read_with_heading(error.headings[0], {})
    if len(table.row_numbers) > MAX_ROWS:
        raise InputError(f"{table.name} has {len(table.row_numbers):,} rows; the limit is {MAX_ROWS:,}.")
    keys = {key: compute_column_key(heading) for key, heading in table.headings.items()}
    table = replace(
        table,
        columns={keys[key]: cells for key, cells in table.columns.items()},
        headings={keys[key]: heading for key, heading in table.headings.items()},
    )
    return table, case_key if uses.get(case_key, CASE) == CASE else ""
