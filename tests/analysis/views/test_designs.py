"""Analysis of designs other than the paper's, and of studies that change after they are created."""

from dataclasses import replace
from uuid import uuid4

import pytest
from django.urls import reverse

from analysis import plans
from readerstudy.cases import case_operations
from readerstudy.common.errors import InputError
from readerstudy.design import protocol, studies
from readerstudy.design.protocol_templates import (
    CORRECTED_ARM,
    MOTION_ARM,
    PREFERENCE_ITEM,
    QUALITY_ITEMS,
    REFERENCE_ARM,
    TEMPLATES,
)
from readerstudy.jobs import job_queue
from readerstudy.members import membership
from readerstudy.reading.answers import save_answer
from readerstudy.records import exports
from tests.factories import create_study_fixture, finish_study, get_session, score_read, start_launch

SIDE_BY_SIDE_ARMS = [MOTION_ARM | {"side_by_side": True}, CORRECTED_ARM | {"side_by_side": True}]
YES_NO = {"key": "bleed", "label": "Bleed", "role": "lesion", "kind": "yes_no"}
PERCENT = {"key": "bleed", "label": "Bleed", "role": "lesion", "kind": "number", "minimum": 0, "maximum": 100}


def post_results_page(client, study_fixture, **data):
    client.force_login(study_fixture.statistician)
    return client.post(reverse("analysis:results", args=[study_fixture.study.id]), data, follow=True)


def set_margin(study_fixture, margin):
    plan = replace(plans.get_current_plan(study_fixture.study), margin=margin, subgroups=("site",))
    plans.change_plan(
        study_fixture.study,
        study_fixture.coordinator,
        plan,
        base_version=plans.get_latest_version_number(study_fixture.study),
    )


@pytest.mark.parametrize(("lesion", "present_score"), [(YES_NO, 1), (PERCENT, 80)])
def test_lesions_on_another_scale_than_quality_get_their_own_thresholds(client, db, lesion, present_score):
    study_fixture = create_study_fixture(case_count=4, items=[QUALITY_ITEMS[0], lesion])
    finish_study(
        study_fixture,
        lambda read, item: 5 if item.role == "quality" else present_score * (read.case.label < "C003"),
    )
    results = post_results_page(client, study_fixture).context["subject"].results
    assert results.get("patients", "bleed", "all", "count").value == 2
    assert results.get("mrmc_sensitivity", "bleed", "corrected", "sensitivity").value == 1


@pytest.mark.parametrize(
    ("arms", "expected_pair"),
    [
        ([{"key": "thin", "name": "Thin"}, {"key": "thick", "name": "Thick"}], ("thin", "thick")),
        ([CORRECTED_ARM, {"key": "filtered", "name": "Filtered"}, REFERENCE_ARM], ("filtered", "corrected")),
        ([MOTION_ARM, REFERENCE_ARM], ("motion", None)),
        ([REFERENCE_ARM], (None, None)),
    ],
)
def test_any_set_of_arms_has_a_plan_that_saves_and_produces_a_report(client, db, arms, expected_pair):
    study_fixture = create_study_fixture(case_count=2, reader_count=1, arms=arms, items=[QUALITY_ITEMS[0], YES_NO])
    plan = plans.get_current_plan(study_fixture.study)
    assert (plan.baseline, plan.candidate) == expected_pair
    finish_study(study_fixture, lambda read, item: 1)
    assert post_results_page(client, study_fixture).context["conclusion"].cautions == []
    url = reverse("analysis:plan", args=[study_fixture.study.id])
    data = {field.name: field.value() for field in client.get(url).context["form"] if field.value() is not None}
    assert client.post(url, data).status_code == 302


@pytest.mark.parametrize("arms", [SIDE_BY_SIDE_ARMS, [*SIDE_BY_SIDE_ARMS, REFERENCE_ARM]])
def test_a_side_by_side_study_has_results_from_its_first_answer_to_its_last(client, db, arms):
    study_fixture = create_study_fixture(**TEMPLATES["side-by-side-ct"][1] | {"arms": arms})

    def prefer_corrected_arm(read, item):
        return 2 if read.arms[0].key == "corrected" else 4

    score_read(get_session(study_fixture.reader).reads.first(), prefer_corrected_arm)
    assert "100% of answers preferred the corrected arm" in post_results_page(client, study_fixture).text
    finish_study(study_fixture, prefer_corrected_arm)
    assert (
        "Every answer preferred the corrected arm to the motion arm." in post_results_page(client, study_fixture).text
    )
    assert "margin" not in client.get(reverse("analysis:plan", args=[study_fixture.study.id])).context["form"].fields


def test_preference_with_single_reads_is_one_more_section(client, db):
    study_fixture = create_study_fixture(
        arms=[*SIDE_BY_SIDE_ARMS, REFERENCE_ARM], items=[QUALITY_ITEMS[0], PREFERENCE_ITEM]
    )
    finish_study(study_fixture)
    titles = [section.title for section in post_results_page(client, study_fixture).context["sections"]]
    assert titles[:4] == ["Comparison of arms", "Preference", "Cases", "Image quality"]


def test_a_split_plot_study_with_hidden_repeats_uses_every_reader(client, db, study_finisher):
    study_fixture = study_finisher(
        create_study_fixture(case_count=4, reader_count=4, groups=2, repeat_percent=50, items=QUALITY_ITEMS[:1])
    )
    results = post_results_page(client, study_fixture).context["subject"].results
    assert results.get("mrmc_mean_score", "overall_quality", "all", "readers").value == 4
    assert results.get("repeat", "overall_quality", "all", "same_rate").value == 1


def test_the_plan_is_copied_with_the_study_and_updated_when_items_change(draft):
    set_margin(draft, 0.1)
    copy = studies.copy_study(draft.study, draft.coordinator)
    assert plans.get_current_plan(copy) == plans.get_current_plan(draft.study)
    protocol.apply_protocol(copy, {"items": [YES_NO]}, draft.coordinator)
    plan = plans.get_current_plan(copy)
    assert (plan.primary_item, plan.margin, plan.present) == ("bleed", 0.1, 0.75)
    protocol.apply_protocol(copy, {"items": QUALITY_ITEMS}, draft.coordinator)
    assert (plans.get_current_plan(copy).endpoint, plans.get_current_plan(copy).margin) == ("mean_score", None)


def test_a_protocol_cannot_amend_a_frozen_plan(study_fixture):
    exported_protocol = protocol.export_protocol(study_fixture.study)
    protocol.apply_protocol(study_fixture.study, exported_protocol, study_fixture.coordinator)
    with pytest.raises(InputError, match="frozen at launch"):
        protocol.apply_protocol(
            study_fixture.study,
            {"analysis_plan": exported_protocol["analysis_plan"] | {"margin": 0.1}},
            study_fixture.coordinator,
        )


def test_exclusions_withdrawals_and_unreadable_reads_are_reported(client, study_fixture):
    first_read, second_read = get_session(study_fixture.reader).reads.exclude(case__label="C003")
    save_answer(first_read, item="unreadable", value="Black image", base_version=0, request_id=uuid4())
    score_read(second_read)
    exports.export_csv(study_fixture.study, "marks", study_fixture.coordinator)
    membership.remove_member(
        study_fixture.readers[1].memberships.get(), actor=study_fixture.coordinator, keep_scores=False
    )
    finish_study(study_fixture)
    assert "C003" in post_results_page(client, study_fixture).context["subject"].dataset.ratings.cases

    case_operations.exclude_case(
        study_fixture.study.cases.get(label="C003"), study_fixture.coordinator, reason="Consent withdrawn"
    )
    response = post_results_page(client, study_fixture)
    assert response.context["subject"].dataset.ratings.cases == ("C001", "C002")
    for expected_text in [
        f"R1 could not read case {first_read.case.label} in the {first_read.arms[0].key} arm",
        "coordinator saw the results before reading had ended, at 2 of 18 reads.",
        "withdrew reader R2, after results had been seen.",
        "left out the scores of R2, after results had been seen.",
        "excluded case C003, after results had been seen. Reason: Consent withdrawn",
        "Cases or readers were taken out, or put back, after results had been seen.",
    ]:
        assert expected_text in response.text


def test_ranks_measurements_and_own_scales_reach_the_results_under_a_frozen_endpoint(client, db):
    arms = [*SIDE_BY_SIDE_ARMS, {"key": "filtered", "name": "Filtered", "side_by_side": True}]
    items = [
        QUALITY_ITEMS[0],
        PERCENT | {"key": "noise", "label": "Noise", "role": "quality"},
        PERCENT | {"key": "size", "label": "Size", "role": "measurement"},
        {"key": "order", "label": "Order", "role": "preference", "kind": "ranking"},
    ]
    study_fixture = create_study_fixture(case_count=3, arms=arms, items=items, launch=False)
    client.force_login(study_fixture.statistician)
    url = reverse("analysis:plan", args=[study_fixture.study.id])
    form = client.get(url).context["form"]
    settings = {field.name: field.value() for field in form if field.value() is not None}
    client.post(url, settings | {"endpoint": "mean_rank", "primary_item": "order", "comparison": "each_with_baseline"})
    job_queue.run_job(start_launch(study_fixture.study, study_fixture.coordinator).id)
    study_fixture.study.refresh_from_db()

    def generate_score(read, item):
        if item.kind == "ranking":
            return [["corrected", "motion", "filtered"].index(arm.key) + 1 for arm in read.arms]
        return {"noise": 80, "size": 20.5 + (read.arms[0].key == "corrected")}.get(item.key, 3)

    finish_study(study_fixture, generate_score)
    context = post_results_page(client, study_fixture).context["subject"]
    assert (plans.get_frozen_plan(study_fixture.study).endpoint, context.dataset.is_family_primary) == (
        "mean_rank",
        True,
    )
    assert context.results.get("candidates", "order", "corrected-motion", "mean_rank_difference").value == -1
    assert context.results.get("bland_altman", "size", "corrected-motion", "bias").value == 1
    assert context.results.get("quality", "noise", "motion", "mean").value == 80
