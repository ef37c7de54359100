from pathlib import PurePosixPath

import numpy as np
import pytest
from pydicom import Dataset
from pydicom.pixels import apply_voi_lut

from imaging.files import iter_series_in_files, read_series, write_volume
from imaging.grid import resample_to_common_grid
from imaging.rendering import compute_window_presets
from imaging.scan_results import SourceFile
from tests.dicom_files import make_radiograph, save_datasets

PIXELS = np.random.default_rng(0).integers(0, 4096, (24, 20))
WINDOW = {"WindowCenter": [1500, 900], "WindowWidth": [2000, 400]}


def read_directory(directory):
    files = [SourceFile(path=path, name=PurePosixPath(path.name)) for path in sorted(directory.iterdir())]
    return list(iter_series_in_files(files, is_projection=True))


def compute_grey_levels(volume, window):
    return ((volume.voxels[0] - (window.center - 0.5)) / (window.width - 1) + 0.5).clip(0, 1)


def make_lookup_table():
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 16])
    table.add_new("LUTData", "US", (np.sqrt(np.arange(4096) / 4095) * 65535).astype(int).tolist())
    return {"VOILUTSequence": [table]}


@pytest.mark.parametrize("interpretation", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("elements", [WINDOW, WINDOW | {"VOILUTFunction": "SIGMOID"}, make_lookup_table(), {}])
def test_a_radiograph_is_displayed_as_its_file_specifies(tmp_path, interpretation, elements):
    dataset = make_radiograph(PIXELS, interpretation, **elements)
    (series,) = read_directory(save_datasets([dataset], tmp_path))
    (volume,) = resample_to_common_grid([series.volume])
    expected = apply_voi_lut(dataset.pixel_array, dataset).astype(float)
    expected = (expected - expected.min()) / np.ptp(expected)
    if interpretation == "MONOCHROME1":
        expected = 1 - expected
    assert (volume.voxels.shape, volume.spacing[1:]) == ((1, 24, 20), (0.1, 0.1))
    assert compute_grey_levels(volume, compute_window_presets(volume)[0]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("elements", [WINDOW, WINDOW | {"VOILUTFunction": "SIGMOID"}, make_lookup_table()])
def test_the_inversion_of_monochrome1_does_not_depend_on_the_images_maximum(tmp_path, elements):
    datasets = [make_radiograph(pixels, "MONOCHROME1", **elements) for pixels in (PIXELS, PIXELS.clip(max=2000))]
    original, clipped = (series.volume.voxels[0] for series in read_directory(save_datasets(datasets, tmp_path)))
    assert np.array_equal(original[PIXELS < 2000], clipped[PIXELS < 2000])


def test_arms_with_different_windows_and_ranges_keep_their_appearance_under_one_window(tmp_path):
    datasets = [make_radiograph(PIXELS, **WINDOW), make_radiograph(16 * PIXELS, WindowCenter=40000, WindowWidth=20000)]
    sources = [series.volume for series in read_directory(save_datasets(datasets, tmp_path))]
    displays = resample_to_common_grid(sources)
    shared_window = compute_window_presets(displays[0])[0]
    for source, display in zip(sources, displays, strict=True):
        expected = compute_grey_levels(source, compute_window_presets(source)[0])
        assert compute_grey_levels(display, shared_window) == pytest.approx(expected, abs=1e-3)
        assert len(np.unique(display.voxels)) == len(np.unique(PIXELS))


def test_radiographs_of_different_sizes_share_a_grid_at_the_finer_spacing(tmp_path):
    datasets = [make_radiograph(PIXELS), make_radiograph(PIXELS[::2, ::2], ImagerPixelSpacing=[0.2, 0.2])]
    displays = resample_to_common_grid([series.volume for series in read_directory(save_datasets(datasets, tmp_path))])
    assert [(len(display.voxels), display.spacing[1]) for display in displays] == [(1, 0.1)] * 2
    assert displays[0].voxels.sum() == (PIXELS - PIXELS.min()).sum()


def test_an_unusable_radiograph_is_skipped_with_its_reason(tmp_path):
    datasets = [make_radiograph(PIXELS, ImagerPixelSpacing=None), make_radiograph(np.stack([PIXELS] * 2))]
    reasons = [result.reason for result in read_directory(save_datasets(datasets, tmp_path))]
    assert reasons == [
        "it records no pixel spacing",
        "it has several frames, as tomosynthesis does, which is not supported",
    ]
    assert read_series(tmp_path)[0] == []


def test_a_written_radiograph_is_read_back_unchanged(tmp_path):
    (series,) = read_directory(save_datasets([make_radiograph(PIXELS, "MONOCHROME1", **WINDOW)], tmp_path / "input"))
    write_volume(series.volume, tmp_path / "output")
    (copy,) = read_directory(tmp_path / "output")
    assert np.array_equal(copy.volume.voxels, series.volume.voxels)
    assert compute_window_presets(copy.volume) == compute_window_presets(series.volume)
