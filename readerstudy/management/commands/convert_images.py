from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from imaging.convert import convert_images
from readerstudy.management.base import FileCommand


class Command(FileCommand):
    help = "Write one NIfTI file per usable series, as the importer reads it, and say what is left out and why."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("input", type=Path, help="a DICOM folder, file or archive, or NIfTI")
        parser.add_argument("--out", type=Path, required=True, help="the folder for the NIfTI files")
        parser.add_argument("--uncompressed", action="store_true", help="write .nii, not .nii.gz")
        parser.add_argument(
            "--source-names",
            action="store_true",
            help="start file names with the input's directory names, which may identify patients",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        suffix = ".nii" if options["uncompressed"] else ".nii.gz"
        convert_images(
            options["input"],
            options["out"],
            suffix=suffix,
            report=self.stdout.write,
            use_source_names=options["source_names"],
        )
