"""Cases that no reader has completed and no active reader is scheduled to read."""

from django.db.models import Count, Q, QuerySet

from readerstudy.common.text import format_count
from readerstudy.models import Case, Member, Read, Role, Study


def find_uncovered_cases(study: Study, *, without_reader: Member | None = None) -> QuerySet[Case]:
    """Return the uncovered cases of a launched study, treating `without_reader` as withdrawn."""
    readers = study.members.filter(role=Role.READER, active=True)
    if without_reader:
        readers = readers.exclude(id=without_reader.id)
    cases = study.cases.analysed().exclude(group__in=readers.values("group"))
    completed_cases = (
        Read.objects.filter(case__in=cases, session__reader__in_analysis=True)
        .values("case", "session__reader")
        .annotate(unfinished_count=Count("id", filter=Q(finished=False)))
        .filter(unfinished_count=0)
        .values("case")
    )
    return cases.exclude(id__in=completed_cases)


def describe_uncovered_cases(study: Study, *, without_reader: Member | None = None) -> str:
    """Return a noun phrase such as "3 cases of split-plot group 2", or "" if every case is covered."""
    groups = list(find_uncovered_cases(study, without_reader=without_reader).values_list("group", flat=True))
    if not groups:
        return ""
    group_numbers = ", ".join(str(group + 1) for group in sorted({group or 0 for group in groups}))
    suffix = f" of split-plot group {group_numbers}" if study.groups > 1 else ""
    return format_count(len(groups), "case") + suffix
