"""The bundled model on scanners other than the nominal one."""

import numpy as np
import pytest
import torch

from correction.engine.core.shapes import sample_scanner_noise
from correction.engine.evaluation.metrics import PairComparison
from correction.engine.simulation.ct.acquisition import simulate_acquisition
from correction.engine.simulation.ct.anatomy.objects import add_head_holder
from correction.engine.simulation.ct.motion import GantryRotation, Motion
from correction.engine.simulation.ct.pairs import build_volume

HEIGHTS_MM = np.arange(12) * 2.5
SCANNERS = {
    "small gantry, turning the other way": {"source_mm": 350, "direction": -1},
    "sharp kernel and much noise": {"kernel_pixels": 0.1, "noise_hu": 4},
    "soft kernel, 15 mm slabs": {"kernel_pixels": 0.8, "slab_mm": 15, "offset_mm": 8.5},
    "still head holder, 7.5 mm slabs": {"has_holder": True, "slab_mm": 7.5, "offset_mm": 1},
}


def simulate_head_scan(
    motion_free, poses, *, direction=1, noise_hu=0, slab_mm=10, offset_mm=3, has_holder=False, **settings
):
    rng, head = np.random.default_rng(0), torch.from_numpy(motion_free.voxels).float()
    motion = Motion(offset_mm, [GantryRotation(1, "severe", 200, poses[::direction])], slab_mm)
    holder = (add_head_holder(head, 2.5, rng) - head) * has_holder
    has_motion = motion.compute_moved_mask(HEIGHTS_MM)
    scan = simulate_acquisition(head, 1.0, HEIGHTS_MM, motion, **settings)
    scan[has_motion] += sample_scanner_noise(rng, scan[has_motion].shape, noise_hu)
    return build_volume(head + holder, 2.5), build_volume(scan + holder, 2.5), has_motion


@pytest.mark.parametrize("settings", SCANNERS.values(), ids=SCANNERS)
@pytest.mark.extended
def test_only_the_motion_corrupted_slab_is_corrected(corrector, motion_free, motion_record, settings):
    truth, scan, has_motion = simulate_head_scan(motion_free, motion_record["rotations"][0]["poses"], **settings)
    corrected_voxels = corrector.correct_volume(scan).voxels
    assert (corrected_voxels != scan.voxels).any(axis=(1, 2)).tolist() == has_motion.tolist()
    assert min(PairComparison(truth, scan).compute_mae_reductions(corrected_voxels).values()) > 0.35
