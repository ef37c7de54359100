"""View helpers for all apps."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict, StreamingHttpResponse
from django.utils.http import content_disposition_header

from readerstudy.common.errors import InputError


@contextmanager
def flash_errors(request: HttpRequest, success_message: str = "") -> Iterator[None]:
    """Catch an InputError from the block and add it as a flash message; otherwise add `success_message`, if set."""
    try:
        yield
    except InputError as error:
        messages.error(request, str(error))
    else:
        if success_message:
            messages.success(request, success_message)


def build_download_response(
    content: bytes, file_name: str, content_type: str = "text/csv; charset=utf-8"
) -> HttpResponse:
    return HttpResponse(
        content, content_type=content_type, headers={"Content-Disposition": content_disposition_header(True, file_name)}
    )


def build_zip_response(chunks: Iterable[bytes], file_name: str) -> StreamingHttpResponse:
    # X-Accel-Buffering stops nginx from spooling the download to its disk.
    headers = {"Content-Disposition": content_disposition_header(True, file_name), "X-Accel-Buffering": "no"}
    return StreamingHttpResponse(chunks, content_type="application/zip", headers=headers)


def build_public_url(request: HttpRequest, path: str = "") -> str:
    return (settings.PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")) + path


def get_post_data(request: HttpRequest) -> QueryDict | None:
    """Return `request.POST` for a POST request, otherwise None, so that the form is unbound."""
    return request.POST if request.method == "POST" else None


class QueryForm(forms.Form):
    """A form for a query string. Raises InputError for a parameter that would be ignored or misread."""

    def __init__(self, data: QueryDict | None = None) -> None:
        super().__init__(data)
        for name, value in (data or {}).items():
            if name not in self.fields:
                raise InputError(f"“{name}” is not a parameter. The parameters are: {', '.join(self.fields)}.")
            # Django's checkbox takes any other text, such as "no" or "0", for true.
            if isinstance(self.fields[name], forms.BooleanField) and str(value).lower() not in ("on", "true", "false"):
                raise InputError(f"{name}: expected true or false, got “{value}”.")


def get_cleaned_data(form: forms.BaseForm) -> dict[str, Any]:
    """Return `form.cleaned_data`, or raise InputError with the field errors for `flash_errors` to display."""
    if not form.is_valid():
        raise InputError(" ".join(f"{field.label}: {field.errors[0]}" for field in form if field.errors))
    return form.cleaned_data
