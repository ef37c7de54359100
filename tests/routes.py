"""Enumeration of all URL routes, and database objects for their arguments."""

from uuid import uuid4

from django.urls import URLResolver, get_resolver, reverse

from analysis import plans, runs
from analysis.phantom_checks.models import PhantomCheck
from correction.engine.core.model_card import BUNDLED_MODEL_PATHS, read_card
from readerstudy.members import membership
from readerstudy.models import ImportBatch, Job, Screening, Series
from tests.factories import finish_session, get_session


def iter_routes(resolver=None, namespace="", arguments=()):
    for entry in (resolver or get_resolver()).url_patterns:
        argument_names = (*arguments, *entry.pattern.regex.groupindex)
        if isinstance(entry, URLResolver):
            yield from iter_routes(entry, f"{entry.namespace}:" if entry.namespace else namespace, argument_names)
        else:
            yield f"{namespace}{entry.name}", argument_names


def build_url_kwargs(study_fixture):
    """Create the objects that routes refer to, and return a value for each URL argument name."""
    study, session = study_fixture.study, get_session(study_fixture.reader)
    corrected_series = Series.objects.get(case__study=study, case__label="C001", arm__key="corrected")
    corrected_series.made_from = corrected_series.case.series.get(arm__key="motion")
    sha256 = read_card(BUNDLED_MODEL_PATHS["ct"]).sha256
    corrected_series.provenance = {
        "model_sha256": sha256,
        "model_name": "",
        "steps": 1,
        "seed": 0,
        "device": "cpu",
        "change_by_slice": [0] * 6,
    }
    corrected_series.save()
    finish_session(get_session(study_fixture.readers[1]))
    invited_member = membership.add_member(study, name="Invited", role="statistician", actor=study_fixture.coordinator)
    job = Job.objects.create(kind="launch", user=study_fixture.coordinator)
    side_by_side_read = session.reads.last()
    side_by_side_read.viewports.create(
        position=1, series=side_by_side_read.case.series.exclude(arm=side_by_side_read.arms[0]).first()
    )
    return {
        "side_by_side": side_by_side_read.id,
        "study_id": study.id,
        "session_id": session.id,
        "read_id": session.reads.first().id,
        "series_id": corrected_series.id,
        "member_id": invited_member.id,
        "job_id": study.jobs.first().id,
        "batch_id": ImportBatch.objects.create(study=study, state="imported").id,
        "run_id": runs.get_or_create_run(study, study_fixture.statistician, plans.get_current_plan(study)).id,
        "check_id": PhantomCheck.objects.create(job=job, user=study_fixture.coordinator, protocol="adult-head").id,
        "screening_id": Screening.objects.create(job=job, user=job.user, seed=0, scan_count=1).id,
        "token": membership.create_invitation_token(None),
        "uidb64": "MQ",
        "example_id": study.items.first().examples.create(value=1, image=b"").id,
        "label": "C001",
        "number": 0,
        "position": 0,
        "sha256": sha256,
    }


def build_url(route, argument_names, url_kwargs):
    overrides = {"name": "reads" if route.endswith("export") else "ratings.csv"}
    if route.endswith("right-pixels"):
        overrides["read_id"] = url_kwargs["side_by_side"]
    return reverse(route, kwargs={name: (url_kwargs | overrides)[name] for name in argument_names})


def iter_study_requests(study, **url_kwargs):
    """Yield (route, method, path) for every route of `study`. Other arguments get placeholder values."""
    placeholders = {"study_id": study.id, "label": "C001", "sha256": "0" * 64}
    for route, argument_names in iter_routes():
        if "study_id" in argument_names:
            defaults = {name: uuid4() if name.endswith("_id") else 0 for name in argument_names}
            path = build_url(route, argument_names, defaults | placeholders | url_kwargs)
            for method in ("GET", "POST", "PUT", "PATCH", "DELETE") if path.startswith("/api/") else ("GET", "POST"):
                yield route, method, path


class RollbackError(Exception):
    """Raised to roll back a transaction."""
