import re
from typing import Any

from django import template
from django.urls import reverse

from readerstudy.accounts.access import COORDINATOR_ROLES, RESULTS_ROLES, UNBLINDED_ROLES, can_see_results
from readerstudy.models import Role, Study

register = template.Library()

TABS = [
    ("Overview", "readerstudy:study", UNBLINDED_ROLES),
    ("Design", "readerstudy:design", COORDINATOR_ROLES),
    ("Cases", "readerstudy:cases", UNBLINDED_ROLES),
    ("Correction", "correction:study", COORDINATOR_ROLES),
    ("People", "readerstudy:people", COORDINATOR_ROLES),
    ("Schedule", "readerstudy:schedule", COORDINATOR_ROLES),
    ("Analysis plan", "analysis:plan", UNBLINDED_ROLES),
    ("Results", "analysis:results", RESULTS_ROLES),
    ("Records", "readerstudy:records", RESULTS_ROLES),
    ("Export", "readerstudy:export-page", UNBLINDED_ROLES),
]
IMPORTED_STUDY_TABS = [
    ("Results", "analysis:imported-study", RESULTS_ROLES),
    ("People", "readerstudy:people", COORDINATOR_ROLES),
    ("Records", "readerstudy:records", RESULTS_ROLES),
]


@register.inclusion_tag("core/_tabs.html", takes_context=True)
def study_tabs(context: dict[str, Any], study: Study) -> dict[str, Any]:
    request = context["request"]
    tabs = IMPORTED_STUDY_TABS if study.is_imported else TABS
    if request.member.role == Role.REVIEWER and not can_see_results(request.member):
        tabs = []
    links = [(label, reverse(route, args=[study.id])) for label, route, roles in tabs if request.member.role in roles]
    path = re.sub(
        "/(imports|regions|lesions|verdicts)/", "/cases/", request.path
    )  # These pages highlight the Cases tab.
    current_url = max((url for _, url in links if path.startswith(url)), key=len, default="")
    return {"tabs": [(label, url, url == current_url) for label, url in links]}


@register.filter
def as_words(value: Any) -> str:
    """Format a JSON value as plain text, without brackets or quotes."""
    if isinstance(value, dict):
        value = [f"{key} {as_words(nested_value)}".strip() for key, nested_value in value.items()]
    if isinstance(value, list):
        return ", ".join(map(as_words, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)
