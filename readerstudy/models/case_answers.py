from django.db import models

from readerstudy.models.cases import Case
from readerstudy.models.people import Member
from readerstudy.models.reading import Version


class CaseAnswer(Version):
    """One version of an answer that a member gave outside any reading session. See `readerstudy.case_tasks`."""

    case = models.ForeignKey(Case, models.PROTECT, related_name="task_answers")
    task = models.CharField(max_length=20)
    author = models.ForeignKey(Member, models.PROTECT, related_name="task_answers")
    key = models.CharField(max_length=40, help_text="The key of one of the task's items, or of a note")
    value = models.JSONField(null=True)
    derived = models.JSONField(null=True, help_text="What the task computed from the value when it was saved")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["case", "task", "author", "key", "version"], name="one_case_answer_per_version"
            )
        ]

    @property
    def subject(self) -> str:
        """Identifies the task, case and author in audit events, as a read's id does for a reader's answers."""
        return f"{self.task} {self.case_id} {self.author_id}"

    @property
    def signed_value(self) -> list[object]:
        return [self.value, self.derived]
