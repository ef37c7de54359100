import pytest
from django.urls import reverse

from imaging.files import write_volume
from readerstudy.cases import case_operations
from readerstudy.cases.importing.local import import_from_path
from readerstudy.core import storage
from readerstudy.jobs import job_queue
from readerstudy.launch import launching
from readerstudy.models import Patient, Series, User
from tests.burned_in_text import burn_in_text
from tests.factories import create_study_fixture, join_study, make_head_volume

DEFAULT_SURVEY = {"anatomy": [120, 200, 160], "field_of_view": 250, "thickness": 5, "tilt": 0, "lettered_slices": []}


@pytest.fixture
def study(db):
    study = create_study_fixture(case_count=6, launch=False).study
    Series.objects.update(survey=DEFAULT_SURVEY)
    return study


def update_surveys(arm, case_numbers, **survey):
    labels = [f"C{number:03}" for number in case_numbers]
    Series.objects.filter(arm__key=arm, case__label__in=labels).update(survey=DEFAULT_SURVEY | survey)


def get_warning_cases(study):
    return {warning.kind: warning.cases for warning in launching.get_launch_warnings(study)}


@pytest.mark.parametrize(
    ("kind", "survey"),
    [
        ("coverage", {"anatomy": [90, 200, 160]}),
        ("thickness", {"thickness": 2.5}),
        ("tilt", {"tilt": 15}),
        ("field of view", {"field_of_view": 320}),
    ],
)
def test_geometry_causes_a_warning_only_if_it_identifies_an_arm(study, kind, survey):
    Series.objects.filter(arm__key="corrected").delete()
    update_surveys("motion", [1], **survey)
    assert get_warning_cases(study) == {}
    update_surveys("motion", [2, 3], **survey)
    assert get_warning_cases(study) == {kind: dict.fromkeys(["C001", "C002", "C003"], "")}
    update_surveys("reference", [4, 5], **survey)
    assert get_warning_cases(study) == {}


def test_a_reader_in_another_study_with_the_same_scans_causes_a_warning(study):
    other_fixture = create_study_fixture("other-", case_count=2, launch=False)
    assert get_warning_cases(study) == {}
    join_study(other_fixture.study, User.objects.get(username="reader2"), "statistician")
    assert get_warning_cases(study) == {"known scan": {"C001": "R2", "C002": "R2"}}
    study.cases.filter(label__in=["C002", "C005"]).update(patient=Patient.objects.create(id_hash="same"))
    assert get_warning_cases(study)["known scan"] == {"C001": "R2", "C002": "R2", "C005": "R2"}


def test_only_the_papers_grid_crops_anatomy(study):
    update_surveys("reference", [2], anatomy=[135, 200, 160])
    assert get_warning_cases(study) == {}
    study.grid = "paper"
    assert get_warning_cases(study) == {"cut anatomy": {"C002": "Reference, 10 mm"}}


def test_duplicates_are_reported_until_one_is_excluded(study):
    first_series = Series.objects.get(case__label="C001", arm__key="motion")
    Series.objects.filter(case__label="C002", arm__key="reference").update(fingerprint=first_series.fingerprint)
    first_series.case.series.filter(arm__key="corrected").update(
        fingerprint=first_series.fingerprint, made_from=first_series
    )
    study.cases.filter(label__in=["C002", "C003"]).update(patient=Patient.objects.create(id_hash="same"))
    assert get_warning_cases(study) == {
        "duplicate scan": {"C001": "Motion is C002's Reference", "C002": "Reference is C001's Motion"},
        "duplicate patient": {"C002": "with C003", "C003": "with C002"},
    }
    case_operations.exclude_case(study.cases.get(label="C002"), None, reason="Duplicate")
    assert get_warning_cases(study) == {"excluded cases": {"C002": "Duplicate"}}


def test_burned_in_text_is_detected_at_import_and_the_page_loads_no_voxels(client, db, tmp_path, monkeypatch):
    study_fixture = create_study_fixture(case_count=0, launch=False)
    volume = burn_in_text(make_head_volume(shape=(6, 128, 128), spacing=(5, 2, 2)), 2, "DOE^JANE", (1, 0))
    write_volume(volume, tmp_path / "a/motion.nii")
    import_from_path(study_fixture.study, tmp_path)
    monkeypatch.delattr(storage, "load_volume")
    client.force_login(study_fixture.coordinator)
    page = client.get(reverse("readerstudy:schedule", args=[study_fixture.study.id])).text
    assert "(Motion, slice 3)" in page
    assert f'href="{reverse("readerstudy:case", args=[study_fixture.study.id, "C001"])}"' in page


@pytest.mark.parametrize("route", ["launch", "api-launch"])
def test_a_launch_requires_acknowledgement_of_each_current_warning(study, client, route):
    user = study.members.get(role="coordinator").user
    client.force_login(user)

    def post_launch(keys):
        options = {"content_type": "application/json"} if route == "api-launch" else {"follow": True}
        return client.post(reverse(f"readerstudy:{route}", args=[study.id]), {"acknowledged": keys}, **options).text

    def keys():
        readiness = client.get(reverse("readerstudy:api-launch", args=[study.id])).json()
        return [warning["key"] for warning in readiness["findings"]]

    update_surveys("motion", [1], lettered_slices=[0])
    previous_keys = keys()
    update_surveys("motion", [2], lettered_slices=[0])
    for stale_keys in ([], previous_keys):
        assert "findings to fix or acknowledge: burned-in text" in post_launch(stale_keys)
    post_launch(keys())
    job_queue.run_queued_jobs()
    study.refresh_from_db()
    event = study.events.get(action="finding acknowledged")
    assert (study.state, event.user, set(event.detail["cases"])) == ("open", user, {"C001", "C002"})


def test_a_warning_that_arises_during_the_launch_stops_it(study):
    job = launching.enqueue_launch(study, study.members.get(role="coordinator").user)
    update_surveys("motion", [1], lettered_slices=[0])
    job_queue.run_job(job.id)
    job.refresh_from_db()
    assert (job.state, "burned-in text" in job.message) == ("failed", True)
