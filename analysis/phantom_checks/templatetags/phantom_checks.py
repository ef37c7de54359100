from django import template

from analysis.phantom_checks import records

register = template.Library()


@register.inclusion_tag("phantom/_model_checks.html")
def model_phantom_checks(sha256: str) -> dict:
    """Render the ACR checks of the model with hash `sha256`, for the model's page."""
    return {"sha256": sha256, "rows": [records.summarize_check(check) for check in records.list_model_checks([sha256])]}
