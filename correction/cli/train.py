from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
from tqdm import tqdm

from correction.cli.common import Report, iterate_usable_series, render_comparison_png
from correction.engine.core.devices import flush_denormals
from correction.engine.core.model_card import read_card, validate_card_text
from correction.engine.training.base import MODEL_FILENAME, TrainingRun, TrainingScan, TrainingSettings
from correction.engine.training.ct import CtTrainingRun
from correction.engine.training.loop import init_process_group
from correction.engine.training.mri import MriSettings, MriTrainingRun
from imaging.scan_results import LoadedSeries
from imaging.uniform_spacing import compute_fingerprints
from readerstudy.common.errors import InputError


@dataclass(frozen=True)
class CardText:
    name: str
    description: str
    credits: str


def train_on_files(
    sources: Sequence[Path],
    output_directory: Path,
    settings: TrainingSettings,
    card_text: CardText,
    *,
    start_from: Path | None,
    device: str | None,
    save_every: int,
    report: Report,
) -> None:
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory} is a file; the output is a folder.")
    validate_card_text(card_text)
    with init_process_group(device) as worker, flush_denormals():
        is_main_process = worker.rank == 0
        log = report if is_main_process else lambda line: None
        training_class = MriTrainingRun if isinstance(settings, MriSettings) else CtTrainingRun
        training_run = training_class(
            _read_scans(sources, training_class, log), settings, output_directory, worker, start_from
        )
        log(_format_training_summary(training_run))
        if pretraining_metrics := training_run.run_pretraining():
            log(f"Pretraining: {_format_metrics(pretraining_metrics)}")
        recent_losses = []
        with tqdm(
            total=settings.steps, initial=training_run.trainer.step, disable=None if is_main_process else True
        ) as bar:
            for losses in training_run.run_steps():
                bar.update()
                recent_losses.append(sum(losses.values()))
                step = training_run.trainer.step
                if step % save_every == 0 or step == settings.steps:
                    metrics = _save_and_validate(training_run, card_text)
                    line = f"Step {step}: loss {np.mean(recent_losses):.4f}, {_format_metrics(metrics)}"
                    with tqdm.external_write_mode():
                        log(line)
                    recent_losses = []
        log(f"The model is {output_directory / MODEL_FILENAME}")
        if (
            is_main_process
            and (output_directory / MODEL_FILENAME).exists()
            and (regressions := read_card(output_directory / MODEL_FILENAME).get_regressions())
        ):
            log(f"It makes scans worse in validation ({', '.join(regressions)}), so a study will refuse it.")


def _read_scans(sources: Sequence[Path], training_class: type[TrainingRun], report: Report) -> list[TrainingScan]:
    scans, skip_reasons = [], []
    for source in sources:
        for series in iterate_usable_series(source, report):
            try:
                scan = training_class.prepare_scan(series.volume, _get_patient_id(series, source))
                nifti_fingerprints = frozenset(compute_fingerprints(series.volume) - {scan.fingerprint})
                scans.append(replace(scan, nifti_fingerprints=nifti_fingerprints))
            except InputError as error:
                skip_reasons.append(f"{series.title}: {error}")
    if skip_reasons and not scans:
        raise InputError("\n".join(["There is no scan to train on.", *skip_reasons]))
    for reason in skip_reasons:
        report(f"Left out {reason}")
    return scans


def _get_patient_id(series: LoadedSeries, source: Path) -> str:
    """Return the patient id of `series`, or if it is empty, the path of the child of `source` that contains it."""
    return series.patient.id or str(source.joinpath(*PurePosixPath(series.name).parts[1:2]))


def _format_training_summary(training_run: TrainingRun) -> str:
    training_count, validation_count = (
        len({scan.patient for scan in scans}) for scans in (training_run.scans, training_run.validation_scans)
    )
    validation_text = (
        f"{validation_count} held out" if validation_count else "none held out, so validation shows only new motion"
    )
    resume_text = f" Going on from step {training_run.trainer.step}." if training_run.trainer.step else ""
    return f"Training on {training_run.worker.device}. Patients: {training_count}, and {validation_text}.{resume_text}"


def _format_metrics(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())


def _save_and_validate(training_run: TrainingRun, card_text: CardText) -> dict[str, float]:
    """Return the validation metrics. Every process validates its own pairs, and only rank 0 writes files."""
    if training_run.worker.rank != 0:
        return _run_validation(training_run)
    card = training_run.save_state(card_text.name, card_text.description, card_text.credits)
    metrics = _run_validation(training_run)
    training_run.save_validation(card, metrics)
    return metrics


def _run_validation(training_run: TrainingRun) -> dict[str, float]:
    results = training_run.correct_validation_pairs()
    if training_run.worker.rank == 0:
        image_path = training_run.output_directory / "validation" / f"step-{training_run.trainer.step:07}.png"
        image_path.parent.mkdir(exist_ok=True)
        image_path.write_bytes(render_comparison_png(*results[0]))
    return training_run.worker.average_metrics([training_run.compute_metrics(*result) for result in results])
