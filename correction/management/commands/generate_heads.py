from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from correction.cli.common import add_seed_option, build_float_parser, build_int_parser
from readerstudy.management.base import FileCommand


class Command(FileCommand):
    help = "Generate artificial head CTs with known findings: OUT/CASE/motion.nii, reference.nii, and OUT/truth.csv."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("out", type=Path)
        parser.add_argument("--cases", type=build_int_parser(1), default=10)
        parser.add_argument("--slices", type=build_int_parser(4), default=16, help="2.5 mm apart (default: 16)")
        parser.add_argument(
            "--moving-fraction",
            type=build_float_parser(0, 1),
            default=0.5,
            help="of the slabs; one always moves (default: 0.5)",
        )
        add_seed_option(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        from correction.cli.generate import generate_heads

        generate_heads(
            options["out"], **{name: options[name] for name in ("cases", "seed", "slices", "moving_fraction")}
        )
        self.stdout.write(f"Generated heads are in {options['out']}")
