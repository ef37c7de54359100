"""Removing burned-in text from all arms of a draft's case, and from its copies in other studies."""

from dataclasses import asdict, replace
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet

from imaging.blanking import Rectangle, blank_rectangle
from imaging.grid import reorient_for_display
from imaging.survey import compute_survey
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.core.concurrency import check_version, compute_version
from readerstudy.core.volume_cleanup import delete_files
from readerstudy.design.studies import lock_draft
from readerstudy.models import Case, Job, Series, SeriesType, Study, User

BLANKING_WARNING = "Blanking overwrites these pixels in every arm of the case and cannot be undone."
# In a `Series.display` that was prepared before another study blanked the case.
OUTDATED_DISPLAY_KEY = "precedes_blanking"


def compute_images_version(case: Case) -> str:
    return compute_version(list(case.series.order_by("id").values_list("id", "image__sha256")))


def blank_case(
    case: Case,
    user: User,
    rectangle: Rectangle,
    *,
    slice_number: int | None = None,
    series_type: str = "",
    based_on: str | None = None,
) -> None:
    """Blank `rectangle` in every arm, to preserve blinding, and delete the files that contained its pixels.

    slice_number: 1-based, in the arm with the most slices, as on the case page. None blanks every slice.
    series_type: the name of the series type to blank. It is required if the study has several.
    Each series' fingerprint is preserved, so the checks for duplicates and training data still match the scan.
    """
    with storage.block_deletion():
        with transaction.atomic():
            old_images = _lock_images(case)
            check_version(based_on, compute_images_version(case), f"the images of {case.label}")
        blanked_type = _get_series_type(case, series_type)
        series_list = list(Series.objects.filter(id__in=old_images, series_type=blanked_type))
        depth_range = _get_depth_range([old_images[series.id] for series in series_list], slice_number)
        for series in series_list:
            original_volume = storage.load_volume(old_images[series.id])
            volume = blank_rectangle(replace(original_volume, modality=case.study.modality), rectangle, depth_range)
            series.image = storage.save_volume(original_volume.replace_voxels(volume.voxels))
            series.survey = series.survey and compute_survey(volume)
        with transaction.atomic():
            if _lock_images(case) != old_images:
                raise InputError(f"Nothing was blanked: the images of {case.label} changed meanwhile. Try again.")
            Series.objects.bulk_update(series_list, ["image", "survey"])
            replacements = [(old_images[series.id], series) for series in series_list]
            for case_copy in select_other_copies(case):
                _blank_copy(case_copy, blanked_type, replacements, rectangle, depth_range)
            detail: dict[str, Any] = {"case": case.label, "slice": slice_number, **asdict(rectangle)}
            if series_type:
                detail["series_type"] = series_type
            for study in Study.objects.filter(cases__uid=case.uid):
                audit.record(audit.Action.PIXELS_BLANKED, study=study, user=user, **detail)
    delete_files(list(old_images.values()))


def select_other_copies(case: Case) -> QuerySet[Case]:
    """Return the follow-up and rehearsal copies of `case`, and its original."""
    return Case.objects.filter(uid=case.uid).exclude(id=case.id).select_related("study")


def _blank_copy(
    case: Case,
    series_type: SeriesType,
    replacements: list[tuple[storage.Record, Series]],
    rectangle: Rectangle,
    depth_range: tuple[float, float],
) -> None:
    """Blank the series of `case` that correspond to `series_type`, a series type of another study.

    replacements: the old image record and the blanked row of each series in that other study.
    A launched study's files are its record of what was read, so they stay, and `load_volume` blanks their voxels.
    """
    same_scans = case.series.filter(fingerprint__in=[series.fingerprint for _, series in replacements])
    is_same_type = Q(series_type__name=series_type.name) | Q(series_type__in=same_scans.values("series_type"))
    for series in case.series.filter(is_same_type):
        replacement = next((row for old_image, row in replacements if old_image == series.image), None)
        if replacement and case.study.is_draft:
            series.image, series.survey = replacement.image, series.survey and replacement.survey
        else:
            series.image = storage.add_blanking(series.image, rectangle, depth_range, case.study.modality)
            series.display = series.display and series.display | {OUTDATED_DISPLAY_KEY: True}
        series.save(update_fields=["image", "survey", "display"])


def list_outdated_display_labels(study: Study) -> list[str]:
    """Return the labels of the included cases that readers see with pixels which another study has blanked."""
    cases = study.cases.included().filter(series__display__has_key=OUTDATED_DISPLAY_KEY)
    return list(cases.values_list("label", flat=True).distinct())


def _get_series_type(case: Case, name: str) -> SeriesType:
    types_by_name = {series_type.name: series_type for series_type in case.study.series_types.all()}
    if name not in types_by_name and (name or len(types_by_name) > 1):
        raise InputError(f"Nothing was blanked: choose the series type, one of {', '.join(types_by_name)}.")
    return types_by_name[name or next(iter(types_by_name))]


def _lock_images(case: Case) -> dict[UUID, storage.Record]:
    """Lock every study that has `case` or a copy of it, and return the image records of `case` by series id.

    Raise InputError if a job is active: it may have loaded the old pixels and could store them again.
    """
    studies = [study.lock_for_update() for study in Study.objects.filter(cases__uid=case.uid).order_by("id")]
    study = lock_draft(case.study)
    if study.jobs.filter(state__in=Job.ACTIVE).exists():
        raise InputError("Nothing was blanked: the study has a job in progress. Try again when it has ended.")
    if Job.objects.filter(study__in=studies, study__state=Study.State.DRAFT, state__in=Job.ACTIVE).exists():
        raise InputError("Nothing was blanked: a draft with a copy of the case has a job in progress. Try again later.")
    return dict(case.series.values_list("id", "image"))


def _get_depth_range(images: list[storage.Record], slice_number: int | None) -> tuple[float, float]:
    if slice_number is None:
        return 0, 1
    slice_count = max((len(reorient_for_display(storage.load_volume(image)).voxels) for image in images), default=0)
    if not 1 <= slice_number <= slice_count:
        raise InputError(f"The case has slices 1 to {slice_count}, not {slice_number}.")
    return (slice_number - 1) / slice_count, slice_number / slice_count
