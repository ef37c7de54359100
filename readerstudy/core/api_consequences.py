"""API helpers for previews of irreversible actions, and for optimistic locking with ETags."""

from collections.abc import Callable
from typing import Any

from django.utils.http import quote_etag
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.core.consequences import Consequence

IF_MATCH = OpenApiParameter(
    "If-Match", location="header", description="The ETag of an earlier GET. If it is stale, the reply is 409."
)


class ConsequenceSerializer(serializers.Serializer):
    key = serializers.CharField()
    text = serializers.CharField()
    requires_acknowledgement = serializers.BooleanField(help_text="If true, `acknowledged` must contain `key`")


class ConsequencesSerializer(serializers.Serializer):
    consequences = ConsequenceSerializer(many=True)


class AcknowledgementSerializer(serializers.Serializer):
    acknowledged = serializers.ListField(
        child=serializers.CharField(), default=list, help_text="The keys of the consequences that you accept"
    )


document_preview: Callable[[Any], Any] = extend_schema(
    methods=["GET"], responses=ConsequencesSerializer, description="What the action would do. It changes nothing."
)


def build_preview_response(consequences: list[Consequence]) -> Response:
    return Response(ConsequencesSerializer({"consequences": consequences}).data)


def build_versioned_response(data: Any, version: str) -> Response:
    return Response(data, headers={"ETag": quote_etag(version)})


def get_base_version(request: Request) -> str | None:
    """Return the version in If-Match, or None for "*" or no header. Accept weak ETags, which proxies may produce."""
    header = request.headers.get("If-Match", "*").strip()
    return None if header == "*" else header.removeprefix("W/").strip('"')
