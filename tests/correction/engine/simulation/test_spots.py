import numpy as np
import pytest
import torch
from scipy import ndimage

from correction.engine.simulation.ct.anatomy.lesions import sample_lesions


@pytest.mark.parametrize("before_acquisition", [False, True])
def test_lesions_are_denser_near_the_skull_and_absent_from_bone_and_air(motion_free, before_acquisition):
    hu = motion_free.voxels
    lesion_values, weight = sample_lesions(
        torch.from_numpy(hu).float(), 2.5, 400, np.random.default_rng(0), before_acquisition=before_acquisition
    )
    assert not lesion_values.numpy()[abs(hu - 30) > 150].any()
    brain_mask = np.array([ndimage.binary_fill_holes(plane > 300) for plane in hu]) & (hu < 100)
    near_skull_mask = ndimage.maximum_filter(hu > 300, (1, 17, 17))
    assert (
        weight.numpy()[brain_mask & near_skull_mask].mean() > 1.5 * weight.numpy()[brain_mask & ~near_skull_mask].mean()
    )


def test_an_image_with_no_soft_tissue_gets_no_lesions():
    lesion_values, _ = sample_lesions(
        torch.full((4, 64, 64), -1000.0), 2.5, 400, np.random.default_rng(0), before_acquisition=True
    )
    assert not lesion_values.any()
