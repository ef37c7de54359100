"""Importing several series per arm, common series, histories and radiographs."""

import numpy as np
import pytest

from imaging.volume import Volume
from readerstudy.cases.case_tables import changes
from readerstudy.cases.case_tables.columns import HISTORY, Column
from readerstudy.design import protocol
from readerstudy.design.series_slots import map_series_to_slots
from readerstudy.models import Series
from readerstudy.reading import blinded
from tests.designs import launch_with_design
from tests.dicom_files import make_head_voxels, make_radiograph, save_datasets, save_nifti, save_scan
from tests.factories import get_session
from tests.hanging import DOSE_ARMS, SERIES_TYPES

SEEDS = {"full/soft_kernel": 1, "full/sharp_kernel": 2, "low/soft_kernel": 3, "low/sharp_kernel": 4, "/prior": 5}


@pytest.fixture(autouse=True)
def design(empty_draft):
    protocol.apply_protocol(
        empty_draft.study, {"arms": DOSE_ARMS, "series_types": SERIES_TYPES}, empty_draft.coordinator
    )


def get_stored_seeds(study):
    seeds = {Volume(make_head_voxels(seed=seed), np.eye(4)).compute_fingerprint(): seed for seed in SEEDS.values()}
    slots = map_series_to_slots(study)
    return {slots[row.arm_id, row.series_type_id].key: seeds[row.fingerprint] for row in study.cases.get().series.all()}


def test_directories_name_the_series_type_after_or_before_the_arm(import_pages, study, tmp_path):
    save_scan(tmp_path / "case1/Fulldose/Soft kernel", 1)
    save_nifti(tmp_path / "case1/full/sharp_kernel.nii.gz", 2)
    save_nifti(tmp_path / "case1/low_soft_kernel.nii.gz", 3)
    save_scan(tmp_path / "case1/sharp-kernel/low", 4)
    save_scan(tmp_path / "case1/prior", 5)
    assert "Lowdose (Sharp kernel)" in import_pages.upload_and_preview(tmp_path)
    import_pages.confirm_import()
    assert get_stored_seeds(study) == SEEDS
    assert "Already imported" in import_pages.upload_and_preview(tmp_path)


def test_series_in_one_directory_are_sorted_by_description_or_by_choice(import_pages, study, tmp_path):
    save_scan(tmp_path / "case1/full", 1, SeriesDescription="Abdomen SOFT kernel", SeriesNumber=2)
    save_scan(tmp_path / "case1/full", 2, SeriesDescription="sharp_kernel 1.0", SeriesNumber=3)
    save_scan(tmp_path / "case1/low", 3, SeriesDescription="B30f")
    assert "No series is named as Lowdose (Soft kernel)" in import_pages.upload_and_preview(tmp_path)
    import_pages.post("decide", 0, **{"scan-low/soft_kernel": "2", "scan-low/sharp_kernel": ""})
    import_pages.confirm_import()
    assert get_stored_seeds(study) == {key: seed for key, seed in SEEDS.items() if seed <= 3}


def test_a_manifest_gives_series_types_and_a_history_that_is_fixed_once_read(import_pages, empty_draft, tmp_path):
    rows = ["case,arm,Series type,path,Clinical history"]
    for key, seed in SEEDS.items():
        save_scan(tmp_path / f"scan{seed}", seed)
        rows.append(f'A,{key.replace("/", ",")},scan{seed},"Fever, <3 days"')
    response = import_pages.begin_upload(tmp_path, "\n".join(rows).replace("sharp_kernel", "bone"))
    assert "row 3: the arm with its series type is not one of full/soft_kernel" in response.json()["error"]
    assert "shown to readers" in import_pages.upload_and_preview(tmp_path, "\n".join(rows))
    import_pages.confirm_import()
    assert get_stored_seeds(empty_draft.study) == SEEDS
    read = get_session(launch_with_design(empty_draft).reader).reads.get()
    assert blinded.serialize_read(read)["history"] == "Fever, <3 days"
    column = Column("clinical_history", "Clinical history", ["Cough"], HISTORY, {read.case.label: "Cough"})
    changes.compute_changes(empty_draft.study, [column], [], allow_removal=True)
    assert "must be the same in every arm" in column.error


def test_mammograms_are_sorted_into_their_views(import_pages, empty_draft, tmp_path):
    design = {"modality": "DX", "arms": DOSE_ARMS[:1], "series_types": [{"name": "R CC"}, {"name": "L CC"}]}
    protocol.apply_protocol(empty_draft.study, design, empty_draft.coordinator)
    datasets = [
        make_radiograph(np.arange(30 * width).reshape(30, -1), "MONOCHROME1", ImageLaterality=side, ViewPosition="CC")
        for side, width in (("L", 20), ("R", 24))
    ]
    save_datasets(datasets, tmp_path / "case1/full")
    import_pages.upload_and_preview(tmp_path)
    import_pages.confirm_import()
    empty_draft.study.refresh_from_db()
    viewports = blinded.serialize_read(get_session(launch_with_design(empty_draft).reader).reads.get())["viewports"]
    assert [(viewport["label"], viewport["image"]["columns"]) for viewport in viewports] == [("R CC", 24), ("L CC", 20)]
    assert Series.objects.first().image["shape"][:2] == [1, 30]
