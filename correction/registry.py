"""The models available on this server: the bundled ones, and the files in HOME/models, named by their SHA-256."""

import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.files import File

from correction.engine.core.model_card import (
    BUNDLED_MODEL_PATHS,
    MAX_MODEL_BYTES,
    MODEL_TOO_LARGE,
    ModelCard,
    read_card,
    validate_card_text,
)
from correction.engine.loading.verify import verify_weights
from correction.modalities import get_profile
from correction.runners.base import ModelKind
from correction.runners.loading import ONNX_SUFFIX, get_network_path
from correction.runners.onnx_settings import MAX_SETTINGS_BYTES, SETTING_HELP, parse_onnx_settings, parse_settings_file
from correction.runners.onnx_upload import MAX_NETWORK_BYTES, check_network
from correction.runners.program import Program, compute_file_hash
from correction.runners.records import RECORD_SUFFIX, ModelRecord, read_record
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.models import User

Card = ModelCard | ModelRecord
# The modality of a model that declares none.
ANY_MODALITY = ""


def _get_model_directory() -> Path:
    return settings.HOME / "models"


@cache
def _read_cached_card(path: Path, ctime_ns: int) -> Card:
    return read_record(path) if path.suffix == RECORD_SUFFIX else read_card(path)


def _load_card(path: Path) -> Card:
    return _read_cached_card(path, path.stat().st_ctime_ns)


def _is_intact(path: Path) -> bool:
    with suppress(InputError, FileNotFoundError):
        return _load_card(path).sha256 == path.stem
    return False


def _find_model_paths() -> dict[str, Path]:
    """Return model paths by SHA-256. Corrupt files are skipped, so that the other models remain usable."""
    paths = [path for suffix in (".safetensors", RECORD_SUFFIX) for path in _get_model_directory().glob(f"*{suffix}")]
    stored_paths = {path.stem: path for path in sorted(paths) if _is_intact(path)}
    bundled_paths = {_load_card(path).sha256: path for path in BUNDLED_MODEL_PATHS.values()}
    return bundled_paths | {sha256: path for sha256, path in stored_paths.items() if sha256 not in bundled_paths}


def list_cards() -> list[Card]:
    return [_load_card(path) for path in _find_model_paths().values()]


def get_model_path(sha256: str) -> Path:
    if path := _find_model_paths().get(sha256):
        return path
    raise InputError(
        f"This server has no model with the hash {sha256[:12]}, or its file is damaged. Add it under Models."
    )


def get_bundled_sha256(modality: str) -> str:
    return _load_card(get_profile(modality).default_model_path).sha256


def get_card(sha256: str) -> Card:
    return _load_card(get_model_path(sha256))


def find_card(name_or_sha256: str) -> Card:
    cards = [card for card in list_cards() if name_or_sha256 in (card.name, card.sha256)]
    if len(cards) != 1:
        listing = "".join(f"\n  {card.sha256}  {card.name} {card.version}" for card in cards or list_cards())
        raise InputError(f"{len(cards) or 'No'} models are named {name_or_sha256}. Give one of these hashes:{listing}")
    return cards[0]


def add_model(file: File, user: User | None, *, settings_file: File | None = None, **onnx_fields: Any) -> Card:
    """Store an uploaded model: an ONNX network if its name ends in .onnx, else a file from `train`.

    onnx_fields: a network's name, version, modality and description, and settings that override `settings_file`.
    """
    file_name = Path(file.name or "")
    is_onnx = file_name.suffix.lower() == ONNX_SUFFIX
    values = (
        parse_settings_file(settings_file.read(MAX_SETTINGS_BYTES + 1), "The settings file") if settings_file else {}
    )
    overrides = {name: value for name in SETTING_HELP if (value := onnx_fields.pop(name, None))}
    network_settings = parse_onnx_settings(values | overrides).to_dict()
    if not is_onnx and (network_settings or any(onnx_fields.values())):
        raise InputError("A name, version, modality, description or settings can be given only with an .onnx file.")
    if file.size > (MAX_NETWORK_BYTES if is_onnx else MAX_MODEL_BYTES):
        raise InputError("An ONNX file must be smaller than 2 GiB." if is_onnx else MODEL_TOO_LARGE)
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "upload.onnx" if is_onnx else "upload.safetensors")
        with path.open("wb") as destination:
            shutil.copyfileobj(file, destination)
        onnx_fields["name"] = onnx_fields.get("name") or file_name.stem
        card = _add_network(path, network_settings, onnx_fields) if is_onnx else _add_weights(path)
    audit.record(audit.Action.MODEL_ADDED, study=None, user=user, sha256=card.sha256)
    return card


def _add_weights(path: Path) -> ModelCard:
    try:
        card = read_card(path)
        validate_card_text(card)
        verify_weights(path)
    except InputError as error:
        raise InputError(str(error).replace(str(path), "The file")) from error
    store_model(path, card)
    return card


def _add_network(path: Path, onnx_settings: dict[str, Any], fields: Mapping[str, Any]) -> ModelRecord:
    record = ModelRecord(
        kind=ModelKind.ONNX, network_sha256=compute_file_hash(path), onnx_settings=onnx_settings, **fields
    )
    record.validate_fields()
    check_network(path, onnx_settings)
    _copy_file(path, get_network_path(_get_model_directory(), record))
    _store_record(record)
    return record


def add_program(program: Program, **fields: Any) -> ModelRecord:
    """Store `program` as a model. Only the add_model command may call this: no request may supply a command."""
    record = ModelRecord(kind=ModelKind.PROGRAM, program=program, **fields)
    record.validate_fields()
    _store_record(record)
    audit.record(audit.Action.MODEL_ADDED, study=None, user=None, sha256=record.sha256)
    return record


def _store_record(record: ModelRecord) -> None:
    with storage.atomic_write(_get_model_directory() / f"{record.sha256}{RECORD_SUFFIX}") as destination:
        destination.write(record.encode_json())


def _copy_file(source_path: Path, destination_path: Path) -> None:
    with source_path.open("rb") as source, storage.atomic_write(destination_path) as destination:
        shutil.copyfileobj(source, destination)


def store_model(path: Path, card: Card) -> None:
    """Copy `path` to the model directory, so that a study's model persists across upgrades and is in backups."""
    stored_path = _get_model_directory() / f"{card.sha256}.safetensors"
    if isinstance(card, ModelCard) and not _is_intact(stored_path):
        _copy_file(path, stored_path)
