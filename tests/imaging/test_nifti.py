import gzip
import zipfile

import nibabel
import numpy as np
import pytest
import SimpleITK

from imaging.files import read_series, read_volume, write_volume
from imaging.volume import Volume
from readerstudy.common.errors import InputError
from tests.dicom_files import make_head_voxels

SHEARED = np.array([[-0.5, 0, 0, 120], [0, 0.47, 0, -110], [0, 0.16, 4, -70], [0, 0, 0, 1]])


def save_nifti(directory, array=None, affine=SHEARED, image_class=nibabel.Nifti1Image, name="in.nii.gz", **header):
    image = image_class(make_head_voxels().T if array is None else array, affine)
    for key, value in header.items():
        image.header[key] = value
    nibabel.save(image, directory / name)
    return directory / name


@pytest.mark.parametrize("name", ["out.nii", "OUT.NII.GZ"])
@pytest.mark.parametrize("affine", [SHEARED, SHEARED[:, [2, 0, 1, 3]], np.diag([1, -2, 3, 1])])
def test_reading_then_writing_preserves_shape_values_and_affine_exactly(tmp_path, affine, name):
    source = save_nifti(tmp_path, affine=affine)
    write_volume(read_volume(source), tmp_path / name)
    source_image, written_image = nibabel.load(source), nibabel.load(tmp_path / name)
    assert np.array_equal(written_image.affine, source_image.affine)
    assert np.array_equal(written_image.dataobj, source_image.dataobj)
    assert not written_image.header["qform_code"] or np.allclose(written_image.get_qform(), affine, atol=1e-4)


def test_the_volume_is_in_lps_with_slices_first(tmp_path):
    volume = read_volume(save_nifti(tmp_path, affine=np.diag([1, 2, 3, 1]), image_class=nibabel.Nifti2Image))
    assert np.array_equal(volume.affine, np.diag([-1, -2, 3, 1]))
    assert np.array_equal(volume.voxels, make_head_voxels())


def test_metres_become_millimetres(tmp_path):
    path = save_nifti(tmp_path, affine=np.diag([0.001, 0.002, 0.003, 1]), xyzt_units=1 | 8)
    assert read_volume(path).spacing == pytest.approx((3, 2, 1))


def test_scaling_is_applied(tmp_path):
    volume = read_volume(
        save_nifti(tmp_path, (make_head_voxels().T + 1024).astype(np.uint16), scl_slope=1, scl_inter=-1024)
    )
    assert volume.voxels.dtype == np.int16
    assert np.array_equal(volume.voxels, make_head_voxels())


def test_big_endian_and_a_fourth_axis_of_one_load(tmp_path):
    header = nibabel.Nifti1Header(endianness=">")
    header.set_data_dtype(np.int16)
    nibabel.save(nibabel.Nifti1Image(make_head_voxels().T[..., None], SHEARED, header), tmp_path / "in.nii")
    voxels = read_volume(tmp_path / "in.nii").voxels
    assert voxels.dtype == np.int16
    assert np.array_equal(voxels, make_head_voxels())


def test_an_uncompressed_file_with_a_gz_suffix_loads(tmp_path):
    path = save_nifti(tmp_path)
    path.write_bytes(gzip.decompress(path.read_bytes()))
    assert np.array_equal(read_volume(path).voxels, make_head_voxels())


def test_nan_around_the_image_is_air_and_inside_it_is_rejected(tmp_path):
    voxels = make_head_voxels().astype(np.float32)
    voxels[:, :, 0] = voxels[:, 0] = np.nan
    assert np.array_equal(read_volume(save_nifti(tmp_path, voxels.T)).voxels, make_head_voxels())
    voxels[3, 5, 5] = np.nan
    with pytest.raises(InputError, match="NaN or infinite values inside"):
        read_volume(save_nifti(tmp_path, voxels.T))


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"affine": None}, "left and right are unknown"),
        ({"qform_code": 1, "pixdim": [1, 1, 1, 1, 0, 0, 0, 0]}, "mirror images"),
        ({"array": np.zeros((4, 4, 4, 3), np.int16)}, "3 volumes"),
        ({"array": np.zeros((4, 4), np.int16)}, "single slice"),
        ({"array": np.zeros((4, 4, 4), np.complex64)}, "not grey values"),
    ],
)
def test_a_file_that_is_not_one_oriented_volume_is_rejected_with_a_reason(tmp_path, options, expected_error):
    with pytest.raises(InputError, match=f"in.nii.gz: .*{expected_error}"):
        read_volume(save_nifti(tmp_path, **options))


@pytest.mark.parametrize("name", ["in.nii", "in.nii.gz"])
@pytest.mark.parametrize("truncated_length", [0, 30, 600, -4])
def test_a_truncated_file_is_rejected(tmp_path, name, truncated_length):
    path = save_nifti(tmp_path, name=name)
    path.write_bytes(path.read_bytes()[:truncated_length])
    with pytest.raises(InputError, match=r"cut short|not a NIfTI file"):
        read_volume(path)


def test_uneven_gaps_are_resampled_to_their_true_positions(tmp_path):
    heights = np.array([0, 1, 2, 2.3, 4.1, 5.8])
    ramp = np.broadcast_to(100 * heights[:, None, None], (6, 4, 4)).astype(np.float32)
    write_volume(Volume(ramp, SHEARED, slice_indices=heights), tmp_path / "out.nii")
    reloaded_volume = read_volume(tmp_path / "out.nii")
    assert len(reloaded_volume.voxels) == 7
    for index, plane in enumerate(reloaded_volume.voxels):
        assert reloaded_volume.affine @ [0, 0, index, 1] == pytest.approx(
            SHEARED @ [0, 0, plane[0, 0] / 100, 1], abs=1e-4
        )
    assert reloaded_volume.voxels[-1, 0, 0] == pytest.approx(580)


ROTATED = np.array([[0, 2, 0, 5], [1, 0, 0, 6], [0, 0, -3, 7], [0, 0, 0, 1.0]])


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize(
    ("shear", "name"), [(0, "out.nii.gz"), (0.003, "out.nii.gz"), (0.1, "out_itk.nrrd"), (1.3, "out_itk.nrrd")]
)
def test_itk_reads_the_output_with_each_voxel_at_its_position(tmp_path, dtype, shear, name):
    affine = ROTATED.copy()
    affine[0, 2] = shear
    write_volume(Volume(make_head_voxels().astype(dtype), affine), tmp_path / "out.nii.gz")
    assert {path.name for path in tmp_path.iterdir()} == {"out.nii.gz", name}
    image = SimpleITK.ReadImage(tmp_path / name)
    assert np.array_equal(SimpleITK.GetArrayFromImage(image), make_head_voxels())
    assert image.TransformIndexToPhysicalPoint((15, 11, 5)) == pytest.approx(affine[:3] @ [15, 11, 5, 1], abs=0.03)
    assert np.allclose(read_volume(tmp_path).affine, affine)


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Pair, nibabel.Nifti2Pair])
@pytest.mark.parametrize("compression", ["", ".gz"])
def test_a_pair_loads_by_either_file_its_directory_or_an_archive(tmp_path, image_class, compression):
    (directory := tmp_path / "pair").mkdir()
    save_nifti(directory, image_class=image_class, name=f"in.img{compression}")
    with zipfile.ZipFile(tmp_path / "pair.zip", "w") as archive:
        for path in directory.iterdir():
            archive.write(path, path.name)
    for path in (*directory.iterdir(), directory, tmp_path / "pair.zip"):
        (series,), skipped_series = read_series(path)
        assert np.array_equal(series.volume.voxels, make_head_voxels())
        assert skipped_series == []
    (directory / f"in.img{compression}").unlink()
    with pytest.raises(InputError, match=r"\.img file .* is missing"):
        read_volume(directory)


def test_an_analyze_pair_is_rejected_for_its_lack_of_orientation(tmp_path):
    with pytest.raises(InputError, match=r"Analyze 7\.5"):
        read_volume(save_nifti(tmp_path, image_class=nibabel.AnalyzeImage, name="in.hdr"))


def write_raw_nifti(path, **fields):
    """Write a NIfTI file with the header `fields`, bypassing nibabel's writer, which would repair them."""
    header = nibabel.Nifti1Image(make_head_voxels().T, ROTATED).header
    for key, value in ({"vox_offset": 352, "qform_code": 1} | fields).items():
        header[key] = value
    content = header.binaryblock + bytes(4) + make_head_voxels().tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize(
    "fields",
    [
        {"dim": [4, 16, 12, 6, 0, 0, 0, 0]},
        {"dim": [5, 16, 12, 6, 1, 0, 0, 0]},
        {"sform_code": 0, "quatern_b": 0.7072, "quatern_c": 0.7072},
        {"sform_code": 0, "quatern_b": 0.71, "quatern_c": 0.71},
        {"sform_code": 0, "pixdim": [0.9999, 1, 2, 3, 0, 0, 0, 0]},
        {"pixdim": [1, -1, 2, 3, 0, 0, 0, 0]},
        {"pixdim": [0] * 8},
        {"pixdim": [-0.5, 1, 2, np.nan, 0, 0, 0, 0]},
        {"srow_x": [0] * 4},
    ],
)
def test_irregular_headers_produce_the_volume_of_the_regular_one(tmp_path, fields):
    volume = read_volume(write_raw_nifti(tmp_path / "in.nii", **fields))
    assert np.array_equal(volume.voxels, make_head_voxels())
    assert np.diag([-1, -1, 1, 1]) @ volume.affine == pytest.approx(ROTATED, abs=3e-3)


@pytest.mark.parametrize("name", ["large.nii", "large.nii.gz"])
def test_a_header_that_declares_too_many_voxels_skips_only_its_own_file(tmp_path, name):
    write_raw_nifti(tmp_path / name, dim=[3, 1024, 1024, 1024, 1, 1, 1, 1], datatype=64)
    save_nifti(tmp_path)
    (series,), (skipped_series,) = read_series(tmp_path)
    assert np.array_equal(series.volume.voxels, make_head_voxels())
    assert "declares 1024×1024×1024 voxels" in skipped_series.reason
