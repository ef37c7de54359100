from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from correction.cli.common import (
    add_device_option,
    add_modality_option,
    add_seed_option,
    build_float_parser,
    build_int_parser,
    find_model,
)
from correction.engine.core.model_card import read_card
from correction.modalities import MODALITIES_BY_OPTION
from imaging.modalities import MR, get_modality
from readerstudy.common.errors import InputError
from readerstudy.management.base import FileCommand

SETTINGS = (
    "steps",
    "preset",
    "width",
    "batch_size",
    "learning_rate",
    "seed",
    "steps_per_pair",
    "length_mm",
    "validation_share",
    "crop",
)
MRI_SETTINGS = ("ssim_band", "generated_share", "variant", "size", "pretrained", "autoencoder_steps")


class Command(FileCommand):
    help = "Train or fine-tune a model on clean scans. Run the same command again to go on after a stop."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("scans", type=Path, nargs="*", help="scans, or folders of them (none: generated ones)")
        parser.add_argument("--out", type=Path, required=True, help="the folder for the model and its checkpoint")
        parser.add_argument(
            "--start-from", metavar="MODEL", help="fine-tune ct, mri, a model file, or a model's sha256"
        )
        add_modality_option(parser, "that of the model to start from, else ct")
        parser.add_argument(
            "--preset",
            choices=["default", "physics", "paper", "small"],
            help="physics: the default for CT; paper: as published; small: a small SANA-I2I",
        )
        parser.add_argument("--steps", type=build_int_parser(1), default=9500, help="steps of training (default: 9500)")
        parser.add_argument("--width", type=build_int_parser(8), help="channels of the first level (32; for paper, 64)")
        parser.add_argument("--batch-size", type=build_int_parser(1), help="for each process (8; for paper, 2)")
        parser.add_argument(
            "--crop",
            type=build_int_parser(2),
            nargs=2,
            metavar=("SLICES", "SIDE"),
            help="for CT's paper preset: train and correct on crops of this size (SIDE: 16, 32, 64 or 128)",
        )
        parser.add_argument("--learning-rate", type=build_float_parser(1e-8, 1))
        parser.add_argument(
            "--steps-per-pair", type=build_int_parser(1), help="how often a new pair is made (24; for MRI, 8)"
        )
        parser.add_argument(
            "--length-mm", type=build_float_parser(10, 200), default=120.0, help="of each simulated scan"
        )
        parser.add_argument(
            "--validation-share", type=build_float_parser(0, 0.9), default=0.2, help="of patients, to hold out"
        )
        parser.add_argument("--save-every", type=build_int_parser(1), default=500, help="steps between checkpoints")
        parser.add_argument("--name", help="the model's name (default: the folder's)")
        parser.add_argument("--description", default="")
        parser.add_argument("--credits", default="", help="where the scans come from")
        mri_group = parser.add_argument_group("MRI")
        mri_group.add_argument(
            "--ssim-band", type=build_float_parser(0, 1), nargs=2, metavar=("LOW", "HIGH"), help="of the motion"
        )
        mri_group.add_argument(
            "--generated-share", type=build_float_parser(0, 1), help="of slices (0.85; for paper, 0)"
        )
        mri_group.add_argument("--variant", choices=["primary", "bis"], help="of SANA-I2I (default: primary)")
        mri_group.add_argument(
            "--size", type=build_int_parser(32), help="of SANA-I2I's squares (paper: 512; small: 320)"
        )
        mri_group.add_argument("--pretrained", metavar="SOURCE", help="for paper: Sana's hub name or folder")
        mri_group.add_argument(
            "--autoencoder-steps", type=build_int_parser(1), help="for small: before --steps (default: 4000)"
        )
        add_seed_option(parser)
        add_device_option(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        start_from = find_model(options["start_from"]) if options["start_from"] else None
        requested_modality = MODALITIES_BY_OPTION.get(options["modality"])
        modality = get_modality(read_card(start_from).modality) if start_from else requested_modality
        if requested_modality not in (None, modality):
            raise InputError(f"{options['start_from']} is not a model for {options['modality']}.")
        is_mri = modality is MR
        settings = {name: options[name] for name in (*SETTINGS, *MRI_SETTINGS) if options[name] is not None}
        if not is_mri and (options["preset"] == "small" or settings.keys() & MRI_SETTINGS):
            raise InputError("The small preset and the MRI options need --modality mri.")
        if is_mri and options["preset"] == "physics":
            raise InputError("The physics preset is for CT, not MRI.")
        if options["crop"] and (is_mri or start_from or options["preset"] != "paper"):
            raise InputError("Only a new CT model of preset paper takes --crop.")
        if is_mri and options["preset"]:
            settings["preset"] = f"mri-{options['preset']}"
        from correction.cli.train import CardText, train_on_files
        from correction.engine.training.base import TrainingSettings
        from correction.engine.training.mri import MriSettings

        train_on_files(
            options["scans"],
            options["out"],
            (MriSettings if is_mri else TrainingSettings)(**settings),
            CardText(options["name"] or options["out"].resolve().name, options["description"], options["credits"]),
            start_from=start_from,
            device=options["device"],
            save_every=options["save_every"],
            report=self.stdout.write,
        )
