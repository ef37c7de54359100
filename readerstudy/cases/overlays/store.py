"""Uploading, listing and removing the overlays of a draft's aided arm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

from django.db import transaction

from readerstudy.cases.case_tables.changes import format_names
from readerstudy.cases.case_tables.matching import match_rows
from readerstudy.cases.overlays import parsing
from readerstudy.common.errors import InputError
from readerstudy.common.tables import Table
from readerstudy.core import audit
from readerstudy.core.storage import Record
from readerstudy.design.studies import lock_draft
from readerstudy.models import Arm, Overlay, Series, Study, User

MAX_MASK_COUNT = 100
MAX_UPLOAD_BYTES = 2**30
UPLOAD_SIZE_ERROR = "An upload of overlays is at most 1 GB. Compress the masks, or upload them in parts."


@dataclass(frozen=True)
class UploadResult:
    """`cases` has the labels of the changed cases, and `unmatched` the uploaded names that match no case."""

    cases: list[str]
    unmatched: list[str]


@dataclass(frozen=True)
class OverlaySummary:
    arm: str
    case: str
    is_uploaded: bool
    score: float | None = None
    box_count: int = 0
    has_mask: bool = False


def get_aided_arm(study: Study, key: str = "") -> Arm:
    """Return the arm with overlays that has `key`, which is optional if the study has one such arm."""
    arms = {arm.key: arm for arm in study.arms.exclude(overlay=Arm.Overlay.NONE)}
    if not arms:
        raise InputError("No arm has overlays. Add one under Design, Aided reading.")
    if key not in arms and (key or len(arms) > 1):
        raise InputError(f"Set arm to the key of an arm with overlays: {', '.join(arms)}.")
    return arms[key or next(iter(arms))]


def list_overlays(study: Study) -> list[OverlaySummary]:
    """Return a summary for each aided arm and included case."""
    rows = Overlay.objects.filter(case__study=study).values_list("arm", "case", "score", "boxes", "mask__shape")
    details = {(arm_id, case_id): (score, len(boxes), bool(shape)) for arm_id, case_id, score, boxes, shape in rows}
    cases = list(study.cases.included())
    return [
        OverlaySummary(arm.key, case.label, (arm.id, case.id) in details, *details.get((arm.id, case.id), ()))
        for arm in study.arms.exclude(overlay=Arm.Overlay.NONE)
        for case in cases
    ]


def _load_images(arm: Arm) -> dict[str, Record]:
    """Return the stored scan that the overlays of `arm` refer to, by case label."""
    series = Series.objects.filter(case__study=arm.study_id, arm__key=arm.images_from or arm.key)
    return dict(series.filter(series_type__position=0).values_list("case__label", "image"))


def _match_cases(study: Study, table: Table, match_by: str, images: dict[str, Record]) -> dict[str, str]:
    labels = match_rows(study, table, "case", match_by).labels
    if not labels:
        raise InputError(f"{table.name}: nothing matches a case. Import the cases first.")
    if missing_labels := sorted(set(labels.values()) - images.keys()):
        raise InputError(f"{table.name}: import the scans that the arm shows for {format_names(missing_labels)} first.")
    return labels


def upload_overlays(
    study: Study,
    user: User,
    *,
    arm: str = "",
    table: IO[bytes] | None = None,
    masks: Sequence[Any] = (),
    match_by: str = "",
) -> UploadResult:
    """Replace the score and boxes of each case in `table`, and the mask of each case in `masks`: all, or nothing."""
    if not table and not masks:
        raise InputError("Choose a table of scores and boxes, or mask files.")
    if len(masks) > MAX_MASK_COUNT:
        raise InputError(f"Upload at most {MAX_MASK_COUNT} masks at a time, not {len(masks)}.")
    with transaction.atomic():
        aided_arm = get_aided_arm(lock_draft(study), arm)
    images, unmatched_names = _load_images(aided_arm), []
    changes: dict[str, dict[str, Any]] = {}
    if table:
        rows = parsing.read_overlay_table(table)
        labels = _match_cases(study, rows, match_by, images)
        unmatched_names += [name for name in rows.columns["case"] if name not in labels]
        for label, findings in parsing.parse_findings(rows, labels, images).items():
            changes[label] = {"score": findings.score, "boxes": findings.boxes}
    if masks:
        names = [parsing.parse_mask_name(file.name) for file in masks]
        rows = Table("The masks", {"case": names}, {"case": "file name"}, list(range(1, len(names) + 1)), "")
        labels = _match_cases(study, rows, match_by, images)
        for name, file in zip(names, masks, strict=True):
            if name not in labels:
                unmatched_names.append(file.name)
            elif "mask" in changes.setdefault(labels[name], {}):
                raise InputError(f"{file.name}: another file is also the mask of {labels[name]}.")
            else:
                mask = parsing.read_mask(file, images[labels[name]])
                changes[labels[name]]["mask"] = mask and mask.to_json()
    _save_changes(study, user, aided_arm, images, changes)
    return UploadResult(sorted(changes), list(dict.fromkeys(unmatched_names)))


@transaction.atomic
def _save_changes(study: Study, user: User, arm: Arm, images: dict[str, Record], changes: dict[str, Any]) -> None:
    current_arm = get_aided_arm(lock_draft(study), arm.key)
    current_images = _load_images(current_arm)
    if any(current_images.get(label) != images[label] for label in changes):
        raise InputError("The study's cases changed during the upload, so nothing was stored. Upload it again.")
    for case in study.cases.all():
        if case.label in changes:
            # The row is replaced, because a running launch detects changes by the ids.
            old_rows = current_arm.overlays.filter(case=case)
            old_fields: Any = old_rows.values("score", "boxes", "mask").first() or {}
            old_rows.delete()
            current_arm.overlays.create(case=case, **old_fields | changes[case.label])
    audit.record(audit.Action.OVERLAYS_UPLOADED, study=study, user=user, arm=arm.key, cases=sorted(changes))


@transaction.atomic
def remove_overlays(study: Study, user: User, *, arm: str = "") -> None:
    aided_arm = get_aided_arm(lock_draft(study), arm)
    aided_arm.overlays.all().delete()
    audit.record(audit.Action.OVERLAYS_REMOVED, study=study, user=user, arm=aided_arm.key)
