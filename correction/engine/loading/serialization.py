"""Saving and loading models as safetensors files."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from correction.engine.core.model import TrainableModel
from correction.engine.core.model_card import ModelCard, read_card
from correction.engine.ct.paper.model import PaperModel
from correction.engine.ct.physics.model import PhysicsModel
from correction.engine.ct.slab.model import SlabModel
from correction.engine.mri.physics.model import MriPhysicsModel
from readerstudy.common.errors import InputError

PRESETS: dict[str, type[TrainableModel]] = {
    "physics": PhysicsModel,
    "default": SlabModel,
    "paper": PaperModel,
    "mri-default": MriPhysicsModel,
}


def save_tensors(tensors: dict[str, Tensor], metadata: dict[str, str], path: Path) -> None:
    """Write `tensors` and `metadata` to `path` atomically."""
    temporary_path = path.with_name(f".{path.name}.writing")
    try:
        # `save_file` streams to disk, but creates a file that only its owner can read. Restore the umask's mode.
        temporary_path.touch()
        mode = temporary_path.stat().st_mode
        save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, temporary_path, metadata)
        temporary_path.chmod(mode)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def save_model(model: TrainableModel, card: ModelCard, path: Path) -> None:
    half_precision_tensors = {
        name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in model.state_dict().items()
    }
    save_tensors(half_precision_tensors, card.to_metadata(), path)


def load_model(path: str | Path) -> tuple[TrainableModel, ModelCard]:
    card, tensors = read_card(path), load_file(path)
    mismatch_error = InputError(
        f"{path} is damaged: its weights do not fit a {card.preset} model of width {card.width}."
    )
    # Check before building the model, so that an invalid `card.width` cannot exhaust memory.
    if card.width**2 > sum(tensor.numel() for tensor in tensors.values()) / 100:
        raise mismatch_error
    try:
        model = _build_model(card, tensors)
        model.load_state_dict(tensors)
    except (RuntimeError, LookupError, TypeError, ValueError) as error:
        raise mismatch_error from error
    if not all(torch.isfinite(tensor).all() for tensor in tensors.values()):
        raise InputError(f"{path} is damaged: its weights include NaN or infinite values.")
    return model, card


def _build_model(card: ModelCard, tensors: dict[str, Tensor]) -> TrainableModel:
    if card.preset == "paper":
        return PaperModel(card.width, card.architecture.get("crop"))
    return PRESETS[card.preset](card.width) if card.preset in PRESETS else _build_sana_model(card, tensors)


def _build_sana_model(card: ModelCard, tensors: dict[str, Tensor]) -> TrainableModel:
    """Return a SanaModel after checking the shapes of `tensors`. The import is local: diffusers is optional, slow."""
    from correction.engine.mri.sana.model import SanaModel

    with torch.device("meta"):
        SanaModel(card.architecture).load_state_dict(tensors, assign=True)
    return SanaModel(card.architecture)
