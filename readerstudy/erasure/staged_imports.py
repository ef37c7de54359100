"""Discards the open imports whose staging directories contain an erased patient."""

import json
from contextlib import suppress
from typing import Any

from imaging.scan_results import Patient
from readerstudy.cases.erased import ErasedIndex
from readerstudy.cases.identity import Identity
from readerstudy.cases.importing import batches
from readerstudy.cases.importing.staging import Staging
from readerstudy.models import ImportBatch

OUTCOME = "Discarded, because it contained a patient who has been erased. Nothing was imported."


def _contains_erased_patient(value: Any, index: ErasedIndex) -> bool:
    """Return whether the JSON `value` contains a scan or a PACS series of a patient in `index`."""
    if isinstance(value, list):
        return any(_contains_erased_patient(element, index) for element in value)
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("patient"), dict) and isinstance(value.get("exam"), dict):
        identity = Identity.from_patient(Patient(**value["patient"]))
        return index.contains_patient(identity) or index.contains_any_scan([value.get("fingerprint", "")])
    return _contains_erased_patient(list(value.values()), index)


def discard_imports_of_erased_patients() -> None:
    index = ErasedIndex()
    for batch in ImportBatch.objects.filter(state__in=ImportBatch.OPEN):
        with suppress(FileNotFoundError):  # The batch was closed concurrently.
            paths = Staging(batch.id).directory.glob("*.json")
            if any(_contains_erased_patient(json.loads(path.read_text()), index) for path in paths):
                batches.close_batch(batch, ImportBatch.State.DISCARDED, OUTCOME)
