from uuid import uuid4

import numpy as np
import pytest
from django.urls import reverse

from analysis import history, lesion_inputs
from analysis.report.study_facts import ExpertPanel
from analysis.study_facts import summarize_expert_panel
from imaging.masks import transform_points
from readerstudy.common.errors import InputError
from readerstudy.design.protocol import apply_protocol, export_protocol
from readerstudy.members import membership
from readerstudy.records.integrity import verify_study
from readerstudy.truth import panel
from readerstudy.truth.lesions import Truth, load_truths
from readerstudy.truth.tasks import AdjudicationTask, ExpertTask
from tests.factories import create_user, join_study
from tests.routes import iter_study_requests

ITEMS = [
    {"key": "bleed", "label": "Bleed", "role": "lesion", "kind": "marks", "minimum": 1, "maximum": 5},
    {"key": "shift", "label": "Shift", "role": "lesion", "kind": "yes_no"},
]


def create_task(study, name, task_class=ExpertTask):
    return task_class(join_study(study, create_user(name), task_class.roles[0]))


def save_value(task, label, item, value):
    case = task.study.cases.get(label=label)
    base_version = task.select_answers().filter(case=case, key=item).count()
    task.save_answer(case, item=item, value=value, base_version=base_version, request_id=uuid4())


def draw_lesions(task, label, *centers_x, radius=4):
    """Draw a line through (x, 63, 10) of the reference scan for each of `centers_x`."""
    to_voxels = np.linalg.inv(task.get_series(task.study.cases.get(label=label))[0].display["to_patient"])
    lines = []
    for x in centers_x:
        ends = transform_points([[x - radius, 63, 10], [x + radius, 63, 10]], to_voxels).tolist()
        points = [dict(zip(("column", "row", "slice"), end, strict=True)) for end in ends]
        lines.append({"plane": "axial", "points": points})
    save_value(task, label, "bleed", lines)


def get_statuses(study, item="bleed"):
    return [verdict.status.name for verdict in panel.list_verdicts(study) if verdict.item.key == item]


def test_disagreements_go_to_the_adjudicator_and_verdicts_are_stored_as_an_upload_is(create_lesion_study, client):
    study_fixture = create_lesion_study(items=ITEMS)
    study, coordinator = study_fixture.study, study_fixture.coordinator
    first, second = create_task(study, "first"), create_task(study, "second")
    adjudicator = create_task(study, "adjudicator", AdjudicationTask)
    draw_lesions(first, "C001", 87)
    draw_lesions(first, "C002", 88, 40)
    draw_lesions(first, "C003")
    client.force_login(second.member.user)
    payload = client.get(reverse("readerstudy:api-expert-case", args=[study.id, "C001"])).json()
    assert (payload["answers"], [viewport["label"] for viewport in payload["viewports"]]) == ({}, ["Reference"])
    draw_lesions(second, "C001", 89, radius=6)
    draw_lesions(second, "C002", 88)
    for task in (first, second):
        save_value(task, "C002", "shift", 1)
    assert get_statuses(study) == ["AGREED", "DISPUTED", "WAITING"]
    with pytest.raises(InputError, match="An expert has begun"):
        apply_protocol(study, {"truth_rule": "majority"}, coordinator)

    client.force_login(adjudicator.member.user)
    urls = [reverse("readerstudy:api-adjudication-case", args=[study.id, label]) for label in ("C001", "C002")]
    payload = client.get(urls[1]).json()
    assert client.get(urls[0]).status_code == 404
    assert [item["key"] for item in payload["items"]] == ["bleed"]
    assert [box["label"] for box in payload["overlay"]["boxes"]] == ["Expert 1", "Expert 1", "Expert 2"]
    draw_lesions(adjudicator, "C002")
    save_value(second, "C003", "unreadable", "Streaks")
    assert get_statuses(study) == ["AGREED", "ADJUDICATED", "AGREED"]
    assert "C001, C002, C003 is not the stored truth" in next(lesion_inputs.list_cautions(study))

    client.force_login(study_fixture.statistician)
    url = reverse("readerstudy:api-verdicts", args=[study.id])
    body = {"base_version": client.get(url).json()["version"]}
    assert client.post(url, body, content_type="application/json").json() == {"cases": ["C001", "C002", "C003"]}
    truths = load_truths(study)
    (lesion,) = truths["C001", "bleed"].lesions
    assert [lesion.radius_mm, *lesion.positions[0].center] == pytest.approx([5, 88, 63, 10], abs=0.02)
    assert (truths["C002", "bleed"], truths["C002", "shift"]) == (Truth(False), Truth(True))
    assert summarize_expert_panel(study, {"C001", "C002"}) == ExpertPanel(2, {"agreed": 2, "adjudicated": 1}, 0)

    draw_lesions(adjudicator, "C002", 88)
    assert client.post(url, body, content_type="application/json").status_code == 409
    with pytest.raises(InputError, match="needs a reason"):
        panel.store_verdicts(study, coordinator)
    panel.store_verdicts(study, coordinator, reason="Second look")
    assert "Bleed from negative to positive in C002" in str(history.list_entries(study))
    assert verify_study(study) == []


def test_the_majority_decides_each_lesion_and_leaves_ties_undecided(create_lesion_study):
    study_fixture = create_lesion_study(truth_rule="majority")
    study = study_fixture.study
    assert export_protocol(study)["truth_rule"] == "majority"
    experts = [create_task(study, f"expert{index}") for index in range(3)]
    for label, opinions in {"C001": [(88, 40), (89,), ()], "C002": [(88,), (), ()], "C003": [(88,), (40,), ()]}.items():
        for task, centers_x in zip(experts, opinions, strict=True):
            draw_lesions(task, label, *centers_x)
    assert get_statuses(study) == ["MAJORITY", "MAJORITY", "DISPUTED"]
    assert [len(verdict.truth.lesions) for verdict in panel.list_verdicts(study)[:2]] == [1, 0]
    membership.remove_member(experts[2].member, actor=study_fixture.coordinator)
    assert get_statuses(study) == ["DISPUTED"] * 3


def test_an_expert_holds_no_other_role_and_reaches_only_their_own_task(create_lesion_study, client):
    study_fixture = create_lesion_study(case_count=1)
    study = study_fixture.study
    expert = create_task(study, "expert").member.user
    for user, role in [(study_fixture.reader, "expert"), (study_fixture.statistician, "expert"), (expert, "reader")]:
        with pytest.raises(InputError, match="cannot hold two roles"):
            join_study(study, user, role)
    client.force_login(expert)
    routes = {
        route.removeprefix("readerstudy:")
        for route, method, path in iter_study_requests(study)
        if method == "GET" and client.get(path).status_code < 400
    }
    assert routes == {"study", "api-study", "expert", "expert-case", "api-expert-case", "api-expert-pixels"}
