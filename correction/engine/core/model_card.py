"""Model file metadata. This module must not import torch, because the web process reads model cards."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from safetensors import SafetensorError, safe_open

from readerstudy.common.bounded_json import parse_json
from readerstudy.common.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "readerstudy"
BUNDLED_MODEL_PATHS = {name: Path(__file__).parents[2] / "weights" / f"{name}.safetensors" for name in ("ct", "mri")}
# "default" is stored in the CT model files of format 1, which estimate no motion.
MODALITY_BY_PRESET = {
    "physics": "CT",
    "default": "CT",
    "paper": "CT",
    "mri-default": "MR",
    "mri-paper": "MR",
    "mri-small": "MR",
}
MAX_STEPS = 1000
MAX_MODEL_BYTES = 8 * 2**30
MODEL_TOO_LARGE = f"A model file may be at most {MAX_MODEL_BYTES // 2**30} GiB."
MAX_TEXT_LENGTHS = {"name": 200, "description": 10_000, "credits": 10_000}
OPTIONAL_FIELDS = ("architecture", "validation")


@dataclass(frozen=True)
class ModelCard:
    """The metadata stored in a model file.

    trained_on: `Volume.compute_fingerprint()` of every training scan, including those of the base model.
    width: the channel count of the network's first level. history: the settings of each training run, oldest first.
    architecture: the network configuration, if `preset` and `width` do not determine it; otherwise empty.
    validation: the mean validation metrics that `train` printed for these weights; empty if not validated.
    sha256: the hash of the whole file; empty until the card is read from a file.
    """

    name: str
    preset: str
    width: int
    default_steps: int
    description: str = ""
    credits: str = ""
    trained_on: list[str] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    architecture: dict[str, Any] = field(default_factory=dict)
    sha256: str = ""
    validation: dict[str, float] = field(default_factory=dict)

    kind: ClassVar[str] = "native"
    version: ClassVar[str] = ""

    @property
    def modality(self) -> str:
        return MODALITY_BY_PRESET[self.preset]

    def get_training_fingerprints(self) -> set[str]:
        """Return `trained_on`, and the fingerprints that the unevenly spaced scans among them have as NIfTI."""
        fingerprint_lists = (run.get("nifti_fingerprints") for run in self.history if isinstance(run, dict))
        return {
            *self.trained_on,
            *(
                str(fingerprint)
                for fingerprints in fingerprint_lists
                if isinstance(fingerprints, list)
                for fingerprint in fingerprints
            ),
        }

    def to_metadata(self) -> dict[str, str]:
        entries = asdict(self) | {"format": FORMAT_VERSION}
        del entries["sha256"]
        for name in OPTIONAL_FIELDS:
            if not entries[name]:
                del entries[name]
        return {METADATA_KEY: json.dumps(entries)}

    def get_regressions(self) -> list[str]:
        """Return a description of each validation metric that is worse for the corrected than for the input scans."""
        metrics = {name: round(value, 3) for name, value in self.validation.items()}
        regressions = [f"{name} {value}" for name, value in metrics.items() if name.endswith("error_cut") and value < 0]
        if {"ssim_before", "ssim_after"} <= metrics.keys() and metrics["ssim_after"] < metrics["ssim_before"]:
            regressions.append(f"SSIM from {metrics['ssim_before']} to {metrics['ssim_after']}")
        return regressions


def validate_card_text(source: object) -> None:
    """Raise InputError if the name, description or credits of `source` is too long or has invalid characters."""
    for name, max_length in MAX_TEXT_LENGTHS.items():
        text = getattr(source, name)
        if len(text) > max_length:
            raise InputError(f"The model's {name} has {len(text):,} characters, and the limit is {max_length:,}.")
        if re.search(r"[\0\ud800-\udfff]", text):
            raise InputError(f"The model's {name} contains a NUL or an invalid Unicode character.")


def read_card(path: str | Path) -> ModelCard:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no model file at {path}.")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{path} is too large. {MODEL_TOO_LARGE}")
    format_error = InputError(f"{path} is not a model file made by the train command.")
    try:
        with safe_open(path, "numpy") as file:
            entries = {**{name: {} for name in OPTIONAL_FIELDS}, **parse_json((file.metadata() or {})[METADATA_KEY])}
        version = entries.pop("format")
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise format_error from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, and this release reads format {FORMAT_VERSION}.")
    template = asdict(ModelCard("", "", 0, 0))
    with path.open("rb") as stream:
        entries["sha256"] = hashlib.file_digest(stream, "sha256").hexdigest()
    if entries.keys() != template.keys() or any(type(entries[key]) is not type(template[key]) for key in template):
        raise format_error
    card = ModelCard(**entries)
    if (
        card.width < 1
        or not 1 <= card.default_steps <= MAX_STEPS
        or any(type(fingerprint) is not str for fingerprint in card.trained_on)
    ):
        raise format_error
    if any(type(value) not in (int, float) for value in card.validation.values()):
        raise format_error
    if card.preset not in MODALITY_BY_PRESET:
        raise InputError(f"{path} is of preset {card.preset!r}, which this release does not have.")
    return card
