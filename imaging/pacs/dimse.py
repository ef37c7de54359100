"""A classic DICOM client: hierarchical Study Root C-FIND, and C-GET or C-MOVE."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from pynetdicom.association import Association
from pynetdicom.status import STATUS_PENDING, code_to_category

from imaging.dicom import attributes
from imaging.dicom.headers import VALUE_ERRORS, get_text
from imaging.pacs import client
from imaging.pacs import dimse_transport as transport
from imaging.pacs.client import Filters, PacsClient, ProgressCallback, ResponseError, ServerError
from imaging.pacs.dimse_association import DimseConfig, open_association
from imaging.pacs.dimse_retrieval import Retrieval, build_identifier, is_accepted
from imaging.pacs.dimse_transport import VERIFICATION, Status
from imaging.pacs.matching import get_modality_codes, matches_filters
from imaging.pacs.series_writer import MAX_INSTANCE_COUNT, SeriesWriter
from imaging.pacs.truncation import TruncationDetector
from imaging.scan_results import RemoteSeries

FIND_MODEL = "1.2.840.10008.5.1.4.1.2.2.1"
MAX_STUDY_COUNT = 10_000
SERIES_KEYWORDS = (*client.SERIES_FIELDS, "Modality")
# A PACS may ignore these keys, so they are also matched on the client.
OPTIONAL_KEYWORDS = ("StudyDescription", "SeriesDescription", "StationName", "Modality")


@dataclass(frozen=True)
class FindResult:
    """`is_truncated`: the PACS returned `matches`, and then a status other than success."""

    matches: list[Dataset]
    is_truncated: bool


class _AbortedError(ServerError):
    """The PACS aborted the association during a request."""


class DimseClient(PacsClient):
    def __init__(
        self,
        config: DimseConfig,
        *,
        lock_move_port: Callable[[], AbstractContextManager[object]] = nullcontext,
        search_timeout: float = math.inf,
    ) -> None:
        """`lock_move_port` returns a lock that excludes the other clients that listen on `config.move_port`."""
        super().__init__(search_timeout=search_timeout)
        self._config, self._lock_move_port = config, lock_move_port
        self._association: Association | None = None
        self._monitor, self._truncation_detector = transport.ConnectionMonitor(), TruncationDetector()
        self._has_received_instances = False

    def close(self) -> None:
        super().close()
        if self._association:
            self._association.release()

    def check_connection(self) -> None:
        """Send C-ECHO, then a search and a retrieval that match nothing: a PACS may answer C-ECHO from anyone."""
        association = self._get_association()
        if is_accepted(association, VERIFICATION):
            association.send_c_echo()
        self._find("STUDY", {"StudyInstanceUID": client.UNUSED_UID}, (), 1)
        self.close()
        with self._lock_move_port():
            Retrieval(self._config, None, lambda instance: None).run(client.UNUSED_UID, client.UNUSED_UID, lambda: None)

    def search_series(self, filters: Filters, *, offset: int = 0, limit: int | None = None) -> list[RemoteSeries]:
        return self._read_page(self._iterate_series, filters, offset, limit)

    def search_all_series(self, filters: Filters, *, max_count: int) -> list[RemoteSeries]:
        results = []
        for series in self._iterate_series(filters):
            results.append(series)
            client.check_result_count(len(results), max_count)
            if self.has_more_results:
                break
        if self.has_more_results:
            raise ResponseError("The PACS has more matches than it gives. Narrow the search.")
        return results

    def retrieve_series(self, series: RemoteSeries, output_directory: Path, on_file: ProgressCallback) -> None:
        instances = self._list_instances(series)
        listed_uids = {get_text(instance, "SOPInstanceUID") for instance in instances} - {""}
        writer = SeriesWriter(series.uid, output_directory, listed_uids, series.instances or 0)
        sop_classes = [get_text(instance, "SOPClassUID") for instance in instances]
        listed_classes = sorted(set(sop_classes)) if sop_classes and all(sop_classes) else None

        def report_progress() -> None:
            received_count = len(writer.received_uids)
            on_file(received_count, max(writer.expected_count, received_count, 1))

        for delay in (0, *client.RETRY_DELAYS_SECONDS):
            time.sleep(delay)
            with self._lock_move_port():
                retrieval = Retrieval(self._config, listed_classes, writer.write_instance)
                outcome = retrieval.run(series.exam.uid, series.uid, report_progress)
            self._has_received_instances |= bool(writer.received_uids)
            if outcome.failed_count:
                writer.expected_count = max(writer.expected_count, outcome.completed_count + outcome.failed_count)
            # A listing may be truncated, so only NumberOfSeriesRelatedInstances can replace the final status.
            if writer.is_complete and (series.instances or not outcome.error):
                return
        if self._config.move_port and not self._has_received_instances and not retrieval.has_incoming_connection:
            raise ServerError(
                f"The PACS sends no images to {self._config.local_ae_title}. {outcome.error} Have that AE title "
                f"registered in the PACS with the worker's address and port {self._config.move_port}, "
                "and check firewalls."
            )
        raise writer.build_incomplete_error(outcome.error)

    def _get_association(self) -> Association:
        if not self._association or not self._association.is_established:
            self._association = open_association(self._config, [FIND_MODEL, VERIFICATION], self._monitor)
        if not is_accepted(self._association, FIND_MODEL):
            raise ServerError(
                f"The PACS offers no Study Root C-FIND to {self._config.local_ae_title}. Have it enabled."
            )
        return self._association

    def _find(self, level: str, filters: Filters, return_keywords: Iterable[str], max_count: int) -> FindResult:
        identifier = build_identifier(level, {**dict.fromkeys(return_keywords, ""), **filters})
        association, matches, status_code = self._get_association(), [], None
        try:
            for status, match in association.send_c_find(identifier, FIND_MODEL):
                status_code = status.get("Status")
                if status_code is not None and code_to_category(status_code) == STATUS_PENDING:
                    if match is None:
                        raise ResponseError("The PACS' reply is not valid DICOM.")
                    matches.append(match)
                    client.check_result_count(len(matches), max_count)
                    self._check_search_timeout()
        except ResponseError:
            association.abort()
            raise
        if status_code is None:
            association.abort()
            if self._monitor.idle_seconds >= transport.TIMEOUT_SECONDS:
                raise ServerError(f"The PACS does not answer within {transport.TIMEOUT_SECONDS:g} seconds.")
            raise _AbortedError(
                "The PACS closed the connection during a search. "
                f"Check that it allows queries from our AE title, {self._config.local_ae_title}."
            )
        if status_code != Status.SUCCESS and not matches:
            raise ResponseError(
                f"The PACS refuses the search (status {status_code:04X}). Narrow it, or check that the PACS allows "
                f"queries from our AE title, {self._config.local_ae_title}."
            )
        return FindResult(matches, is_truncated=status_code != Status.SUCCESS)

    def _iterate_series(self, filters: Filters) -> Iterator[RemoteSeries]:
        """Yield the series of each matching study, newest study first. Set `has_more_results` on truncation."""
        study_filters = {keyword: value for keyword, value in filters.items() if keyword not in SERIES_KEYWORDS}
        series_filters = {keyword: value for keyword, value in filters.items() if keyword in SERIES_KEYWORDS}
        # Modality takes a single value, so the several codes of radiography are matched only on the client.
        if (modality := series_filters.pop("Modality", "")) and len(get_modality_codes(modality)) == 1:
            study_filters["ModalitiesInStudy"] = series_filters["Modality"] = modality
        local_filters = {keyword: filters[keyword] for keyword in OPTIONAL_KEYWORDS if keyword in filters}

        def find_studies(query: Filters) -> dict[str, Dataset]:
            result = self._find("STUDY", query, client.STUDY_FIELDS, MAX_STUDY_COUNT)
            self.has_more_results |= result.is_truncated
            return {uid: match for match in result.matches if (uid := get_text(match, "StudyInstanceUID"))}

        self.has_more_results = False
        studies = {
            uid: _decode_elements(match, client.STUDY_FIELDS) for uid, match in find_studies(study_filters).items()
        }
        exams = {uid: attributes.read_exam(study) for uid, study in studies.items()}
        # C-FIND has no order, and paging needs a stable one.
        for study_uid in sorted(exams, key=lambda uid: (exams[uid].day or 0, exams[uid].second, uid), reverse=True):
            if _matches_filters(studies[study_uid], local_filters):
                self._check_search_timeout()
                yield from self._find_series(studies[study_uid], series_filters, local_filters)
        if not self.has_more_results and self._truncation_detector.is_truncated(study_filters, exams, find_studies):
            self.has_more_results = True

    def _find_series(self, study: Dataset, series_filters: Filters, local_filters: Filters) -> list[RemoteSeries]:
        query = {**series_filters, "StudyInstanceUID": get_text(study, "StudyInstanceUID")}
        result = self._find("SERIES", query, SERIES_KEYWORDS, MAX_STUDY_COUNT)
        self.has_more_results |= result.is_truncated
        series_by_uid = {}
        for match in result.matches:
            header = _decode_elements(match, SERIES_KEYWORDS)
            header.update(study)
            if _matches_filters(header, local_filters) and (series := client.read_remote_series(header)).uid:
                series_by_uid[series.uid] = series
        return sorted(series_by_uid.values(), key=lambda series: (series.number or 0, series.uid))

    def _list_instances(self, series: RemoteSeries) -> list[Dataset]:
        """Return the matches at IMAGE level, or none if the PACS does not support that level."""
        query = {"StudyInstanceUID": series.exam.uid, "SeriesInstanceUID": series.uid}
        with suppress(ResponseError, _AbortedError):
            return self._find("IMAGE", query, ("SOPInstanceUID", "SOPClassUID"), MAX_INSTANCE_COUNT).matches
        return []


def _decode_elements(match: Dataset, keywords: Iterable[str]) -> Dataset:
    """Return the valid `keywords` of `match`, decoded with its own SpecificCharacterSet, so that they can be merged."""
    header = Dataset()
    for keyword in keywords:
        with suppress(KeyError, *VALUE_ERRORS):
            header.add(match[keyword])
    return header


def _matches_filters(header: Dataset, filters: Filters) -> bool:
    values = {keyword: attributes.get_decoded_text(header, keyword) for keyword in filters if keyword in header}
    return matches_filters(values, filters)
