"""Deletes rows with everything that belongs to them, following the schema's foreign keys.

A row belongs to the target of each foreign key that is required, cascades, or is in `NULLABLE_OWNER_FIELDS`. Any other
foreign key is a reference, and is set to NULL. So a link to another study's row must be nullable and not cascade.
"""

from typing import Any

from django.db import models, transaction
from django.db.models import QuerySet
from django.db.models.deletion import get_candidate_relations_to_delete

from readerstudy.core import database

NULLABLE_OWNER_FIELDS = {"readerstudy.AuditEvent.study", "readerstudy.Collected.case", "readerstudy.Job.study"}


def list_incoming_fields(model: Any) -> list[Any]:
    """Return the foreign keys that point to `model`, including those with no reverse accessor."""
    relations: Any = get_candidate_relations_to_delete(model._meta)
    return [relation.field for relation in relations]


def is_owner_field(field: Any) -> bool:
    return not field.null or field.remote_field.on_delete is models.CASCADE or str(field) in NULLABLE_OWNER_FIELDS


def delete_with_dependents(rows: QuerySet[Any]) -> None:
    """Delete `rows` and the rows that belong to them, in batches. Outside a transaction, each batch commits."""
    while keys := list(rows.order_by().values_list("pk", flat=True)[: database.ROW_BATCH_SIZE]):
        for field in list_incoming_fields(rows.model):
            dependents = field.model._base_manager.filter(**{f"{field.name}__in": keys})
            if is_owner_field(field):
                delete_with_dependents(dependents)
            else:
                with database.acquire_write_lock():
                    dependents.update(**{field.name: None})
        with database.acquire_write_lock(), transaction.atomic():
            rows.model._base_manager.filter(pk__in=keys).only("pk").delete()
