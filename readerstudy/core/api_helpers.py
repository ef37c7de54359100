"""Authentication, pagination and validation helpers for the API endpoints of all apps."""

from typing import Any

from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.pagination import LimitOffsetPagination
from rest_framework.request import Request

from readerstudy.core.api_fields import check_known_fields

FILE_RESPONSE = {(200, "*/*"): OpenApiTypes.BINARY}
MAX_OFFSET = 10**9


class DefaultPagination(LimitOffsetPagination):
    default_limit = 100
    max_limit = 1000

    def get_offset(self, request: Request) -> int:
        return min(super().get_offset(request), MAX_OFFSET)


class IgnoreAcceptNegotiation(DefaultContentNegotiation):
    """Ignores the Accept header. Each endpoint has one response format, so `Accept: text/csv` must not cause a 406."""

    def select_renderer(self, request: Request, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type


def get_validated_data(serializer_class: type[serializers.Serializer], request: Request) -> dict[str, Any]:
    serializer = serializer_class(data=request.data)
    check_known_fields(serializer, request.data)
    serializer.is_valid(raise_exception=True)
    return serializer.validated_data


def add_error_schema(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """Add the common error response to every operation in the OpenAPI schema `result`."""
    result["components"]["schemas"]["Error"] = {
        "type": "object",
        "properties": {"detail": {"type": "string"}},
        "required": ["detail"],
    }
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    for operations in result["paths"].values():
        for operation in operations.values():
            operation["responses"]["default"] = {"description": "Error response", "content": content}
    return result
