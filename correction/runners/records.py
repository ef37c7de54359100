"""The JSON record of an ONNX network or a program that studies can use. Its SHA-256 identifies the model."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from correction.engine.core.model_card import validate_card_text
from correction.runners.base import ModelKind
from correction.runners.program import Program
from imaging.modalities import MODALITIES
from readerstudy.common.errors import InputError

RECORD_SUFFIX = ".json"
FORMAT_VERSION = 1
MAX_VERSION_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """It has the attributes of `ModelCard` that pages and checks use.

    modality: "" for any. network_sha256, onnx_settings: for an ONNX network, which is stored beside the record.
    """

    kind: ModelKind
    name: str
    version: str = ""
    modality: str = ""
    description: str = ""
    network_sha256: str = ""
    onnx_settings: dict[str, Any] = field(default_factory=dict)
    program: Program | None = None

    credits: ClassVar[str] = ""
    preset: ClassVar[str] = ""
    default_steps: ClassVar[None] = None

    def encode_json(self) -> bytes:
        return json.dumps({"format": FORMAT_VERSION, **asdict(self)}, indent=2, sort_keys=True).encode()

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.encode_json()).hexdigest()

    def get_training_fingerprints(self) -> set[str]:
        return set()

    def get_regressions(self) -> list[str]:
        return []

    def validate_fields(self) -> None:
        validate_card_text(self)
        if not self.name.strip() or not self.name.isprintable():
            raise InputError("The model's name must be one line of text, and not empty.")
        if len(self.version) > MAX_VERSION_LENGTH or not self.version.isprintable():
            raise InputError(f"The model's version must be one line of at most {MAX_VERSION_LENGTH} characters.")
        if self.modality and self.modality not in MODALITIES:
            raise InputError(f"The model's modality must be {' or '.join(MODALITIES)}, or empty for any.")


def read_record(path: Path) -> ModelRecord:
    try:
        entries = json.loads(path.read_bytes())
        if entries.pop("format") != FORMAT_VERSION:
            raise ValueError
        program = entries["program"] and Program(**entries["program"])
        return ModelRecord(**entries | {"kind": ModelKind(entries["kind"]), "program": program})
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a model record of format {FORMAT_VERSION}.") from error
