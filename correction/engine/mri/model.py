"""The interface that each MRI preset implements for training and inference."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from correction.engine.core.model import SamplingOptions, TrainableModel
from correction.engine.simulation.mri.pairs import MriPair


class MriModel(TrainableModel):
    def prepare_example(self, pair: MriPair, rng: np.random.Generator) -> Any:
        return pair

    @abstractmethod
    def correct_slices(self, slices: Tensor, sampling: SamplingOptions) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield (indices, corrected slices) for the modified `slices`: (slices, rows, columns), bright tissue at 1."""
