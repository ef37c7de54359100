"""Regression tests for the image quality of the bundled CT model."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from correction.engine.core.axial import AxialView
from correction.engine.evaluation.cases import DegradedScan, ScreeningCase, ScreeningSettings
from correction.engine.evaluation.screening import screen_models
from correction.engine.evaluation.trials import build_trials
from correction.engine.simulation.ct.simulate import replay_motion
from imaging.files import read_volume

pytestmark = pytest.mark.slow


@pytest.fixture
def real_head(test_data):
    return AxialView(read_volume(test_data / "head_ct/validation/cq500_043_still.nii.gz")).volume


def test_on_a_real_head_findings_are_restored_and_none_is_hallucinated(corrector, real_head, motion_record):
    motion_free = real_head.replace_voxels(real_head.voxels[22:34])
    pair = DegradedScan("motion", replay_motion(motion_free, motion_record), motion_record)
    trials = build_trials(ScreeningCase("head", motion_free, [pair]), ScreeningSettings())
    results = screen_models([trials], {"ct": lambda image: corrector.correct_volume(image.volume, steps=3)})
    metrics = {name: figure.value for name, figure in results["ct"].figures.items()}
    assert metrics["faded"] <= 0.05
    assert metrics["invented_ml"] <= 0.15
    # One slab contains only a few findings of each kind, so their contrast gains are averaged.
    assert np.mean([metrics[kind] - metrics[f"{kind}_before"] for kind in ("bright", "dark", "rim")]) > 0.1
    assert metrics["detail_match"] >= 0.65
    assert min(metrics["brain_error_cut"], metrics["bone_error_cut"]) >= 0.5


@pytest.mark.parametrize("pixel_mm", [1, 1.8])
def test_a_motion_free_real_head_is_unchanged(corrector, real_head, pixel_mm):
    voxels = ndimage.zoom(real_head.voxels, (1, 1 / pixel_mm, 1 / pixel_mm), order=1)
    scan = replace(real_head, voxels=voxels, affine=real_head.affine * [pixel_mm, pixel_mm, 1, 1])
    assert np.array_equal(corrector.correct_volume(scan).voxels, scan.voxels)


def test_a_subdural_bleed_is_not_classified_as_a_ghost_of_the_skull(motion_free, corrected):
    intracranial_mask = np.array([ndimage.binary_fill_holes(plane > 300) for plane in motion_free.voxels[4:8]])
    bleed_mask = intracranial_mask & (motion_free.voxels[4:8] > 55) & (motion_free.voxels[4:8] < 80)
    assert bleed_mask.sum() > 1000
    assert np.median(corrected.voxels[4:8][bleed_mask]) == pytest.approx(
        np.median(motion_free.voxels[4:8][bleed_mask]), abs=6
    )


@pytest.mark.extended
def test_a_motion_free_acr_phantom_is_unchanged(corrector, test_data):
    phantom = read_volume(test_data / "acr/acr_siemens_100kvp_5mm.tar.xz")
    assert np.array_equal(corrector.correct_volume(phantom).voxels, phantom.voxels)
