from dataclasses import replace

import numpy as np
import pytest

from tests.factories import create_study_fixture, make_head_volume

DESIGN = {
    "arms": [
        {"key": "thin", "name": "Thin", "role": "original"},
        {"key": "moved", "name": "Moved", "role": "other"},
        {"key": "reference", "name": "Reference", "role": "reference"},
    ],
    "items": [{"key": "bleed", "label": "Bleed", "role": "lesion", "kind": "marks", "minimum": 1, "maximum": 5}],
}


def make_arm_volume(seed):
    """Return a head whose bleed is centred at x = 88.2, y = 63. "thin" is the reference's acquisition, cut off at
    x = 30 and with other slices. "moved" is another acquisition, 20 mm further left and 10 mm further back."""
    arm_index = seed % 3
    volume = make_head_volume(seed, shape=(12 if arm_index == 0 else 6, 64, 64), spacing=(5, 2, 2))
    affine = volume.affine.astype(float)
    if arm_index == 0:
        affine[2, 2], affine[0, 3] = 2.5, 30
        return replace(volume, voxels=np.ascontiguousarray(volume.voxels[:, :, 15:]), affine=affine)
    if arm_index == 1:
        affine[:2, 3] = 20, 10
    return replace(volume, affine=affine)


@pytest.fixture
def create_lesion_study(db):
    def create(**options):
        return create_study_fixture(volume=make_arm_volume, **{"reader_count": 1} | DESIGN | options)

    return create
