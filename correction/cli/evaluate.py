"""The `evaluate` command: screening on clean scans or pairs, and FID and KID on unpaired scans."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from correction.cli.common import Report, check_path_unused, render_comparison_png, show_progress, stage_output
from correction.cli.sweeps import PairedDataset, check_sweeps, run_sweeps
from correction.cli.unpaired import UnpairedDataset
from correction.engine.core.axial import AxialView
from correction.engine.core.devices import select_device
from correction.engine.evaluation.cases import ScreeningCase, ScreeningSettings
from correction.engine.evaluation.screening import ModelFunction, screen_models
from correction.engine.evaluation.trials import CaseTrials
from correction.modalities import get_profile
from correction.runners.base import ModelRunner, RunOptions
from correction.runners.loading import load_runner
from correction.runners.program import Program
from correction.screening import results, running
from correction.screening.report import format_figure, render_report
from correction.screening.scans import CaseReader, extract_files, find_result_name, read_file_volume
from imaging.modalities import CT, MR, get_modality
from imaging.sources import is_nifti_input
from imaging.volume import Volume
from readerstudy.common.errors import InputError
from readerstudy.common.tables import encode_csv

SCREENING_FILES = ("figures.csv", "report.html", "verdicts.json")


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    """model: None for the default model, or if `results_path` holds finished images. name: overrides its name.

    extra_models: screened beside it or, if there are `sweeps`, swept beside it. modality: "" to infer it.
    """

    scans_path: Path
    output_directory: Path | None
    model: Path | Program | None
    results_path: Path | None
    name: str | None
    extra_models: Sequence[Path]
    options: RunOptions
    modality: str
    settings: ScreeningSettings
    sweeps: Sequence[str]

    def check_outputs_unused(self, file_names: Sequence[str]) -> None:
        if self.output_directory:
            for file_name in [*file_names, *(f"sweep-{sweep}.csv" for sweep in self.sweeps)]:
                check_path_unused(self.output_directory / file_name)

    def write_outputs(self, files: Mapping[str, bytes]) -> None:
        if self.output_directory:
            with stage_output(self.output_directory) as staging_directory:
                for file_name, content in files.items():
                    (staging_directory / file_name).write_bytes(content)


def write_screening_inputs(request: EvaluationRequest, output_directory: Path, report: Report) -> None:
    with extract_files(request.scans_path) as files, stage_output(output_directory) as staging_directory:
        cases = CaseReader(files, str(request.scans_path), request.modality, report)
        all_trials = running.iterate_trials(_report_cases(cases, report), request.settings, [], request.options.device)
        input_count = running.write_inputs(all_trials, staging_directory)
    report(f"Wrote {input_count} inputs to {output_directory}. Process each, keeping its name in that of the result.")
    report("Then repeat this command with --results FOLDER in place of --write-inputs.")


def screen_scans(request: EvaluationRequest, report: Report) -> None:
    """Screen the models of `request`, report their figures and verdicts, and write the output files."""
    request.check_outputs_unused(SCREENING_FILES)
    with ExitStack() as stack:
        runners = [load_runner(model, request.options) for model in (request.model, *request.extra_models) if model]
        check_sweeps(request.sweeps, runners)
        modality = request.modality or next((runner.modality for runner in runners if runner.modality), "")
        reader = CaseReader(
            stack.enter_context(extract_files(request.scans_path)), str(request.scans_path), modality, report
        )
        cases = iter(reader)
        first_case = next(cases)  # Reading it sets `reader.modality`.
        if not (request.model or request.results_path):
            runners.insert(0, load_runner(get_profile(reader.modality).default_model_path, request.options))
            check_sweeps(request.sweeps, runners)
        _check_modalities(runners, reader.modality)

        models: dict[str, ModelFunction] = {}
        hashes: dict[str, str] = {}
        if request.results_path:
            result_files = stack.enter_context(extract_files(request.results_path))
            files = {str(file.name): file for file in result_files if is_nifti_input(file.name.name)}
            name = request.name or request.results_path.absolute().name
            models[name] = running.wrap_finished_images(
                lambda key: read_file_volume(files[find_result_name(key, files)])
            )
        progress = stack.enter_context(show_progress("Running the model"))
        for runner in runners[:1] if request.sweeps else runners:
            name = _find_unused_name((not models and request.name) or runner.name, models)
            models[name], hashes[name] = running.wrap_runner(runner, progress), runner.sha256

        output_files: dict[str, bytes] = {}
        dataset = PairedDataset()

        def collect_outputs(model_name: str, trials: CaseTrials, outputs: Mapping[str, Volume]) -> None:
            if model_name == next(iter(models)):
                output_files.update(_render_comparisons(trials, outputs))
                if request.sweeps:
                    dataset.add_trials(trials)

        all_cases = _report_cases(chain([first_case], cases), report)
        all_trials = running.iterate_trials(all_cases, request.settings, runners, request.options.device)
        screening_results = screen_models(all_trials, models, collect_outputs)
    records = [
        running.build_model_record(
            result, request.settings, name=name, sha256=hashes.get(name, ""), modality=reader.modality
        )
        for name, result in screening_results.items()
    ]
    contents = (results.encode_figures(records), render_report(records), results.encode_verdicts(records))
    output_files |= dict(zip(SCREENING_FILES, contents, strict=True))
    request.write_outputs(output_files | run_sweeps(request.sweeps, runners, dataset, request.options, report))
    _report_records(records, report)


def evaluate_unpaired_scans(request: EvaluationRequest, clean_path: Path, report: Report) -> None:
    """Report FID and KID between the scans of `request`, before and after the model, and those in `clean_path`."""
    request.check_outputs_unused(["figures.csv"])
    model = request.model or get_profile(MR.code).default_model_path
    runners = [load_runner(entry, request.options) for entry in (model, *request.extra_models)]
    check_sweeps(request.sweeps, runners)
    if runners[0].modality == CT.code:
        raise InputError(f"FID and KID are for MRI models, and {runners[0].name} is for CT.")
    device = select_device(request.options.device)
    dataset = UnpairedDataset(request.scans_path, clean_path, device, request.options.seed, report)
    metrics = dataset.compute_metrics(runners[0].process_volume)
    table = encode_csv(results.FIGURE_COLUMNS[:4], [(*row, runners[0].sha256) for row in metrics])
    request.write_outputs(
        {"figures.csv": table} | run_sweeps(request.sweeps, runners, dataset, request.options, report)
    )
    for name, value, sample_count in metrics:
        report(f"{name:<34} {value:7.3f}  n = {sample_count}")
    report("FID falls as sets grow: compare it only between runs on the same numbers of slices.")


def _check_modalities(runners: Sequence[ModelRunner], modality: str) -> None:
    for runner in runners:
        if runner.modality not in ("", modality):
            raise InputError(f"The screening is for {modality}, and {runner.name} is for {runner.modality}.")


def _report_cases(cases: CaseReader | Iterator[ScreeningCase], report: Report) -> Iterator[ScreeningCase]:
    for case_number, case in enumerate(cases, start=1):
        report(f"Scan {case_number}: {case.name} ({get_modality(case.clean.modality).label})")
        yield case


def _find_unused_name(base_name: str, models: Mapping[str, object]) -> str:
    candidates = [base_name, *(f"{base_name} ({number})" for number in range(2, len(models) + 2))]
    return next(name for name in candidates if name not in models)


def _render_comparisons(trials: CaseTrials, outputs: Mapping[str, Volume]) -> dict[str, bytes]:
    images = {}
    for trial in trials.degraded:
        volumes = [trials.anatomy.source, trial.image.volume, outputs[trial.image.name]]
        if trials.anatomy.source.modality == CT.code:
            volumes = [AxialView(volume).volume for volume in volumes]
        if trial.is_scored:
            images[f"{trial.name}.png"] = render_comparison_png(*volumes)
    return images


def _report_records(records: Sequence[results.ScreeningRecord], report: Report) -> None:
    for record in records:
        report(f"\n{record['name']}")
        for name, figure in results.load_figures(record).items():
            report(
                f"{name:<34} {figure.value:7.3f}  n = {figure.sample_count:<5} {format_figure(figure).detail}".strip()
            )
    report("\nFigures from simulated motion, noise and findings are not a clinical result.")
    for record in records:
        report(f"{record['name']}. {results.describe_record(record)}")
