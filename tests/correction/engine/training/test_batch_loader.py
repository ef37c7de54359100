import os

import pytest

from correction.engine.training.batch_loader import POOL_EXAMPLE_COUNT, BatchLoader


def build_batch_loader(make_example=lambda index: index, **settings):
    return BatchLoader(
        make_example, tuple, lambda pool, rng: (pool, rng.random()), steps_per_example=2, seed=[0], **settings
    )


@pytest.mark.parametrize("worker_count", [0, 2])
def test_a_batch_depends_on_neither_the_workers_nor_the_first_step(worker_count):
    uninterrupted_loader, resumed_loader = (
        build_batch_loader(group_size=4),
        build_batch_loader(group_size=4, worker_count=worker_count),
    )
    expected = [uninterrupted_loader(step) for step in range(120)]
    assert [resumed_loader(step) for step in range(100, 120)] == expected[100:]
    assert [index for group in expected[-1][0] for index in group] == list(range(60 - POOL_EXAMPLE_COUNT, 60))


def test_workers_generate_the_examples_in_other_processes():
    pool, _ = build_batch_loader(lambda index: os.getpid(), group_size=2, worker_count=2)(0)
    assert len({*pool[0], os.getpid()}) == 3
