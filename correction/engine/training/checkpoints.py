"""Saving and restoring a Trainer's full state in one safetensors file."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from correction.engine.loading.serialization import save_tensors
from correction.engine.training.loop import Trainer
from readerstudy.common.errors import InputError


def save_checkpoint(trainer: Trainer, run_config: dict[str, Any], path: Path) -> None:
    """Write the state of `trainer` to `path`, with `run_config`, the settings that must match in order to resume."""
    tensors = trainer.model.state_dict(prefix="model/") | trainer.ema_model.state_dict(prefix="average/")
    for optimizer_index, optimizer in enumerate(trainer.optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer{optimizer_index}/{index}/{name}": value for name, value in state.items()}
    save_tensors(tensors, {"step": str(trainer.step), "identity": json.dumps(run_config)}, path)


def restore_checkpoint(trainer: Trainer, run_config: dict[str, Any], path: Path) -> None:
    try:
        with safe_open(path, "pt") as file:
            step, saved_config = int(file.metadata()["step"]), json.loads(file.metadata()["identity"])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a checkpoint.") from error
    run_config = json.loads(json.dumps(run_config))
    if changed_settings := [
        name.replace("_", " ") for name in run_config if run_config[name] != saved_config.get(name)
    ]:
        raise InputError(
            f"{path.parent} holds a run with other {', '.join(changed_settings)}. Use the same, or a new folder."
        )
    tensors = load_file(path)

    def select_tensors(prefix: str) -> dict[str, torch.Tensor]:
        return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

    trainer.model.load_state_dict(select_tensors("model/"))
    trainer.ema_model.load_state_dict(select_tensors("average/"))
    for optimizer_index, optimizer in enumerate(trainer.optimizers):
        state = {}
        # Fused optimizers require each state tensor to have the memory layout of its parameter.
        for index, parameter in enumerate(optimizer.param_groups[0]["params"]):
            state[index] = {
                name: torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
                for name, value in select_tensors(f"optimizer{optimizer_index}/{index}/").items()
            }
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    trainer.step = step
