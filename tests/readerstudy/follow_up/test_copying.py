import json

import numpy as np
import pytest
from django.apps import apps

from analysis import case_tables, plans, runs
from imaging.blanking import Rectangle
from imaging.files import read_volume
from readerstudy.cases import case_operations
from readerstudy.cases.blanking import blank_case
from readerstudy.cases.case_tables.uploads import Upload, save_upload
from readerstudy.cases.consequences import describe_blanking
from readerstudy.cases.importing.flow import compute_stages
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.design.protocol import apply_protocol
from readerstudy.follow_up import copying
from readerstudy.jobs import job_queue
from readerstudy.launch.checks import get_launch_warnings
from readerstudy.models import ArmSource, Case, CaseColumn, CaseValue, Overlay, Series, Study
from readerstudy.overview.discarding import discard_draft
from readerstudy.reading.sessions import get_session_state
from readerstudy.records.images.export import ImageOptions, export_to_directory, plan_image_export
from readerstudy.records.integrity import verify_study
from tests.factories import create_user, finish_session, get_session, join_study, make_head_volume, start_launch

# The models that refer to a case or to the design, and that a follow-up study does not take.
UNCOPIED_MODELS = {"Annotation", "AnnotationSet", "Answer", "Collected", "ErasableDetail", "Read", "Viewport"}
# Case answers are drawn on the display grids, which each launch makes anew. The protocol carries the examples.
UNCOPIED_MODELS |= {"CaseAnswer", "ItemExample"}


def list_volume_files():
    return sorted(storage.get_volumes_directory().rglob("*"))


def test_every_model_that_refers_to_a_case_is_copied_or_deliberately_left_out():
    copied_models = {
        Case,
        Series,
        Overlay,
        ArmSource,
        CaseColumn,
        CaseValue,
        *copying.CASE_MODELS,
        *copying.DESIGN_MODELS,
    }
    referring_models = {
        model
        for model in apps.get_models()
        if any(field.related_model in copied_models for field in model._meta.concrete_fields)
    }
    # Add a new model to `copying.CASE_MODELS`, or to `UNCOPIED_MODELS` if it belongs to one study's reading.
    assert {model.__name__ for model in referring_models - copied_models} == UNCOPIED_MODELS


def test_a_follow_up_takes_chosen_cases_with_labels_truth_and_provenance(draft, client):
    source, user = draft.study, draft.coordinator
    save_upload(source, user, Upload(b"case,sdh,patient\nC001,1,a\nC002,0,b\nC003,0,a\n", "truth.csv"))
    motion_arm, corrected_arm = (source.arms.get(key=key) for key in ("motion", "corrected"))
    ArmSource.objects.create(arm=corrected_arm, input_arm=motion_arm, method="model", settings={"seed": 7})
    for series in motion_arm.series.all():
        corrected_arm.series.filter(case=series.case).update(made_from=series, provenance={"seed": 7})
    files = list_volume_files()
    client.force_login(user)
    url = f"/api/studies/{source.id}/follow-up/"
    for body, message in [({"labels": ["C009"]}, "C009"), ({"arms": ["new"]}, "no arm"), ({"labels": []}, "no case")]:
        assert message in client.post(url, {"name": "Second"} | body, content_type="application/json").json()["detail"]
    assert Study.objects.count() == 1

    body = {"name": "Second", "labels": ["c001", "C003"], "arms": ["motion", "corrected"]}
    study = Study.objects.get(id=client.post(url, body, content_type="application/json").json()["id"])
    assert set(study.cases.values_list("label", "uid")) == set(
        source.cases.exclude(label="C002").values_list("label", "uid")
    )
    source_lines = case_tables.build_case_csv(source).splitlines()
    assert case_tables.build_case_csv(study).splitlines() == [line for line in source_lines if b"C002" not in line]
    series = Series.objects.get(case__study=study, case__label="C003", arm__key="corrected")
    assert (series.made_from.case, series.made_from.arm.key, series.provenance) == (series.case, "motion", {"seed": 7})
    assert (series.arm.source.input_arm, series.arm.source.settings) == (series.made_from.arm, {"seed": 7})
    assert not study.arms.get(key="reference").series.exists()
    assert [(stage.count, sum(stage.excluded.values())) for stage in compute_stages(study)] == [(3, 1), (2, 0), (2, 0)]
    assert list_volume_files() == files
    assert verify_study(study) == verify_study(source) == []


def test_a_copy_is_blanked_with_its_source_and_survives_its_discarding(draft, django_capture_on_commit_callbacks):
    source, user = draft.study, draft.coordinator
    case_operations.set_practice_case(source.cases.get(label="C002"), user, arm="motion")
    case_operations.exclude_case(source.cases.get(label="C003"), user, reason="Metal")
    study = copying.create_follow_up(source, user, name="Second", labels=["C001", "C002", "C003"])
    assert list(study.cases.values_list("practice_arm__study", "excluded_reason")) == [
        (None, ""),
        (study.id, ""),
        (None, "Metal"),
    ]
    case = source.cases.get(label="C001")
    case_operations.exclude_case(case, user, reason="Wrong scan")
    assert {warning.kind: list(warning.cases) for warning in get_launch_warnings(study)}["excluded elsewhere"] == [
        "C001"
    ]
    assert "also in another study" in describe_blanking(source, case)[-1].text
    old_path = storage.get_volume_path(case.series.first().image)
    blank_case(case, user, Rectangle(0, 0, 50, 50))
    assert not old_path.exists()
    with django_capture_on_commit_callbacks(execute=True):
        discard_draft(source, user)
    for series in Series.objects.filter(case__study=study):
        is_unchanged = storage.load_volume(series.image).compute_fingerprint() == series.fingerprint
        assert is_unchanged == (series.case.label != "C001")
    assert verify_study(study) == []


def test_text_blanked_in_a_follow_up_cannot_leave_the_launched_source(study_fixture, client, tmp_path):
    source, user = study_fixture.study, study_fixture.coordinator
    source_series = Series.objects.get(case__study=source, case__label="C001", arm__key="motion")
    original_voxels, displayed_hash = storage.load_volume(source_series.image).voxels, source_series.display["sha256"]
    study = copying.create_follow_up(source, user, name="Second", arms=["motion"])
    blank_case(study.cases.get(label="C001"), user, Rectangle(0, 0, 50, 50))
    expected_voxels = storage.load_volume(study.cases.get(label="C001").series.get().image).voxels
    assert not np.array_equal(expected_voxels, original_voxels)

    for index, other_study in enumerate([source, copying.create_rehearsal(source, user)]):
        output_directory = tmp_path / str(index)
        export_to_directory(plan_image_export(other_study, ImageOptions(case_labels=["C001"])), output_directory)
        assert np.array_equal(read_volume(output_directory / "C001/motion.nii.gz").voxels, expected_voxels)
        assert json.loads((output_directory / "C001/motion.json").read_text())["blanked_rectangles"][0]["right"] == 50
        assert all(storage.BLANKING_KEY in series.image for series in other_study.cases.get(label="C001").series.all())
        assert verify_study(other_study) == []
    with pytest.raises(InputError, match="another study has since blanked"):
        plan_image_export(source, ImageOptions(as_shown=True))
    source_series.refresh_from_db()
    assert source_series.display["sha256"] == displayed_hash
    client.force_login(user)
    assert "blanked text in C001." in client.get(f"/studies/{source.id}/cases/").text


def test_a_common_series_is_taken_without_the_arm_that_stores_it(draft):
    source = draft.study
    windows = source.series_types.get().windows
    prior_type = source.series_types.create(name="Prior", windows=windows, position=1, common=True)
    fields = case_operations.save_series_volume(make_head_volume(99))
    source.cases.first().series.create(arm=source.arms.first(), series_type=prior_type, **fields)
    study = copying.create_follow_up(source, draft.coordinator, name="Second", labels=["C001"], arms=["reference"])
    rows = study.cases.get().series.order_by("series_type__position").values_list("arm__key", "series_type__common")
    assert list(rows) == [("reference", False), ("reference", True)]


def test_a_rehearsal_has_no_waiting_and_labels_its_outputs(study_fixture, client):
    user, files = study_fixture.coordinator, list_volume_files()
    study = copying.create_rehearsal(study_fixture.study, user)
    assert (study.seed != study_fixture.study.seed, study.washout_days) == (True, 14)
    reader = join_study(study, create_user("stand-in"), "reader")
    job_queue.run_job(start_launch(study, user).id)
    assert set(list_volume_files()) <= set(files)  # A job also deletes the unreferenced files of earlier tests.
    finish_session(get_session(reader.user))
    assert get_session_state(get_session(reader.user, 2)) == "open"

    study.refresh_from_db()
    context = runs.build_report_context(runs.get_or_create_run(study, user, plans.get_current_plan(study)))
    assert context.simulated_note
    assert "This is a rehearsal" in context.cautions[0]
    assert context.history[0][1] == "coordinator took 3 cases from the study “study”."
    client.force_login(user)
    response = client.get(f"/api/studies/{study.id}/tables/schedule.csv")
    assert "rehearsal-schedule.csv" in response["Content-Disposition"]
    assert response.text.splitlines()[0].endswith("simulated")
    with pytest.raises(InputError, match="must start with"):
        apply_protocol(study, {"name": "The real study"}, user)
    with pytest.raises(InputError, match="Follow up the real study"):
        copying.create_follow_up(study, user, name="Second")
