import io
import shutil

import numpy as np
import pytest
from PIL import Image

from readerstudy.cases.importing.local import import_from_path
from readerstudy.core import storage
from readerstudy.jobs import job_queue
from readerstudy.models import Series, Study
from tests.dicom_files import make_ct_slices, make_head_voxels, save_datasets, save_nifti, save_scan


@pytest.fixture
def upload_directory(tmp_path):
    save_scan(tmp_path / "up/a/motion", 1)
    save_nifti(tmp_path / "up/a/reference.nii", 2)
    (tmp_path / "up/a/motion/empty.txt").touch()
    return tmp_path / "up"


def test_an_upload_is_previewed_and_stored_only_once_confirmed(import_pages, upload_directory):
    save_datasets(
        make_ct_slices(make_head_voxels(1), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        upload_directory / "a/motion",
    )
    page = import_pages.upload_and_preview(upload_directory)
    assert "This will import 2 scans into 1 new case." in page
    assert "A localizer, not a volume" in page
    assert (
        max(Image.open(io.BytesIO(import_pages.client.get(import_pages.build_url("thumbnail", 0)).content)).size) == 256
    )
    assert not Series.objects.exists()

    assert [list(link.values()) for link in import_pages.confirm_import()] == [
        ["C001", "a", "motion", "up/a/motion", "2", "P1"],
        ["C001", "a", "reference", "up/a/reference.nii", "", ""],
    ]
    assert "Imported 2 scans into 1 new case." in import_pages.get_batch_html()
    for arm, seed in (("motion", 1), ("reference", 2)):
        assert np.array_equal(
            storage.load_volume(Series.objects.get(arm__key=arm).image).voxels, make_head_voxels(seed=seed)
        )


def test_the_label_list_is_downloaded_before_confirmation_and_unavailable_after(import_pages, upload_directory):
    import_pages.upload_and_preview(upload_directory)
    assert "Download the list of labels as it now stands" in import_pages.post("confirm").text
    assert import_pages.download_labels() == import_pages.confirm_import()
    assert "Content-Disposition" not in import_pages.post("links")
    assert import_pages.client.get(import_pages.build_url("thumbnail", 0)).status_code == 404


def test_the_coordinator_chooses_among_series_and_a_change_requires_a_new_list(import_pages, upload_directory):
    save_scan(upload_directory / "a/motion", 3, SeriesNumber=5)
    assert "holds 2 usable series" in import_pages.upload_and_preview(upload_directory)
    assert [link["arm"] for link in import_pages.download_labels()] == ["reference"]
    import_pages.post("decide", 0, **{"scan-motion": 1})
    assert "as it now stands" in import_pages.post("confirm").text
    assert [(link["label"], link["series"]) for link in import_pages.confirm_import()] == [("C001", "5"), ("C001", "")]
    assert np.array_equal(
        storage.load_volume(Series.objects.get(arm__key="motion").image).voxels, make_head_voxels(seed=3)
    )
    assert "Already imported as C001" in import_pages.upload_and_preview(upload_directory)


def test_a_conflict_can_be_overridden_and_a_valid_case_skipped(import_pages, upload_directory):
    save_scan(upload_directory / "b/motion", 3, "P2")
    save_scan(upload_directory / "b/reference", 4, "P3")
    assert "1 case needs a decision" in import_pages.upload_and_preview(upload_directory)
    import_pages.post("decide", 0, action="leave out")
    import_pages.post("decide", 1, action="new")
    assert {link["case"] for link in import_pages.confirm_import()} == {"b"}
    assert Series.objects.count() == 2


def test_an_unusable_scan_is_reported_on_its_case(import_pages, upload_directory):
    (upload_directory / "a/motion/1-2.dcm").unlink()
    (upload_directory / "b").mkdir()
    (upload_directory / "b/reference.zip").write_bytes(b"PK")
    page = import_pages.upload_and_preview(upload_directory)
    assert "In Motion, series 2: a slice is missing" in page
    assert "In Reference: the archive is damaged" in page
    assert "2 cases have a scan that cannot be used" in page


def test_the_labels_of_a_discarded_list_are_not_reused(import_pages, upload_directory):
    import_pages.upload_and_preview(upload_directory)
    import_pages.download_labels()
    import_pages.post("discard")
    import_pages.upload_and_preview(upload_directory)
    assert import_pages.confirm_import()[0]["label"] == "C002"


def test_a_repeated_or_concurrent_confirmation_creates_no_duplicates(import_pages, upload_directory, home):
    import_pages.upload_and_preview(upload_directory)
    import_pages.download_labels()
    import_pages.post("confirm")
    assert "has moved on" in import_pages.post("confirm").text
    import_from_path(import_pages.study, upload_directory)
    job_queue.run_queued_jobs()
    assert "cases changed during the import" in import_pages.get_batch_html()
    assert Series.objects.count() == len(list((home / "volumes").iterdir())) == 2


def test_a_launch_discards_an_open_import(import_pages, upload_directory):
    import_pages.upload_and_preview(upload_directory)
    Study.objects.update(state=Study.State.OPEN)
    assert "Discarded when the study was launched" in import_pages.post("confirm").text
    assert "has been launched" in import_pages.begin_upload(upload_directory).json()["error"]


def test_an_import_with_missing_staging_files_reports_it(import_pages, upload_directory, home):
    import_pages.upload_and_preview(upload_directory)
    shutil.rmtree(home / "imports")
    assert "Its files are gone" in import_pages.get_batch_html()


def test_an_invalid_manifest_is_rejected_before_any_file_is_sent(import_pages, upload_directory):
    assert (
        "list.csv, row 2: the arm is not"
        in import_pages.begin_upload(upload_directory, "case,arm,path\na,still,a\n").json()["error"]
    )
    assert import_pages.batch is None
    assert "1 scan into 1 new case" in import_pages.upload_and_preview(
        upload_directory, "case,arm,path\nz,corrected,a/motion\n"
    )


def test_a_duplicate_chunk_is_accepted_but_a_truncated_or_missing_one_is_not(import_pages, upload_directory):
    import_pages.begin_upload(upload_directory)
    assert "wrong length" in import_pages.send_chunk(0, b"short").json()["error"]
    assert "wrong length" in import_pages.send_chunk(99, b"extra").json()["error"]
    for index in [*range(1, len(import_pages.chunks)), 1]:
        import_pages.send_chunk(index)
    assert "has not arrived" in import_pages.post("finish-upload").json()["error"]
    import_pages.send_chunk(0)
    assert [import_pages.post("finish-upload").status_code for _ in range(2)] == [200, 200]
    job_queue.run_queued_jobs()
    assert "2 scans into 1 new case" in import_pages.get_batch_html()


def test_names_are_escaped_in_the_preview_and_the_label_list(import_pages, tmp_path):
    save_scan(tmp_path / "up/=<b>Müller/motion", 1)
    assert "<b>Müller" not in import_pages.upload_and_preview(tmp_path / "up")
    assert import_pages.download_labels()[0]["case"] == "'=<b>Müller"


def test_a_series_in_an_arm_with_an_unusable_scan_requires_explicit_selection(import_pages, tmp_path):
    save_scan(tmp_path / "a/motion", 1, SeriesDescription="Bone")
    (tmp_path / "a/motion/brain.zip").write_text("cut short")
    page = import_pages.upload_and_preview(tmp_path)
    assert "Needs a decision" in page
    assert "Use this series" in page
    assert "This will import" not in page
    assert "1 scan into 1 new case" in import_pages.post("decide", 0, **{"scan-motion": 0}).text
