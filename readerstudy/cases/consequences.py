"""Describes the consequences of excluding, removing or blanking a case, and of confirming or discarding an import."""

from collections.abc import Iterator
from itertools import groupby, takewhile
from operator import attrgetter

from django.db.models import Exists, OuterRef

from readerstudy.cases.blanking import BLANKING_WARNING, select_other_copies
from readerstudy.common.text import format_count
from readerstudy.core.consequences import Consequence
from readerstudy.models import Case, ImportBatch, Read, ReadingSession, Study
from readerstudy.reading.consequences import STUDY_STAYS_OPEN_MESSAGE, get_unclosed_sessions


def _find_emptied_sessions(study: Study, case: Case) -> Iterator[ReadingSession]:
    """Yield the sessions that `schedule_next_session` would close if `case` were excluded."""
    other_reads = Read.objects.due().filter(session=OuterRef("id")).exclude(case=case)
    sessions = get_unclosed_sessions(study).annotate(is_emptied=~Exists(other_reads)).order_by("reader_id", "number")
    for _, reader_sessions in groupby(sessions, attrgetter("reader_id")):
        yield from takewhile(attrgetter("is_emptied"), reader_sessions)


def describe_case_exclusion(study: Study, case: Case) -> list[Consequence]:
    consequences = [Consequence(f"{case.label} leaves reading and analysis. Its answers stay stored.")]
    if study.state != Study.State.OPEN or case.excluded_reason:
        return consequences
    sessions = list(_find_emptied_sessions(study, case))
    if Read.objects.filter(session__in=sessions, case=case, finished=False).exists():
        text = (
            f"It is the only case left in {format_count(len(sessions), 'session')}, which will close unfinished. "
            f"{case.label} can then never be included again."
        )
        consequences.append(Consequence(text, requires_acknowledgement=True))
    if sessions and get_unclosed_sessions(study).count() == len(sessions):
        consequences.append(Consequence(STUDY_STAYS_OPEN_MESSAGE))
    return consequences


def describe_case_removal(study: Study, case: Case) -> list[Consequence]:
    if not study.is_draft:
        return []
    arm_names = ", ".join(case.series.order_by("arm__position").values_list("arm__name", flat=True))
    text = f"{case.label} and its images ({arm_names or 'none'}) are deleted permanently."
    return [Consequence(text), *_describe_other_copies(case, "images do not change.")]


def describe_blanking(study: Study, case: Case) -> list[Consequence]:
    if not study.is_draft:
        return []
    return [Consequence(BLANKING_WARNING, requires_acknowledgement=True), *describe_blanking_of_copies(case)]


def describe_blanking_of_copies(case: Case) -> list[Consequence]:
    outcome = (
        "images are blanked too. A study that is already launched keeps the display that its readers see, and can no "
        "longer export that."
    )
    return _describe_other_copies(case, outcome)


def _describe_other_copies(case: Case, outcome: str) -> list[Consequence]:
    if not (copy_count := select_other_copies(case).count()):
        return []
    studies_text = "another study" if copy_count == 1 else f"{copy_count} other studies"
    return [Consequence(f"{case.label} is also in {studies_text}, whose {outcome}")]


def describe_undecided_cases(undecided_count: int) -> list[Consequence]:
    if not undecided_count:
        return []
    text = (
        f"What still needs a decision, in {format_count(undecided_count, 'case')}, is left out, and the import's "
        "files are deleted. To add it later, start a new import."
    )
    return [Consequence(text, requires_acknowledgement=True)]


def describe_import_discard(batch: ImportBatch) -> list[Consequence]:
    if not batch.is_open:
        return []
    consequences = [Consequence("The import's files, picks and decisions are deleted permanently. No case is stored.")]
    if batch.last_label_number:
        consequences.append(Consequence("Its list of labels becomes invalid: another import gives new labels."))
    if batch.job and batch.job.is_active:
        consequences.append(Consequence("Its unfinished job is cancelled."))
    return consequences
