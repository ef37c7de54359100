import pytest
from django.urls import reverse

from readerstudy.cases import case_operations
from readerstudy.cases.importing.local import import_from_path
from readerstudy.launch import launching
from readerstudy.models import Patient
from readerstudy.overview.discarding import discard_draft
from tests.dicom_files import save_scan
from tests.factories import create_study_fixture, join_study

pytestmark = pytest.mark.postgresql


@pytest.fixture(autouse=True)
def fixed_hash_key(settings):
    """Set a constant PATIENT_HASH_KEY: with a random key, two name checksums collide with probability 1/256."""
    settings.PATIENT_HASH_KEY = "test key"


@pytest.fixture
def other_draft(db, tmp_path):
    """A second study, with one case of patient P1."""
    draft = create_study_fixture("other-", case_count=0, reader_count=1, launch=False)
    save_scan(tmp_path / "other/a/motion", 9)
    import_from_path(draft.study, tmp_path / "other")
    return draft


@pytest.mark.parametrize(
    ("elements", "expected_count"), [({}, 1), ({"patient": "P2"}, 2), ({"PatientName": "Other^Person"}, 2)]
)
def test_cases_in_two_studies_share_a_patient_only_if_id_and_name_agree(
    study, other_draft, tmp_path, elements, expected_count
):
    save_scan(tmp_path / "first/b/motion", 1, **elements)
    import_from_path(study, tmp_path / "first")
    assert Patient.objects.count() == expected_count
    assert (study.cases.get().patient == other_draft.study.cases.get().patient) == (expected_count == 1)


def test_a_later_birth_date_changes_no_other_study_and_creates_no_orphaned_patient(study, other_draft, tmp_path):
    expected = Patient.objects.values().get()
    save_scan(tmp_path / "first/b/motion", 1)
    import_from_path(study, tmp_path / "first")
    save_scan(tmp_path / "later/b/reference", 2, PatientBirthDate="19500101")
    import_from_path(study, tmp_path / "later")
    assert study.cases.get().patient.birth_check
    assert Patient.objects.filter(cases__study=other_draft.study).values().get() == expected

    save_scan(tmp_path / "other/a/reference", 8, PatientBirthDate="19500101")
    import_from_path(other_draft.study, tmp_path / "other")
    assert Patient.objects.get().cases.count() == 2


def test_a_patient_id_reveals_nothing_of_another_study(empty_draft, other_draft, tmp_path, client):
    study = empty_draft.study
    join_study(other_draft.study, empty_draft.reader, "reader")
    save_scan(tmp_path / "first/b/motion", 1)
    (plan,) = import_from_path(study, tmp_path / "first").plans
    patient = Patient.objects.get()
    assert (plan.match, plan.conflicts, plan.notices, launching.get_launch_warnings(study)) == (None, [], [], [])

    client.force_login(empty_draft.coordinator)
    paths = [f"/api/studies/{study.id}/{resource}/" for resource in ("cases", "events")]
    for path in [*paths, reverse("readerstudy:case", args=[study.id, study.cases.get().label])]:
        response = client.get(path)
        assert response.status_code == 200
        assert not any(value in response.text for value in (str(patient.id), patient.id_hash, other_draft.study.name))


@pytest.mark.parametrize("is_discard_last", [False, True])
def test_a_patient_is_deleted_with_its_last_case(empty_draft, other_draft, tmp_path, is_discard_last):
    save_scan(tmp_path / "first/b/motion", 1)
    import_from_path(empty_draft.study, tmp_path / "first")
    deletions = [
        lambda: discard_draft(other_draft.study, other_draft.coordinator),
        lambda: case_operations.remove_case(empty_draft.study.cases.get(), empty_draft.coordinator),
    ]
    for delete_case, expected_count in zip(deletions[::-1] if is_discard_last else deletions, (1, 0), strict=True):
        delete_case()
        assert Patient.objects.count() == expected_count
