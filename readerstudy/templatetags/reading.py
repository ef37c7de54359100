from typing import Any

from django import template
from django.urls import reverse

from readerstudy.models import ReadingSession

register = template.Library()


@register.inclusion_tag("reading/_unsaved_answers.html", takes_context=True)
def unsaved_answers(context: template.Context) -> dict[str, Any]:
    """Render the element that submits and lists locally stored answers for the user's open and closed sessions."""
    sessions = ReadingSession.objects.filter(reader__user=context["user"]).exclude(opens_at=None)
    return {"session_urls": [reverse("readerstudy:session", args=[pk]) for pk in sessions.values_list("id", flat=True)]}
