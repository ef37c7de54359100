from types import SimpleNamespace

import pytest
from django.template import Context, Origin, Template

CONTEXT = {"study": SimpleNamespace(name="A"), "job": None, "counts": {"cases": 1}}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ study.name|lower }}{{ job.state }}{% if counts.reads %}{% endif %}{{ counts.reads|default:0 }}", []),
        ("{{ missing }}", ["missing"]),
        ("{{ counts.reads }}", ["counts.reads"]),
        ("{% if missing %}{% endif %}", ["missing"]),
        ("{% if study and not study.missing %}{% endif %}", ["study.missing"]),
        ("{% for arm in study.missing %}{% endfor %}", ["study.missing"]),
        ("{% with name=study.missing %}{% endwith %}", ["study.missing"]),
    ],
)
def test_only_optional_lookups_may_fail(failed_template_lookups, settings, source, expected):
    origin = Origin(str(settings.TEMPLATES[0]["DIRS"][0] / "page.html"), "page.html")
    Template(source, origin).render(Context(CONTEXT))
    assert failed_template_lookups == {f"page.html: {expression}" for expression in expected}
    failed_template_lookups.clear()
