"""Integrity check: replays the audit log and compares the result with the database tables."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from uuid import UUID

import numpy as np
from django.db.models import F

from readerstudy.core import audit, database, signed_state, storage
from readerstudy.core.database import cast_to_text, create_json_parser
from readerstudy.models import Annotation, AnnotationSet, Answer, CaseAnswer, Note, Read, Study, Viewport
from readerstudy.models.design import NOTE_KEYS
from readerstudy.models.people import format_reader_label
from readerstudy.reading.annotations import transform_voxels
from readerstudy.reading.sessions import build_audit_fields

_encode_json = json.JSONEncoder(sort_keys=True).encode


def _build_answer_key(read: str, item: str, version: int, value: Any) -> str:
    return f"{read} {item} {version} {value if type(value) is int else _encode_json(value)}"


@dataclass
class AuditedState:
    """The state that determines the ratings. Mappings are sparse: an included case has no entry in `excluded`."""

    answers: Counter[str] = field(default_factory=Counter)
    read_fields: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    unreadable: dict[str, Any] = field(default_factory=dict)
    excluded: dict[str, Any] = field(default_factory=dict)
    practice: dict[str, Any] = field(default_factory=dict)
    excluded_readers: dict[str, Any] = field(default_factory=dict)
    roles: dict[str, dict[str, str]] = field(default_factory=dict)

    def replay_event(self, event: audit.Event) -> None:
        get_detail: Callable[[str], Any] = event.detail.get
        # An erased answer has no "value", and must no longer be stored.
        if event.action in (audit.Action.ANSWERED, audit.Action.ANSWER_CHANGED) and "value" in event.detail:
            self.answers[
                _build_answer_key(get_detail("read"), get_detail("item"), get_detail("version"), get_detail("value"))
            ] += 1
            self.read_fields[get_detail("read")] = tuple(map(get_detail, READ_AUDIT_FIELDS))
            if get_detail("item") == "unreadable":
                _set_or_remove(self.unreadable, get_detail("read"), get_detail("value"))
        if event.action == audit.Action.CASE_ANSWERED and "value" in event.detail:
            self.answers[_build_answer_key(*map(get_detail, ("read", "item", "version", "value")))] += 1
        if event.action in (audit.Action.CASE_EXCLUDED, audit.Action.CASE_INCLUDED, audit.Action.CASE_REMOVED):
            _set_or_remove(self.excluded, get_detail("case"), get_detail("reason"))
        if event.action in (audit.Action.PRACTICE_SET, audit.Action.CASE_REMOVED):
            _set_or_remove(self.practice, get_detail("case"), get_detail("arm"))
        if event.action == audit.Action.CASE_ERASED:
            self.practice.pop(get_detail("case"), None)
        if event.action == audit.Action.STUDY_DISCARDED:
            self.excluded, self.practice = {}, {}
        if event.action == audit.Action.DESIGN_CHANGED:
            for part in filter(get_detail, DESIGN_PARTS):
                self.roles[part] = {row["key"]: row["role"] for row in get_detail(part)}
        if event.action == audit.Action.SCORES_COUNTED:
            _set_or_remove(self.excluded_readers, get_detail("reader"), not get_detail("counted"))


READ_AUDIT_FIELDS = ("reader", "session", "case", "arm", "right_arm", "repeat")
# Their roles determine which arm provides the truth, and which items have a truth value.
DESIGN_PARTS = ("arms", "items")
# Floating-point results can differ between hosts.
POINT_TOLERANCE_MM = 1e-6
FIELD_DESCRIPTIONS = {
    "answers": "answers",
    "read_fields": "readers, cases or arms of reads",
    "unreadable": "unreadable reads",
    "excluded": "excluded cases",
    "practice": "practice cases",
    "excluded_readers": "readers whose scores are left out",
    "roles": "roles of arms or items",
}


def _set_or_remove(mapping: dict[str, Any], key: str, value: Any) -> None:
    if value:
        mapping[key] = value
    else:
        mapping.pop(key, None)


def _iterate_stored_versions(study: Study) -> Iterator[tuple[str, str, int, Any]]:
    """Yield the read id, key, version and value of every stored answer, note and annotation set."""
    normalize_uuid, parse_value = cache(lambda text: str(UUID(text))), create_json_parser()
    for model, key_field in ((Answer, "item__key"), (Note, "key")):
        rows = model.objects.filter(read__session__reader__study=study)
        for read_id, key, version, value in rows.values_list(
            cast_to_text("read"), key_field, "version", cast_to_text("value")
        ).iterator():
            yield normalize_uuid(read_id), key, version, parse_value(value)
    annotation_sets = AnnotationSet.objects.filter(read__session__reader__study=study)
    annotation_sets = annotation_sets.select_related("item").prefetch_related("annotations")
    for annotation_set in annotation_sets.iterator(database.ROW_BATCH_SIZE):
        yield str(annotation_set.read_id), annotation_set.key, annotation_set.version, annotation_set.value


def _load_stored_state(study: Study) -> AuditedState:
    state, answered_read_ids = AuditedState(), set()
    for read_id, key, version, value in _iterate_stored_versions(study):
        state.answers[_build_answer_key(read_id, key, version, value)] += 1
        answered_read_ids.add(read_id)
    for answer in CaseAnswer.objects.filter(case__study=study).iterator():
        state.answers[_build_answer_key(answer.subject, answer.key, answer.version, answer.signed_value)] += 1
    read_rows = Read.objects.filter(session__reader__study=study).iterate_rows(
        "id", "session__reader__number", "session__number", "case__label", "repeat", "unreadable_reason"
    )
    for arm_keys, read_id, reader, session, case, repeat, unreadable_reason in read_rows:
        _set_or_remove(state.unreadable, str(read_id), unreadable_reason)
        if str(read_id) in answered_read_ids:
            audit_fields = build_audit_fields(format_reader_label(reader), session, case, arm_keys, repeat)
            state.read_fields[str(read_id)] = tuple(map(audit_fields.get, READ_AUDIT_FIELDS))
    for label, reason, arm in study.cases.values_list("label", "excluded_reason", "practice_arm__key"):
        _set_or_remove(state.excluded, label, reason)
        _set_or_remove(state.practice, label, arm)
    state.excluded_readers = {reader.label: True for reader in study.members.filter(in_analysis=False)}
    state.roles = {section: dict(getattr(study, section).values_list("key", "role")) for section in DESIGN_PARTS}
    return state


def _has_inconsistent_annotations(study: Study) -> bool:
    """Return whether any `viewport`, `item` or `patient_points` differs from what the signed fields determine."""
    annotations = Annotation.objects.filter(annotation_set__read__session__reader__study=study)
    if annotations.exclude(viewport__read=F("annotation_set__read")).exists():
        return True
    if annotations.filter(annotation_set__item__isnull=False).exclude(item=F("annotation_set__item")).exists():
        return True
    rows: Any = annotations.filter(patient_points__isnull=False).values_list(
        "voxel_points", "patient_points", "viewport__series__display__to_patient"
    )
    return any(
        to_patient is None
        or not np.allclose(patient_points, transform_voxels(voxel_points, to_patient), rtol=0, atol=POINT_TOLERANCE_MM)
        for voxel_points, patient_points, to_patient in rows.iterator()
    )


@database.open_snapshot()
def _verify_imported_archive(study: Study) -> list[str]:
    path, events = (
        storage.get_imported_archive_path(study.id),
        study.events.filter(action=audit.Action.ARCHIVE_IMPORTED),
    )
    if path.exists() and events.filter(detail__file_sha256=storage.compute_file_hash(path)).exists():
        return []
    return ["The stored archive is missing, or is not the one that was imported."]


def verify_study(study: Study) -> list[str]:
    """Return an error message for each external modification of the audit log or of the state that it records."""
    recorded_state, signatures = AuditedState(), signed_state.SignatureReplay()

    def replay_event(event: audit.Event) -> None:
        recorded_state.replay_event(event)
        signatures.replay_event(event)

    errors = audit.verify_chain(study, replay_event)
    if study.is_imported:
        return errors + _verify_imported_archive(study)
    errors += [f"The stored {name} differs from the trail." for name in signatures.find_modified_states(study)]
    if Viewport.objects.filter(read__case__study=study).exclude(series__case=F("read__case")).exists():
        errors.append("A stored read shows an image of another case.")
    # Audit events do not record an answer's table, and exports ignore a note whose key is not in `NOTE_KEYS`.
    if Note.objects.filter(read__case__study=study).exclude(key__in=NOTE_KEYS).exists():
        errors.append("An answer or a list of marks is stored as a note.")
    if _has_inconsistent_annotations(study):
        errors.append("A stored mark has another image or other patient coordinates than its signed voxel.")
    stored_state = _load_stored_state(study)
    mismatches = (
        name
        for field_name, name in FIELD_DESCRIPTIONS.items()
        if getattr(stored_state, field_name) != getattr(recorded_state, field_name)
    )
    return errors + [f"The stored {name} differ from those in the trail." for name in mismatches]
