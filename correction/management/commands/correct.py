from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from correction.cli.model_options import add_runner_options, build_run_options, resolve_model
from imaging.files import check_output_path
from readerstudy.management.base import FileCommand


class Command(FileCommand):
    help = "Apply a model to a scan, on its own grid. The default models correct motion in head CT and fetal MRI."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("input", type=Path, help="a DICOM folder, file or archive, or NIfTI")
        parser.add_argument("output", type=Path, help="a .nii or .nii.gz file, or a new folder for a DICOM series")
        add_runner_options(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        model = resolve_model(options)
        run_options = build_run_options(options, [model])
        check_output_path(options["output"], source=options["input"])
        from correction.cli.correct import correct_file

        outcome = correct_file(options["input"], options["output"], model, run_options)
        self.stdout.write(f"{options['output']}: {outcome}")
