"""Queries and renders phantom checks and their visual calls, for the check page, model page and study report."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.formats import date_format

from analysis.phantom.protocols import CHECKS, VISUAL_CALLS
from analysis.phantom.verdicts import apply_verdicts, get_measurement, get_scans
from analysis.phantom_checks import staging
from analysis.phantom_checks.models import PhantomCheck, VisualCall
from analysis.report.elements import Block
from analysis.report.phantom_report import PhantomReport
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.consequences import Consequence
from readerstudy.jobs import job_queue
from readerstudy.models import Job, User


def list_checks() -> QuerySet[PhantomCheck]:
    return PhantomCheck.objects.defer("figures").select_related("user", "job").prefetch_related("calls__user")


def list_model_checks(model_hashes: Iterable[str]) -> QuerySet[PhantomCheck]:
    """Return the finished, non-withdrawn checks of the models in `model_hashes`, newest first."""
    hashes = {sha256 for sha256 in model_hashes if sha256}
    return list_checks().filter(model_sha256__in=hashes, job__state=Job.State.DONE, withdrawn_at=None)


class StaleCallsError(InputError):
    """Calls were recorded after the form was rendered."""


@transaction.atomic
def record_calls(
    check: PhantomCheck,
    values: Mapping[tuple[str, str], int | str],
    *,
    comment: str,
    user: User,
    seen_call_count: int | None = None,
) -> None:
    """Store the visual calls `values`, keyed by (scan, kind).

    Raises StaleCallsError if the check's number of calls differs from `seen_call_count`, the number when the form
    was rendered.
    """
    if PhantomCheck.objects.select_for_update().only("withdrawn_at").get(id=check.id).withdrawn_at:
        raise InputError("This check is withdrawn.")
    calls = list(VisualCall.objects.filter(phantom_check=check).select_related("user"))
    if calls and seen_call_count not in (None, len(calls)):
        raise StaleCallsError(
            f"Your calls were not recorded: {calls[-1].user.username} recorded calls on "
            f"{_format_timestamp(calls[-1].at)}, after you opened this page. The form now shows those. Review them, "
            "then record yours again."
        )
    for (scan, check_name), value in values.items():
        suggested_value = get_measurement(get_scans(check.result)[scan], check_name)
        check.calls.create(
            scan=scan, kind=check_name, suggested=suggested_value, value=value, comment=comment, user=user
        )
    audit.record(audit.Action.PHANTOM_CALLS_RECORDED, study=None, user=user, check=str(check.id))


def describe_withdrawal(check: PhantomCheck) -> list[Consequence]:
    if check.withdrawn_at:
        return []
    text = "The check permanently leaves its model's page and the reports of studies. It stays on record here."
    consequences = [Consequence(text)]
    if check.job.state != Job.State.DONE:
        consequences.append(Consequence("Its unfinished job is cancelled, and its scan is deleted."))
    return consequences


@transaction.atomic
def withdraw_check(check: PhantomCheck) -> None:
    """Exclude `check` from its model's page and from reports, without deleting it."""
    # Lock the job row first, in the same order as a finishing job.
    job_queue.cancel_jobs(Job.objects.filter(id=check.job_id))
    if PhantomCheck.objects.filter(id=check.id, withdrawn_at=None).update(withdrawn_at=timezone.now()):
        staging.delete_staged_volumes(check.id)
        audit.record(audit.Action.PHANTOM_CHECK_WITHDRAWN, study=None, user=check.user, check=str(check.id))


def _get_latest_calls(check: PhantomCheck) -> dict[tuple[str, str], VisualCall]:
    return {(call.scan, call.kind): call for call in check.calls.all()}


def build_current_result(check: PhantomCheck) -> dict:
    """Return the content of phantom.json with the latest visual calls applied, and all calls listed under `calls`."""
    result = apply_verdicts(check.result, {key: call.value for key, call in _get_latest_calls(check).items()})
    calls = [
        {
            "scan": visual_call.scan,
            "check": visual_call.kind,
            "suggested": visual_call.suggested,
            "value": visual_call.value,
            "comment": visual_call.comment,
        }
        | {"by": visual_call.user.username, "at": visual_call.at.isoformat()}
        for visual_call in check.calls.all()
    ]
    identity = {
        "id": str(check.id),
        "name": check.name,
        "uploaded_by": check.user.username,
        "uploaded_at": check.created_at.isoformat(),
        "withdrawn_at": check.withdrawn_at and check.withdrawn_at.isoformat(),
    }
    model = {"name": check.model_name, "sha256": check.model_sha256} if check.model_sha256 else None
    return {"check": identity, "model": model} | result | {"calls": calls}


def summarize_check(check: PhantomCheck) -> dict:
    """Return the template context for the row of `check` in a list."""
    if not check.result:
        return {"check": check}
    result = build_current_result(check)
    scans = get_scans(result)
    return {
        "check": check,
        "verdicts": {scan: measurements["overall"] for scan, measurements in scans.items()},
        "worsened": [CHECKS[name].label for name in result.get("worsened", [])],
        "not_restored": [CHECKS[name].label for name in result.get("not_restored", [])],
        "confirmed": len(_get_latest_calls(check)) == len(scans) * len(VISUAL_CALLS),
    }


def get_metadata(check: PhantomCheck) -> dict[str, str]:
    metadata = {"Check": check.name, "Uploaded": f"{_format_timestamp(check.created_at)} by {check.user}"}
    if check.model_sha256:
        metadata["Model"] = f"{check.model_name} (SHA-256 {check.model_sha256})"
    if check.withdrawn_at:
        metadata["Withdrawn"] = _format_timestamp(check.withdrawn_at)
    return metadata


def build_report(check: PhantomCheck, *, include_figures: bool = True) -> PhantomReport:
    comments = dict.fromkeys(
        f"{call.user}, {_format_timestamp(call.at)}: {call.comment}" for call in check.calls.all() if call.comment
    )
    return PhantomReport(
        result=build_current_result(check),
        figures=check.figures if include_figures else [],
        metadata=get_metadata(check),
        attributions={key: _describe_call(call) for key, call in _get_latest_calls(check).items()},
        comments=list(comments),
    )


def build_study_blocks(model_hashes: Iterable[str], *, include_figures: bool) -> list[Block]:
    """Return the report blocks of the checks of `model_hashes`, and a sentence for each model that has no check.

    Only each model's newest check includes its figures, which are several megabytes.
    """
    hashes = {sha256 for sha256 in model_hashes if sha256}
    blocks: list[Block] = []
    checked_hashes: set[str] = set()
    for check in list_model_checks(hashes):
        is_newest = check.model_sha256 not in checked_hashes
        checked_hashes.add(check.model_sha256)
        blocks += build_report(check, include_figures=include_figures and is_newest).build_study_blocks()
    for sha256 in sorted(hashes - checked_hashes):
        blocks.append(f"The model with SHA-256 {sha256} has not been checked on the ACR phantom.")
    return blocks


def _format_timestamp(timestamp: datetime) -> str:
    return date_format(timezone.localtime(timestamp), "DATETIME_FORMAT")


def _describe_call(call: VisualCall) -> str:
    action = "confirmed" if call.value == call.suggested else f"changed from the suggested “{call.suggested_text}”"
    return f"{action} by {call.user}, {_format_timestamp(call.at)}"
