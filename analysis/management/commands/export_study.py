from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from tqdm import tqdm

from analysis.archive.reading import open_archive
from analysis.archive.writing import write_archive_file
from readerstudy.design.studies import get_study_by_name
from readerstudy.management.base import DatabaseCommand
from readerstudy.records.images.export import ImageOptions, describe_suspected_text


class Command(DatabaseCommand):
    help = "Write one study as an archive for `analyze` or `import_study`, with no accounts or keys."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("study", help="the study's name or id")
        parser.add_argument("archive", type=Path, metavar="ARCHIVE.zip", help="a new file")
        parser.add_argument("--images", action="store_true", help="include every arm's images, as stored, in NIfTI")

    def handle(self, *, archive: Path, images: bool, **options: Any) -> None:
        study = get_study_by_name(options["study"])
        with tqdm(unit="B", unit_scale=True, leave=False, disable=None) as progress_bar:
            write_archive_file(study, archive, include_images=images, report_progress=progress_bar.update)
        if images and (warning := describe_suspected_text(study, ImageOptions())):
            self.stdout.write(warning)
        with open_archive(archive, str(archive)) as study_archive:
            self.stdout.write(f"Wrote {archive}. Its fingerprint is {study_archive.fingerprint}.")
