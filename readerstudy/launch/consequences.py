"""The consequences of launching a study."""

from readerstudy.common.text import format_count
from readerstudy.core.consequences import Consequence
from readerstudy.models import Study
from readerstudy.reading.sessions import get_active_readers


def describe_launch(study: Study) -> list[Consequence]:
    if not study.is_draft:
        return []
    case_count_text = format_count(study.cases.analysed().count(), "case")
    reader_count_text = format_count(get_active_readers(study).count(), "reader")
    return [
        Consequence(
            f"Launching stores the schedule of {case_count_text} for {reader_count_text}, and opens the first session."
        ),
        Consequence("The arms and the schedule's settings are then fixed, and no case can be added or replaced."),
        Consequence("The analysis plan is frozen: reports show any later change."),
    ]
