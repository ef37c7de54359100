from dataclasses import replace

import pytest
from django.urls import reverse

from analysis import plans
from readerstudy.common.errors import InputError
from readerstudy.design import protocol
from readerstudy.design.protocol_templates import LESION_ITEMS, build_protocol
from readerstudy.design.studies import create_study
from readerstudy.jobs import job_queue
from readerstudy.launch import launching


def get_form_data(client, study_fixture):
    client.force_login(study_fixture.statistician)
    form = client.get(reverse("analysis:plan", args=[study_fixture.study.id])).context["form"]
    return {field.name: field.value() for field in form if field.value() is not None}


def save_plan(client, study_fixture, **changes):
    return client.post(
        reverse("analysis:plan", args=[study_fixture.study.id]),
        get_form_data(client, study_fixture) | changes,
        follow=True,
    )


def get_results_page(client, study_fixture):
    return client.get(reverse("analysis:results", args=[study_fixture.study.id]))


def test_the_plan_of_the_draft_is_frozen_at_launch_and_produces_no_caution(client, draft, study_finisher):
    save_plan(client, draft, margin="0.1", subgroups=["sex"])
    job_queue.run_job(launching.enqueue_launch(draft.study, draft.coordinator).id)
    assert (plans.get_frozen_plan(draft.study).margin, plans.get_frozen_plan(draft.study).subgroups) == (0.1, ("sex",))
    response = get_results_page(client, study_finisher(draft))
    assert response.context["conclusion"].cautions == []
    assert "The plan was frozen at launch" in response.text


def test_saving_the_plan_unchanged_is_no_amendment(client, study_fixture):
    assert "The plan is saved" in save_plan(client, study_fixture).text
    assert study_fixture.study.plan_versions.count() == 1


def test_a_change_after_launch_requires_a_reason_and_is_shown_beside_the_conclusion(client, finished_study):
    get_results_page(client, finished_study)
    assert "Give the reason" in save_plan(client, finished_study, margin="0.9").text
    save_plan(client, finished_study, margin="0.9", reason="Asked for by <i>the journal</i>")
    response = get_results_page(client, finished_study)
    assert "changed after launch, and after results had been seen: margin from none to 0.9" in response.text
    assert "Reason: Asked for by &lt;i&gt;the journal" in response.text

    frozen_response = client.post(
        reverse("analysis:results", args=[finished_study.study.id]), {"frozen": ""}, follow=True
    )
    assert frozen_response.context["subject"].plan.margin is None
    assert frozen_response.context["conclusion"].cautions == []


def test_an_editor_cannot_undo_a_change_that_they_have_not_seen(client, draft):
    stale_data = get_form_data(client, draft)
    save_plan(client, draft, margin="0.1")
    assert "while you were editing" in client.post(reverse("analysis:plan", args=[draft.study.id]), stale_data).text
    assert plans.get_current_plan(draft.study).margin == 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"margin": "5"}, "is a fraction"),
        ({"endpoint": "mean_score"}, "no quality item named"),
        ({"candidate": "motion"}, "must be different arms"),
        ({"baseline": "reference", "truth": "reference"}, "the truth must come from the case table"),
        ({"absent": "4"}, "must be lower"),
        ({"cut": "7"}, "must be a score of the scale"),
    ],
)
def test_an_invalid_plan_is_rejected(client, draft, changes, message):
    assert message in save_plan(client, draft, **changes).text
    assert not draft.study.plan_versions.exists()


def test_the_reference_arm_gives_no_truth_while_it_is_the_baseline(client, draft):
    for baseline, expected_reference in [("reference", ""), ("motion", "reference")]:
        save_plan(client, draft, baseline=baseline)
        plan = plans.get_current_plan(draft.study)
        assert (plan.baseline, plan.candidate, plan.reference) == (baseline, "corrected", expected_reference)


def test_a_templates_plan_is_omitted_if_its_items_are_replaced(draft):
    design = build_protocol("low-dose-ct", {"items": LESION_ITEMS})
    assert plans.get_current_plan(create_study(draft.coordinator, design, name="Study")).margin is None


def test_the_plan_follows_renamed_arms(draft):
    study = create_study(draft.coordinator, build_protocol("low-dose-ct", {}), name="Study")
    arms = [arm | {"key": f"{arm['key']}_2"} for arm in protocol.serialize_design(study)["arms"]]
    plan = plans.get_current_plan(protocol.apply_protocol(study, {"arms": arms}, draft.coordinator))
    assert (plan.baseline, plan.candidate, plan.margin) == ("full_dose_2", "denoised_2", 0.5)


def test_the_ratings_of_marks_cannot_be_reversed(draft):
    study = create_study(draft.coordinator, build_protocol("lesion-detection", {}), name="Study")
    plan = replace(plans.get_current_plan(study), lower_is_better=("lesions",))
    with pytest.raises(InputError, match="cannot be reversed"):
        plans.change_plan(study, draft.coordinator, plan, base_version=1)


def test_a_protocol_that_states_only_a_margin_preserves_the_default_endpoint(draft):
    plans.import_plan(draft.study, {"margin": 0.05}, draft.coordinator)
    plan = plans.get_current_plan(draft.study)
    assert (plan.endpoint, plan.primary_item, plan.margin) == ("auc", "all_lesions", 0.05)


@pytest.mark.parametrize("change", [{"lesion_items": ("sdh", "iph")}, {"reference": ""}])
def test_a_change_of_roles_is_rejected_and_not_silently_ignored(draft, change):
    requested_plan = replace(plans.get_current_plan(draft.study), **change)
    with pytest.raises(InputError, match="does not fit the study's arms and items"):
        plans.change_plan(draft.study, draft.coordinator, requested_plan, base_version=0)


def test_an_items_direction_follows_the_design_and_can_be_amended(client, draft):
    stale_form, design = get_form_data(client, draft), protocol.serialize_design(draft.study)
    design["items"][0]["direction"] = "lower"
    protocol.apply_protocol(draft.study, design, draft.coordinator)
    client.post(reverse("analysis:plan", args=[draft.study.id]), stale_form | {"margin": 0.1})
    assert plans.get_current_plan(draft.study).margin == 0.1
    job_queue.run_job(launching.enqueue_launch(draft.study, draft.coordinator).id)
    assert plans.get_frozen_plan(draft.study).lower_is_better == ("overall_quality",)

    page = save_plan(client, draft, lower_is_better=["sharpness"], reason="The wrong item").text
    assert "lower is better from Overall quality to Sharpness" in page
    assert [item.key for item in draft.study.items.filter(direction="lower")] == ["sharpness"]
    assert plans.get_current_plan(draft.study).lower_is_better == ("sharpness",)
    assert plans.get_frozen_plan(draft.study).lower_is_better == ("overall_quality",)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"endpoint": "mean_score", "primary_item": "sharpness", "margin": 50}, "spans the whole scale of 1 to 5"),
        ({"tolerance": 50}, "tolerance, 50, must be from 0 to 4"),
    ],
)
def test_a_setting_beyond_the_scale_is_rejected(client, draft, changes, message):
    assert message in save_plan(client, draft, **changes).text
    assert not draft.study.plan_versions.exists()


def test_a_stale_plan_form_saves_nothing_however_often_it_is_sent(client, draft):
    stale_data = get_form_data(client, draft) | {"margin": "0.2"}
    save_plan(client, draft, margin="0.1")
    for _ in range(2):
        response = client.post(reverse("analysis:plan", args=[draft.study.id]), stale_data)
        assert "Nothing was saved" in response.text
    assert plans.get_current_plan(draft.study).margin == 0.1


def test_a_stale_plan_number_is_a_conflict_in_the_api(client, draft):
    save_plan(client, draft, margin="0.1")
    url = reverse("analysis:api-plan", args=[draft.study.id])
    response = client.post(url, {"number": 0, "settings": {"margin": 0.2}}, "application/json")
    assert (response.status_code, plans.get_current_plan(draft.study).margin) == (409, 0.1)
    assert "its number is now 1, not 0" in response.json()["detail"]


def test_the_plan_follows_its_primary_item_through_renames(client, draft):
    def rename_item(old_key, new_key):
        items = protocol.serialize_design(draft.study)["items"]
        items = [item | {"key": new_key} if item["key"] == old_key else item for item in items]
        protocol.apply_protocol(draft.study, {"items": items}, draft.coordinator)

    save_plan(
        client, draft, endpoint="mean_score", primary_item="sharpness", margin="0.5", lower_is_better=["sharpness"]
    )
    rename_item("sharpness", "blur")
    assert plans.get_current_plan(draft.study).primary_item == "blur"
    job_queue.run_job(launching.enqueue_launch(draft.study, draft.coordinator).id)
    rename_item("blur", "edge_blur")
    plan = plans.get_current_plan(draft.study)
    assert (plan.primary_item, plan.margin, plan.lower_is_better) == ("edge_blur", 0.5, ("edge_blur",))
    assert plans.get_frozen_plan(draft.study) == plan
    assert ": margin from 0.5 to 0.4. Reason" in save_plan(client, draft, margin="0.4", reason="A reviewer").text
