from dataclasses import replace

import pytest

from correction.engine.core.model_card import BUNDLED_MODEL_PATHS
from correction.engine.loading.corrector import load_corrector
from correction.engine.simulation.ct.cohort import generate_case
from correction.engine.simulation.ct.simulate import replay_motion


@pytest.fixture(scope="session")
def corrector():
    """Return the bundled CT corrector with `default_steps=1`, to reduce the run time."""
    bundled_corrector = load_corrector(BUNDLED_MODEL_PATHS["ct"], "cpu")
    return replace(bundled_corrector, card=replace(bundled_corrector.card, default_steps=1))


@pytest.fixture(scope="session")
def motion_free():
    return generate_case(["sdh"], 12, 0, 1)[0]


@pytest.fixture(scope="session")
def motion_record():
    """Return a motion record that corrupts slices 4 to 7."""
    poses = [[0, 0, 0, 0, 0, 0], [3, -2, 1, 1, 0, 1], [6, -4, 1, 1, -1, 3], [4, -6, 0, 2, -1, 3], [5, -3, 0, 1, 0, 2]]
    return {"offset_mm": 1, "rotations": [{"slab": 1, "kind": "severe", "start_degrees": 40, "poses": poses}]}


@pytest.fixture(scope="session")
def motion_corrupted(motion_free, motion_record):
    return replay_motion(motion_free, motion_record)


@pytest.fixture(scope="session")
def correction(corrector, motion_corrupted):
    return corrector.run_correction(motion_corrupted)


@pytest.fixture(scope="session")
def corrected(correction):
    return correction.volume
