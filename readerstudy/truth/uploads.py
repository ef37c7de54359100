"""Uploading lesions as a table or as masks."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import IO, Any, TypeVar

from readerstudy.cases.case_tables.matching import match_rows
from readerstudy.cases.overlays.parsing import parse_mask_name, read_mask
from readerstudy.cases.overlays.store import MAX_MASK_COUNT, UploadResult
from readerstudy.common.errors import InputError
from readerstudy.common.tables import Table
from readerstudy.core.concurrency import ConflictError, lock_study
from readerstudy.design.series_slots import select_slot_series
from readerstudy.models import Series, Study, User
from readerstudy.truth import lesions, parsing
from readerstudy.truth.lesions import Truth, Truths

T = TypeVar("T")
UPLOAD_SIZE_ERROR = "An upload of lesions is at most 1 GB. Compress the masks, or upload them in parts."


def _get_choice(choices: Mapping[str, T], text: str, field_name: str) -> T:
    """Return the entry of `choices` for `text`, which may be empty if there is only one."""
    for name, choice in choices.items():
        if name.casefold() == text.casefold() or (not text and len(choices) == 1):
            return choice
    raise InputError(f"{field_name} must be one of: {', '.join(choices)}")


class _LesionReader:
    """Collects one upload's truths. `item` and `arm` are the keys for rows and masks that name none."""

    def __init__(self, study: Study, *, item: str, arm: str, match_by: str) -> None:
        self.study, self.default_item, self.match_by = study, item, match_by
        self.item_keys = {key: key for key in lesions.select_marks_items(study).values_list("key", flat=True)}
        if not self.item_keys:
            raise InputError("Lesions need a Lesion presence item of the kind Marks. Add one under Design.")
        self.default_arm = arm or lesions.get_reference_arm(study).key
        self.arm_keys = {entry.key: entry.images_from or entry.key for entry in study.arms.all()}
        self.series_types = {series_type.name: series_type for series_type in study.series_types.all()}
        all_series = select_slot_series(Series.objects.filter(case__study=study))
        self.series_by_key = {
            (series.case.label, "" if series.series_type.common else series.arm.key, series.series_type_id): series
            for series in all_series.select_related("case", "arm", "series_type")
        }
        self.truths: Truths = {}
        self.unmatched_names: list[str] = []

    def get_item_key(self, text: str = "") -> str:
        return _get_choice(self.item_keys, text or self.default_item, "item")

    def get_series(self, label: str, arm: str = "", series_name: str = "") -> Series:
        arm_key = _get_choice(self.arm_keys, arm or self.default_arm, "arm")
        series_type = _get_choice(self.series_types, series_name or next(iter(self.series_types)), "series")
        if series := self.series_by_key.get((label, "" if series_type.common else arm_key, series_type.id)):
            return series
        raise InputError(f"{label} has no scan in the arm {arm_key}. Import it, or choose another arm")

    def match_cases(self, table: Table) -> dict[str, str]:
        if not (labels := match_rows(self.study, table, "case", self.match_by).labels):
            raise InputError(f"{table.name}: nothing matches a case. Import the cases first.")
        self.unmatched_names += [name for name in table.columns["case"] if name not in labels]
        return labels

    def read_table(self, file: IO[bytes], coordinates: str) -> None:
        table = parsing.read_lesion_table(file)
        labels = self.match_cases(table)
        numbers = {key: table.parse_numbers(key) for key in parsing.NUMBER_COLUMNS if key in table.columns}
        collected: dict[tuple[str, str], parsing.CaseLesions] = defaultdict(parsing.CaseLesions)
        for index, (row_number, cells) in enumerate(table.iterate_rows()):
            if not (label := labels.get(cells["case"])):
                continue
            values = {key: column[index] for key, column in numbers.items() if not math.isnan(column[index])}
            item, arm, series_name, name = (parsing.get_text(cells, key) for key in ("item", "arm", "series", "lesion"))
            try:
                series = self.get_series(label, arm, series_name)
                collected[label, self.get_item_key(item)].add_row(values, name, series, coordinates)
            except InputError as error:
                raise table.build_error(row_number, f"{error}.") from None
        self.truths = {key: Truth.from_lesions(rows.lesions_by_name.values()) for key, rows in collected.items()}

    def read_masks(self, files: Sequence[Any]) -> None:
        names = [parse_mask_name(file.name) for file in files]
        row_numbers = list(range(1, len(names) + 1))
        labels = self.match_cases(Table("The masks", {"case": names}, {"case": "file name"}, row_numbers, ""))
        for name, file in zip(names, files, strict=True):
            if label := labels.get(name):
                self._read_mask(file, label)

    def _read_mask(self, file: Any, label: str) -> None:
        try:
            key, series = (label, self.get_item_key()), self.get_series(label)
            if key in self.truths:
                raise InputError(f"the table or another mask also has the lesions of {label}")
            mask = read_mask(file, series.image)
            self.truths[key] = Truth.from_lesions(parsing.extract_lesions(mask, series) if mask else ())
        except InputError as error:
            cause = str(error).removeprefix(f"{file.name}: ").removesuffix(".")
            raise InputError(f"{file.name}: {cause}.") from None


def upload_lesions(
    study: Study,
    user: User,
    *,
    table: IO[bytes] | None = None,
    masks: Sequence[Any] = (),
    coordinates: str = "",
    item: str = "",
    arm: str = "",
    match_by: str = "",
    others_are_lesion_free: bool = False,
    reason: str = "",
) -> UploadResult:
    """Replace the lesions and the truth of each case in `table` or `masks`: all, or nothing.

    others_are_lesion_free: also set every case that has no truth yet to negative.
    """
    if not table and not masks:
        raise InputError("Choose a table of lesions, or mask files.")
    if len(masks) > MAX_MASK_COUNT:
        raise InputError(f"Upload at most {MAX_MASK_COUNT} masks at a time, not {len(masks)}.")
    reader = _LesionReader(study, item=item, arm=arm, match_by=match_by)
    if table:
        reader.read_table(table, coordinates)
    if masks:
        reader.read_masks(masks)
    unmatched_names = list(dict.fromkeys(reader.unmatched_names))
    if others_are_lesion_free and unmatched_names:
        raise InputError(
            f"Nothing was saved: “{unmatched_names[0][:60]}” matches no case, so a case with lesions could be taken "
            "for lesion-free. Correct or remove the names that match no case."
        )
    truths, item_keys = reader.truths, {key for _, key in reader.truths}
    with lock_study(study) as study:
        series_ids = set(Series.objects.filter(case__study=study).values_list("id", flat=True))
        if any(series.id not in series_ids for series in reader.series_by_key.values()) or (
            lesions.select_marks_items(study).filter(key__in=item_keys).count() < len(item_keys)
        ):
            raise ConflictError("The study changed during the upload, so nothing was saved. Upload it again.")
        if others_are_lesion_free:
            all_keys = {(label, key) for label in study.cases.values_list("label", flat=True) for key in item_keys}
            truths = dict.fromkeys(all_keys - lesions.load_truths(study).keys(), Truth(False)) | truths
        changed_labels = lesions.save_truths(study, user, truths, source="upload", reason=reason)
    return UploadResult(changed_labels, unmatched_names)
