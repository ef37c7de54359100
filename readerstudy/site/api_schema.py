"""The endpoint that serves the OpenAPI schema."""

from typing import Any

from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.core.api_fields import SCHEMA_LOCK


class SchemaView(SpectacularJSONAPIView):
    @extend_schema(exclude=True)
    def get(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        with SCHEMA_LOCK:
            return super().get(request, *args, **kwargs)
