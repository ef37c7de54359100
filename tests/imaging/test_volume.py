import numpy as np

from imaging.volume import Volume


def compute_fingerprint(voxels):
    return Volume(voxels, np.eye(4)).compute_fingerprint()


def test_a_scan_has_one_fingerprint_however_it_is_stored():
    voxels = np.random.default_rng(0).integers(-1000, 2000, (4, 8, 6)).astype(np.int16)
    assert compute_fingerprint(voxels) == compute_fingerprint(voxels.T[::-1].astype(np.float32))


def test_different_scans_with_small_values_have_different_fingerprints():
    first_voxels, second_voxels = np.random.default_rng(0).uniform(0, 0.4, (2, 4, 8, 6)).astype(np.float32)
    assert compute_fingerprint(first_voxels) != compute_fingerprint(second_voxels)


def test_scans_with_values_exceeding_sixteen_bits_have_distinct_fingerprints():
    scans = np.random.default_rng(0).uniform(1e5, 1e6, (2, 4, 8, 8)).astype(np.float32)
    assert len({Volume(voxels, np.eye(4)).compute_fingerprint() for voxels in scans}) == 2
