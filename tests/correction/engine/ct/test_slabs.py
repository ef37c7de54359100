import numpy as np
import pytest

from correction.engine.ct.physics.slabs import BLOCK_SLICE_COUNT, Slab, partition_into_rotations
from correction.engine.simulation.ct.motion import Motion


@pytest.mark.parametrize(
    ("slice_spacing_mm", "slab_mm", "offset_mm"),
    [(2.5, 10, 1), (2.5, 10, 8), (5, 10, 6), (0.625, 10, 3.3), (2.5, 20, 6), (3, 10, 4.2), (1.25, 5, 2)],
)
def test_slab_height_and_phase_are_recovered_despite_a_misclassified_slice(slice_spacing_mm, slab_mm, offset_mm):
    z_positions_mm, stride = np.arange(0, 120, slice_spacing_mm), max(1, round(2.5 / slice_spacing_mm))
    labels = Motion(offset_mm, [], slab_mm).label_slabs(z_positions_mm)
    motion_logits = np.where(np.isin(labels, [1, 2, 4]), 4.0, -4.0)
    boundary_logits = np.where(labels != np.roll(labels, stride), 3.0, -3.0)
    motion_logits[np.flatnonzero(labels == 2)[1]] = -2
    rotations = [
        rotation.tolist()
        for rotation in partition_into_rotations(z_positions_mm, stride, motion_logits, boundary_logits)
    ]
    for label in (1, 2, 4):
        assert np.flatnonzero(labels == label).tolist() in rotations


@pytest.mark.parametrize(("slice_count", "stride"), [(1, 1), (1, 4), (4, 1), (9, 1), (16, 4), (7, 2)])
def test_blocks_cover_each_slice_of_a_slab_once(slice_count, stride):
    slab = Slab(np.arange(3, 3 + slice_count), (0, 30), stride, 2.5)
    blocks = slab.split_into_blocks()
    assert sorted(np.concatenate(blocks)) == slab.indices.tolist()
    assert all(len(block) <= BLOCK_SLICE_COUNT and (np.diff(block) == stride).all() for block in blocks)


def test_neighbours_remain_within_their_own_scan_after_concatenation():
    neighbours = Slab.from_heights(np.arange(2), np.arange(3) * 2.5, 1).shift(10).get_neighbours()
    assert neighbours.tolist() == [[10, 10, 10, 10, 11, 12, 12], [10, 10, 10, 11, 12, 12, 12]]


def test_a_false_positive_on_an_end_slice_does_not_halve_every_slab():
    motion_logits, boundary_logits = np.full(24, -4.0), np.zeros(24)
    motion_logits[[*range(5, 9), *range(13, 17), 23]] = 8
    boundary_logits[[5, 9, 13, 17]], boundary_logits[[6, 8, 14, 16]] = 10, -10
    rotations = partition_into_rotations(np.arange(24) * 2.5, 1, motion_logits, boundary_logits)
    assert [rotation[0] for rotation in rotations] == [0, 1, 5, 9, 13, 17, 21]
