"""The consequences of removing a member, withdrawing a reader, or changing a reader's `in_analysis`."""

from readerstudy.core.consequences import Consequence
from readerstudy.models import Member, Role, Study
from readerstudy.models.people import PANEL_ROLES
from readerstudy.reading.consequences import (
    STUDY_STAYS_OPEN_MESSAGE,
    annotate_progress,
    format_progress,
    get_unclosed_sessions,
)
from readerstudy.reading.coverage import describe_uncovered_cases


def describe_member_removal(study: Study, member: Member, *, is_replaced: bool = False) -> list[Consequence]:
    if member.role != Role.READER or study.is_draft:
        consequences = [Consequence(f"{member.name} loses access to the study, and any invitation link stops working.")]
        if member.role != Role.READER and member.user_id:
            consequences.append(Consequence("Their account could see the arms, so it can never be a reader here."))
        if member.role in PANEL_ROLES:
            consequences.append(Consequence("Their answers no longer count. The stored truth is unchanged."))
        return consequences
    progress = format_progress(annotate_progress(study.members.filter(id=member.id)).get())
    text = (
        f"{member.label} {member.name} is withdrawn permanently, with {progress}, "
        "and cannot rejoin. Their answers stay stored, and no other reader's schedule changes."
    )
    consequences = [Consequence(text, identity=["withdrawal", member.id])]
    if is_replaced or study.state != Study.State.OPEN:
        return consequences
    uncovered_cases = describe_uncovered_cases(study, without_reader=member)
    if uncovered_cases != describe_uncovered_cases(study):
        text = f"Without a replacement, no reader is left to finish {uncovered_cases}."
        consequences.append(Consequence(text, requires_acknowledgement=True))
    elif not get_unclosed_sessions(study).exclude(reader=member).exists():
        consequences.append(Consequence(STUDY_STAYS_OPEN_MESSAGE))
    return consequences


def describe_inclusion_change(study: Study, reader: Member, *, in_analysis: bool) -> list[Consequence]:
    if study.is_draft or not study.members.filter(id=reader.id, role=Role.READER, in_analysis=not in_analysis).exists():
        return []
    effect = "count in" if in_analysis else "are left out of"
    text = (
        f"The scores of {reader.label} {reader.name} {effect} the analysis, which changes the results. "
        "The change stays on the study's record, even if it is reversed."
    )
    return [Consequence(text, requires_acknowledgement=True)]
