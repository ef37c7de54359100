"""Synthetic cases with known findings, for demonstrations and tests. They contain no patient data."""

from collections.abc import Collection

import numpy as np
import torch

from correction.engine.core.shapes import sample_scanner_noise
from correction.engine.core.working import DEFAULT_SLICE_SPACING_MM
from correction.engine.simulation.ct.acquisition import simulate_acquisition
from correction.engine.simulation.ct.anatomy.brain import FINDINGS
from correction.engine.simulation.ct.anatomy.heads import generate_head
from correction.engine.simulation.ct.motion import sample_motion
from correction.engine.simulation.ct.pairs import build_volume
from imaging.volume import Volume

VENTRICLE_HEIGHT_MM = 9.0


def sample_findings(case_count: int, seed: int) -> list[list[str]]:
    """Return the finding names of each case. Each finding is present in a third of the cases."""
    rng = np.random.default_rng(seed)
    is_positive = {name: rng.permutation(case_count) < max(1, round(case_count / 3)) for name in FINDINGS}
    return [[name for name in FINDINGS if is_positive[name][case_index]] for case_index in range(case_count)]


@torch.inference_mode()
def generate_case(
    findings: Collection[str], slice_count: int, seed: int, case_number: int, moving_fraction: float = 0.5
) -> tuple[Volume, Volume]:
    """Return motion-free and motion-corrupted scans of one head, centred on the ventricles, with independent noise."""
    rng = np.random.default_rng([seed, case_number])
    z_positions_mm = (np.arange(slice_count) - (slice_count - 1) / 2) * DEFAULT_SLICE_SPACING_MM + VENTRICLE_HEIGHT_MM
    head = generate_head(z_positions_mm, findings, rng)
    acquired_hu = simulate_acquisition(
        head, 1.0, z_positions_mm, sample_motion(z_positions_mm, rng, moving_fraction=moving_fraction)
    )
    motion_free, motion_corrupted = (
        build_volume(hu + sample_scanner_noise(rng, hu.shape, 2.2), DEFAULT_SLICE_SPACING_MM)
        for hu in (head, acquired_hu)
    )
    return motion_free, motion_corrupted
