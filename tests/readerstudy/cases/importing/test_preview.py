"""The preview shows the effect of confirming the import under the current design."""

import numpy as np
import pytest

from readerstudy.cases.importing.local import import_from_path
from readerstudy.design import protocol
from readerstudy.jobs import job_queue
from readerstudy.models import Series
from tests.dicom_files import make_ct_slices, make_exam_slices, make_head_voxels, save_datasets, save_nifti, save_scan


def change_arms(study_fixture, **changes_by_key):
    study_fixture.study.refresh_from_db()
    arms = [arm | changes_by_key.get(arm["key"], {}) for arm in protocol.serialize_design(study_fixture.study)["arms"]]
    protocol.apply_protocol(study_fixture.study, {"arms": arms}, study_fixture.coordinator)


@pytest.fixture
def case_directory(tmp_path):
    save_scan(tmp_path / "a/motion", 1)
    save_scan(tmp_path / "a/reference", 2)
    return tmp_path


def test_a_changed_arm_key_blocks_the_import_until_it_is_restored(import_pages, empty_draft, case_directory):
    import_pages.upload_and_preview(case_directory)
    change_arms(empty_draft, reference={"key": "fixed"})
    assert "no arm with the key reference" in import_pages.get_batch_html()
    assert "no arm with the key reference" in import_pages.post("links").text
    change_arms(empty_draft, fixed={"key": "reference"})
    assert [link["arm"] for link in import_pages.confirm_import()] == ["motion", "reference"]


@pytest.mark.parametrize("is_confirmed_first", [False, True])
def test_ct_is_not_stored_in_a_study_that_became_mr(import_pages, empty_draft, case_directory, is_confirmed_first):
    import_pages.upload_and_preview(case_directory)
    import_pages.download_labels()
    if is_confirmed_first:
        import_pages.post("confirm")
    protocol.apply_protocol(empty_draft.study, {"modality": "MR"}, empty_draft.coordinator)
    import_pages.post("confirm")
    job_queue.run_queued_jobs()
    assert "the scans are CT, and the study is now MR" in import_pages.get_batch_html()
    assert not Series.objects.exists()


def test_swapped_roles_require_a_new_pairing(import_pages, empty_draft, tmp_path):
    save_datasets(make_exam_slices(1, "A", "Mobile1", 10), tmp_path / "1")
    save_datasets(make_exam_slices(2, "A", "Fixed", 10), tmp_path / "2")
    import_pages.upload_and_preview(tmp_path, unsorted="on")
    import_pages.post("pair", portable="Mobile, Mobile1")
    change_arms(empty_draft, motion={"role": "reference"}, reference={"role": "original"})
    assert "Pair the scans again" in import_pages.get_batch_html()
    assert "2 scans into 1 new case" in import_pages.post("pair", portable="Mobile, Mobile1").text


def test_a_misspelt_arm_is_shown_on_its_case(import_pages, case_directory):
    save_scan(case_directory / "a/scout", 3)
    save_scan(case_directory / "b/motion", 4, "P2")
    save_nifti(case_directory / "b/refrence.nii.gz", 5)
    (case_directory / "b/notes.txt").write_text("Not a scan")
    page = import_pages.upload_and_preview(case_directory)
    assert "“refrence” is not the key or name of an arm" in page
    assert (page.count("is not the key or name"), page.count("New case, incomplete")) == (1, 1)


def test_a_series_that_another_manifest_row_imports_is_not_listed_as_skipped(study, tmp_path):
    for number in (2, 3, 4):
        save_datasets(
            make_ct_slices(make_head_voxels(seed=number), SeriesNumber=number), tmp_path / "a", f"{number}-{{}}.dcm"
        )
    (tmp_path / "manifest.csv").write_text("case,arm,path,series\na,motion,a,2\na,reference,a,3\n")
    result = import_from_path(study, tmp_path)
    assert [link.series for link in result.links] == [2, 3]
    assert result.skipped == [(f"{tmp_path.name}/a, series 4", "the manifest asks for series 2")]


def test_each_pass_is_offered_and_other_files_of_the_series_are_listed_separately(api, import_pages, tmp_path):
    positions = [(-10, -20, 31 + 2.5 * index) for index in range(6)]
    slices = make_ct_slices(AcquisitionNumber=1, SeriesInstanceUID="1.2")
    slices += make_ct_slices(
        np.roll(make_head_voxels(), 1, axis=2), positions=positions, AcquisitionNumber=2, SeriesInstanceUID="1.2"
    )
    slices += make_ct_slices(
        make_head_voxels(2), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesInstanceUID="1.2"
    )
    save_datasets(slices, tmp_path / "a/motion")
    import_pages.upload_and_preview(tmp_path / "a")
    preview = api.get("preview").json()
    (case,) = preview["cases"]
    assert case["needs_decision"]
    assert [scan["notes"] for scan in case["arms"][0]["candidates"]] == [["overlapping pass 1"], ["overlapping pass 2"]]
    assert [entry["name"] for entry in preview["left_out"]] == ["other files in a/motion, series 2"]
