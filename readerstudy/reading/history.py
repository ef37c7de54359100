"""A case's clinical history, from the case table. It belongs to the case, so it is the same in every arm."""

from readerstudy.models import Case
from readerstudy.models.case_tables import HISTORY_COLUMN


def get_clinical_history(case: Case) -> str:
    return case.case_values.filter(column__name=HISTORY_COLUMN).values_list("value", flat=True).first() or ""
