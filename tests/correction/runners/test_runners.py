import json
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
from django.core.management import CommandError, call_command
from onnx import helper
from scipy import ndimage

from correction.runners.base import RunOptions
from correction.runners.loading import load_runner
from correction.runners.program import parse_program
from imaging.files import read_volume, write_volume
from imaging.model_output import validate_model_output
from imaging.volume import Volume
from readerstudy.common.errors import InputError
from tests.correction.networks import save_addition, save_convolution, save_network, write_program

KERNEL = np.array([[0, 1, 0], [2, 8, 1], [0, 4, 0]]) / 16


@pytest.fixture
def scan():
    voxels = np.full((9, 50, 44), -1000.0)
    voxels[1:6, 5:38, 12:41] = 35
    voxels[3, 20, 20] = 2500
    voxels += np.random.default_rng(0).normal(0, 5, voxels.shape)
    return Volume(voxels.astype(np.float32), np.diag([0.5, 0.5, 2.0, 1]), "CT")


def run_network(path, scan, **settings):
    return load_runner(path, RunOptions(onnx_settings=settings)).process_volume(scan).voxels


def run_command(command, scan, timeout_seconds=60, **options):
    return load_runner(parse_program(command, timeout_seconds), RunOptions()).process_volume(scan, **options)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        (("N", 1, "H", "W"), {}),
        (("N", 1, "H", "W"), {"tile": "16,24"}),
        ((4, 1, 32, 16), {}),
        (("N", 1, "D", "H", "W"), {}),
        ((1, 1, 8, 16, 16), {"overlap": 0.5}),
    ],
)
def test_tiles_give_the_result_of_the_whole_scan(scan, tmp_path, shape, settings):
    kernel = KERNEL if len(shape) == 4 else np.multiply.outer([1 / 16, 3 / 4, 3 / 16], KERNEL)
    expected = ndimage.correlate(scan.voxels, kernel.reshape(-1, 3, 3), mode="constant")
    actual = run_network(save_convolution(tmp_path / "net.onnx", kernel, shape=shape), scan, **settings)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_a_scan_smaller_than_a_fixed_size_is_padded(scan, tmp_path):
    path = save_convolution(tmp_path / "net.onnx", [[1]], shape=(1, 1, 64, 64))
    assert np.array_equal(run_network(path, scan), scan.voxels)


@pytest.mark.parametrize(
    ("settings", "expected_change"),
    [
        ({}, 0.01),
        ({"input_range": [-1000, 2000]}, 30),
        ({"input_range": "0,100", "network_range": "-1,1"}, 0.5),
        ({"input_range": [-1000, 2000], "spacing_mm": [1.3, 0.3]}, 30),
    ],
)
def test_scaling_and_resampling_are_undone_without_loss(scan, tmp_path, settings, expected_change):
    path = save_addition(tmp_path / "net.onnx", 0.01)
    path.with_suffix(".json").write_text(json.dumps(settings))
    np.testing.assert_allclose(run_network(path, scan) - scan.voxels, expected_change, atol=2e-3)


def test_scaling_can_follow_each_scan(scan, tmp_path):
    path = save_addition(tmp_path / "net.onnx", 0.01)
    percentile_width = np.ptp(np.percentile(scan.voxels, [1, 99]))
    for settings, scale in [
        ({"standardize": True}, scan.voxels.std()),
        ({"input_percentiles": "1,99"}, percentile_width),
    ]:
        np.testing.assert_allclose(run_network(path, scan, **settings) - scan.voxels, scale / 100, atol=2e-3)


def test_size_multiple_pads_for_a_network_that_halves_its_input(scan, tmp_path):
    nodes = [
        helper.make_node("AveragePool", ["x"], ["pooled"], kernel_shape=[4, 4], strides=[4, 4]),
        helper.make_node("Resize", ["pooled", "", "scales"], ["y"]),
    ]
    path = save_network(tmp_path / "net.onnx", nodes, {"scales": np.float32([1, 1, 4, 4])})
    with pytest.raises(InputError, match=r"returned 1×1×48×44 for an input of 1×1×50×44.*size_multiple"):
        run_network(path, scan)
    assert run_network(path, scan, size_multiple=4)[3, 9, 25] == pytest.approx(scan.voxels[3, 8:12, 24:28].mean())


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        (("N", 3, "H", "W"), {}, "must have one float32 input.*N×3×H×W"),
        (("N", 1, 16, 16), {"tile": "32,32"}, "network's size is 16"),
        (("N", 1, "H", "W"), {"tile": "8,8,8"}, "needs 2 sizes"),
        (("N", 1, "H", "W"), {"input_range": "5,1"}, "input_range is invalid"),
        (("N", 1, "H", "W"), {"tile": [1.5, "a"]}, "tile is invalid"),
        (("N", 1, "H", "W"), {"tiles": "8,8"}, "no ONNX setting 'tiles'"),
        (("N", 1, "H", "W"), {"input_range": "0,1", "standardize": True}, "only one of"),
    ],
)
def test_an_unusable_network_or_setting_is_rejected_by_cause(scan, tmp_path, shape, settings, message):
    path = save_network(tmp_path / "net.onnx", [helper.make_node("Identity", ["x"], ["y"])], shape=shape)
    with pytest.raises(InputError, match=message):
        run_network(path, scan, **settings)


def translate_volume(volume, shift_mm):
    affine = volume.affine.copy()
    affine[0, 3] += shift_mm
    return replace(volume, affine=affine)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda scan: scan.replace_voxels(scan.voxels[1:]), "another grid: it has 44×50×8 voxels"),
        (lambda scan: replace(scan, affine=np.eye(4)), "another grid: its voxels are 1×1×1 mm"),
        (lambda scan: translate_volume(scan, 3), "another grid: its origin is 3 mm"),
        (lambda scan: scan.replace_voxels(np.where(scan.voxels > 2000, np.nan, scan.voxels)), "NaN"),
        (lambda scan: scan.replace_voxels(scan.voxels + 1024), "another unit"),
        (lambda scan: scan.replace_voxels(scan.voxels / 1000), "another unit"),
        (lambda scan: scan.replace_voxels(scan.voxels * 2), "another unit"),
        (lambda scan: scan.replace_voxels(scan.voxels[:, :, ::-1]), "mirrored.*columns are in reverse"),
        (lambda scan: scan.replace_voxels(scan.voxels * (np.arange(9) != 4)[:, None, None]), "blank in slice 5 of 9"),
    ],
)
def test_an_invalid_output_is_rejected_by_cause(scan, change, message):
    with pytest.raises(InputError, match=message):
        validate_model_output(scan, change(scan))


def test_mr_output_must_keep_the_scale_of_its_input(scan):
    scan = replace(scan, voxels=abs(scan.voxels + 1000), modality="")
    assert validate_model_output(scan, scan.replace_voxels(scan.voxels * 0.9)).voxels.max() < scan.voxels.max()
    with pytest.raises(InputError, match="another unit"):
        validate_model_output(scan, scan.replace_voxels(scan.voxels / scan.voxels.max()))


def test_an_output_on_the_same_grid_in_another_axis_order_is_reordered(scan):
    affine = scan.affine @ np.array([[0, -1, 0, 43], [1, 0, 0, 0], [0, 0, -1, 8], [0, 0, 0, 1]])
    reordered = Volume(scan.voxels[::-1, :, ::-1].swapaxes(1, 2), affine)
    assert np.array_equal(validate_model_output(scan, reordered).voxels, scan.voxels)


def test_a_program_gets_tilted_and_unevenly_spaced_slices_unchanged(scan):
    scan.affine[1, 2] = 0.7
    scan = replace(scan, slice_indices=np.array([0, 1, 2, 3, 4, 6, 8, 10, 12.0]))
    output = run_command("cp {input} {output}", scan)
    assert np.array_equal(output.voxels, scan.voxels)
    assert np.array_equal(output.slice_indices, scan.slice_indices)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cp {input}", r"has no \{output\}"),
        ("no-such-program {input} {output}", "no-such-program was not found"),
        ("cat {input} > {output}", "not given to a shell"),
        ("true {input} {output}", "wrote no file"),
        ("sh -c 'echo no weights >&2; exit 7' {input} {output}", "exit status 7. Its output ends:\nno weights"),
        ("sh -c 'echo text > $1' {input} {output}", "output.nii.gz: it is not a NIfTI file"),
    ],
)
def test_a_failing_program_is_reported_by_cause(scan, command, message):
    with pytest.raises(InputError, match=message):
        run_command(command, scan)


def test_nan_at_the_border_of_a_program_output_is_not_taken_for_padding(scan, tmp_path):
    write_volume(scan.replace_voxels(np.where(np.arange(44) < 20, np.nan, scan.voxels)), tmp_path / "nan.nii.gz")
    with pytest.raises(InputError, match="NaN"):
        run_command(f"sh -c 'cp {tmp_path}/nan.nii.gz $1' {{input}} {{output}}", scan)


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_timeout_or_cancellation_ends_the_program_and_its_children(scan, tmp_path, is_cancelled):
    pid_path = tmp_path / "pid"

    def report_progress(fraction):
        if is_cancelled and pid_path.exists() and pid_path.read_text():
            raise InputError("cancelled")

    command = f"sh -c 'sleep 60 & echo $! > {pid_path}; wait' {{input}} {{output}}"
    with pytest.raises(InputError, match="cancelled" if is_cancelled else "time limit of 1 s"):
        run_command(command, scan, 60 if is_cancelled else 1, progress=report_progress)
    time.sleep(0.2)
    pid = int(pid_path.read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_correct_takes_a_network_or_a_program_and_writes_nothing_for_invalid_output(scan, tmp_path):
    input_path, output_path = tmp_path / "in $x; y.nii", tmp_path / "out.nii"
    write_volume(scan, input_path)
    with pytest.raises(CommandError, match="another unit"):
        call_command("correct", input_path, output_path, model=save_addition(tmp_path / "offset.onnx", 1024))
    with pytest.raises(CommandError, match="--tile applies only"):
        call_command("correct", input_path, output_path, "--tile=8,8")
    assert not output_path.exists()
    call_command(
        "correct", input_path, output_path, "--input-range=-1000,0", model=save_addition(tmp_path / "a.onnx", 0.01)
    )
    np.testing.assert_allclose(read_volume(output_path).voxels, scan.voxels + 10, atol=1e-3)
    command = write_program(tmp_path / "copy file.py", "import shutil; shutil.copy(*sys.argv[1:])")
    call_command("correct", input_path, tmp_path / "dicom", run=command)
    np.testing.assert_allclose(read_volume(tmp_path / "dicom").voxels, scan.voxels, atol=0.5)
