"""The interface that each preset implements for training and inference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from correction.engine.core.mr_stack import MriAcquisition
from correction.engine.core.outcomes import SlabOutcome
from correction.engine.core.recipe import TrainerConfig
from correction.engine.core.working import CorrectedSlices, WorkingStack


@dataclass(frozen=True)
class SamplingOptions:
    """tile_size: the number of slices per batch. guidance: the guidance scale, if the model `supports_guidance`."""

    seed: int
    steps: int
    tile_size: int
    progress: Callable[[float], None]
    guidance: float = 1.0
    report_slab: Callable[[SlabOutcome], None] = lambda outcome: None
    acquisition: MriAcquisition = field(default_factory=MriAcquisition)


class TrainableModel(nn.Module, ABC):
    """Base class of the CT and MRI presets."""

    default_width: ClassVar[int]
    default_steps: ClassVar[int]
    learning_rate: float
    batch_size: int
    trainer_config = TrainerConfig()
    supports_guidance = False
    gpu_group_size = 1

    @abstractmethod
    def __init__(self, width: int) -> None:
        super().__init__()

    @abstractmethod
    def prepare_example(self, pair: Any, rng: np.random.Generator) -> Any:
        """Precompute the data that all batches sampled from `pair` share. May run in a CPU worker process."""

    def build_pool_entry(self, group: Sequence[Any], device: torch.device) -> Any:
        """Combine `prepare_example` results into a pool entry. `len(group)` is `gpu_group_size` on a GPU, else 1."""
        return group[0]

    @abstractmethod
    def sample_batch(self, pool: Sequence[Any], batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]: ...

    @abstractmethod
    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the loss terms by name."""

    @abstractmethod
    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]: ...

    @abstractmethod
    def get_tile_size(self, device: torch.device) -> int:
        """Return the number of slices per batch to use on `device` if memory allows."""

    def optimize_for_gpu(self) -> None:
        """Apply one-time optimisations, such as compilation, to a model loaded for GPU inference."""


class CtModel(TrainableModel):
    """Base class of the CT presets."""

    @abstractmethod
    def correct_slices(self, stack: WorkingStack, sampling: SamplingOptions) -> Iterator[CorrectedSlices]:
        """Yield the modified slices of `stack` in batches."""
