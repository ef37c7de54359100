from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from correction.cli.common import (
    add_device_option,
    add_modality_option,
    add_seed_option,
    build_float_parser,
    build_int_parser,
)
from correction.engine.simulation.severities import PHASE_AXES, SEVERITIES
from readerstudy.management.base import FileCommand


class Command(FileCommand):
    help = "Make pairs from clean head CTs or MR scans: each scan as it is, and as it would be scanned in motion."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("input", type=Path, help="a scan, or a folder or archive of scans")
        parser.add_argument("--out", type=Path, required=True, help="the folder for the pairs")
        parser.add_argument("--severity", choices=SEVERITIES, default="mixed")
        motion_group = parser.add_mutually_exclusive_group()
        motion_group.add_argument(
            "--copies", type=build_int_parser(1), default=1, help="moving scans for each clean one"
        )
        motion_group.add_argument("--replay", type=Path, help="apply the motion in this record, and draw none")
        add_modality_option(parser, "what DICOM says; for NIfTI, ct")
        mri_group = parser.add_argument_group("MRI")
        mri_group.add_argument(
            "--ssim-band",
            dest="band",
            type=build_float_parser(0, 1),
            nargs=2,
            metavar=("LOW", "HIGH"),
            help="(0.6 0.9)",
        )
        mri_group.add_argument("--phase-axis", choices=PHASE_AXES, help="along which the ghosts run (default: either)")
        add_seed_option(parser)
        add_device_option(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        from correction.cli.pairs import write_simulated_pairs

        option_names = ("copies", "seed", "severity", "replay", "device", "modality", "band", "phase_axis")
        settings = {name: options[name] for name in option_names}
        write_simulated_pairs(options["input"], options["out"], **settings, report=self.stdout.write)
