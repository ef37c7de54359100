from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from correction.cli.common import add_modality_option, find_model
from correction.cli.model_options import add_degradation_options, add_runner_options, build_run_options, resolve_model
from correction.engine.evaluation.cases import ScreeningSettings
from correction.engine.simulation.severities import Degradation
from correction.modalities import MODALITIES_BY_OPTION
from readerstudy.common.errors import InputError
from readerstudy.management.base import FileCommand

# Each option, with those that it cannot be combined with.
EXCLUSIVE_OPTIONS = {
    "write_inputs": ("model", "run", "results", "beside", "out", "clean", "sweep"),
    "results": ("model", "run", "clean", "sweep"),
}


class Command(FileCommand):
    help = "Screen a model for harm: plant findings in clean scans, degrade them, and measure what the model does."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "scans", type=Path, help="clean scans, or pairs of NAME_still.nii.gz and NAME_motionK.nii.gz"
        )
        parser.add_argument("--out", type=Path, help="a folder for figures.csv, report.html and verdicts.json")
        parser.add_argument("--name", help="the model's name in those files (default: its own, or its file's)")
        parser.add_argument("--beside", metavar="MODEL", action="append", default=[], help="another model to measure")
        add_modality_option(parser, "the model's, or else the first scan's")
        add_degradation_options(parser)
        add_runner_options(parser)
        images_group = parser.add_argument_group("finished images as the model")
        images_group.add_argument("--write-inputs", type=Path, metavar="DIR", help="write the images to process")
        images_group.add_argument("--results", type=Path, metavar="DIR", help="the processed images")
        mri_group = parser.add_argument_group("MRI")
        mri_group.add_argument(
            "--clean", type=Path, help="other, clean scans: give FID and KID of the first folder's scans"
        )
        mri_group.add_argument(
            "--sweep",
            action="append",
            default=[],
            choices=["steps", "guidance", "unguided"],
            help="2 to 40 steps; guidance 1.0 to 1.9; or 2 to 40 steps at guidance 0",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        _check_option_combinations(options)
        model, extra_models = resolve_model(options), [find_model(name) for name in options["beside"]]
        run_options = build_run_options(options, [model, *extra_models])
        from correction.cli import evaluate

        request = evaluate.EvaluationRequest(
            scans_path=options["scans"],
            output_directory=options["out"],
            model=model,
            results_path=options["results"],
            name=options["name"],
            extra_models=extra_models,
            options=run_options,
            modality=MODALITIES_BY_OPTION[options["modality"]].code if options["modality"] else "",
            settings=ScreeningSettings(Degradation(options["degradation"]), options["severity"], options["seed"]),
            sweeps=list(dict.fromkeys(options["sweep"])),
        )
        if options["write_inputs"]:
            evaluate.write_screening_inputs(request, options["write_inputs"], self.stdout.write)
        elif options["clean"]:
            evaluate.evaluate_unpaired_scans(request, options["clean"], self.stdout.write)
        else:
            evaluate.screen_scans(request, self.stdout.write)


def _check_option_combinations(options: dict[str, Any]) -> None:
    for name, other_names in EXCLUSIVE_OPTIONS.items():
        if options[name] and (other_name := next(filter(options.get, other_names), None)):
            raise InputError(f"--{name.replace('_', '-')} cannot be combined with --{other_name}.")
    if options["sweep"] and not options["out"]:
        raise InputError("A sweep needs --out.")
    if options["clean"] and options["beside"] and not options["sweep"]:
        raise InputError("With --clean, --beside needs a sweep.")
