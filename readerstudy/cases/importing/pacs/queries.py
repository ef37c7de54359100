"""PACS search and series selection. Search terms and results identify patients, so they are stored only in staging."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from django.db import transaction

from imaging.scan_results import RemoteSeries
from readerstudy.cases.importing import batches, pairing
from readerstudy.cases.importing.design_conflicts import find_removed_arms
from readerstudy.cases.importing.staged_state import ScreenedScan, deserialize_patient_and_exam
from readerstudy.cases.importing.staging import Staging
from readerstudy.common.errors import InputError
from readerstudy.core import audit, pacs_servers
from readerstudy.core.concurrency import check_version, compute_version
from readerstudy.design.series_slots import get_slot_names
from readerstudy.jobs import job_queue
from readerstudy.models import ImportBatch, Job, Study, User

State = ImportBatch.State
PAGE_SIZE = 50
MAX_SELECTED_SERIES = 10_000
TRUNCATED_RESULTS_MESSAGE = (
    "The PACS has more matches than it will give, so these results are incomplete. Narrow the search."
)
# By search field: the DICOM keyword, and whether to match substrings.
SEARCH_FIELDS = {
    "patient_id": ("PatientID", False),
    "patient_name": ("PatientName", True),
    "accession_number": ("AccessionNumber", False),
    "study_description": ("StudyDescription", True),
    "series_description": ("SeriesDescription", True),
    "station": ("StationName", True),
}


@dataclass
class SeriesSelection:
    series: RemoteSeries
    case: str
    arm: str


@dataclass
class PacsQueryState:
    """The query, result page and selection of a PACS import. The field names are stored in staging.

    terms: the last search's terms, or None before the first search. page: its results, starting at `offset`.
    step: the largest page size that the server has returned. scanners: the model of each scanner, by scanner name.
    picks: the selection, by series UID. portable, met: the portable scanners and screened scans of the last pairing.
    retrieved_counts: the number of retrieved instances, by series UID.
    """

    terms: dict[str, str] | None = None
    offset: int = 0
    step: int = 0
    page: list[RemoteSeries] = field(default_factory=list)
    next_offset: int | None = None
    scanners: dict[str, str] = field(default_factory=dict)
    picks: dict[str, SeriesSelection] = field(default_factory=dict)
    portable: list[str] = field(default_factory=list)
    met: list[ScreenedScan] = field(default_factory=list)
    retrieved_counts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_batch(cls, batch: ImportBatch) -> "PacsQueryState":
        data = Staging(batch.id).read_json("desk")
        data["page"] = [_deserialize_series(series) for series in data["page"]]
        data["picks"] = {
            uid: SeriesSelection(**entry | {"series": _deserialize_series(entry["series"])})
            for uid, entry in data["picks"].items()
        }
        data["met"] = [ScreenedScan(*values) for values in data["met"]]
        return cls(**data)

    def save(self, batch: ImportBatch) -> None:
        Staging(batch.id).write_json("desk", asdict(self))


def _deserialize_series(data: dict[str, Any]) -> RemoteSeries:
    return RemoteSeries(**deserialize_patient_and_exam(data))


def build_search_filters(study: Study, terms: dict[str, str]) -> dict[str, str]:
    """Return query filters by DICOM keyword. `first_day` and `last_day` in `terms` are ISO dates."""
    filters = {"Modality": study.modality}
    for name, (keyword, matches_substring) in SEARCH_FIELDS.items():
        if term := terms.get(name):
            filters[keyword] = f"*{term}*" if matches_substring and "*" not in term else term
    days = [terms.get(name, "").replace("-", "") for name in ("first_day", "last_day")]
    return filters | ({"StudyDate": "-".join(days)} if any(days) else {})


def begin_pacs_import(study: Study, user: User, server: str) -> ImportBatch:
    """Create an import from `server`. The contents of an inbox are listed at once."""
    pacs_servers.check_server_access(server, user)
    with transaction.atomic():
        batch = batches.create_batch(study, user)
        batch.state, batch.server = State.PICKING, server
        batch.save()
        PacsQueryState().save(batch)
    if server in pacs_servers.list_inbox_names():
        search_series(batch, user, {})
    return batch


@contextmanager
def _edit_query_state(batch: ImportBatch, user: User) -> Iterator[PacsQueryState]:
    pacs_servers.check_server_access(batch.server, user)
    with batches.lock_batch(batch, State.PICKING):
        query_state = PacsQueryState.from_batch(batch)
        yield query_state
        query_state.save(batch)


def load_query_state(batch: ImportBatch, user: User) -> PacsQueryState:
    pacs_servers.check_server_access(batch.server, user)
    if batch.state != State.PICKING:
        raise InputError(f"No series can be picked now: this import's state is {batch.state}.")
    return PacsQueryState.from_batch(batch)


def search_series(batch: ImportBatch, user: User, terms: dict[str, Any], offset: int = 0) -> None:
    load_query_state(batch, user)
    terms = {name: str(term) for name, term in terms.items() if term}
    if not terms and batch.server not in pacs_servers.list_inbox_names():
        raise InputError("Fill in at least one field, so that the PACS is not asked for all that it holds.")
    if terms.get("first_day", "") > terms.get("last_day", "9"):
        raise InputError("The first day is after the last.")
    filters = build_search_filters(batch.study, terms)
    with pacs_servers.create_client(batch.server, user, is_interactive=True) as pacs:
        page = pacs.search_series(filters, offset=offset, limit=PAGE_SIZE)
        has_more_results = pacs.has_more_results
        # A short page may result from the server's page limit, so request one more result to detect the end.
        next_results = pacs.search_series(filters, offset=offset + len(page), limit=1) if page else []
    with _edit_query_state(batch, user) as query_state:
        query_state.terms, query_state.offset, query_state.page, query_state.step = (
            terms,
            offset,
            page,
            max(query_state.step, len(page)),
        )
        query_state.next_offset = offset + len(page) if next_results and next_results[0] not in page else None
        query_state.scanners |= {series.exam.scanner: series.exam.model for series in page}
        batches.set_state(
            batch,
            State.PICKING,
            outcome=TRUNCATED_RESULTS_MESSAGE if has_more_results and not query_state.next_offset else "",
        )
        audit.record(audit.Action.PACS_SEARCHED, study=batch.study, user=user, server=batch.server, results=len(page))


def compute_selection_version(query_state: PacsQueryState) -> str:
    return compute_version(sorted((uid, selection.case, selection.arm) for uid, selection in query_state.picks.items()))


def update_selection(
    batch: ImportBatch, user: User, choices: dict[str, tuple[str, str]], *, base_version: str | None = None
) -> None:
    """Apply `choices`, which maps a series UID to (case name, arm key). An empty arm key deselects the series.

    base_version: the `compute_selection_version` of the page that the user submitted.
    """
    arms = get_slot_names(batch.study)
    with _edit_query_state(batch, user) as query_state:
        check_version(base_version, compute_selection_version(query_state), "the picks")
        series_by_uid = {
            series.uid: series
            for series in (*query_state.page, *(selection.series for selection in query_state.picks.values()))
        }
        canonical_names = {
            selection.case.casefold(): selection.case
            for uid, selection in query_state.picks.items()
            if uid not in choices
        }
        for uid, (case, arm) in choices.items():
            if not arm:
                query_state.picks.pop(uid, None)
            elif uid not in series_by_uid:
                raise InputError("A series to pick must be on the last page of results.")
            elif arm not in arms or not (case := case.strip()):
                raise InputError(f"Give each picked series a case, and one of the arms {', '.join(sorted(arms))}.")
            else:
                query_state.picks[uid] = SeriesSelection(
                    series_by_uid[uid], canonical_names.setdefault(case.casefold(), case), arm
                )
        if len(query_state.picks) > MAX_SELECTED_SERIES:
            raise InputError(f"One import can take at most {MAX_SELECTED_SERIES:,} series.")


def start_pairing(batch: ImportBatch, user: User, portable_scanners: list[str], *, based_on: str | None = None) -> None:
    pairing.get_paired_arm_keys(batch.study)
    with _edit_query_state(batch, user) as query_state:
        check_version(based_on, compute_selection_version(query_state), "the picks")
        pairing.check_scanners(portable_scanners, query_state.scanners)
        query_state.portable = portable_scanners
        _enqueue_pacs_job(batch, user, Job.Kind.PAIR_IN_PACS, "Find the fixed scans")


def start_retrieval(batch: ImportBatch, user: User, *, based_on: str | None = None) -> None:
    with _edit_query_state(batch, user) as query_state:
        check_version(based_on, compute_selection_version(query_state), "the picks")
        if not query_state.picks:
            raise InputError("Pick the series to retrieve first.")
        if removed_arms := find_removed_arms(batch.study, (selection.arm for selection in query_state.picks.values())):
            raise InputError(
                f"The study no longer has the arm {removed_arms[0]}. Remove its picks, or pair the scans again."
            )
        audit.record(
            audit.Action.PACS_RETRIEVAL_STARTED,
            study=batch.study,
            user=user,
            server=batch.server,
            series=len(query_state.picks),
        )
        _enqueue_pacs_job(batch, user, Job.Kind.RETRIEVE_FROM_PACS, "Retrieve the series")


def _enqueue_pacs_job(batch: ImportBatch, user: User, job_kind: Job.Kind, title: str) -> None:
    batches.set_state(
        batch,
        State.RETRIEVING,
        job_queue.enqueue_job(job_kind, title, study=batch.study, user=user, batch_id=str(batch.id)),
    )
