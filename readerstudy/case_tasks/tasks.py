"""Work that a member does on single cases in the viewer, outside any reading session: no blinding, no washout.

A task subclasses `CaseTask` and gets its pages and endpoints from `urls.build_task_patterns`.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar
from uuid import UUID

from django.db.models import QuerySet
from django.urls import reverse

from readerstudy.common.errors import InputError
from readerstudy.core import audit, database
from readerstudy.core.concurrency import lock_study
from readerstudy.design.conditions import select_asked_items
from readerstudy.design.item_kinds import validate_text
from readerstudy.models import Case, CaseAnswer, Item, Member, Role, Series
from readerstudy.models.design import NOTE_KEYS
from readerstudy.reading.annotations import validate_item_answer
from readerstudy.reading.answers import StaleAnswerError


class CaseTask(ABC):
    """One member's access to a task. The study must be launched, since the viewer shows the display grids."""

    # In URLs and route names, and stored with each answer.
    name: ClassVar[str]
    title: ClassVar[str]
    instructions: ClassVar[str]
    roles: ClassVar[tuple[Role, ...]]
    # Whether all members edit one set of answers. Otherwise each sees only their own.
    is_shared: ClassVar[bool]

    def __init__(self, member: Member) -> None:
        self.member, self.study = member, member.study

    @abstractmethod
    def get_items(self, case: Case) -> list[Item]:
        """Return the items to ask, which may be unsaved. None may be `is_markable`: use the kind MARKS."""

    @abstractmethod
    def get_series(self, case: Case) -> list[Series]:
        """Return the series of each viewport. Stored annotations refer to these positions, so they must not change."""

    def get_viewport_label(self, series: Series) -> str:
        return (
            f"{series.arm.name} · {series.series_type.name}" if self.study.series_types.count() > 1 else series.arm.name
        )

    def get_overlay(self, case: Case) -> dict[str, Any] | None:
        """Return what to draw over the first viewport, in the format of `reading.schema.ShownOverlay`."""
        return None

    def compute_derived(self, case: Case, item: Item, value: Any) -> Any:
        """Return the JSON value to store and sign with the validated, non-null `value`. The viewer never gets it."""
        return None

    def select_cases(self) -> QuerySet[Case]:
        return self.study.cases.none() if self.study.is_draft else self.study.cases.analysed()

    def build_url(self, route_template: str, *arguments: Any) -> str:
        """Return the URL of the route whose name is `route_template` with the task's name for {}."""
        return reverse(f"readerstudy:{route_template.format(self.name)}", args=[self.study.id, *arguments])

    @property
    def overview_url(self) -> str:
        """The list of cases. It also identifies the browser's outbox, which members must not share by accident."""
        return self.build_url("{}") + ("" if self.is_shared else f"?member={self.member.id}")

    def select_answers(self) -> QuerySet[CaseAnswer]:
        """Return the versions that the member may see, oldest first."""
        answers = CaseAnswer.objects.filter(case__study=self.study, task=self.name).order_by("version")
        return answers if self.is_shared else answers.filter(author=self.member)

    def is_finished(self, case: Case, values: dict[str, Any]) -> bool:
        """Return whether the current `values` of `case`, by key, answer every required item."""
        asked_items = select_asked_items(self.get_items(case), values)
        return all(values.get(key) is not None for key, item in asked_items.items() if item.required)

    def save_answer(self, case: Case, *, item: str, value: Any, base_version: int, request_id: UUID) -> CaseAnswer:
        """Save a new version for the item or note with the key `item`, as `reading.answers.save_answer` does."""
        items, derived = {entry.key: entry for entry in self.get_items(case)}, None
        if item not in (*items, *NOTE_KEYS):
            raise InputError("This task has no such item.")
        if value is not None and item in NOTE_KEYS:
            value = validate_text(value, "A note")
        elif value is not None:
            value = validate_item_answer(items[item], value, self.get_series(case))
            derived = self.compute_derived(case, items[item], value)
        with database.acquire_write_lock(), lock_study(self.study):
            versions = self.select_answers().filter(case=case, key=item)
            if repeated_answer := versions.filter(request_id=request_id).first():
                return repeated_answer
            current_answer = versions.last()
            if base_version != (current_answer.version if current_answer else 0):
                raise StaleAnswerError(current_answer)
            answer = case.task_answers.create(
                task=self.name,
                author=self.member,
                key=item,
                value=value,
                derived=derived,
                version=base_version + 1,
                request_id=request_id,
            )
            audit.record(
                audit.Action.CASE_ANSWERED,
                study=self.study,
                user=self.member.user,
                task=self.name,
                case=case.label,
                read=answer.subject,
                item=item,
                version=answer.version,
                erasable={case: {"value": answer.signed_value}},
            )
            return answer
