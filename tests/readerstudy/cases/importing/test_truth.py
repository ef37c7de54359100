"""Truth from a manifest, and from a case table that is uploaded before or after the import."""

import io

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.urls import reverse

from readerstudy.cases.case_tables import store
from readerstudy.cases.case_tables.uploads import Upload, save_upload
from readerstudy.cases.importing.local import import_from_path
from readerstudy.jobs import job_queue
from readerstudy.records import integrity
from tests.dicom_files import save_nifti, save_scan

MANIFEST = """Patient ID,Arm,Folder,Age,Subdural hematoma,Site,Notes
a,motion,a/motion.nii,006M,1,North,Zorblat
a,reference,a/reference.nii,,,North,Zorblat
b,motion,b/motion.nii,067Y,,South,
"""


@pytest.fixture
def export_directory(tmp_path):
    for seed, name in enumerate(["a/motion.nii", "a/reference.nii", "b/motion.nii"]):
        save_nifti(tmp_path / "export" / name, seed)
    return tmp_path / "export"


def import_named_cases(study, directory, names):
    """Import one motion scan for each of `names`, and return the case labels by name."""
    for name in names:
        save_scan(directory / name / "motion", int(name[1:]), f"MRN{name}")
    return {link.case: link.label for link in import_from_path(study, directory).links}


def upload_text(study_fixture, text):
    save_upload(study_fixture.study, study_fixture.coordinator, Upload(text.encode(), "truth.csv"))


def get_values(study, name, labels):
    values = store.load_values(study)[name]
    return {source_name: values.get(label) for source_name, label in labels.items()}


@pytest.mark.parametrize("id_prefix", ["", "MRN"], ids=["by case name", "by patient id"])
def test_a_sites_truth_is_applied_to_its_cases_including_those_imported_later(empty_draft, tmp_path, id_prefix):
    expected = {f"C00{number}": number % 3 // 2 for number in range(1, 9)}
    labels = import_named_cases(empty_draft.study, tmp_path / "first", list(expected)[:6])
    upload_text(empty_draft, "case,sdh\n" + "".join(f"{id_prefix}{name},{value}\n" for name, value in expected.items()))
    labels |= import_named_cases(empty_draft.study, tmp_path / "second", list(expected)[6:])
    assert sorted(labels.values()) == [f"S00{number}" for number in range(1, 9)]
    assert get_values(empty_draft.study, "truth:sdh", labels) == expected
    assert integrity.verify_study(empty_draft.study) == []


def test_the_preview_shows_and_stores_a_manifests_truth(import_pages, study, export_directory):
    assert "no negatives" in import_pages.upload_and_preview(export_directory, MANIFEST)
    import_pages.download_labels()
    assert "A column of the manifest has an error" in import_pages.post("confirm").text
    page = import_pages.post("columns", **{"use:Site": "subgroup", "blank_truth": "absent"}).text
    assert "1 positive, 1 negative, 0 unknown. Adds 2." in page
    labels = {link["case"]: link["label"] for link in import_pages.confirm_import()}
    assert list(store.get_columns(study)) == ["truth:sdh", "site"]
    assert get_values(study, "truth:sdh", labels) == {"a": 1, "b": 0}
    assert get_values(study, "site", labels) == {"a": "North", "b": "South"}
    assert [study.cases.get(label=labels[name]).age for name in "ab"] == [0.5, 67]
    assert integrity.verify_study(study) == []


def test_a_manifest_overrides_earlier_truth_and_its_blanks_remove_none(empty_draft, import_pages, export_directory):
    upload_text(empty_draft, "case,sdh,iph\na,0,1\nb,0,0")
    assert (
        "The stored truth of Intraparenchymal hematoma covers 2 of the 2 new cases"
        in import_pages.upload_and_preview(export_directory, MANIFEST)
    )
    assert "Replaces 1" in import_pages.post("columns", blank_truth="unknown").text
    labels = {link["case"]: link["label"] for link in import_pages.confirm_import()}
    assert get_values(empty_draft.study, "truth:sdh", labels) == {"a": 1, "b": 0}


def test_unknown_manifest_headings_are_returned_for_column_mapping(import_pages, export_directory):
    assert import_pages.begin_upload(export_directory, "Fall,arm,path\na,motion,a\n").json()["headings"] == [
        "Fall",
        "arm",
        "path",
    ]


def test_the_api_assigns_manifest_columns(api, study, export_directory):
    manifest = SimpleUploadedFile("m.csv", b"Fall,arm,path,Blutung\na,motion,motion.nii,1\n")
    scan = SimpleUploadedFile("motion.nii", (export_directory / "a/motion.nii").read_bytes())
    api.upload_files(files=[scan], manifest=manifest, column="case=Fall")
    job_queue.run_queued_jobs()
    assert api.send_json("columns", method="put", columns={"Bleed": "truth:sdh"}).status_code == 400
    (column,) = api.send_json("columns", method="put", columns={"Blutung": "truth:sdh"}).json()["columns"]
    assert (column["use"], column["positive_count"]) == ("truth:sdh", 1)
    api.confirm_import()
    assert api.client.get(reverse("analysis:case_table", args=[study.id])).text.splitlines()[1] == "C001,,,,,1,,,,,"


def test_the_command_assigns_manifest_columns(study, export_directory, tmp_path):
    (export_directory / "list.csv").write_bytes(
        MANIFEST.replace("Patient ID", "Fälle").replace("Subdural hematoma", "Blut").encode("cp1252")
    )
    arguments, stdout = (
        ["import_cases", study.name, export_directory / "list.csv", "--links", tmp_path / "l.csv"],
        io.StringIO(),
    )
    with pytest.raises(CommandError, match=r"“Fälle”, “Arm”.*--column case="):
        call_command(*arguments)
    options = ["--column=case=Fälle", "--column=sdh=Blut", "--column=subgroup=Site", "--blank-truth=absent"]
    call_command(*arguments, *options, stdout=stdout)
    assert "Column “Blut”: Truth: Subdural hematoma. 1 positive, 1 negative" in stdout.getvalue()
    assert "Column “Notes”: Not stored." in stdout.getvalue()
    assert list(store.get_columns(study)) == ["truth:sdh", "site"]
