import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from imaging.files import read_series, read_volume
from readerstudy.common.errors import InputError
from tests.dicom_files import make_ct_slices, make_head_voxels, save_datasets, set_pixel_data


def test_each_slice_has_its_own_rescale(tmp_path):
    slices = make_ct_slices()
    slices[1].RescaleIntercept = -1000
    slices[2].RescaleSlope = 0.5
    expected = make_head_voxels().astype(float)
    expected[1] += 24
    expected[2] = (expected[2] + 1024) / 2 - 1024
    volume = read_volume(save_datasets(slices, tmp_path))
    assert volume.voxels.dtype == np.float32
    assert np.array_equal(volume.voxels, expected)


@pytest.mark.parametrize(("intercept", "dtype"), [(-1024, np.float32), (-32768, np.int16)])
def test_values_exceeding_sixteen_signed_bits_do_not_wrap(tmp_path, intercept, dtype):
    slices = make_ct_slices(make_head_voxels(2), RescaleIntercept=intercept)
    for dataset in slices:
        set_pixel_data(dataset, np.full((4, 4), 60000, np.uint16))
    voxels = read_volume(save_datasets(slices, tmp_path)).voxels
    assert voxels.dtype == dtype
    assert (voxels == 60000 + intercept).all()


def test_bits_above_the_stored_ones_are_ignored(tmp_path):
    slices = make_ct_slices()
    for dataset in slices:
        set_pixel_data(dataset, dataset.pixel_array | 0x8000)
        dataset.BitsStored, dataset.HighBit = 12, 11
    assert np.array_equal(read_volume(save_datasets(slices, tmp_path)).voxels, make_head_voxels())


@pytest.mark.parametrize(("padding", "tag"), [(-2000, ("SS", -2000)), (-2000, ("US", 63536)), (-3024, None)])
def test_padding_becomes_air(tmp_path, padding, tag):
    slices = make_ct_slices(RescaleIntercept=0)
    for dataset, plane in zip(slices, make_head_voxels(), strict=True):
        plane[0] = padding
        set_pixel_data(dataset, plane)
        if tag:
            dataset.add_new("PixelPaddingValue", *tag)
    assert np.array_equal(read_volume(save_datasets(slices, tmp_path)).voxels, make_head_voxels())


def test_a_padding_value_that_tissue_shares_preserves_the_tissue(tmp_path):
    expected = make_head_voxels()
    expected[:, 5, 5] = 0
    slices = make_ct_slices(RescaleIntercept=0)
    for dataset, plane in zip(slices, expected.copy(), strict=True):
        plane[:, 0] = 0
        set_pixel_data(dataset, plane)
        dataset.add_new("PixelPaddingValue", "SS", 0)
    assert np.array_equal(read_volume(save_datasets(slices, tmp_path)).voxels, expected)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
def test_transfer_syntaxes_produce_the_same_values(tmp_path, syntax):
    voxels = np.tile(make_head_voxels(), (1, 4, 4))
    slices = make_ct_slices(voxels)
    for dataset in slices:
        if syntax.is_compressed:
            dataset.compress(syntax)
        dataset.file_meta.TransferSyntaxUID = syntax
    assert np.array_equal(read_volume(save_datasets(slices, tmp_path)).voxels, voxels)


ENCODERS = {
    uid.JPEGLosslessSV1: lambda plane: imagecodecs.jpeg8_encode(plane.view("u2"), lossless=True, bitspersample=16),
    uid.JPEGLSLossless: lambda plane: imagecodecs.jpegls_encode(plane.view("u2")),
    uid.JPEG2000Lossless: lambda plane: imagecodecs.jpeg2k_encode(plane, codecformat="j2k", reversible=True),
}


def make_compressed_slices(syntax, corrupt=lambda stream: stream):
    slices = make_ct_slices(RescaleIntercept=0)
    for dataset, plane in zip(slices, make_head_voxels(), strict=True):
        set_pixel_data(dataset, plane)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.add_new("PixelData", "OB", encapsulate([corrupt(bytes(ENCODERS[syntax](plane)))]))
    return slices


@pytest.mark.parametrize("syntax", ENCODERS)
def test_the_jpeg_family_preserves_negative_values(tmp_path, syntax):
    assert np.array_equal(
        read_volume(save_datasets(make_compressed_slices(syntax), tmp_path)).voxels, make_head_voxels()
    )


@pytest.mark.parametrize("syntax", ENCODERS)
def test_twelve_signed_bits_in_a_stream_of_sixteen_unsigned_ones_preserve_their_sign(tmp_path, syntax):
    slices = make_compressed_slices(syntax)
    for dataset, plane in zip(slices, make_head_voxels(), strict=True):
        dataset.BitsStored, dataset.HighBit = 12, 11
        dataset.PixelData = encapsulate([bytes(ENCODERS[syntax](plane.view("u2") & 0xFFF))])
    assert np.array_equal(read_volume(save_datasets(slices, tmp_path)).voxels, make_head_voxels())


@pytest.mark.parametrize("syntax", ENCODERS)
@pytest.mark.parametrize("corrupt", [lambda stream: stream[:-40], lambda stream: bytes(30) + stream[30:]])
def test_corrupt_compressed_pixels_are_rejected(tmp_path, syntax, corrupt):
    with pytest.raises(InputError, match="cannot be decoded as JPEG"):
        read_volume(save_datasets(make_compressed_slices(syntax, corrupt), tmp_path))


def test_old_files_with_no_preamble_and_no_suffix_load(tmp_path):
    for index, dataset in enumerate(make_ct_slices()):
        del dataset.file_meta
        dataset.save_as(tmp_path / f"I{index}", implicit_vr=True)
    assert np.array_equal(read_volume(tmp_path).voxels, make_head_voxels())


def test_an_enhanced_file_has_a_position_and_rescale_per_frame(tmp_path):
    def build_functional_group(**sequences):
        result = Dataset()
        for keyword, elements in sequences.items():
            item = Dataset()
            item.update(elements)
            setattr(result, keyword, [item])
        return result

    enhanced_dataset = make_ct_slices(SOPClassUID=uid.EnhancedCTImageStorage)[0]
    del enhanced_dataset.ImagePositionPatient, enhanced_dataset.PixelSpacing, enhanced_dataset.RescaleIntercept
    set_pixel_data(enhanced_dataset, (make_head_voxels() + 1024 + np.arange(6)[:, None, None]).astype(np.uint16))
    enhanced_dataset.SharedFunctionalGroupsSequence = [
        build_functional_group(PixelMeasuresSequence={"PixelSpacing": [1, 2]})
    ]
    enhanced_dataset.PerFrameFunctionalGroupsSequence = [
        build_functional_group(
            PlanePositionSequence={"ImagePositionPatient": [0, 0, -3 * index]},
            PixelValueTransformationSequence={"RescaleIntercept": -1024 - index, "RescaleType": "HU"},
        )
        for index in range(6)
    ]
    volume = read_volume(save_datasets([enhanced_dataset], tmp_path) / "0.dcm")
    assert np.array_equal(volume.voxels, make_head_voxels()[::-1])
    assert volume.spacing == (3, 1, 2)


@pytest.mark.parametrize(
    ("elements", "expected_error"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "a localizer"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "PixelSpacing": None}, "a screen capture"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "BitsAllocated": 8}, "a screen capture"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "RescaleIntercept": 0}, "do not look like them"),
        ({"Modality": "PT"}, "modality is PT"),
        ({"RescaleType": "MGML"}, "not Hounsfield units"),
        ({"RescaleType": "US", "RescaleIntercept": 0}, "do not look like them"),
        ({"PhotometricInterpretation": "PALETTE COLOR"}, "in colour"),
        ({"Rows": 60000, "Columns": 60000}, "over the limit"),
    ],
)
def test_a_series_that_is_not_a_ct_or_mr_volume_is_rejected_with_a_reason(tmp_path, elements, expected_error):
    with pytest.raises(InputError, match=expected_error):
        read_volume(save_datasets(make_ct_slices(**elements), tmp_path))


@pytest.mark.parametrize("truncated_length", [0, 100, 140, 400, 700, -10])
@pytest.mark.parametrize("name", ["{}.dcm", "IM{}", "CT.1.2.840.{}"])
def test_a_truncated_last_file_does_not_produce_a_shorter_scan(tmp_path, truncated_length, name):
    last_path = save_datasets(make_ct_slices(), tmp_path, name) / name.format(5)
    last_path.write_bytes(last_path.read_bytes()[:truncated_length])
    (tmp_path / "LOCKFILE").touch()
    with pytest.raises(InputError, match=f"{last_path.name} is damaged"):
        read_volume(tmp_path)


def test_an_unreadable_series_is_not_skipped_as_an_auxiliary_image(tmp_path):
    save_datasets(make_ct_slices(Modality="MR"), tmp_path, "a{}")
    save_datasets(make_ct_slices(Modality="MR", PhotometricInterpretation="MONOCHROME1"), tmp_path, "b{}")
    with pytest.raises(InputError, match="MONOCHROME1"):
        read_volume(tmp_path)


def test_fields_contain_the_allow_list_and_no_free_text(tmp_path):
    typical_attributes = {"KVP": 120, "Manufacturer": "GE MEDICAL SYSTEMS", "ConvolutionKernel": ["Hr40d", "3"]}
    assert read_volume(save_datasets(make_ct_slices(**typical_attributes), tmp_path / "usual")).fields == {
        "KVP": 120,
        "SliceThickness": 2.5,
        "Manufacturer": "GE",
        "ConvolutionKernel": "Hr40d\\3",
    }
    free_text_attributes = dict.fromkeys(
        ["Manufacturer", "ConvolutionKernel", "SeriesDescription", "StationName"], "Zorblat"
    )
    assert read_volume(save_datasets(make_ct_slices(**free_text_attributes), tmp_path / "planted")).fields == {
        "SliceThickness": 2.5
    }


@pytest.mark.parametrize(
    ("elements", "age"),
    [
        ({"PatientAge": "067Y"}, 67),
        ({"PatientAge": "018M"}, 1.5),
        ({"PatientBirthDate": "20231210"}, 0.2491),
        ({"PatientBirthDate": "19500311"}, 73),
        ({}, None),
    ],
)
def test_age_is_stated_or_follows_from_the_birth_date(tmp_path, elements, age):
    (series,), _ = read_series(save_datasets(make_ct_slices(**elements), tmp_path))
    assert series.patient.age == age
