import io
import shutil

import openpyxl
import pytest

from readerstudy.cases.importing.local import import_from_path
from readerstudy.cases.importing.manifest import read_manifest
from readerstudy.common.errors import InputError
from tests.dicom_files import save_nifti, save_scan


@pytest.fixture
def export_directory(tmp_path):
    directory = tmp_path / "export"
    save_scan(directory / "x/portable", 1, SeriesNumber=2, PatientAge="050Y")
    save_scan(directory / "x/portable", 2, SeriesNumber=3, PatientAge="050Y")
    save_nifti(directory / "x/fixed.nii.gz", 3)
    return directory


def import_with_manifest(study, export_directory, text):
    (export_directory.parent / "list.csv").write_text(text)
    return import_from_path(study, export_directory, manifest=export_directory.parent / "list.csv")


@pytest.mark.parametrize(
    "text",
    [
        "case,arm,path,series,age,sex\n007,motion,x/portable,3,67,F\n007,reference,x/fixed.nii.gz,,,\n",
        "\ufeffOur cases\n\nCase; ARM ;Path;Series number;Age;Gender\n007;Motion;X\\Portable\\;3,0;67,0;female\n\n"
        "007;Reference;C:\\Scans\\export\\x\\fixed.nii.gz;NA;067Y;f\n",
        "case,arm,path,series,age,sex\n007,motion,portable,3,67,F\n007,reference,./export/x/fixed.nii.gz,,,\n",
    ],
)
def test_a_manifest_provides_case_arm_series_age_and_sex_in_any_notation(study, export_directory, text):
    result = import_with_manifest(study, export_directory, text)
    assert [(link.case, link.arm, link.series) for link in result.links] == [
        ("007", "motion", 3),
        ("007", "reference", None),
    ]
    assert list(study.cases.values_list("age", "sex")) == [(67, "F")]
    assert result.skipped == [("export/x/portable, series 2", "the manifest asks for series 3")]


def test_a_workbook_named_manifest_among_the_files_is_used(study, export_directory):
    workbook = openpyxl.Workbook()
    for row in [("case", "arm", "path", "age"), (7, "reference", "x/fixed.nii.gz", 95)]:
        workbook.active.append(row)
    workbook.save(export_directory / "Manifest.xlsx")
    result = import_from_path(study, export_directory)
    assert study.cases.get().age == 90
    assert [reason for _, reason in result.skipped] == ["not in the manifest"]


def test_a_standalone_manifest_resolves_paths_from_its_own_directory(study, export_directory, tmp_path):
    shutil.make_archive(tmp_path / "packed", "zip", export_directory)
    manifest = export_directory / "list.csv"
    manifest.write_text(
        f"case,arm,path,series\na,motion,../packed.zip/x/portable,2\na,reference,{export_directory}/x/fixed.nii.gz,\n"
        "b,motion,gone,\n"
    )
    result = import_from_path(study, manifest)
    assert [link.arm for link in result.links] == ["motion", "reference"]
    assert "the path in row 4 of the manifest is not among the files" in dict(result.skipped).values()


def test_a_path_with_two_matches_is_skipped(study, export_directory):
    save_nifti(export_directory / "y/fixed.nii.gz", 4)
    result = import_with_manifest(study, export_directory, "case,arm,path\na,reference,fixed.nii.gz\n")
    assert not result.links
    assert "fits 2 places" in dict(result.skipped)["fixed.nii.gz"]


def test_a_path_matches_one_file_although_another_differs_only_in_its_suffix(study, export_directory):
    save_nifti(export_directory / "x/fixed.nii", 4)
    (link,) = import_with_manifest(study, export_directory, "case,arm,path\na,reference,x/fixed.nii\n").links
    assert link.source == "export/x/fixed.nii"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b,still,x,,,", "the arm is not one of motion, corrected, reference"),
        ("A,motion,y,,,", "row 2 already gives this case's motion arm"),
        ("b,motion,,,,", "the path is empty"),
        ("b,motion,x,two,,", "not a series number"),
        ("b,motion,x,,1957,", "not a number of years"),
        ("b,motion,x,,,1", "the sex is not"),
        ("a,reference,x,,70,", "the age differs"),
        ("a,reference,x,,,M", "the sex differs"),
    ],
)
def test_an_invalid_row_is_reported_with_its_cause(study, export_directory, row, cause):
    with pytest.raises(InputError, match=f"row 3: .*{cause}"):
        import_with_manifest(study, export_directory, f"case,arm,path,series,age,sex\na,motion,x,,60,F\n{row}\n")


def test_a_no_break_space_does_not_split_a_case():
    text = "case,arm,path\nHead\u00a01,motion,a\nHead 1,reference,b"
    rows = read_manifest(io.BytesIO(text.encode()), {"motion": "motion", "reference": "reference"})
    assert [row.case for row in rows] == ["Head 1", "Head 1"]
