import io
import shutil
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.urls import reverse
from PIL import Image
from pytest_django.asserts import assertInHTML
from safetensors.numpy import load_file, save

from correction import arms, registry
from correction.engine.core.model_card import BUNDLED_MODEL_PATHS, read_card
from correction.engine.loading.corrector import load_corrector
from correction.engine.loading.serialization import load_model
from correction.engine.simulation.ct.cohort import generate_case
from imaging.files import read_volume, write_volume
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.design import protocol
from readerstudy.design.windows import CT_WINDOW_SETS, serialize_presets
from readerstudy.jobs import job_queue
from readerstudy.launch import launching
from readerstudy.models import Job, Series
from tests.factories import add_case, create_study_fixture, make_head_volume

CARD = read_card(BUNDLED_MODEL_PATHS["ct"])


def make_scan(seed):
    return make_head_volume(seed, (16, 64, 64), (2.5, 3, 3))


@pytest.fixture
def study_fixture(db, client, settings, monkeypatch):
    monkeypatch.setattr(registry, "verify_weights", load_model)  # Avoids a subprocess for each upload.
    study_fixture = create_study_fixture(case_count=0, launch=False)
    client.force_login(study_fixture.coordinator)
    yield study_fixture
    shutil.rmtree(settings.HOME / "models", ignore_errors=True)


@pytest.fixture
def form_submitter(study_fixture, client):
    def post_form(route, **data):
        return client.post(reverse(f"correction:{route}", args=[study_fixture.study.id]), data, follow=True).text

    return post_form


def get_corrected_series():
    return Series.objects.filter(arm__key="corrected")


def build_model_file(**changes):
    return ContentFile(
        save(load_file(BUNDLED_MODEL_PATHS["ct"]), replace(CARD, **changes).to_metadata()), "site.safetensors"
    )


def test_one_request_corrects_every_case_and_records_provenance(study_fixture, form_submitter):
    for index in range(2):
        add_case(study_fixture.study, f"C{index}", motion=make_scan(index))
    form_submitter("correct", model_sha256=CARD.sha256, seed=5)
    form_submitter("correct", model_sha256=CARD.sha256, seed=5)
    assert Job.objects.count() == 2
    job_queue.run_queued_jobs()
    series = get_corrected_series().get(case__label="C1")
    provenance = series.provenance
    assert (provenance["model_sha256"], provenance["steps"], provenance["seed"]) == (CARD.sha256, CARD.default_steps, 5)
    expected = load_corrector(BUNDLED_MODEL_PATHS["ct"]).correct_volume(make_scan(1), seed=5)
    assert np.array_equal(storage.load_volume(series.image).voxels, expected.voxels)


def test_cancelled_work_can_be_started_again(study_fixture, form_submitter):
    add_case(study_fixture.study, "C0", motion=make_scan(0))
    form_submitter("correct", model_sha256=CARD.sha256, seed=0)
    assert "Cancelled" in form_submitter("cancel")
    job_queue.run_queued_jobs()
    assert not get_corrected_series().exists()
    job_queue.retry_jobs(Job.objects.all())
    job_queue.run_queued_jobs()
    assert get_corrected_series().count() == 1


def test_an_arm_cannot_mix_settings_until_it_is_discarded(study_fixture, form_submitter):
    add_case(study_fixture.study, "C0", motion=make_scan(0))
    form_submitter("correct", model_sha256=CARD.sha256, seed=0)
    job_queue.run_queued_jobs()
    add_case(study_fixture.study, "C1", motion=make_scan(1))
    assert "Discard it first" in form_submitter("correct", model_sha256=CARD.sha256, seed=1)
    form_submitter("discard-corrected")
    form_submitter("correct", model_sha256=CARD.sha256, seed=1)
    job_queue.run_queued_jobs()
    assert [series.provenance["seed"] for series in get_corrected_series()] == [1, 1]


def test_the_command_continues_with_the_initial_settings_of_the_arm(study_fixture):
    add_case(study_fixture.study, "C0", motion=make_scan(0))
    initial_settings = {
        "model_sha256": registry.add_model(build_model_file(name="Ours"), study_fixture.coordinator).sha256,
        "steps": 2,
        "seed": 9,
    }
    arms.start_correction(study_fixture.study, study_fixture.coordinator, **initial_settings)
    job_queue.run_queued_jobs()
    add_case(study_fixture.study, "C1", motion=make_scan(1))
    call_command("correct_study", str(study_fixture.study.id))
    assert get_corrected_series().get(case__label="C1").provenance.items() >= initial_settings.items()


@pytest.mark.parametrize("corrupt", [lambda content: content[:1000], lambda content: content[:-1] + b"?"])
def test_a_corrupt_model_file_breaks_no_page_and_can_be_added_again(study_fixture, client, corrupt):
    add_case(study_fixture.study, "C0", motion=make_scan(0))
    card = registry.add_model(build_model_file(name="Ours"), study_fixture.coordinator)
    arms.start_correction(study_fixture.study, study_fixture.coordinator, model_sha256=card.sha256)
    path = registry.get_model_path(card.sha256)
    path.write_bytes(corrupt(path.read_bytes()))
    assert "Ours" not in client.get(reverse("correction:models")).text
    assert "Missing or damaged" in client.get(reverse("correction:study", args=[study_fixture.study.id])).text
    registry.add_model(build_model_file(name="Ours"), study_fixture.coordinator)
    assert read_card(registry.get_model_path(card.sha256)) == card


def test_the_page_shows_which_cases_are_unchanged(study_fixture, client):
    for label, volume in zip(("C0", "C1"), generate_case([], 6, 0, 1), strict=True):
        add_case(study_fixture.study, label, motion=volume)
    call_command("correct_study", str(study_fixture.study.id), steps=1)
    review = client.get(reverse("correction:review", args=[study_fixture.study.id, "C1"])).text
    assert "Corrected for motion of" in review
    assert review.count("<polyline") == 6 * review.count("Corrected for motion of")
    _, unchanged_row, changed_row = client.get(reverse("correction:study", args=[study_fixture.study.id])).text.split(
        "<tr>"
    )[-3:]
    assert "Unchanged" in unchanged_row
    assert "of 6 slices changed" in changed_row


def test_a_study_rejects_a_model_that_was_trained_on_its_cases(study_fixture, form_submitter, client):
    add_case(study_fixture.study, "C0", motion=make_scan(0), reference=make_scan(1))
    file = build_model_file(trained_on=[make_scan(1).compute_fingerprint()])
    page = client.post(reverse("correction:models"), {"file": file}, follow=True)
    assert "was trained on scans of C0" in form_submitter("correct", model_sha256=page.context["card"].sha256, seed=0)
    assert not Job.objects.exists()


@pytest.mark.parametrize("has_stored_fingerprints", [True, False], ids=["current", "imported by 0.1.0"])
def test_the_dicom_form_of_a_scan_that_was_trained_on_as_nifti_is_rejected(
    study_fixture, tmp_path, has_stored_fingerprints
):
    uneven_volume = replace(make_scan(1), slice_indices=np.arange(len(make_scan(1).voxels)) ** 1.3)
    write_volume(uneven_volume, tmp_path / "scan.nii")
    series = add_case(study_fixture.study, "C0", motion=uneven_volume).series.get()
    if not has_stored_fingerprints:
        del series.image["fingerprints"]
        series.save()
    card = registry.add_model(
        build_model_file(trained_on=[read_volume(tmp_path / "scan.nii").compute_fingerprint()]),
        study_fixture.coordinator,
    )
    with pytest.raises(InputError, match="was trained on scans of C0"):
        arms.check_training_overlap(study_fixture.study, card)


def test_a_training_scan_imported_after_the_correction_stops_the_launch(study_fixture):
    case = add_case(study_fixture.study, "C0", motion=make_scan(0))
    card = registry.add_model(
        build_model_file(trained_on=[make_scan(1).compute_fingerprint()]), study_fixture.coordinator
    )
    arms.start_correction(study_fixture.study, study_fixture.coordinator, model_sha256=card.sha256)
    job_queue.run_queued_jobs()
    temporary_case = add_case(study_fixture.study, "C1", reference=make_scan(1))
    temporary_case.series.update(case=case)
    temporary_case.delete()
    launching.enqueue_launch(study_fixture.study, study_fixture.coordinator)
    job_queue.run_queued_jobs()
    study_fixture.study.refresh_from_db()
    assert study_fixture.study.is_draft
    assert "was trained on" in Job.objects.get(kind="launch").message


def test_a_non_model_file_is_rejected(db):
    with pytest.raises(InputError, match=r"^The file is not a model file"):
        registry.add_model(ContentFile(b"weights"), None)


def test_a_motion_arm_is_simulated_from_the_references_and_reviewed(study_fixture, form_submitter, client):
    for index in range(2):
        add_case(study_fixture.study, f"C{index}", reference=make_head_volume(0, (6, 64, 64), (2.5, 3, 3)))
    form_submitter("simulate", severity="severe", seed=0)
    job_queue.run_queued_jobs()
    corrupted_voxels = [storage.load_volume(series.image).voxels for series in Series.objects.filter(arm__key="motion")]
    assert not np.array_equal(corrupted_voxels[0], corrupted_voxels[1])
    form_submitter("correct", model_sha256=CARD.sha256, seed=0, steps=1)
    job_queue.run_job(Job.objects.get(title="Correct C0").id)

    def get_review_image(name, index):
        response = client.get(
            reverse(f"correction:review-{name}", args=[study_fixture.study.id, "C0"]), {"slice": index}
        )
        return np.asarray(Image.open(io.BytesIO(response.content)), float)

    review = client.get(reverse("correction:review", args=[study_fixture.study.id, "C0"]))
    most_changed_index = review.context["highlighted_indices"][0]
    changes = [get_review_image("after", index) - get_review_image("before", index) for index in range(6)]
    assert most_changed_index == np.argmax([abs(change).sum() for change in changes])
    assert np.allclose(
        get_review_image("difference", most_changed_index) - 127.5,
        changes[most_changed_index].clip(-127.5, 127.5),
        atol=2,
    )
    form_submitter("discard-simulated")
    assert {series.arm.key for series in Series.objects.all()} == {"reference"}


@pytest.mark.parametrize(
    ("validation", "expected_error"),
    [
        ({"brain_error_cut": -0.2, "bone_error_cut": 0.1}, "(brain_error_cut -0.2)"),
        ({"ssim_before": 0.8, "ssim_after": 0.7, "error_cut": 0.1}, "(SSIM from 0.8 to 0.7)"),
        ({"brain_error_cut": 0.2, "bone_error_cut": -0.0001}, None),
    ],
)
def test_a_model_that_degraded_validation_scans_cannot_correct_an_arm(
    study_fixture, form_submitter, validation, expected_error
):
    add_case(study_fixture.study, "C0", motion=make_scan(0))
    card = registry.add_model(build_model_file(validation=validation), study_fixture.coordinator)
    page = form_submitter("correct", model_sha256=card.sha256, seed=0)
    assert Job.objects.exists() == (expected_error is None)
    assert (expected_error or "1 job to go") in page


def test_the_page_uses_the_arm_names_and_offers_no_retry_for_a_deleted_arm(study_fixture, form_submitter):
    add_case(study_fixture.study, "C0", motion=make_scan(0))
    form_submitter("correct", model_sha256=CARD.sha256, seed=0)
    assert "Retry" in form_submitter("cancel")
    design = [{"key": "motion", "name": "Low dose", "role": "original"}, {"key": "other", "name": "Full dose"}]
    protocol.apply_protocol(study_fixture.study, {"arms": design}, study_fixture.coordinator)
    page = form_submitter("cancel")
    assertInHTML("<tr><th>Case</th><th>Low dose</th></tr>", page)
    assert "Retry" not in page
    job_queue.retry_jobs(Job.objects.all())
    job_queue.run_queued_jobs()
    assert "removed from the design" in Job.objects.get().message


@pytest.mark.parametrize(("windows", "has_default_model"), [("head", True), ("chest", False), ("abdomen", False)])
def test_the_head_model_is_not_the_default_of_a_body_study(study_fixture, client, windows, has_default_model):
    study = study_fixture.study
    add_case(study, "C0", motion=make_scan(0))
    study.series_types.update(windows=serialize_presets(CT_WINDOW_SETS[windows]))
    page = client.get(reverse("correction:study", args=[study.id])).text
    assert ("Choose a model" not in page) == has_default_model
    with nullcontext() if has_default_model else pytest.raises(InputError, match="corrects motion in head CT"):
        arms.start_correction(study, None)
