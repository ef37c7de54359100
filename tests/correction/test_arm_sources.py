"""Tests of studies with several corrected arms. The model is replaced by one that adds `steps` to every voxel."""

import re
from importlib import import_module
from pathlib import Path

import pytest
import torch
from django.apps import apps
from django.core.management import call_command
from django.urls import reverse

from analysis import plans, runs
from analysis.report.files import FILE_BUILDERS
from correction import arms, registry
from correction import jobs as correction_jobs
from correction.engine.loading.corrector import CorrectionResult
from correction.sources import CORRECTION
from readerstudy import migrations
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.design import protocol, studies
from readerstudy.design.protocol_templates import CORRECTED_ARM, MOTION_ARM, QUALITY_ITEMS, REFERENCE_ARM
from readerstudy.jobs import job_queue
from readerstudy.models import ArmSource, Job, Series
from readerstudy.records import integrity
from tests.factories import add_case, create_study_fixture, finish_study, make_head_volume, start_launch

SECOND = {"key": "second", "name": "Second pass", "role": "corrected"}


class OffsetCorrector:
    def __init__(self, sha256, device):
        self.card, self.device = registry.get_card(sha256), torch.device(device)

    def run_correction(self, volume, *, steps, **options):
        return CorrectionResult(
            volume.replace_voxels(volume.voxels + steps), slabs=[], batch_size=1, is_batch_reduced=False
        )


def create_draft(arm_rows):
    draft = create_study_fixture(case_count=0, launch=False, arms=arm_rows, items=QUALITY_ITEMS)
    for index in range(3):
        add_case(draft.study, f"C{index}", motion=make_head_volume(index), reference=make_head_volume(10 + index))
    return draft


@pytest.fixture(autouse=True)
def replace_model(monkeypatch):
    monkeypatch.setattr(correction_jobs, "_load_cached_corrector", OffsetCorrector)


@pytest.fixture
def draft(db, client):
    draft = create_draft([MOTION_ARM, CORRECTED_ARM, SECOND, REFERENCE_ARM])
    client.force_login(draft.coordinator)
    return draft


def build_url(draft, route, *args):
    return reverse(f"correction:{route}", args=[draft.study.id, *args])


def correct_arm(draft, arm, **options):
    arms.start_correction(draft.study, draft.coordinator, arm=arm, **options)
    job_queue.run_queued_jobs()


def compute_offset(arm):
    """Return the difference between the voxels of `arm` and those of the motion arm."""
    arm_image, motion_image = (Series.objects.get(case__label="C0", arm__key=key).image for key in (arm, "motion"))
    (offset,) = set((storage.load_volume(arm_image).voxels - storage.load_volume(motion_image).voxels).flat)
    return offset


def test_two_arms_are_corrected_concurrently_with_their_own_settings(draft, client):
    for arm, steps in (("corrected", 1), ("second", 5)):
        response = client.post(build_url(draft, "api-correction"), {"arm": arm, "steps": steps}, "application/json")
        assert len(response.json()) == 3
    job_queue.run_queued_jobs()
    assert (compute_offset("corrected"), compute_offset("second")) == (1, 5)
    listed_sources = client.get(build_url(draft, "api-arm-sources")).json()["results"]
    assert [(source["arm"], source["input_arm"], source["settings"]["steps"]) for source in listed_sources] == [
        ("corrected", "motion", 1),
        ("second", "motion", 5),
    ]
    assert client.delete(build_url(draft, "api-correction") + "?arm=corrected").status_code == 204
    assert set(Series.objects.exclude(made_from=None).values_list("arm__key", flat=True)) == {"second"}


def test_a_chained_arm_starts_from_its_input_and_has_its_own_review_page(draft, client):
    call_command("correct_study", str(draft.study.id), arm="corrected", steps=1)
    data = {"arm": "second", "input_arm": "corrected", "model_sha256": registry.get_bundled_sha256("CT"), "seed": 0}
    client.post(build_url(draft, "correct"), data | {"steps": 5})
    job_queue.run_queued_jobs()
    assert compute_offset("second") == 6
    page = client.get(build_url(draft, "study")).text
    assert "“Second pass”, from “Corrected”" in page
    review = client.get(re.findall(r'href="([^"]+)">Review', page)[1]).text
    assert "5 steps" in review
    before_url = re.search(r'data-src="([^"]+)"', review)[1]
    assert (
        client.get(before_url).content == client.get(build_url(draft, "review-after", "C0") + "?arm=corrected").content
    )
    assert f'{build_url(draft, "review", "C1")}?arm=second"' in review


def test_a_series_from_the_first_release_has_a_review_page(draft, client):
    correct_arm(draft, "corrected", steps=2)
    for series in Series.objects.filter(arm__key="corrected"):
        del series.provenance["model_kind"], series.provenance["model_version"]
        series.save()
    assert "2 steps" in client.get(build_url(draft, "review", "C0") + "?arm=corrected").text


def test_a_new_case_follows_the_stored_chain(draft):
    correct_arm(draft, "corrected", steps=1)
    correct_arm(draft, "second", input_arm="corrected", steps=5)
    add_case(draft.study, "C9", motion=make_head_volume(9))
    correct_arm(draft, "corrected")
    with pytest.raises(InputError, match="Discard it first"):
        correct_arm(draft, "second", input_arm="motion")
    series = Series.objects.get(case__label="C9", arm__key="second")
    assert (series.made_from.arm.key, series.provenance["steps"]) == ("corrected", 5)


@pytest.mark.parametrize("input_arm", ["corrected", "second", "unknown"])
def test_an_arm_cannot_start_from_itself_a_dependent_or_an_unknown_arm(draft, input_arm):
    correct_arm(draft, "corrected")
    correct_arm(draft, "second", input_arm="corrected")
    with pytest.raises(InputError, match="not derived from it: motion, reference"):
        correct_arm(draft, "corrected", input_arm=input_arm)


@pytest.mark.parametrize("method", ["post", "delete"])
def test_the_api_requires_the_arm_if_there_are_several(draft, client, method):
    response = getattr(client, method)(build_url(draft, "api-correction"), {}, "application/json")
    assert (response.status_code, "one of: corrected, second" in response.text) == (400, True)


def test_discarding_an_arm_deletes_the_series_and_jobs_of_its_dependents(draft):
    correct_arm(draft, "corrected")
    job_queue.run_job(arms.start_correction(draft.study, None, arm="second", input_arm="corrected")[0].id)
    assert [consequence.text for consequence in arms.describe_discard(draft.study, CORRECTION, "corrected")] == [
        "This permanently deletes 3 corrected volumes. Imported volumes stay.",
        "It also deletes 1 corrected volume made from them.",
        "It cancels 2 unfinished jobs.",
    ]
    arms.discard_derived_series(draft.study, draft.coordinator, CORRECTION, "corrected")
    assert (Series.objects.count(), Job.objects.count()) == (6, 0)


def test_queued_jobs_store_nothing_after_their_input_arm_changes_role(draft):
    arms.start_correction(draft.study, None, arm="corrected")
    swapped_arms = [MOTION_ARM | {"role": "reference"}, CORRECTED_ARM, SECOND, REFERENCE_ARM | {"role": "original"}]
    protocol.apply_protocol(draft.study, {"arms": swapped_arms}, draft.coordinator)
    job_queue.run_queued_jobs()
    assert (Series.objects.count(), Job.objects.filter(message__contains="another role").count()) == (6, 3)


def test_a_cancelled_job_cannot_add_its_old_settings_to_a_restarted_arm(draft):
    old_jobs = Job.objects.filter(id__in=[job.id for job in arms.start_correction(draft.study, None, arm="second")])
    job_queue.cancel_jobs(old_jobs)
    arms.start_correction(draft.study, None, arm="second", steps=77)
    job_queue.retry_jobs(old_jobs)
    job_queue.run_queued_jobs()
    assert {series.provenance["steps"] for series in Series.objects.filter(arm__key="second")} == {77}


def test_a_stale_start_form_starts_nothing_and_a_repeated_one_is_idempotent(draft, client):
    def read_form():
        version = re.findall(r'name="based_on" value="(\w+)"', client.get(build_url(draft, "study")).text)[0]
        return {"arm": "corrected", "model_sha256": registry.get_bundled_sha256("CT"), "seed": 0, "based_on": version}

    stale_data = read_form()
    arms.start_correction(draft.study, None, arm="corrected", seed=7)
    job_queue.cancel_jobs(Job.objects.all())
    assert (
        "someone changed the arm “Corrected”" in client.post(build_url(draft, "correct"), stale_data, follow=True).text
    )
    assert not Job.objects.filter(state="queued").exists()
    data = read_form()
    for _ in range(2):
        page = client.post(build_url(draft, "correct"), data, follow=True).text
        assert ("3 jobs to go" in page, "someone changed" in page) == (True, False)


def test_only_a_study_with_several_corrected_arms_offers_a_choice_of_input(draft, client):
    assert client.get(build_url(draft, "study")).text.count("Start from") == 2
    protocol.apply_protocol(draft.study, {"arms": [MOTION_ARM, CORRECTED_ARM, REFERENCE_ARM]}, draft.coordinator)
    page = client.get(build_url(draft, "study")).text
    assert ("Start from" in page, "Correct 3 cases" in page) == (False, True)


def test_the_plan_and_report_cover_both_corrected_arms(draft):
    correct_arm(draft, "corrected", steps=1)
    correct_arm(draft, "second", steps=5)
    plan = plans.get_current_plan(draft.study)
    assert (plan.baseline, plan.candidate) == ("motion", "corrected")
    protocol.apply_protocol(
        draft.study, {"analysis_plan": {"baseline": "motion", "candidate": "second"}}, draft.coordinator
    )
    assert plans.get_current_plan(studies.copy_study(draft.study, draft.coordinator)).candidate == "second"
    job_queue.run_job(start_launch(draft.study, draft.coordinator).id)
    scores = {"motion": 1, "corrected": 2, "second": 4, "reference": 5}
    finish_study(draft, lambda read, item: scores[read.viewports.get().series.arm.key])
    run = runs.get_or_create_run(draft.study, draft.statistician, plans.get_current_plan(draft.study))
    context = runs.build_report_context(run)
    assert context.dataset.pairs == (("motion", "second"), ("motion", "corrected"), ("corrected", "second"))
    report = FILE_BUILDERS["tables.tex"](context).decode()
    assert all(name in report for name in ("Corrected", "Second pass"))
    assert integrity.verify_study(draft.study) == []


def test_the_migration_recovers_sources_from_provenance_and_job_parameters(db):
    draft = create_draft([MOTION_ARM, CORRECTED_ARM, REFERENCE_ARM])
    correct_arm(draft, "corrected", steps=2, seed=3)
    add_case(draft.study, "C9", reference=make_head_volume(9))
    arms.start_simulation(draft.study, draft.coordinator, severity="mild", seed=4)
    expected_sources = list(ArmSource.objects.order_by("method").values())
    Job.objects.filter(kind=Job.Kind.CORRECT).delete()
    job = Job.objects.get()
    Job.objects.update(parameters={name: value for name, value in job.parameters.items() if name != "arm_id"})
    ArmSource.objects.all().delete()

    (path,) = Path(migrations.__file__).parent.glob("*_fill_arm_sources.py")
    import_module(f"readerstudy.migrations.{path.stem}").fill_arm_sources(apps, None)
    assert list(ArmSource.objects.order_by("method").values()) == expected_sources
    assert Job.objects.get().parameters == job.parameters


def test_a_queued_simulation_does_not_fill_an_arm_that_is_now_corrected(db):
    draft = create_study_fixture(
        case_count=0, launch=False, arms=[MOTION_ARM, SECOND, REFERENCE_ARM], items=QUALITY_ITEMS
    )
    add_case(draft.study, "C0", second=make_head_volume(0), reference=make_head_volume(1))
    arms.start_simulation(draft.study, draft.coordinator, severity="mild", seed=4)
    swapped_arms = [MOTION_ARM | {"role": "corrected"}, SECOND | {"role": "original"}, REFERENCE_ARM]
    draft.study = protocol.apply_protocol(draft.study, {"arms": swapped_arms}, draft.coordinator)
    correct_arm(draft, "motion", steps=1)
    assert Series.objects.get(arm__key="motion").made_from.arm.key == "second"
    assert "given another role" in Job.objects.get(kind=Job.Kind.SIMULATE).message
