import shutil

import nibabel
import numpy as np
import pytest

from readerstudy.cases.importing.local import import_from_path
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.models import Series, Study
from tests.dicom_files import make_ct_slices, make_head_voxels, save_datasets, save_nifti, save_scan


def get_case_arm_pairs(result):
    return sorted((link.case, link.arm) for link in result.links)


def test_each_scan_is_stored_in_its_case_and_arm(study, tmp_path):
    seeds = {("a", "motion"): 1, ("a", "reference"): 2, ("b", "motion"): 3, ("b", "reference"): 4}
    save_scan(tmp_path / "top/a/motion/DICOM/0001", 1, "A")
    save_scan(tmp_path / "top/a/REFERENCE", 2, "A")
    save_nifti(tmp_path / "top/b/Motion.nii.gz", 3)
    shutil.make_archive(tmp_path / "top/b/reference", "zip", save_scan(tmp_path / "x/reference", 4, "B").parent)
    shutil.make_archive(tmp_path / "all", "gztar", tmp_path, "top")
    result = import_from_path(study, tmp_path / "all.tar.gz")
    assert get_case_arm_pairs(result) == list(seeds)
    for link in result.links:
        volume = storage.load_volume(Series.objects.get(case__label=link.label, arm__key=link.arm).image)
        assert np.array_equal(volume.voxels, make_head_voxels(seed=seeds[link.case, link.arm]))
        assert (volume.modality, volume.spacing) == ("CT", (2.5, 0.5, 0.75))


def test_an_arm_is_matched_by_its_name(study, tmp_path):
    study.arms.filter(key="motion").update(name="Portable CT")
    save_nifti(tmp_path / "a/portable_ct.nii", 1)
    assert get_case_arm_pairs(import_from_path(study, tmp_path)) == [("a", "motion")]


def test_a_slice_that_is_named_like_an_arm_is_assigned_to_its_series(study, tmp_path):
    study.arms.filter(key="motion").update(name="1")
    save_datasets(make_ct_slices(), tmp_path / "a/reference/DICOM", "{}")
    assert get_case_arm_pairs(import_from_path(study, tmp_path)) == [("a", "reference")]
    assert np.array_equal(storage.load_volume(Series.objects.get().image).voxels, make_head_voxels())


def test_a_parent_directory_may_be_named_like_an_arm(study, tmp_path):
    save_nifti(tmp_path / "data/motion/a/reference.nii", 1)
    assert get_case_arm_pairs(import_from_path(study, tmp_path)) == [("a", "reference")]


def test_directories_with_the_same_name_and_different_parents_are_different_cases(study, tmp_path):
    save_nifti(tmp_path / "north/case1/motion.nii", 1)
    save_nifti(tmp_path / "south/case1/reference.nii", 2)
    assert get_case_arm_pairs(import_from_path(study, tmp_path)) == [
        ("north/case1", "motion"),
        ("south/case1", "reference"),
    ]


@pytest.mark.parametrize("path", ["a/still.nii", "a/no_motion.nii", "a/motion/corrected.nii"])
def test_an_ambiguous_path_is_not_assigned_to_an_arm(study, tmp_path, path):
    save_nifti(tmp_path / path, 1)
    result = import_from_path(study, tmp_path)
    assert not study.cases.exists()
    assert "not laid out as case/arm" in result.skipped[0][1]


def test_an_incompatible_series_is_skipped_with_the_reason(study, tmp_path):
    save_scan(tmp_path / "a/motion", 1, Modality="MR")
    save_scan(tmp_path / "b/motion", 2, BurnedInAnnotation="YES")
    (tmp_path / "c").mkdir()
    nibabel.save(nibabel.Nifti1Image(make_head_voxels() + 1024, np.eye(4)), tmp_path / "c/motion.nii")
    result = import_from_path(study, tmp_path)
    assert not result.links
    for (_, reason), cause in zip(result.skipped, ["it is MR", "burned", "cannot be Hounsfield"], strict=True):
        assert cause in reason


def test_padding_in_nifti_becomes_air(study, tmp_path):
    padded_voxels = make_head_voxels()
    padded_voxels[:, 0] = -3024
    (tmp_path / "a").mkdir()
    nibabel.save(nibabel.Nifti1Image(padded_voxels.T, np.eye(4)), tmp_path / "a/motion.nii")
    import_from_path(study, tmp_path)
    assert np.array_equal(storage.load_volume(Series.objects.get().image).voxels, make_head_voxels())


def test_labels_do_not_follow_the_order_of_the_sources(study, tmp_path):
    for number in range(20):
        save_nifti(tmp_path / f"{number:02}/motion.nii", number)
    links = import_from_path(study, tmp_path).links
    assert [link.label for link in links] == [f"C{number:03}" for number in range(1, 21)]
    assert [link.case for link in links] != sorted(link.case for link in links)


def test_only_a_draft_accepts_cases(study, tmp_path):
    save_nifti(tmp_path / "a/motion.nii", 1)
    Study.objects.update(state=Study.State.OPEN)
    with pytest.raises(InputError, match="has been launched"):
        import_from_path(study, tmp_path)
