"""The modality-independent training loop that all presets share."""

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from correction.engine.core.devices import select_device, use_mixed_precision
from correction.engine.core.recipe import TrainerConfig
from readerstudy.common.errors import InputError

EMA_DECAY = 0.998
# NCCL's default of 10 minutes can expire while rank 0 writes a full-size checkpoint to a slow disk.
COLLECTIVE_TIMEOUT = timedelta(hours=1)
Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Worker:
    """The device and rank of this training process. The rank is 0 without torchrun."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    def average_metrics(self, pair_metrics: list[dict[str, float]]) -> dict[str, float]:
        """Return the mean of each metric over the `pair_metrics` of all processes. Every process must call this."""
        gathered = [pair_metrics] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(gathered, pair_metrics)
        return {name: float(np.mean([row[name] for rows in gathered for row in rows])) for name in pair_metrics[0]}

    def count_loader_processes(self) -> int:
        """Return the DataLoader worker count: this process's cores minus one on a GPU, and 0 when training on a CPU."""
        if self.device.type != "cuda":
            return 0
        return max(1, len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1)


@contextmanager
def init_process_group(device_name: str | None) -> Iterator[Worker]:
    device = select_device(device_name)
    if not dist.is_torchelastic_launched():
        yield Worker(device)
        return
    if device.type == "cuda":
        device = select_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=COLLECTIVE_TIMEOUT)
    try:
        yield Worker(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


class Trainer(Generic[Network]):
    """Trains `model` and maintains its exponential moving average. `model(batch)` must return the loss terms."""

    def __init__(
        self, model: Network, optimizers: list[torch.optim.Optimizer], config: TrainerConfig | None = None
    ) -> None:
        self.model, self.optimizers, self.config = model, optimizers, config or TrainerConfig()
        self.ema_model = copy.deepcopy(model).requires_grad_(False).eval()
        self.peak_learning_rates = [optimizer.param_groups[0]["lr"] for optimizer in optimizers]
        self.step = 0

    def train_model(
        self, get_batch: Callable[[int], dict[str, Tensor]], step_count: int, seed: int, worker: Worker
    ) -> Iterator[dict[str, float]]:
        """Yield the losses of each step. Each step is seeded from its index, so a resumed run is reproducible."""
        network = DistributedDataParallel(self.model) if dist.is_initialized() else self.model
        while self.step < step_count:
            batch = {name: tensor.to(worker.device) for name, tensor in get_batch(self.step).items()}
            torch.manual_seed(int(np.random.SeedSequence([seed, worker.rank, self.step]).generate_state(1)[0]))
            with use_mixed_precision(worker.device, on_cpu=True):
                losses = network(batch)
            self.model.zero_grad()
            torch.stack(list(losses.values())).sum().backward()
            # Clip each submodule separately, so that a large gradient in one does not scale down the others.
            max_norm = self.config.max_gradient_norm
            norms = [nn.utils.clip_grad_norm_(submodule.parameters(), max_norm) for submodule in self.model.children()]
            self._update_weights(step_count)
            # Check after queueing the update, because reading a norm synchronises with the GPU.
            if not all(norm.isfinite() for norm in norms):
                raise InputError(f"Training diverged at step {self.step}: lower the learning rate.")
            yield {name: loss.item() for name, loss in losses.items()}

    def _update_weights(self, step_count: int) -> None:
        rate_factor = self.config.compute_learning_rate_factor(self.step, step_count)
        for optimizer, peak_rate in zip(self.optimizers, self.peak_learning_rates, strict=True):
            optimizer.param_groups[0]["lr"] = peak_rate * rate_factor
            optimizer.step()
        self.step += 1
        decay = min(EMA_DECAY, self.step / (self.step + 9))
        get_ema_multi_avg_fn(decay)(list(self.ema_model.parameters()), list(self.model.parameters()), None)
        for ema_buffer, model_buffer in zip(self.ema_model.buffers(), self.model.buffers(), strict=True):
            ema_buffer.copy_(
                ema_buffer.lerp(model_buffer, 1 - decay) if ema_buffer.is_floating_point() else model_buffer
            )
