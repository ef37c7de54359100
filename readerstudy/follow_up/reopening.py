"""Reopening a finished study for one more reader."""

from django.db import transaction

from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.consequences import Consequence
from readerstudy.members import membership
from readerstudy.models import Member, ReadingSession, Role, Study, User


def describe_reopening(study: Study) -> list[Consequence]:
    if study.state != Study.State.FINISHED:
        return []
    consequences = [
        Consequence("The new reader gets a full schedule. The other readers' sessions stay closed."),
        Consequence("Stored runs remain. New results are interim until reading ends again."),
        Consequence("The reopening and its reason stay on the study's record, and the report lists them."),
    ]
    if study.events.filter(action=audit.Action.RESULTS_VIEWED).exists():
        consequences.append(Consequence("Results have been seen, so the report will caution that a reader was added."))
    return consequences


@transaction.atomic
def reopen_study(study: Study, user: User, *, reason: str, name: str, email: str = "") -> Member:
    """Set a FINISHED study to OPEN, and return its new reader."""
    study = study.lock_for_update()
    if study.state != Study.State.FINISHED:
        raise InputError("Only a finished study can be reopened. Until then, invite a reader under People.")
    if not reason.strip():
        raise InputError("Give the reason for reopening the study: the report will show it.")
    if not study.cases.analysed().exists():
        raise InputError("The study has no case left to read.")
    # Sessions that an early end left unclosed would otherwise open again, to readers who may now know the results.
    ReadingSession.objects.filter(reader__study=study, closed_at=None).update(closed_at=study.finished_at)
    study.state, study.finished_at = Study.State.OPEN, None
    study.save(update_fields=["state", "finished_at"])
    reader = membership.add_member(study, name=name, email=email, role=Role.READER, actor=user)
    audit.record(audit.Action.STUDY_REOPENED, study=study, user=user, reader=reader.label, reason=reason.strip())
    return reader
