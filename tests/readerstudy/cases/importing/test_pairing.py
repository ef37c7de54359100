from datetime import date
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from django.urls import reverse

from imaging.scan_results import Exam, Patient
from readerstudy.cases import case_operations
from readerstudy.cases.identity import Identity, _compute_hmac
from readerstudy.cases.importing import flow, pairing
from readerstudy.cases.importing.local import import_from_path
from tests.dicom_files import make_exam_slices, save_datasets, save_nifti, save_scan

PORTABLE_SCANNER = "Mobile, Mobile1"


def make_scan(scanner, day, hour=12, patient="A", name="", body_part="", uid=""):
    exam = Exam(
        uid or f"{scanner}{day}{hour}", day and date(2024, 3, day).toordinal(), 3600 * hour, scanner, "", body_part
    )
    return SimpleNamespace(patient=Patient(patient, name), exam=exam)


@pytest.mark.parametrize(
    ("scans", "expected_pairs", "expected_reasons"),
    [
        ([make_scan("P", 10, 1), make_scan("F", 12, 23)], [(0, 1)], []),
        ([make_scan("P", 10, 23), make_scan("F", 13, 1), make_scan("F", 7)], [], ["No fixed scan within ±2 days"]),
        ([make_scan("P", 10), make_scan("F", 8), make_scan("F", 11)], [(0, 2)], []),
        ([make_scan("P", 10, 20), make_scan("F", 9), make_scan("F", 11)], [(0, 2)], []),
        ([make_scan("P", 10), make_scan("F", 11), make_scan("F", 9)], [(0, 2)], []),
        (
            [make_scan("P", 1), make_scan("F", 3), make_scan("P", 20), make_scan("F", 20)],
            [(2, 3)],
            [pairing.SAME_PATIENT],
        ),
        ([make_scan("P", 10), make_scan("F", 10, patient="B")], [], ["No fixed scan within ±2 days"]),
        (
            [make_scan("P", 10, name="Lee"), make_scan("F", 10, name="Kim"), make_scan("F", 12, name="LEE^J")],
            [(0, 2)],
            [],
        ),
        (
            [
                make_scan("P", 10, body_part="HEAD"),
                make_scan("F", 10, body_part="CHEST"),
                make_scan("F", 11, body_part="BRAIN"),
            ],
            [(0, 2)],
            [],
        ),
        ([make_scan("P", 10, patient="ANONYMOUS"), make_scan("F", 10, patient="ANONYMOUS")], [], [pairing.UNPAIRABLE]),
        ([make_scan("P", 10, name="ZhangSan"), make_scan("F", 10, name="ZhangSan=张三")], [(0, 1)], []),
        ([make_scan("P", 10, name="=张^三"), make_scan("F", 10, name="Zhang^San=张^三")], [(0, 1)], []),
        ([make_scan("P", 10, name="ZHANGSAN"), make_scan("F", 10, name="Zhang^San")], [(0, 1)], []),
        ([make_scan("P", 10, name="MULLER^A"), make_scan("F", 10, name="Müller^Anna")], [(0, 1)], []),
        ([make_scan("P", 10, name="Lee"), make_scan("F", 10, name="Kim")], [], [pairing.IDENTITY_MISMATCH]),
        (
            [make_scan("P", 10, body_part="HEAD"), make_scan("F", 10, body_part="CHEST")],
            [],
            [pairing.BODY_PART_MISMATCH],
        ),
        ([make_scan("P", None), make_scan("F", None)], [], [pairing.UNPAIRABLE]),
    ],
    ids=[
        *("two calendar days", "three days", "nearest day", "nearest hour", "a tie", "one pair a patient"),
        *("another patient", "a shared id", "another body part", "no id"),
        *("an ideographic group", "ideographic only", "no separator", "no accent", "another name", "only a chest"),
        "no date",
    ],
)
def test_the_nearest_fixed_scan_of_the_same_patient_is_paired(study, scans, expected_pairs, expected_reasons):
    result = pairing.pair_scans(study, scans, lambda exam: exam.model == "P")
    assert [tuple(scans.index(scan) for (scan,) in arms.values()) for arms in result.cases.values()] == expected_pairs
    assert [screened_scan.reason for screened_scan in result.screened_scans if screened_scan.reason] == expected_reasons


@pytest.mark.parametrize(
    ("scans", "expected_pairs"),
    [
        ([make_scan("P", 10, uid="1"), make_scan("Workstation", 10, 13, uid="1"), make_scan("F", 12)], [([0], [2])]),
        ([make_scan("P", 10, uid="1"), make_scan("", 11, uid="1")], []),
        ([make_scan("P", 10), make_scan("F", 9, uid="2"), make_scan("Workstation", 10, uid="2")], [([0], [1, 2])]),
        (
            [
                make_scan("P", 10, body_part="HEAD"),
                make_scan("F", 9, 8, body_part="CHEST", uid="2"),
                make_scan("F", 9, body_part="HEAD", uid="2"),
            ],
            [([0], [2])],
        ),
    ],
    ids=["a reformat of the portable scan", "nothing else", "a reformat of the fixed scan", "a whole-body study"],
)
def test_the_series_of_one_dicom_study_are_one_scan(study, scans, expected_pairs):
    result = pairing.pair_scans(study, scans, lambda exam: exam.model == "P")
    assert [
        tuple(list(map(scans.index, arm)) for arm in arms.values()) for arms in result.cases.values()
    ] == expected_pairs
    assert len(result.screened_scans) == 1
    assert len(result.unused) == len(scans) - sum(len(arm) for pair in expected_pairs for arm in pair)


def get_flow_counts(study):
    return [(stage.title, stage.count, stage.excluded) for stage in flow.compute_stages(study)]


@pytest.fixture
def unsorted_directory(tmp_path):
    exams = [("A", "Mobile1", 10), ("A", "Fixed", 9), ("A", "Mobile1", 11), ("B", "Mobile1", 10), ("B", "Fixed", 13)]
    exams += [(patient, station, 10) for patient in "CDE" for station in ("Mobile1", "Fixed")]
    for seed, exam_args in enumerate(exams):
        save_datasets(make_exam_slices(seed, *exam_args), tmp_path / "dump", f"{seed}-{{}}")
    return tmp_path / "dump"


def test_an_unsorted_upload_is_paired_and_its_flow_counts_are_consistent(
    import_pages, unsorted_directory, empty_draft, study
):
    assert "Say which scanners are portable" in import_pages.upload_and_preview(unsorted_directory, unsorted="on")
    assert "8 scans into 4 new cases" in import_pages.post("pair", portable=PORTABLE_SCANNER).text
    labels = {link["case"]: link["label"] for link in import_pages.confirm_import()}
    case_operations.exclude_case(study.cases.get(label=labels["C"]), None, reason="No <motion> & \x07fine")
    case_operations.set_practice_case(study.cases.get(label=labels["D"]), empty_draft.coordinator, arm="motion")
    expected = [
        ("Scans collected", 6, {"No fixed scan within ±2 days": 1}),
        ("With a fixed scan to pair", 5, {pairing.SAME_PATIENT: 1}),
        ("Cases imported", 4, {"No <motion> & \x07fine": 1, flow.PRACTICE: 1}),
        ("Cases analysed", 2, {}),
    ]
    assert get_flow_counts(study) == expected
    svg = ElementTree.fromstring(import_pages.client.get(reverse("importing:flow-svg", args=[study.id])).content)
    lines = [" ".join(text.text.split()) for text in svg.iterfind(".//{*}text")]
    assert {"Scans collected (n = 6)", "• No <motion> & fine (n = 1)", "Scanned 1 day apart (n = 1)"} <= set(lines)

    study.pairing_days = 3
    study.save()
    import_pages.upload_and_preview(unsorted_directory, unsorted="on")
    assert "2 scans into 1 new case" in import_pages.post("pair", portable=PORTABLE_SCANNER).text
    import_pages.confirm_import()
    assert [count for _, count, _ in get_flow_counts(study)] == [6, 5, 3]


def test_another_series_does_not_automatically_replace_a_corrupt_one(import_pages, tmp_path):
    save_datasets(make_exam_slices(1, "A", "Mobile1", 10, StudyInstanceUID="1.2"), tmp_path / "bone")
    (
        save_datasets(make_exam_slices(2, "A", "Mobile1", 10, StudyInstanceUID="1.2"), tmp_path / "brain") / "2.dcm"
    ).unlink()
    save_datasets(make_exam_slices(3, "A", "Fixed", 10), tmp_path / "fixed")
    import_pages.upload_and_preview(tmp_path, unsorted="on")
    assert "Something beside the Motion series is left out" in import_pages.post("pair", portable=PORTABLE_SCANNER).text
    assert [link["arm"] for link in import_pages.confirm_import()] == ["reference"]


def test_a_reimported_source_counts_once(study, empty_draft, tmp_path):
    save_scan(tmp_path / "a/motion", 1, "A")
    (tmp_path / "b/motion").mkdir(parents=True)
    (tmp_path / "b/motion/1.dcm").write_text("damaged")
    import_from_path(study, tmp_path)
    assert get_flow_counts(study)[0] == ("Scans collected", 2, {flow.UNUSABLE: 1})
    (tmp_path / "b/motion/1.dcm").unlink()
    save_scan(tmp_path / "b/motion", 2, "B")
    save_nifti(tmp_path / "a/reference.nii", 3)
    import_from_path(study, tmp_path)
    assert get_flow_counts(study)[0] == ("Scans collected", 2, {})
    case_operations.remove_case(study.cases.get(label="C001"), empty_draft.coordinator)
    assert get_flow_counts(study)[0] == ("Scans collected", 2, {flow.REMOVED: 1})
    import_from_path(study, tmp_path)
    assert get_flow_counts(study) == [("Scans collected", 2, {}), ("Cases analysed", 2, {})]


@pytest.mark.parametrize("prefix", ["", "api-"])
def test_one_request_excludes_the_imported_cases_outside_the_window(import_pages, study, tmp_path, prefix):
    for seed, day in enumerate((12, 7)):
        save_datasets(make_exam_slices(seed, f"P{day}", "Mobile1", 10), tmp_path / f"{day}/motion")
        save_datasets(make_exam_slices(seed + 2, f"P{day}", "Fixed", day), tmp_path / f"{day}/reference")
    label = {link.case: link.label for link in import_from_path(study, tmp_path).links}["7"]
    assert import_pages.client.get(reverse("importing:api-flow", args=[study.id])).json()["outside_window"] == {
        label: 3
    }
    for route in ("importing:flow", "readerstudy:schedule"):
        assert "Exclude this case" in import_pages.client.get(reverse(route, args=[study.id])).text
    import_pages.client.post(reverse(f"importing:{prefix}exclude-outside", args=[study.id]))
    assert get_flow_counts(study)[0] == (
        "Scans collected",
        2,
        {"Original and reference scans more than 2 days apart": 1},
    )
    assert study.events.get(action="case excluded").detail["case"] == label


def test_a_stored_name_check_matches_each_form_of_the_name(study):
    identity = Identity.from_patient(Patient("A", "ZhangSan=张三"))
    for name in ("zhangsan", "zhangsan=张三"):  # The current stored form, and that of release 0.1.0.
        assert identity.is_same_as(Identity(identity.patient_hash, _compute_hmac("name", "a", name)[:2]))
