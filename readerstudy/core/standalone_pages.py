"""Renders reports as self-contained HTML files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from django.contrib.staticfiles import finders
from django.template.loader import render_to_string


def render_standalone_page(template_name: str, context: Mapping[str, Any], *, scripts: Sequence[str] = ()) -> bytes:
    """Render a template that extends analysis/report_page.html, with the stylesheet and static `scripts` inlined."""
    assets = {"css": _read_static_file("analysis/report.css"), "scripts": list(map(_read_static_file, scripts))}
    return render_to_string(template_name, {**context, **assets}).encode()


def _read_static_file(name: str) -> str:
    return Path(str(finders.find(name))).read_text(encoding="utf-8")
