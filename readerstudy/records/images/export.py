"""The export of a study's images by case label, to a directory or as zip entries. One series is in memory at a time."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from django.db.models import QuerySet
from django.utils.text import slugify

from readerstudy.cases.blanking import OUTDATED_DISPLAY_KEY
from readerstudy.cases.erased import describe_possibly_erased_cases
from readerstudy.common.errors import InputError
from readerstudy.common.zip_stream import ZipEntry
from readerstudy.core import audit, storage
from readerstudy.models import Series, Study, User
from readerstudy.records.images.series_files import ImageFormat, write_series_files

MAX_LISTED_LABELS = 10


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """Empty `arm_keys` or `case_labels` select all. `as_shown` selects the common grid that readers saw."""

    arm_keys: Sequence[str] = ()
    case_labels: Sequence[str] = ()
    image_format: ImageFormat = ImageFormat.NIFTI
    as_shown: bool = False


@dataclass(frozen=True)
class ImageExport:
    """A validated selection. `stems_by_series` has each series' relative path without a suffix, by series id."""

    study: Study
    options: ImageOptions
    stems_by_series: dict[UUID, str]


def plan_image_export(study: Study, options: ImageOptions) -> ImageExport:
    """Select the series of the included cases. Raise InputError now, because a download cannot report one later."""
    if options.as_shown and study.is_draft:
        raise InputError("Images exist as shown only after launch. Export them as stored.")
    selected_series = _select_series(study, options)
    if erasure_error := describe_possibly_erased_cases(study.cases.filter(id__in=selected_series.values("case"))):
        raise InputError(erasure_error)
    suffixes_by_type = _build_series_type_suffixes(study)
    record_field = "display" if options.as_shown else "image"
    rows = selected_series.values_list("id", "case__label", "arm__key", "series_type", record_field)
    stems_by_series = {}
    for series_id, label, arm_key, series_type_id, record in rows.iterator(chunk_size=100):
        stems_by_series[series_id] = f"{label}/{arm_key}{suffixes_by_type[series_type_id]}"
        _check_record(record, stems_by_series[series_id], options.image_format)
    if not stems_by_series:
        raise InputError("There is no image to export: no included case has a series in the selected arms.")
    return ImageExport(study, options, stems_by_series)


def _select_series(study: Study, options: ImageOptions) -> QuerySet[Series]:
    arm_keys, cases = list(study.get_arm_names()), study.cases.included()
    if unknown_keys := set(options.arm_keys) - set(arm_keys):
        raise InputError(f"The study has no arm “{min(unknown_keys)}”. Its arms are: {', '.join(arm_keys)}.")
    if options.case_labels:
        if unknown_labels := set(options.case_labels) - set(cases.values_list("label", flat=True)):
            raise InputError(f"The study has no case “{min(unknown_labels)}”, or that case is excluded.")
        cases = cases.filter(label__in=options.case_labels)
    selected_series = Series.objects.filter(case__in=cases, arm__key__in=options.arm_keys or arm_keys)
    if options.as_shown:  # A case that was excluded at launch has no display record.
        selected_series = selected_series.filter(display__isnull=False)
    return selected_series.order_by("case__label", "arm__position", "series_type__position")


def _build_series_type_suffixes(study: Study) -> dict[UUID, str]:
    """Return the part of a file name that follows the arm's key, by series type id. It is "" for a single type."""
    slugs = {series_type.id: slugify(series_type.name) for series_type in study.series_types.all()}
    if len(slugs) == 1:
        return dict.fromkeys(slugs, "")
    slug_counts = Counter(slugs.values())
    return {
        type_id: f"-{slug}" if slug and slug_counts[slug] == 1 else f"-{slug}.{number}"
        for number, (type_id, slug) in enumerate(slugs.items(), start=1)
    }


def _check_record(record: storage.Record, stem: str, image_format: ImageFormat) -> None:
    if record.get(OUTDATED_DISPLAY_KEY):
        raise InputError(
            f"{stem} was shown with text that another study has since blanked. Export it as stored, or leave it out."
        )
    if not (path := storage.get_volume_path(record)).exists():
        raise storage.report_damaged_image(path)
    if image_format == ImageFormat.DICOM:
        from imaging.dicom.writer import check_orthogonal_axes  # pydicom is slow to import.

        try:
            check_orthogonal_axes(record["affine"])
        except InputError as error:
            raise InputError(f"{stem}: {error}.") from error


def describe_suspected_text(study: Study, options: ImageOptions) -> str:
    """Return a warning that names the selected cases with suspected burned-in text, or "" if there are none."""
    rows = _select_series(study, options).values_list("case__label", "survey__lettered_slices")
    labels = list(dict.fromkeys(label for label, slice_indices in rows if slice_indices))
    if not labels:
        return ""
    label_list = ", ".join(labels[:MAX_LISTED_LABELS])
    if len(labels) > MAX_LISTED_LABELS:
        label_list += f" and {len(labels) - MAX_LISTED_LABELS:,} more"
    return f"The pixels of {label_list} may contain text that identifies a patient. Check them before you share them."


def record_image_export(export: ImageExport, user: User | None) -> None:
    options = export.options
    audit.record(
        audit.Action.IMAGES_EXPORTED,
        study=export.study,
        user=user,
        arms=list(options.arm_keys or export.study.get_arm_names()),
        cases=list(options.case_labels) or "all",
        format=options.image_format.value,
        as_shown=options.as_shown,
        series=len(export.stems_by_series),
    )


def _write_series(export: ImageExport, series_id: UUID, directory: Path) -> None:
    stem = export.stems_by_series[series_id]
    # Load the row only now: the case may have been blanked or erased since a long export started.
    series = Series.objects.select_related("case__study", "arm", "series_type").filter(id=series_id).first()
    if series is None:
        raise InputError(f"{stem} was deleted during the export. Export again.")
    write_series_files(series, directory / stem, export.options.image_format, as_shown=export.options.as_shown)


def iter_image_entries(export: ImageExport, prefix: str = "") -> Iterator[ZipEntry]:
    """Yield the files of `export`, with `prefix` before each name. An entry is valid until the next is requested."""
    for series_id in export.stems_by_series:
        with tempfile.TemporaryDirectory() as directory:
            _write_series(export, series_id, Path(directory))
            for path in sorted(filter(Path.is_file, Path(directory).rglob("*"))):
                with path.open("rb") as file:
                    yield ZipEntry(prefix + path.relative_to(directory).as_posix(), file)


def export_to_directory(
    export: ImageExport, output_directory: Path, *, report_progress: Callable[[], object] = lambda: None
) -> None:
    """Write and audit `export`. No file is overwritten, and files are moved into place only when all are written."""
    for stem in export.stems_by_series.values():
        for suffix in (export.options.image_format.suffix, ".json"):
            if (path := output_directory / f"{stem}{suffix}").exists():
                raise InputError(f"{path} exists, so nothing was written. Choose another output directory.")
    existing_directory = next(
        path for path in (output_directory, *output_directory.absolute().parents) if path.exists()
    )
    if not existing_directory.is_dir():
        raise InputError(f"{existing_directory} is a file; the output needs a directory.")
    with tempfile.TemporaryDirectory(dir=existing_directory, prefix=storage.TEMPORARY_PREFIX) as staging_directory:
        record_image_export(export, None)
        for series_id in export.stems_by_series:
            _write_series(export, series_id, Path(staging_directory))
            report_progress()
        for path in sorted(Path(staging_directory).glob("*/*")):
            (output_directory / path.parent.name).mkdir(parents=True, exist_ok=True)
            path.replace(output_directory / path.parent.name / path.name)
