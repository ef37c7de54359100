"""Detects template lookups that Django would silently treat as empty, such as a renamed attribute."""

from collections.abc import Mapping
from copy import copy

from django.conf import settings
from django.template.base import FilterExpression, VariableDoesNotExist
from django.template.defaultfilters import default

_resolve_expression = FilterExpression.resolve


def _is_optional(expression, parent, is_in_tag):
    """Return whether a lookup on `parent` may fail: on None, or on a mapping if a tag or `default` handles that."""
    has_default = any(function is default for function, _ in expression.filters)
    return parent is None or (isinstance(parent, Mapping) and (is_in_tag or has_default))


def record_failed_lookups(monkeypatch):
    """Return a set that collects the failed lookups of the project's templates, as “page: expression”.

    It does not raise, because {% if %} operators suppress exceptions and a live server renders in other threads.
    """
    failed_lookups = set()
    template_directory = str(settings.TEMPLATES[0]["DIRS"][0])

    def resolve_expression(expression, context, ignore_failures=False):
        origin = context.render_context.template.origin
        if expression.is_var and origin.name.startswith(template_directory):
            try:
                value = expression.var.resolve(context)
            except VariableDoesNotExist as error:
                _, parent = error.params
                if not _is_optional(expression, parent, is_in_tag=ignore_failures):
                    failed_lookups.add(f"{context.template.origin.template_name}: {expression.token}")
            else:
                # A second lookup would repeat its queries.
                expression = copy(expression)
                expression.var, expression.is_var = value, False
        return _resolve_expression(expression, context, ignore_failures)

    monkeypatch.setattr(FilterExpression, "resolve", resolve_expression)
    return failed_lookups
