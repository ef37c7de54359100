"""An image panel's parameters, as the page and the API take them."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any
from urllib.parse import urlencode

from rest_framework import serializers

from analysis.image_panels.panels import DEFAULT_ZOOM, PanelRequest
from readerstudy.common.errors import InputError


class PanelSerializer(serializers.Serializer):
    case = serializers.CharField(max_length=20, help_text="A case's label")
    series = serializers.CharField(required=False, help_text="A series type's name. By default, the first")
    slices = serializers.RegexField(
        r"^\d{1,5}([, ]+\d{1,5})*$",
        required=False,
        max_length=200,
        error_messages={"invalid": "Expected whole numbers, separated by commas."},
        help_text="From 1: one for all arms, or one for each. By default, where the compared arms differ most",
    )
    window = serializers.CharField(required=False, help_text="A window's name. By default, the first")
    x = serializers.IntegerField(required=False, min_value=0, max_value=100, help_text="The inset, in % from the left")
    y = serializers.IntegerField(required=False, min_value=0, max_value=100, help_text="The inset, in % from the top")
    zoom = serializers.IntegerField(min_value=2, max_value=8, default=DEFAULT_ZOOM)
    text_checked = serializers.BooleanField(default=False, help_text="Needed if the scan may have burned-in text")


def build_panel_request(validated_data: Mapping[str, Any]) -> PanelRequest:
    slices = tuple(map(int, validated_data.get("slices", "").replace(",", " ").split()))
    return PanelRequest(**{**validated_data, "slices": slices})


def parse_panel_query(query: Mapping[str, Any]) -> PanelRequest:
    serializer = PanelSerializer(data=query)
    if not serializer.is_valid():
        raise InputError(" ".join(f"{name}: {errors[0]}" for name, errors in serializer.errors.items()))
    return build_panel_request(serializer.validated_data)


def format_slices(request: PanelRequest) -> str:
    return ",".join(map(str, request.slices if len(set(request.slices)) > 1 else request.slices[:1]))


def format_panel_query(request: PanelRequest) -> str:
    """Return the query string of a resolved `request`, which `parse_panel_query` accepts."""
    return urlencode(asdict(request) | {"slices": format_slices(request)})
