import csv
import io
import json
from uuid import uuid4

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from readerstudy.cases import case_operations
from readerstudy.common.errors import InputError
from readerstudy.design import protocol, studies
from readerstudy.design.protocol_templates import TEMPLATES
from readerstudy.jobs import job_queue
from readerstudy.launch import launching
from readerstudy.models import Study
from readerstudy.reading import blinded
from readerstudy.reading.answers import save_answer
from readerstudy.reading.sessions import record_activity
from tests.factories import create_user, get_session

pytestmark = pytest.mark.postgresql

ITEMS_OF_EACH_KIND = [
    {"key": "noise", "label": "Noise", "role": "quality", "scale": ["high", "some", "none"]},
    {"key": "bleed", "label": "Bleed", "role": "lesion", "kind": "yes_no"},
    {"key": "side", "label": "Side", "kind": "choice", "scale": ["left", "right"]},
    {"key": "shift", "label": "Shift, mm", "kind": "number", "minimum": 0, "maximum": 30},
    {"key": "finding", "label": "Finding", "kind": "text", "required": False},
]
SCALE_ITEM = {"key": "a", "label": "A", "scale": ["x", "y"]}


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_protocol_file_reproduces_the_design_with_another_seed(db, client, template):
    user = create_user("maker", may_create_studies=True)
    study = studies.create_study(user, TEMPLATES[template][1], name="First", washout_days=9, instructions="Läs\nnoga")
    client.force_login(user)
    file = SimpleUploadedFile("p.json", client.get(reverse("readerstudy:protocol", args=[study.id])).content)
    client.post(reverse("readerstudy:new-study"), {"name": "Second", "template": "portable-ct", "file": file})
    second_study = Study.objects.get(name="Second")
    assert protocol.export_protocol(second_study) == protocol.export_protocol(study) | {"name": "Second"}
    assert second_study.seed != study.seed
    assert str(study.seed) not in json.dumps(protocol.export_protocol(study))


def test_a_copy_has_the_design_but_no_cases_or_readers(study_fixture):
    study_copy = studies.copy_study(study_fixture.study, study_fixture.coordinator)
    assert protocol.serialize_design(study_copy)["items"] == protocol.serialize_design(study_fixture.study)["items"]
    assert (study_copy.is_draft, study_copy.cases.count(), study_copy.members.count()) == (True, 0, 1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"washout_days": 1.5}, "washout_days: This value is of the wrong type"),
        ({"washout_days": -1}, "washout_days: Ensure"),
        ({"name": "a\0b"}, "NUL"),
        ({"washout": 3}, "washout: There is no such field"),
        ({"format": 2}, "format 1 only"),
        ({"items": []}, "1 to 100 items"),
        ({"items": [SCALE_ITEM, SCALE_ITEM]}, "Two items have the key a"),
        ({"items": [SCALE_ITEM | {"key": "comment"}]}, "Item “A”, key: This key is reserved"),
        ({"items": [SCALE_ITEM | {"scale": ["one"]}]}, "Item “A”, scale: Give 2 to 20"),
        ({"items": [SCALE_ITEM | {"kind": "number"}]}, "needs a minimum and a maximum"),
        ({"items": [SCALE_ITEM | {"kind": "text", "role": "lesion"}]}, "no order"),
        ({"items": [SCALE_ITEM | {"role": "preference"}]}, "exactly two arms"),
        ({"items": [SCALE_ITEM | {"required": False}]}, "must be required"),
        ({"arms": [{"key": "motion", "name": "M"}]}, "Corrected arm has images"),
        ({"arms": [{"key": "all", "name": "All"}]}, "reserved"),
        ({"modality": "MR"}, "once there are cases"),
    ],
)
def test_an_invalid_protocol_reports_its_error_and_changes_nothing(draft, overrides, message):
    original_design = protocol.serialize_design(draft.study)
    with pytest.raises(InputError, match=message):
        protocol.apply_protocol(draft.study, {"instructions": "New"} | overrides, draft.coordinator)
    assert protocol.serialize_design(Study.objects.get()) == original_design


def test_the_schedule_locks_at_launch_and_items_at_the_first_view(study_fixture):
    def update_design(**design):
        protocol.apply_protocol(study_fixture.study, design, study_fixture.coordinator)

    with pytest.raises(InputError, match="washout days cannot change"):
        update_design(washout_days=1)
    items = protocol.serialize_design(study_fixture.study)["items"]
    update_design(items=[items[0] | {"label": "Reworded"}, *items[1:]])
    blinded.serialize_read(get_session(study_fixture.reader).reads.first())
    with pytest.raises(InputError, match="locked"):
        update_design(items=items)
    update_design(instructions="Still open")
    assert study_fixture.study.items.first().label == "Reworded"


def test_a_stale_design_form_is_rejected_and_changes_nothing(draft, client):
    client.force_login(draft.coordinator)
    url = reverse("readerstudy:design", args=[draft.study.id])
    form = {name: getattr(draft.study, name) for name in protocol.SETTINGS} | {"washout_days": 28}
    stale_hash = protocol.compute_design_hash(draft.study)
    current_hash = protocol.compute_design_hash(
        protocol.apply_protocol(draft.study, {"name": "Renamed"}, draft.coordinator)
    )
    assert "someone changed the design" in client.post(url, form | {"based_on": stale_hash}).text
    job_queue.run_job(launching.enqueue_launch(draft.study, draft.coordinator).id)
    assert "washout days cannot change" in client.post(url, form | {"based_on": current_hash}).text
    assert Study.objects.get().washout_days == 14


def test_an_expected_answer_is_removed_when_its_scale_changes(draft):
    case = draft.study.cases.first()
    case_operations.set_practice_case(case, draft.coordinator, arm="motion", expected={"overall_quality": 5, "edh": 4})
    first_item, *other_items = protocol.serialize_design(draft.study)["items"]
    protocol.apply_protocol(
        draft.study, {"items": [first_item | {"scale": first_item["scale"][::-1]}, *other_items]}, draft.coordinator
    )
    assert draft.study.cases.first().expected == {"edh": 4}


def test_every_kind_of_answer_is_exported_to_its_table(draft, client):
    protocol.apply_protocol(draft.study, {"items": ITEMS_OF_EACH_KIND}, draft.coordinator)
    job_queue.run_job(launching.enqueue_launch(draft.study, draft.coordinator).id)
    read = get_session(draft.reader).reads.first()
    answers = {"noise": 3, "bleed": 0, "side": 2, "finding": "=1+1", "comment": "Odd", "shift": 4.5}
    answers["marks"] = [{"item": "bleed", "slice": 2, "row": 10.5, "column": 20}]
    for item, value in answers.items():
        assert read.finished == (item == "marks")
        save_answer(read, item=item, value=value, base_version=0, request_id=uuid4())
    record_activity(read, seconds=4, slices=[0, 1, 2, 5, 99], screen={"width": 900, "height": 600})
    client.force_login(draft.statistician)

    def download_table(name):
        text = client.get(reverse("readerstudy:export", args=[draft.study.id, name])).content.decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text)))

    other_answers = {row["item"]: row["score"] for row in download_table("other-answers")}
    assert other_answers == {"side": "right", "shift": "4.5", "finding": "'=1+1"}
    assert [(row["item"], row["y_mm"]) for row in download_table("marks")] == [("bleed", "42.0")]
    row = download_table("reads")[0]
    assert (row["slices"], row["slices_seen"], row["which_slices"]) == ("6", "4", "1 to 3; 6")
    assert (row["display_width"], row["comment"], row["seconds"]) == ("900", "Odd", "4.0")
