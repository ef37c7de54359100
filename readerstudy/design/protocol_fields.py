"""Assigning a protocol's values to model instances, with type checks and errors that name the field."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models

from readerstudy.common.errors import InputError
from readerstudy.design.item_kinds import get_item_kind
from readerstudy.models import Item, Study

MAX_ROWS = {"arms": 10, "series_types": 6, "items": 100}


@contextmanager
def _convert_validation_errors(field_path: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        field, messages = next(iter(error.message_dict.items()))
        raise InputError(f"{field_path}{field}: {messages[0]}") from error


def assign_fields(instance: models.Model, values: Any, allowed_fields: tuple[str, ...], field_path: str) -> None:
    if not isinstance(values, dict):
        raise InputError(f"{field_path}expected an object with the fields {', '.join(allowed_fields)}.")
    with _convert_validation_errors(field_path):
        for name, value in values.items():
            if name not in allowed_fields:
                raise ValidationError({name: "There is no such field."})
            field: Any = instance._meta.get_field(name)
            if not _has_valid_type(field, value):
                raise ValidationError({name: "This value is of the wrong type."})
            setattr(instance, name, value.replace("\r\n", "\n") if isinstance(value, str) else value)
        instance.full_clean(exclude=["study"], validate_unique=False, validate_constraints=False)
        if isinstance(instance, Item):
            get_item_kind(instance).clean_design()


def _has_valid_type(field: Any, value: Any) -> bool:
    """Return whether `value` matches the type of `field`. Django would coerce 1.5 to 1, and a list to a string."""
    if value is None or field.get_internal_type() == "JSONField":
        return value is not None or field.null
    if isinstance(value, str):
        return isinstance(field, models.CharField | models.TextField)
    field_types = {bool: models.BooleanField, int: models.IntegerField | models.FloatField, float: models.FloatField}
    return type(value) in field_types and isinstance(field, field_types[type(value)])


def build_rows(study: Study, section: str, model: Any, fields: tuple[str, ...], entries: Any) -> list[Any]:
    """Return validated, unsaved arms or items for `entries`. A row whose key is already stored reuses that id."""
    if not isinstance(entries, list) or not 1 <= len(entries) <= MAX_ROWS[section]:
        raise InputError(f"A study has 1 to {MAX_ROWS[section]} {section}.")
    ids_by_key = dict(model.objects.filter(study=study).values_list("key", "id"))
    rows = [model(study=study, position=position) for position in range(len(entries))]
    for row, values in zip(rows, entries, strict=True):
        display_name = isinstance(values, dict) and (values.get("label") or values.get("name"))
        identifier = f"“{display_name}”" if display_name else row.position + 1
        assign_fields(row, values, fields, f"{model.__name__} {identifier}, ")
        row.id = ids_by_key.get(row.key, row.id)
    key, count = Counter(row.key for row in rows).most_common(1)[0]
    if count > 1:
        raise InputError(f"Two {section} have the key {key}.")
    return rows
