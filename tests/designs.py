"""Helpers that launch studies with non-default designs."""

from readerstudy.design import protocol
from readerstudy.design.protocol_templates import PREFERENCE_ITEM
from readerstudy.jobs import job_queue
from tests.factories import create_study_fixture, start_launch


def launch_with_design(study_fixture, *, items=None, side_by_side=(), side_by_side_item=PREFERENCE_ITEM):
    """Launch a draft with `items` (default: unchanged). `side_by_side` contains the keys of the arms to compare."""
    design = protocol.serialize_design(study_fixture.study)
    arms = [arm | {"side_by_side": arm["key"] in side_by_side} for arm in design["arms"]]
    items = (design["items"] if items is None else items) + ([side_by_side_item] if side_by_side else [])
    protocol.apply_protocol(study_fixture.study, {"arms": arms, "items": items}, study_fixture.coordinator)
    job_queue.run_job(start_launch(study_fixture.study, study_fixture.coordinator).id)
    study_fixture.study.refresh_from_db()
    return study_fixture


# One item of each kind whose answer is a list, some with conditions.
DETECTION_ITEMS = [
    {"key": "bleeds", "label": "Bleeds", "role": "lesion", "kind": "marks", "scale": ["possible", "likely", "certain"]},
    {
        "key": "diameter",
        "label": "Largest diameter",
        "role": "measurement",
        "kind": "line",
        "help_text": "Across the largest bleed, on its largest slice.",
        "condition_item": "bleeds",
        "condition_answers": ["yes"],
    },
    {"key": "signs", "label": "Signs", "kind": "multiple_choice", "scale": ["edema", "shift", "fracture"]},
    {
        "key": "side",
        "label": "Side of the shift",
        "kind": "choice",
        "scale": ["left", "right"],
        "condition_item": "signs",
        "condition_answers": ["shift"],
    },
    {"key": "density", "label": "Brain density", "role": "measurement", "kind": "ellipse"},
    {"key": "extent", "label": "Extent", "kind": "outline", "measure": "area_mm2", "required": False},
]
RANKING_ITEM = {"key": "rank", "label": "Rank the images by overall quality", "role": "preference", "kind": "ranking"}


def launch_ranking_study(**options):
    """Return the fixture of a launched study in which three arms are ranked, with no single reads."""
    study_fixture = create_study_fixture(launch=False, **options)
    arm_keys = list(study_fixture.study.get_arm_names())
    return launch_with_design(study_fixture, items=[], side_by_side=arm_keys, side_by_side_item=RANKING_ITEM)
