from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from tqdm import tqdm

from readerstudy.design.studies import get_study_by_name
from readerstudy.management.base import DatabaseCommand
from readerstudy.records.images import export
from readerstudy.records.images.series_files import ImageFormat


class Command(DatabaseCommand):
    help = "Write a study's images as DIR/LABEL/ARM.nii.gz or DICOM series, with their provenance in ARM.json."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("study", help="the study's name or id")
        parser.add_argument("--out", type=Path, required=True, metavar="DIR")
        parser.add_argument("--arm", action="append", default=[], help="an arm's key; can be repeated (all arms)")
        parser.add_argument("--case", action="append", default=[], help="a label; can be repeated (all included cases)")
        parser.add_argument("--format", choices=ImageFormat.values, default=ImageFormat.NIFTI.value)
        parser.add_argument("--as-shown", action="store_true", help="on each case's common grid, as readers saw it")

    def handle(self, *, out: Path, **options: Any) -> None:
        study = get_study_by_name(options["study"])
        image_options = export.ImageOptions(
            arm_keys=options["arm"],
            case_labels=options["case"],
            image_format=ImageFormat(options["format"]),
            as_shown=options["as_shown"],
        )
        image_export = export.plan_image_export(study, image_options)
        series_count = len(image_export.stems_by_series)
        with tqdm(total=series_count, unit="series", leave=False, disable=None) as progress_bar:
            export.export_to_directory(image_export, out, report_progress=progress_bar.update)
        if warning := export.describe_suspected_text(study, image_options):
            self.stdout.write(warning)
        self.stdout.write(f"Wrote {series_count:,} series in {out}")
