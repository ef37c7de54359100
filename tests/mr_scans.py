"""Generated MR scans."""

from functools import cache

import numpy as np

from correction.engine.simulation.mri.acquisition import apply_scanner_effects
from correction.engine.simulation.mri.scenes import AbdomenGenerator
from imaging.volume import Volume

CORONAL = np.array([[1.2, 0, 0, 0], [0, 0, 3.3, 0], [0, -1.2, 0, 0], [0, 0, 0, 1]])


@cache
def make_abdomen_volume(seed=0, slice_count=4, size=160):
    rng = np.random.default_rng([99, seed])
    image = apply_scanner_effects(AbdomenGenerator(slice_count, size, [], rng).generate_stack(), rng)
    voxels = (700 * image).round().short().numpy()
    voxels.flags.writeable = False
    return Volume(voxels, CORONAL, "MR")
