from datetime import date

import pytest

from readerstudy.cases import case_operations
from readerstudy.cases.importing.local import import_from_path
from readerstudy.models import CaseOrigin, Series
from tests.dicom_files import save_nifti, save_scan


def format_conflicts(result):
    return " ".join(conflict for plan in result.plans for conflict in plan.conflicts)


def get_day_offsets():
    return dict(Series.objects.values_list("arm__key", "days_from_first_scan"))


@pytest.fixture
def first_case(study, tmp_path):
    """An imported case with patient P1's motion scan, from a directory named case1."""
    save_scan(tmp_path / "first/case1/motion", 1, PatientBirthDate="19500101", PatientSex="F")
    import_from_path(study, tmp_path / "first")
    return study.cases.get()


def test_importing_twice_adds_nothing_even_under_another_name_or_format(study, first_case, tmp_path):
    save_nifti(tmp_path / "again/renamed/motion.nii.gz", 1)
    for directory in ("first", "again"):
        result = import_from_path(study, tmp_path / directory)
        assert (result.links, result.plans[0].already_imported) == ([], True)
    assert Series.objects.count() == 1


@pytest.mark.parametrize("name", ["case1", "CASE1", "another name"])
def test_a_later_arm_of_the_same_patient_joins_its_case(study, first_case, tmp_path, name):
    save_scan(tmp_path / "later" / name / "reference", 2, StudyDate="20240312")
    assert [link.label for link in import_from_path(study, tmp_path / "later").links] == [first_case.label]
    assert get_day_offsets() == {"motion": 0, "reference": 2}


def test_an_earlier_scan_imported_later_becomes_day_zero(study, first_case, tmp_path):
    for seed, (arm, day) in enumerate([("reference", "20240228"), ("corrected", "20240301")], start=2):
        save_scan(tmp_path / arm / "case1" / arm, seed, StudyDate=day)
        import_from_path(study, tmp_path / arm)
    assert get_day_offsets() == {"reference": 0, "corrected": 2, "motion": 11}
    assert CaseOrigin.objects.get().masked_first_day > date.max.toordinal()


def test_reimporting_a_directory_adds_only_the_new_scans(study, first_case, tmp_path):
    save_scan(tmp_path / "first/case1/reference", 2)
    save_scan(tmp_path / "first/case2/motion", 3, "P2")
    links = import_from_path(study, tmp_path / "first").links
    assert [(link.label, link.arm) for link in links] == [("C001", "reference"), ("C002", "motion")]


def test_nifti_is_matched_by_name_with_a_notice(study, first_case, tmp_path):
    save_nifti(tmp_path / "later/case1/reference.nii", 2)
    result = import_from_path(study, tmp_path / "later")
    assert "by its name alone" in result.plans[0].notices[0]
    assert get_day_offsets() == {"motion": 0, "reference": None}


@pytest.mark.parametrize(
    "other_patient",
    [{"patient": "P2"}, {"PatientSex": "M"}, {"PatientName": "Other^Person", "PatientBirthDate": "19771111"}],
)
def test_another_patient_in_a_directory_of_the_same_name_is_not_merged(study, first_case, tmp_path, other_patient):
    save_scan(tmp_path / "later/case1/reference", 2, **other_patient)
    result = import_from_path(study, tmp_path / "later")
    assert not result.links
    assert "the patients differ" in format_conflicts(result)
    assert [link.label for link in import_from_path(study, tmp_path / "later", as_new=["case1"]).links] == ["C002"]


@pytest.mark.parametrize(("age_and_sex", "is_match_expected"), [("75,F", True), ("40,F", False), ("74,M", False)])
def test_manifest_age_and_sex_distinguish_patients_in_nifti(
    study, first_case, tmp_path, age_and_sex, is_match_expected
):
    save_nifti(tmp_path / "later/scan.nii", 2)
    (tmp_path / "later/manifest.csv").write_text(f"case,arm,path,age,sex\ncase1,reference,scan.nii,{age_and_sex}")
    assert bool(import_from_path(study, tmp_path / "later").links) == is_match_expected


def test_the_coordinator_can_join_scans_whose_ids_differ(study, first_case, tmp_path):
    save_scan(tmp_path / "later/case1/reference", 2, "P1-at-the-other-scanner")
    import_from_path(study, tmp_path / "later", join=["case1"])
    assert get_day_offsets() == {"motion": 0, "reference": None}
    assert study.cases.get().patient == first_case.patient


def test_another_patient_with_the_same_name_and_arm_is_a_new_case(study, first_case, tmp_path):
    save_scan(tmp_path / "second/case1/motion", 2, "P2")
    assert [link.label for link in import_from_path(study, tmp_path / "second").links] == ["C002"]
    save_scan(tmp_path / "third/case1/reference", 3, "P2")
    assert [link.label for link in import_from_path(study, tmp_path / "third").links] == ["C002"]


def test_a_source_name_shared_by_two_cases_matches_neither(study, first_case, tmp_path):
    save_scan(tmp_path / "second/case1/motion", 2, "P2")
    save_nifti(tmp_path / "third/case1/reference.nii", 3)
    import_from_path(study, tmp_path / "second")
    assert "all had this source name" in format_conflicts(import_from_path(study, tmp_path / "third"))


@pytest.mark.parametrize("name", ["case1", "case2"])
def test_another_scan_for_an_occupied_arm_replaces_nothing(study, first_case, tmp_path, name):
    save_scan(tmp_path / "later" / name / "motion", 2)
    assert "has another scan in: Motion" in format_conflicts(import_from_path(study, tmp_path / "later"))
    assert Series.objects.count() == 1


def test_a_scan_of_the_study_is_not_added_to_another_arm(study, first_case, tmp_path):
    save_scan(tmp_path / "later/case1/reference", 1)
    assert "already in the study, in C001" in format_conflicts(import_from_path(study, tmp_path / "later"))
    assert Series.objects.count() == 1


@pytest.mark.parametrize(
    ("relative_path", "seed", "patient", "expected_conflict"),
    [
        ("a/reference", 2, "P2", "belong to different patients"),
        ("a/reference", 1, "P1", "same scan is given as Motion and as Reference"),
        ("b/motion", 2, "P1", "same patient is also in b"),
        ("b/motion", 1, "P2", "same scan is also given in b"),
    ],
)
def test_a_conflicting_case_is_skipped_and_the_others_are_imported(
    study, tmp_path, relative_path, seed, patient, expected_conflict
):
    save_scan(tmp_path / "a/motion", 1, "P1")
    save_scan(tmp_path / relative_path, seed, patient)
    save_scan(tmp_path / "sound/motion", 9, "P9")
    result = import_from_path(study, tmp_path)
    assert expected_conflict in format_conflicts(result)
    assert [link.case for link in result.links] == ["sound"]


def test_an_anonymisers_placeholder_is_not_a_patient(study, tmp_path):
    for seed in (1, 2):
        save_scan(tmp_path / str(seed) / "motion", seed, "ANONYMOUS", PatientName="Anonymized^^")
    import_from_path(study, tmp_path)
    assert list(study.cases.values_list("patient", flat=True)) == [None, None]


def test_age_and_sex_are_stored_and_age_is_capped_at_90(study, tmp_path):
    save_scan(tmp_path / "a/motion", 1, "A", PatientAge="089Y", PatientSex="M")
    save_scan(tmp_path / "b/motion", 2, "B", PatientBirthDate="19200101", PatientSex="F")
    import_from_path(study, tmp_path)
    assert sorted(study.cases.values_list("age", "sex")) == [(89, "M"), (90, "F")]


def test_the_label_of_a_removed_case_is_not_reused(empty_draft, first_case, tmp_path):
    case_operations.remove_case(first_case, empty_draft.coordinator)
    assert [link.label for link in import_from_path(empty_draft.study, tmp_path / "first").links] == ["C002"]
