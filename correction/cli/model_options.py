"""The command-line options that select and configure a model of any kind. This module must not import torch."""

from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from correction.cli.common import add_model_options, build_int_parser, find_model
from correction.engine.simulation.severities import DEGRADATIONS, SEVERITIES
from correction.runners.base import DEFAULT_TIMEOUT_SECONDS, RunOptions
from correction.runners.loading import ONNX_SUFFIX
from correction.runners.onnx_settings import SETTING_HELP
from correction.runners.program import Program, parse_program
from correction.runners.records import RECORD_SUFFIX
from readerstudy.common.errors import InputError


def add_program_options(parser: ArgumentParser, *, is_required: bool = False) -> None:
    group = parser.add_argument_group("a program as the model")
    group.add_argument(
        "--run", required=is_required, metavar="'CMD {input} {output}'", help="a command that reads and writes NIfTI"
    )
    group.add_argument(
        "--timeout",
        dest="timeout_seconds",
        metavar="SECONDS",
        type=build_int_parser(1),
        default=DEFAULT_TIMEOUT_SECONDS,
        help=f"the time limit for one scan (default: {DEFAULT_TIMEOUT_SECONDS})",
    )


def add_onnx_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "ONNX", "These override NET.json beside NET.onnx. Write negative numbers as --input-range=-1000,2000."
    )
    for name, help_text in SETTING_HELP.items():
        action = "store_true" if name == "standardize" else "store"
        group.add_argument(f"--{name.replace('_', '-')}", action=action, default=None, help=help_text)


def add_degradation_options(parser: ArgumentParser) -> None:
    parser.add_argument("--degradation", choices=DEGRADATIONS, default="motion", help="(default: %(default)s)")
    parser.add_argument("--severity", choices=SEVERITIES, default="mixed", help="(default: %(default)s)")


def add_runner_options(parser: ArgumentParser) -> None:
    """Add --model, --run and the options of each kind of model."""
    add_model_options(parser)
    add_program_options(parser)
    add_onnx_options(parser)


def resolve_model(options: Mapping[str, Any]) -> Path | Program | None:
    """Return the argument of `load_runner` that --model or --run selects, or None if neither is set."""
    if options["model"] and options["run"] is not None:
        raise InputError("Give either --model or --run, not both.")
    if options["run"] is not None:
        return parse_program(options["run"], options["timeout_seconds"])
    return find_model(str(options["model"])) if options["model"] else None


def get_onnx_overrides(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in SETTING_HELP if options[name] is not None}


def build_run_options(options: Mapping[str, Any], models: Sequence[Path | Program | None]) -> RunOptions:
    """Return the options for `models`. Raise InputError for an option that none of them would use."""
    suffixes = {model.suffix.lower() if model else "" for model in models if not isinstance(model, Program)}
    onnx_settings = get_onnx_overrides(options)
    if onnx_settings and ONNX_SUFFIX not in suffixes:
        raise InputError(f"--{min(onnx_settings).replace('_', '-')} applies only to --model NET.onnx.")
    if (options["steps"] or options["guidance"] != 1) and not suffixes - {ONNX_SUFFIX, RECORD_SUFFIX}:
        raise InputError("--steps and --guidance apply only to the bundled models and to those made by train.")
    values = {name: options[name] for name in ("device", "steps", "seed", "guidance")}
    return RunOptions(**values, onnx_settings=onnx_settings)
