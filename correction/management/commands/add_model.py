from argparse import ArgumentParser
from typing import Any

from correction import registry
from correction.cli.common import add_modality_option
from correction.cli.model_options import add_program_options
from correction.modalities import MODALITIES_BY_OPTION
from correction.runners.program import parse_program
from readerstudy.management.base import DatabaseCommand


class Command(DatabaseCommand):
    help = "Let studies use a program as a model. Run it on the worker's machine, in the program's working directory."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", help="the model's name, as coordinators and reports show it")
        parser.add_argument("--model-version", default="", help="the model's version, for provenance")
        parser.add_argument("--description", default="")
        add_modality_option(parser, "any")
        add_program_options(parser, is_required=True)

    def handle(self, *args: Any, **options: Any) -> None:
        record = registry.add_program(
            parse_program(options["run"], options["timeout_seconds"]),
            name=options["name"],
            version=options["model_version"],
            description=options["description"],
            modality=MODALITIES_BY_OPTION[options["modality"]].code if options["modality"] else "",
        )
        self.stdout.write(f"Added {record.name}. Its SHA-256 is {record.sha256}")
