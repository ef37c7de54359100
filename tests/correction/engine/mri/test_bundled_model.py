from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from correction.engine.core.model_card import BUNDLED_MODEL_PATHS
from correction.engine.core.mr_stack import MriStack
from correction.engine.evaluation.mri import compute_pair_metrics, compute_similarity_metrics
from correction.engine.loading.corrector import load_corrector
from correction.engine.loading.serialization import save_tensors
from correction.engine.simulation.mri.simulate import replay_motion, simulate_motion
from imaging.files import read_series, read_volume, write_volume
from readerstudy.common.errors import InputError
from tests.factories import make_head_volume
from tests.mr_scans import make_abdomen_volume


@pytest.fixture(scope="module")
def corrector():
    return load_corrector(BUNDLED_MODEL_PATHS["mri"], "cpu")


@pytest.fixture(scope="module")
def motion_corrupted():
    return simulate_motion(make_abdomen_volume(), seed=3)[0]


@pytest.fixture(scope="module")
def corrected(corrector, motion_corrupted):
    return corrector.correct_volume(motion_corrupted)


def test_the_model_is_small_and_was_trained_on_the_training_scans_alone(corrector, test_data):
    all_series, _ = read_series(test_data / "mri/train")
    assert corrector.card.trained_on == sorted(series.volume.compute_fingerprint() for series in all_series)
    assert "Fidon" in corrector.card.credits
    assert BUNDLED_MODEL_PATHS["mri"].stat().st_size <= 25e6


@pytest.mark.parametrize("phase_axis", ["rows", "columns"])
def test_the_model_removes_ghosts_along_either_axis_of_an_odd_sized_slice_and_preserves_the_brightness(
    corrector, phase_axis
):
    motion_free = make_abdomen_volume(1, size=192).replace_voxels(
        make_abdomen_volume(1, size=192).voxels[:, :189, 9:182]
    )
    motion_corrupted, _ = simulate_motion(motion_free, seed=0, phase_axis=phase_axis)
    metrics = compute_pair_metrics(motion_free, motion_corrupted, corrector.correct_volume(motion_corrupted))
    assert metrics["ssim_after"] > metrics["ssim_before"] + 0.05
    assert metrics["error_cut"] > 0.2
    assert metrics["brightness"] == pytest.approx(1, abs=0.02)


def test_real_slices_are_restored_and_their_motion_free_counterparts_are_preserved(corrector, test_data):
    motion_free, motion_corrupted = (
        read_volume(test_data / f"mri/validation/fetal_run3_{name}.nii.gz") for name in ("still", "motion1")
    )
    motion_free, motion_corrupted = (scan.replace_voxels(scan.voxels[6:9]) for scan in (motion_free, motion_corrupted))
    metrics = compute_pair_metrics(motion_free, motion_corrupted, corrector.correct_volume(motion_corrupted))
    assert metrics["ssim_after"] >= 0.91
    assert metrics["error_cut"] >= 0.45
    assert compute_similarity_metrics(motion_free, corrector.correct_volume(motion_free))["ssim"] >= 0.99


def test_motion_free_slices_among_corrupted_ones_are_unchanged(corrector, motion_corrupted):
    voxels = np.concatenate([make_abdomen_volume().voxels[:2], motion_corrupted.voxels[2:]])
    is_slice_changed = (corrector.correct_volume(motion_corrupted.replace_voxels(voxels)).voxels != voxels).any(
        axis=(1, 2)
    )
    assert is_slice_changed.tolist() == [False, False, True, True]


def test_a_slice_whose_ghosts_no_rigid_motion_explains_is_unchanged_and_reported(corrector):
    motion_free = make_abdomen_volume()
    spectrum = np.fft.rfft2(motion_free.voxels[1])
    spectrum[:, 10:30] *= np.exp(2j * np.pi * np.random.default_rng(0).random((160, 20)))
    voxels = motion_free.voxels.copy()
    voxels[1] = abs(np.fft.irfft2(spectrum))
    result = corrector.run_correction(motion_free.replace_voxels(voxels))
    assert np.array_equal(result.volume.voxels, voxels)
    assert [(slab.format_slices(), slab.status) for slab in result.slabs] == [
        ("1", "still"),
        ("2", "unexplained"),
        ("3–4", "still"),
    ]


def test_one_very_bright_voxel_is_kept_and_does_not_prevent_the_correction(corrector, motion_corrupted, corrected):
    voxels = motion_corrupted.voxels.copy()
    voxels[1, 80, 80] = 30_000
    result = corrector.correct_volume(motion_corrupted.replace_voxels(voxels)).voxels
    assert result[1, 80, 80] == pytest.approx(30_000, rel=0.02)
    expected_slice, corrupted_slice = make_abdomen_volume().voxels[1], motion_corrupted.voxels[1]
    result[1, 80, 80] = expected_slice[80, 80]
    errors = [abs(image - expected_slice).mean() for image in (corrupted_slice, corrected.voxels[1], result[1])]
    assert errors[0] - errors[2] > 0.8 * (errors[0] - errors[1]) > 0


@pytest.mark.parametrize("fields", [{}, {"AcquisitionMatrix": "0\\160\\160\\0"}])
def test_an_interpolated_matrix_is_corrected(corrector, motion_corrupted, fields):
    motion_free, scan = (
        replace(volume, voxels=ndimage.zoom(volume.voxels[:2], (1, 2, 2)).clip(0), fields=fields)
        for volume in (make_abdomen_volume(), motion_corrupted)
    )
    assert compute_pair_metrics(motion_free, scan, corrector.correct_volume(scan))["error_cut"] > 0.35


def test_the_dicom_encoding_survives_writing_and_sets_the_axis_of_simulated_motion(tmp_path):
    fields = {"InPlanePhaseEncodingDirection": "COL", "AcquisitionMatrix": "160\\0\\0\\128"}
    write_volume(replace(make_abdomen_volume(), fields=fields), tmp_path / "series")
    volume = read_volume(tmp_path / "series")
    acquisition = MriStack(volume).get_acquisition()
    assert (acquisition.phase_axis, acquisition.matrix) == ("columns", (128, 160))
    assert {simulate_motion(volume, seed=seed)[1]["phase_axis"] for seed in range(4)} == {"columns"}


def test_motion_along_another_axis_than_the_stated_one_is_still_corrected(corrector):
    motion_free = replace(make_abdomen_volume(), fields={"InPlanePhaseEncodingDirection": "COL"})
    scan, _ = simulate_motion(motion_free, seed=1, phase_axis="rows")
    assert compute_pair_metrics(motion_free, scan, corrector.correct_volume(scan))["error_cut"] > 0.2


def test_a_model_file_with_the_flow_network_of_version_0_1_0_loads(corrector, tmp_path):
    weights = corrector.model.state_dict()
    save_tensors(weights | {"velocity.head.bias": torch.zeros(4)}, corrector.card.to_metadata(), tmp_path / "model")
    torch.testing.assert_close(load_corrector(tmp_path / "model", "cpu").model.state_dict(), weights)


def test_a_blank_slice_beside_a_stack_remains_blank_and_does_not_spoil_its_neighbour(corrector, motion_corrupted):
    motion_free, scan = (
        volume.replace_voxels(np.pad(volume.voxels[1:2], ((0, 1), (0, 0), (0, 0))))
        for volume in (make_abdomen_volume(), motion_corrupted)
    )
    result = corrector.correct_volume(scan)
    assert not result.voxels[1].any()
    assert compute_pair_metrics(motion_free, scan, result)["error_cut"] > 0.1


def test_a_spot_in_one_slice_is_preserved_there_and_not_copied_to_the_next(corrector):
    motion_free = make_abdomen_volume(2)
    rows, columns = np.indices(motion_free.voxels.shape[1:])
    lesion = 200 * (np.hypot(rows - 80, columns - 80) < 3)
    with_lesion = motion_free.replace_voxels(motion_free.voxels + np.array([0, 1, 0, 0])[:, None, None] * lesion)
    without_lesion, record = simulate_motion(motion_free, seed=0)
    with_lesion = replay_motion(with_lesion, record)
    response = corrector.correct_volume(with_lesion).voxels - corrector.correct_volume(without_lesion).voxels
    fractions = response[:, lesion > 0].mean(axis=1) / 200
    assert fractions[1] > 0.9 * (with_lesion.voxels - without_lesion.voxels)[1, lesion > 0].mean() / 200
    assert abs(fractions[[0, 2]]).max() < 0.1


def test_the_result_does_not_depend_on_the_tile_or_the_unit(corrector, motion_corrupted, corrected):
    result = corrected.voxels
    assert abs(corrector.correct_volume(motion_corrupted, tile=3).voxels - result).max() <= 1
    rescaled_voxels = corrector.correct_volume(
        motion_corrupted.replace_voxels(motion_corrupted.voxels / np.float32(1e6))
    ).voxels
    assert rescaled_voxels.dtype == np.float32
    assert abs(rescaled_voxels * 1e6 - result).max() < 1


def test_slices_stored_along_another_axis_are_corrected_identically(corrector, motion_corrupted, corrected):
    transposed_volume = replace(
        motion_corrupted,
        voxels=motion_corrupted.voxels.transpose(1, 2, 0),
        affine=motion_corrupted.affine[:, [2, 0, 1, 3]],
    )
    assert abs(corrector.correct_volume(transposed_volume).voxels.transpose(2, 0, 1) - corrected.voxels).max() <= 1


def test_one_slice_alone_is_corrected_and_an_empty_scan_remains_empty(corrector, motion_corrupted):
    motion_free, single_slice = (
        scan.replace_voxels(scan.voxels[1:2]) for scan in (make_abdomen_volume(), motion_corrupted)
    )
    assert compute_pair_metrics(motion_free, single_slice, corrector.correct_volume(single_slice))["error_cut"] > 0.1
    assert not corrector.correct_volume(single_slice.replace_voxels(0 * single_slice.voxels)).voxels.any()


@pytest.mark.parametrize(
    ("scan", "options", "message"),
    [
        (make_head_volume(), {}, "is CT, not MR"),
        (
            make_abdomen_volume().replace_voxels(make_abdomen_volume().voxels - np.int16(200)),
            {},
            "not an MR magnitude image",
        ),
        (make_abdomen_volume().replace_voxels(make_abdomen_volume().voxels * np.float32("nan")), {}, "not finite"),
        (make_abdomen_volume().replace_voxels(make_abdomen_volume().voxels[:, :20]), {}, "160×20 pixels"),
        (make_abdomen_volume(), {"guidance": 1.5}, "Only SANA-I2I"),
    ],
)
def test_unsupported_input_is_rejected_with_a_reason(corrector, scan, options, message):
    with pytest.raises(InputError, match=message):
        corrector.correct_volume(scan, **options)
