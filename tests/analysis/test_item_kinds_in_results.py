from uuid import uuid4

import pytest

from analysis import plans, runs
from analysis.inputs import analyze_inputs
from readerstudy.models import Read
from readerstudy.reading.answers import save_answer
from tests.designs import DETECTION_ITEMS, RANKING_ITEM, launch_with_design
from tests.factories import create_study_fixture

CONSPICUITY_ITEM = {"key": "conspicuity", "label": "Conspicuity", "role": "quality", "scale": ["low", "high"]}


def test_marks_measurements_and_ranks_are_analysed_and_hidden_items_are_not_missing(db):
    arms = [{"key": key, "name": key} for key in ("old", "new")]
    study_fixture = create_study_fixture(case_count=2, arms=arms, launch=False)
    items = [*DETECTION_ITEMS[:2], CONSPICUITY_ITEM | {"condition_item": "bleeds", "condition_answers": ["yes"]}]
    study = launch_with_design(
        study_fixture, items=items, side_by_side=("old", "new"), side_by_side_item=RANKING_ITEM
    ).study
    points = [{"slice": 2, "row": 10, "column": column} for column in (10, 15)]
    for read in Read.objects.all():
        read.session.reader.sessions.update(opens_at=study.launched_at)
        if read.is_side_by_side:
            values = {"rank": [1 if arm.key == "new" else 2 for arm in read.arms]}
        else:
            marks = [{"points": points[:1], "rating": 3}] if read.case.label == "C001" else []
            values = {"conspicuity": 2, "bleeds": marks, "diameter": [{"plane": "axial", "points": points}]}
            if marks and read.arms[0].key == "old" and read.session.reader.number == 1:
                del values["conspicuity"]
        for key, value in values.items():
            save_answer(read, item=key, value=value, base_version=0, request_id=uuid4())

    analysis = analyze_inputs(runs.build_inputs(study, plans.get_current_plan(study)))
    assert analysis.results.get("design", "all", "all", "scores_missing").value == 1
    assert analysis.results.get("quality", "conspicuity", "new", "mean").n == 1
    assert (analysis.plan.measurement_items, analysis.plan.rank_items) == (("diameter",), ("rank",))
    for item, expected in {"bleeds": [3, 0], "diameter": [20, float("nan")], "rank": [1, 1]}.items():
        assert analysis.dataset.get_scores([item], ["new"])[0, 0, 0] == pytest.approx(expected, nan_ok=True)
