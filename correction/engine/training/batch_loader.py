"""Batches sampled from a sliding pool of examples, since generating one example costs many training steps."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

POOL_EXAMPLE_COUNT = 40


class _ExampleDataset(Dataset[Any]):
    def __init__(self, make_example: Callable[[int], Any]) -> None:
        self.make_example = make_example

    def __getitem__(self, index: int) -> Any:
        return self.make_example(index)


class BatchLoader:
    """Returns the batch for a step. Steps must not decrease. Random sampling depends only on `seed` and the step.

    make_example: runs in `worker_count` DataLoader processes, or in this one if that is 0.
    build_pool_entry: runs in this process, and combines each `group_size` examples into one pool entry.
    """

    def __init__(
        self,
        make_example: Callable[[int], Any],
        build_pool_entry: Callable[[Sequence[Any]], Any],
        sample_batch: Callable[[Sequence[Any], np.random.Generator], dict[str, Tensor]],
        *,
        steps_per_example: int,
        seed: Sequence[int],
        group_size: int = 1,
        worker_count: int = 0,
    ) -> None:
        self.dataset, self.build_pool_entry, self.sample_batch = (
            _ExampleDataset(make_example),
            build_pool_entry,
            sample_batch,
        )
        self.steps_per_example, self.seed = steps_per_example, seed
        self.group_size, self.worker_count = group_size, worker_count
        self.pool: dict[int, Any] = {}
        self.examples: Iterator[Any] | None = None

    def __call__(self, step: int) -> dict[str, Tensor]:
        last_index = step // (self.steps_per_example * self.group_size)
        first_index = max(0, last_index - POOL_EXAMPLE_COUNT // self.group_size + 1)
        examples = self.examples = self.examples or self._start_loader(first_index * self.group_size)
        self.pool = {
            index: self.pool[index]
            if index in self.pool
            else self.build_pool_entry([next(examples) for _ in range(self.group_size)])
            for index in range(first_index, last_index + 1)
        }
        return self.sample_batch(list(self.pool.values()), np.random.default_rng([*self.seed, step]))

    def _start_loader(self, first_index: int) -> Iterator[Any]:
        loader = DataLoader(
            self.dataset,
            batch_size=None,
            sampler=count(first_index),
            num_workers=self.worker_count,
            collate_fn=lambda example: example,
            multiprocessing_context="fork" if self.worker_count else None,
        )
        return (example for example in loader)
