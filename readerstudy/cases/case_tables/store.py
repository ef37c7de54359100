"""Stores the truth, age, sex and subgroup values of a study's cases. Functions that write require the study lock."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from typing import Any

from django.db.models import QuerySet

from readerstudy.cases.case_tables.cells import SEX_NAMES
from readerstudy.cases.case_tables.columns import AGE, SEX, TRUTH_PREFIX
from readerstudy.core import audit, signed_state
from readerstudy.models import Case, CaseColumn, CaseValue, Item, Study, User

STATE_NAME = "case table"

# By `Column.name`, then by target: a case's label, or the `pending_hash` of a case that is not imported yet.
ValuesByColumn = dict[str, dict[str, Any]]


def get_lesion_labels(study: Study) -> dict[str, str]:
    """Return the labels of the items that can have a truth value, by item key."""
    return dict(study.items.filter(role=Item.Role.LESION).values_list("key", "label"))


def serialize_values(study: Any) -> list[Any]:
    """Return the sorted values for `signed_state`. `study` may be a migration's historical model."""
    fields = (
        "item_id",
        "name",
        "case_values__case_id",
        "case_values__pending_hash",
        "case_values__salt",
        "case_values__value",
    )
    rows = study.case_columns.filter(case_values__isnull=False).values_list(*fields)
    return sorted(([*map(str, row[:-1]), row[-1]] for row in rows), key=lambda row: row[:-1])


def serialize_state(study: Study) -> list[Any]:
    """Return `serialize_values`, followed by the lesions of each value that has any."""
    rows = CaseValue.objects.filter(column__study=study, lesions__isnull=False).values_list("salt", "lesions")
    return serialize_values(study) + sorted(
        ([str(salt), lesions] for salt, lesions in rows), key=lambda row: str(row[0])
    )


def record_change(study: Study, user: User | None, action: audit.Action) -> AbstractContextManager[dict[str, Any]]:
    return signed_state.record_change(STATE_NAME, action, study=study, user=user)


def get_columns(study: Study) -> dict[str, CaseColumn]:
    """Return the stored columns of `study`, keyed by `Column.name`."""
    columns = study.case_columns.select_related("item")
    return {TRUTH_PREFIX + column.item.key if column.item else column.name: column for column in columns}


def load_values(study: Study) -> ValuesByColumn:
    names = {column.id: name for name, column in get_columns(study).items()}
    values: ValuesByColumn = {name: {} for name in names.values()}
    rows = CaseValue.objects.filter(column__in=names).values_list("column", "case__label", "pending_hash", "value")
    for column_id, label, pending_hash, value in rows:
        values[names[column_id]][label or pending_hash] = value
    return values


def load_imported_values(study: Study) -> ValuesByColumn:
    """Return the ages and sexes that the import set on the cases. Stored values override them."""
    rows = list(study.cases.values_list("label", "age", "sex"))
    return {
        AGE: {label: age for label, age, _ in rows if age is not None},
        SEX: {label: SEX_NAMES[sex] for label, _, sex in rows if sex in SEX_NAMES},
    }


def save_values(study: Study, changes: ValuesByColumn) -> None:
    """Set each value of `changes`, or delete it if it is None. Call inside `record_change`."""
    columns, case_ids = get_columns(study), dict(study.cases.values_list("label", "id"))
    for name, values in changes.items():
        column = columns.get(name) or _create_column(study, name)
        rows = column.case_values.values_list("id", "case__label", "pending_hash")
        outdated_ids = [row_id for row_id, label, pending_hash in rows if (label or pending_hash) in values]
        CaseValue.objects.filter(id__in=outdated_ids).delete()
        CaseValue.objects.bulk_create(
            CaseValue(
                column=column,
                case_id=case_ids.get(target),
                pending_hash="" if target in case_ids else target,
                value=value,
            )
            for target, value in values.items()
            if value is not None
        )
    _delete_empty_columns(study)


def attach_pending_values(study: Study, user: User | None, cases: Collection[Case]) -> None:
    """Attach values uploaded in advance to the newly imported `cases`. The most recent value takes precedence."""
    cases_by_hash = defaultdict(list)
    for case in cases:
        for case_hash in filter(None, [case.source_hash, case.patient.id_hash if case.patient else None]):
            cases_by_hash[case_hash].append(case)
    with record_change(study, user, audit.Action.CASE_VALUES_ATTACHED) as detail:
        labels = set()
        for row in CaseValue.objects.filter(column__study=study, case=None).order_by("id"):
            if len(matches := cases_by_hash.get(row.pending_hash, [])) == 1:
                existing_values = CaseValue.objects.filter(column=row.column_id, case=matches[0])
                existing_values.filter(id__lt=row.id).delete()
                if existing_values.exists():
                    row.delete()
                else:
                    CaseValue.objects.filter(id=row.id).update(case=matches[0], pending_hash="")
                    labels.add(matches[0].label)
        detail["cases"] = sorted(labels)


def delete_values(study: Study, user: User | None, values: QuerySet[CaseValue], **event_detail: str) -> None:
    with record_change(study, user, audit.Action.CASE_VALUES_DELETED) as detail:
        detail.update(event_detail)
        values.delete()
        _delete_empty_columns(study)


def delete_case_values(case: Case, user: User | None) -> None:
    delete_values(case.study, user, case.case_values.all(), case=case.label)


def delete_columns(study: Study, user: User, columns: Iterable[CaseColumn]) -> None:
    with record_change(study, user, audit.Action.CASE_VALUES_DELETED):
        for column in columns:
            column.delete()


def _create_column(study: Study, name: str) -> CaseColumn:
    if name.startswith(TRUTH_PREFIX):
        return study.case_columns.create(item=study.items.get(key=name.removeprefix(TRUTH_PREFIX)))
    return study.case_columns.create(name=name)


def _delete_empty_columns(study: Study) -> None:
    study.case_columns.filter(case_values=None).delete()
