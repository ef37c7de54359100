"""Deletes the series of erased patients from the inboxes."""

from readerstudy.cases.erased import ErasedIndex
from readerstudy.cases.identity import Identity
from readerstudy.core.inbox import spool


def delete_inbox_series_of_erased_patients() -> None:
    if not (all_series := list(spool.iterate_series())):
        return
    index = ErasedIndex()
    for series in all_series:
        if (record := series.load_record()) and index.contains_patient(Identity.from_patient(record.series.patient)):
            series.delete()
