from django.db import transaction

from readerstudy.cases.case_operations import delete_series
from readerstudy.cases.case_tables.store import delete_columns
from readerstudy.cases.importing import batches
from readerstudy.cases.patients import delete_unused_patients
from readerstudy.common.text import format_count
from readerstudy.core import audit
from readerstudy.core.consequences import Consequence
from readerstudy.design.studies import lock_draft
from readerstudy.jobs import job_queue
from readerstudy.models import ImportBatch, Invitation, Series, Study, User


@transaction.atomic
def discard_draft(study: Study, user: User) -> None:
    """Delete a draft's images and deactivate all its members. Its audit log is retained."""
    lock_draft(study)
    job_queue.cancel_jobs(study.jobs.all())
    for batch in study.imports.filter(state__in=ImportBatch.OPEN):
        batches.discard_batch(batch)
    delete_series(Series.objects.filter(case__study=study))
    delete_columns(study, user, study.case_columns.all())
    patient_ids = list(study.cases.values_list("patient", flat=True))
    audit.erase_details(study, user, study.cases.all())
    study.cases.all().delete()
    delete_unused_patients(patient_ids)
    Invitation.objects.filter(member__study=study).delete()
    study.members.update(active=False)
    audit.record(audit.Action.STUDY_DISCARDED, study=study, user=user)


def describe_draft_discard(study: Study) -> list[Consequence]:
    if not study.is_draft:
        return []
    case_count_text = format_count(study.cases.count(), "case")
    volume_count_text = format_count(Series.objects.filter(case__study=study).count(), "volume")
    member_count_text = format_count(study.members.filter(active=True).count(), "member")
    consequences = [
        Consequence(f"The draft is deleted permanently, with {case_count_text} and {volume_count_text}."),
        Consequence(f"It disappears for its {member_count_text}. Export protocol.json first to keep the design."),
    ]
    if import_count := study.imports.filter(state__in=ImportBatch.OPEN).count():
        consequences.append(Consequence(f"This also discards {format_count(import_count, 'unfinished import')}."))
    return consequences
