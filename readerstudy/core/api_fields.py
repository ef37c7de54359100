"""Rejects request fields and query parameters that an endpoint's OpenAPI schema does not declare."""

import threading
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.mixins import ListModelMixin
from rest_framework.parsers import MultiPartParser
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request

from readerstudy.common.errors import InputError

CSRF_FIELD = "csrfmiddlewaretoken"
PAGINATION_PARAMETERS = ("limit", "offset")
# drf-spectacular resolves its extensions lazily into class attributes, which raises if two threads do it together.
SCHEMA_LOCK = threading.Lock()


def check_known_names(names: Iterable[str], known_names: Collection[str], kind: str = "field", path: str = "") -> None:
    if unknown_names := [name for name in names if name not in known_names and name != CSRF_FIELD]:
        hint = f"Expected one of: {', '.join(known_names)}." if known_names else "This request takes none."
        raise InputError(f"Unknown or read-only {kind} {path + unknown_names[0][:60]!r}. {hint}")


def check_known_fields(field: Any, data: Any, path: str = "") -> None:
    """Raise InputError if `data` has a key, at any depth, that the serializer `field` would ignore.

    A serializer with `is_schema_only` only documents a body, which its endpoint validates as strictly.
    """
    if getattr(field, "is_schema_only", False):
        return
    if isinstance(field, serializers.Serializer) and isinstance(data, Mapping):
        writable_fields = {
            name: nested_field for name, nested_field in field.fields.items() if not nested_field.read_only
        }
        check_known_names(data, writable_fields, path=path)
        for name in data.keys() & writable_fields.keys():
            check_known_fields(writable_fields[name], data[name], f"{path}{name}.")
    elif isinstance(data, list | dict) and hasattr(field, "child"):
        for value in data.values() if isinstance(data, dict) else data:
            check_known_fields(field.child, value, path)


class _Declaration(NamedTuple):
    query_parameters: list[str]
    body: Any


@cache
def _load_declaration(callback: Any, method: str) -> _Declaration:
    """Return what `extend_schema` declares for `method` of the view function `callback`."""
    from drf_spectacular.generators import SchemaGenerator

    generator = SchemaGenerator()  # It holds the only strong reference to `view.schema`.
    # `get_request_serializer` would print an error for a method with no declared body.
    with SCHEMA_LOCK, GENERATOR_STATS.silence():
        view = generator.create_view(callback, method)
        schema = view.schema
        schema.method = method
        parameters, body = schema.get_override_parameters(), schema.get_request_serializer()
    names = [parameter.name for parameter in parameters if parameter.location == OpenApiParameter.QUERY]
    if method == "GET" and isinstance(view, ListModelMixin):
        names += PAGINATION_PARAMETERS
    return _Declaration(names, body)


class DeclaredFieldsOnly(BasePermission):
    """A default permission class, because DRF has no other hook that runs for every endpoint after authentication."""

    def has_permission(self, request: Request, view: Any) -> bool:
        method = "GET" if request.method == "HEAD" else str(request.method)
        if method == "OPTIONS" or method not in view.allowed_methods or request.resolver_match is None:
            return True
        declaration = _load_declaration(request.resolver_match.func, method)
        check_known_names(request.query_params, declaration.query_parameters, "query parameter")
        # An upload must not be spooled before authorisation, so its fields are checked when it is parsed.
        is_upload = any(isinstance(parser, MultiPartParser) for parser in request.parsers or ())
        if method in SAFE_METHODS or is_upload:
            return True
        if declaration.body is None:
            is_json = request.content_type.startswith("application/json")
            data = request.data if is_json else request._request.POST
            check_known_fields(serializers.Serializer(), data)
        elif request.content_type.startswith("application/json"):
            check_known_fields(
                declaration.body() if isinstance(declaration.body, type) else declaration.body, request.data
            )
        return True
