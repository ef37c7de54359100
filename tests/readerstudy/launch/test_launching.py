import tracemalloc

import pytest
from django.urls import reverse

from readerstudy.cases import case_operations
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.design import protocol
from readerstudy.jobs import job_queue
from readerstudy.launch import display, launching
from readerstudy.models import Read, Series
from tests.factories import add_case, create_study_fixture, make_head_volume, start_launch

pytestmark = pytest.mark.postgresql


def test_a_study_with_a_missing_arm_reports_it_and_does_not_launch(draft, client):
    add_case(draft.study, "C004", motion=make_head_volume(), reference=make_head_volume())
    client.force_login(draft.coordinator)
    page = client.post(reverse("readerstudy:launch", args=[draft.study.id]), follow=True)
    assert "The Corrected arm is missing for C004." in page.text
    assert not draft.study.jobs.exists()


def test_two_launch_requests_launch_once(draft):
    assert launching.enqueue_launch(draft.study, draft.coordinator) == launching.enqueue_launch(
        draft.study, draft.coordinator
    )
    job_queue.run_queued_jobs()
    assert Read.objects.count() == 2 * 3 * 3


def test_a_case_added_during_the_launch_stops_it(draft, monkeypatch):
    job = launching.enqueue_launch(draft.study, draft.coordinator)

    def add_case_once(*_):
        if not draft.study.cases.filter(label="C004").exists():
            add_case(
                draft.study,
                "C004",
                motion=make_head_volume(),
                corrected=make_head_volume(),
                reference=make_head_volume(),
            )

    monkeypatch.setattr(job_queue.JobContext, "report_progress", add_case_once)
    job_queue.run_job(job.id)
    job.refresh_from_db()
    assert "changed while it was being launched" in job.message
    assert not Read.objects.exists()


def test_the_design_and_cases_are_locked_after_launch(study_fixture):
    with pytest.raises(InputError, match="launched"):
        protocol.apply_protocol(study_fixture.study, {"washout_days": 0}, study_fixture.coordinator)
    with pytest.raises(InputError, match="launched"):
        case_operations.remove_case(study_fixture.study.cases.first(), study_fixture.coordinator)


def test_the_papers_grid_is_an_option(db):
    create_study_fixture(case_count=1, grid="paper")
    grids = {(*series.display["shape"], *series.display["spacing"]) for series in Series.objects.all()}
    assert grids == {(50, 256, 256, 2.5, 1, 1)}


def test_removing_a_case_deletes_only_unreferenced_images(draft, django_capture_on_commit_callbacks):
    case = add_case(draft.study, "C004", motion=make_head_volume(0), reference=make_head_volume(99))
    shared_path, unshared_path = (
        storage.get_volume_path(series.image) for series in case.series.order_by("arm__position")
    )
    with django_capture_on_commit_callbacks(execute=True):
        case_operations.remove_case(case, draft.coordinator)
    assert (shared_path.exists(), unshared_path.exists()) == (True, False)


def test_an_arm_with_its_spacing_in_centimetres_is_rejected_with_the_cause(draft):
    add_case(
        draft.study,
        "C004",
        motion=make_head_volume(),
        corrected=make_head_volume(1),
        reference=make_head_volume(2, spacing=(0.5, 0.4, 0.4)),
    )
    with pytest.raises(InputError, match=r"In C004, the Reference scan is 12\.8 mm across .* voxel spacing"):
        start_launch(draft.study, draft.coordinator)


@pytest.mark.parametrize("reference_spacing", [(1, 2, 2), (1, 2.1, 2.1)], ids=["shared grid", "resampled"])
def test_launch_allocates_about_one_volume(db, reference_spacing):
    study_fixture = create_study_fixture(case_count=0, launch=False)
    shape = (160, 128, 128)
    arms = {"motion": make_head_volume(0, shape, (1, 2, 2)), "corrected": make_head_volume(1, shape, (1, 2, 2))}
    add_case(study_fixture.study, "C001", **arms, reference=make_head_volume(2, shape, reference_spacing))
    case_series = list(Series.objects.order_by("arm__position"))
    tracemalloc.start()
    display.prepare_displays(case_series, study_fixture.study)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1.6 * arms["motion"].voxels.nbytes
