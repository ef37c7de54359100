import io

import nibabel
import numpy as np
import pytest
from django.core.management import CommandError, call_command

from tests.dicom_files import make_ct_slices, make_head_voxels, save_datasets
from tests.server import run_command


def run_convert_command(source, output_directory, *options):
    stdout = io.StringIO()
    call_command("convert_images", source, "--out", output_directory, *options, stdout=stdout)
    return stdout.getvalue()


def test_usable_series_are_written_and_skipped_series_are_reported(tmp_path):
    save_datasets(make_ct_slices(), tmp_path / "in", "a{}")
    save_datasets(make_ct_slices(make_head_voxels(seed=1)), tmp_path / "in", "b{}")
    save_datasets(
        make_ct_slices(make_head_voxels(1), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesNumber=1),
        tmp_path / "in",
        "c{}",
    )
    assert "Left out in/c0, series 1: a localizer" in run_convert_command(tmp_path / "in", tmp_path / "out")
    first_voxels, second_voxels = (nibabel.load(path).get_fdata().T for path in sorted((tmp_path / "out").iterdir()))
    assert np.array_equal(first_voxels, make_head_voxels())
    assert np.array_equal(second_voxels, make_head_voxels(seed=1))


def test_with_no_usable_series_nothing_is_written(tmp_path):
    with pytest.raises(CommandError, match="a single image"):
        run_convert_command(save_datasets(make_ct_slices(make_head_voxels(1)), tmp_path / "in"), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_conversion_is_idempotent_and_never_overwrites_another_scan(tmp_path):
    for _ in range(2):
        run_convert_command(save_datasets(make_ct_slices(), tmp_path / "first" / "in"), tmp_path / "out")
    with pytest.raises(CommandError, match="already exists and differs"):
        run_convert_command(
            save_datasets(make_ct_slices(make_head_voxels(seed=1)), tmp_path / "second" / "in"), tmp_path / "out"
        )
    (output_path,) = (tmp_path / "out").iterdir()
    assert np.array_equal(nibabel.load(output_path).get_fdata().T, make_head_voxels())


def test_the_command_runs_in_a_subprocess_without_a_home_directory(tmp_path):
    source = save_datasets(make_ct_slices(), tmp_path / "in")
    assert run_command(tmp_path / "home", "convert_images", source, "--out", tmp_path / "out").returncode == 0
    assert np.array_equal(nibabel.load(tmp_path / "out/series2.nii.gz").get_fdata().T, make_head_voxels())
    failed_process = run_command(tmp_path / "home", "convert_images", tmp_path / "none", "--out", tmp_path / "out")
    assert (failed_process.returncode, failed_process.stderr.count("\n")) == (1, 1)
    assert not (tmp_path / "home").exists()


def test_file_names_contain_no_part_of_the_input_path_by_default(tmp_path):
    for seed, name in enumerate(["Doe John", "Roe Jane"]):
        save_datasets(make_ct_slices(make_head_voxels(seed=seed)), tmp_path / "in" / name)
    assert "series2_2.nii.gz: from in/Roe Jane, series 2" in run_convert_command(tmp_path / "in", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["series2.nii.gz", "series2_2.nii.gz"]
    run_convert_command(tmp_path / "in", tmp_path / "named", "--source-names")
    assert (tmp_path / "named/Roe_Jane_series2.nii.gz").exists()


def test_an_output_path_that_is_too_deep_is_rejected(tmp_path):
    with pytest.raises(CommandError, match="more than 100 directories deep"):
        run_convert_command(save_datasets(make_ct_slices(), tmp_path / "in"), tmp_path.joinpath(*"a" * 1100))
