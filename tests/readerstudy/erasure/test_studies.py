import pytest
from django.apps import apps
from django.db import connection
from django.urls import reverse

from analysis import plans, runs
from readerstudy.core import audit, storage
from readerstudy.jobs import job_queue
from readerstudy.models import AuditEvent, AuditHead, Job, Study
from readerstudy.reading.sessions import end_reading
from readerstudy.records import integrity
from tests.factories import (
    PASSWORD,
    add_case,
    advance_days,
    create_study_fixture,
    finish_session,
    get_session,
    make_head_volume,
)
from tests.readerstudy.erasure.byte_search import find_planted_values

pytestmark = pytest.mark.postgresql


def count_rows():
    exempt_names = ("User", "CacheEntry", "Job", "AuditEvent", "AuditHead", "LabelCode")
    project_models = [model for model in apps.get_models() if not model.__module__.startswith("django.")]
    return {model: model.objects.count() for model in project_models if model.__name__ not in exempt_names}


def test_deleting_a_study_removes_its_rows_and_bytes_but_not_shared_images(transactional_db, client, home):
    other_fixture = create_study_fixture("other-", case_count=0, reader_count=1, launch=False)
    shared_series = add_case(other_fixture.study, "C001", motion=make_head_volume(0)).series.get()
    expected_counts = count_rows()
    fixture = create_study_fixture(case_count=2, reader_count=1, instructions="planted-instructions")
    study = fixture.study
    finish_session(get_session(fixture.reader))
    runs.get_or_create_run(study, fixture.coordinator, plans.get_current_plan(study))
    values = {"voxels": make_head_volume(1).voxels.tobytes()}
    if connection.vendor == "sqlite":
        values |= {"instructions": "planted-instructions", "read": str(get_session(fixture.reader).reads.first().id)}
    assert find_planted_values(home, values) == set(values)
    client.force_login(fixture.coordinator)
    url = reverse("readerstudy:api-study-deletion", args=[study.id])

    def post(password):
        keys = [entry["key"] for entry in client.get(url).json()["consequences"]]
        return client.post(url, {"password": password, "acknowledged": keys}, content_type="application/json")

    assert "Only a finished study" in post(PASSWORD).text
    end_reading(study, None)
    advance_days(14)
    assert post("wrong").status_code == 400
    assert post(PASSWORD).status_code == 202
    assert client.get(url).status_code == 404
    job_queue.cancel_jobs(Job.objects.all())
    job_queue.run_maintenance()
    job_queue.run_queued_jobs()

    assert Job.objects.get().state == "done"
    assert count_rows() == expected_counts
    assert not AuditHead.objects.filter(id=study.id).exists()
    assert find_planted_values(home, values) == set()
    assert list(storage.get_volumes_directory().iterdir()) == [storage.get_volume_path(shared_series.image)]
    assert AuditEvent.objects.get(action="study deleted").detail["name"] == "study"
    assert audit.verify_chain(None) + integrity.verify_study(Study.objects.get()) == []
