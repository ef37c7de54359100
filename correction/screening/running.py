"""Connects each kind of model to the screening engine. Only commands and workers import this module."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from correction.engine.evaluation.cases import ScreeningCase, ScreeningSettings
from correction.engine.evaluation.measurements import GalleryEntry
from correction.engine.evaluation.screening import ModelFunction, ScreeningResult
from correction.engine.evaluation.trials import CaseTrials, ModelInput, prefetch_trials
from correction.runners.base import ModelRunner, ProgressCallback
from correction.screening.results import GalleryRecord, ScreeningRecord
from imaging.modalities import Window
from imaging.model_output import validate_model_output
from imaging.nifti import write_nifti
from imaging.rendering import render_slice_png
from imaging.uniform_spacing import compute_fingerprints
from imaging.volume import Volume
from readerstudy.common.errors import InputError, prefix_errors

GALLERY_PIXELS = 196
UNIT_WINDOW = Window("", 0.5, 1)


def iterate_trials(
    cases: Iterable[ScreeningCase], settings: ScreeningSettings, runners: Sequence[ModelRunner], device: str | None
) -> Iterator[CaseTrials]:
    """Return the trials of each of `cases`. Raise InputError for a scan that one of `runners` was trained on."""
    training_fingerprints = {fingerprint for runner in runners for fingerprint in runner.training_fingerprints}

    def check_case(case: ScreeningCase) -> ScreeningCase:
        if training_fingerprints & compute_fingerprints(case.clean):
            raise InputError(
                f"{case.name}: the model was trained on this scan, so its figures would be optimistically biased."
            )
        return case

    return prefetch_trials(map(check_case, cases), settings, device)


def wrap_runner(runner: ModelRunner, progress: ProgressCallback) -> ModelFunction:
    def run_model(image: ModelInput) -> Volume:
        with prefix_errors(image.name):
            return runner.process_volume(image.volume, progress)

    return run_model


def wrap_finished_images(read_result: Callable[[str], Volume]) -> ModelFunction:
    """Return a model whose output is `read_result` of the input's name."""

    def run_model(image: ModelInput) -> Volume:
        result = read_result(image.name)
        with prefix_errors(f"The result of {image.name}"):
            return validate_model_output(image.volume, result)

    return run_model


def write_inputs(all_trials: Iterable[CaseTrials], output_directory: Path) -> int:
    """Write each image that a model must process as NIfTI, and return their count."""
    input_count = 0
    for trials in all_trials:
        for image in trials.list_inputs():
            write_nifti(image.volume, output_directory / f"{image.name}.nii.gz", compress=True)
            input_count += 1
    return input_count


def build_model_record(
    result: ScreeningResult, settings: ScreeningSettings, *, name: str, sha256: str, modality: str
) -> ScreeningRecord:
    return ScreeningRecord(
        name=name,
        sha256=sha256,
        modality=modality,
        settings=asdict(settings),
        case_count=result.case_count,
        pair_count=result.pair_count,
        verdict=result.assessment.verdict,
        figures={figure_name: asdict(figure) for figure_name, figure in result.figures.items()},
        spectra=result.spectra,
        has_gallery=True,
        losses=list(map(_render_gallery_entry, result.losses)),
        inventions=list(map(_render_gallery_entry, result.inventions)),
    )


def _render_gallery_entry(entry: GalleryEntry) -> GalleryRecord:
    images = (
        render_slice_png(patch, UNIT_WINDOW, spacing=entry.pixel_mm, max_side_pixels=GALLERY_PIXELS)
        for patch in entry.patches
    )
    return GalleryRecord(caption=entry.caption, images=[base64.b64encode(png).decode() for png in images])
