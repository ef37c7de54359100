"""The interface of every source of remote series. Errors and logs never include query or response content."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Self

from pydicom import Dataset

from imaging.dicom import attributes
from imaging.dicom.headers import get_integer, get_text
from imaging.scan_results import RemoteSeries
from readerstudy.common.errors import InputError

# Match values by DICOM keyword, with the wildcards and date ranges of C-FIND.
Filters = Mapping[str, str]
# Called with the received and the expected instance count.
ProgressCallback = Callable[[int, int], object]

RETRY_DELAYS_SECONDS: tuple[float, ...] = (1, 4)
# Servers may omit most of these attributes unless the query requests them.
STUDY_FIELDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyDescription"),
)
SERIES_FIELDS = (
    *("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "SeriesDate", "SeriesTime"),
    *("ManufacturerModelName", "StationName", "BodyPartExamined", "NumberOfSeriesRelatedInstances"),
)
# It matches no study, so a connection check transfers no patient data.
UNUSED_UID = "2.25.1"


class ServerError(InputError):
    """The server is unusable for all requests at present."""


class ResponseError(InputError):
    """One request failed; other requests may succeed."""


class PacsClient(ABC):
    def __init__(self, *, search_timeout: float = math.inf) -> None:
        """`search_timeout` limits the total seconds of searches that need many requests."""
        self._search_timeout, self._start_time = search_timeout, time.monotonic()
        self._cursors: dict[Hashable, tuple[list[RemoteSeries], Iterator[RemoteSeries]]] = {}
        # Whether the server reported matches beyond those that it returned.
        self.has_more_results = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cursors.clear()

    @abstractmethod
    def check_connection(self) -> None:
        """Raise ServerError with the cause and the remedy unless the server is usable."""

    @abstractmethod
    def search_series(self, filters: Filters, *, offset: int = 0, limit: int | None = None) -> list[RemoteSeries]:
        """Return one page of matches, possibly fewer than `limit`."""

    @abstractmethod
    def search_all_series(self, filters: Filters, *, max_count: int) -> list[RemoteSeries]:
        """Return all matches. Raise ResponseError above `max_count`, or on (even silent) truncation."""

    @abstractmethod
    def retrieve_series(self, series: RemoteSeries, output_directory: Path, on_file: ProgressCallback) -> None:
        """Write every instance of `series` into `output_directory`, or raise ResponseError or ServerError."""

    def _read_page(
        self, iterate: Callable[[Filters], Iterator[RemoteSeries]], filters: Filters, offset: int, limit: int | None
    ) -> list[RemoteSeries]:
        """Page `iterate(filters)` on the client. Consume it only as far as needed, and resume it for a later page."""
        results, iterator = self._cursors.setdefault((iterate, frozenset(filters.items())), ([], iterate(filters)))
        # One further result shows whether this is the last page.
        results.extend(islice(iterator, limit and max(0, offset + limit + 1 - len(results))))
        return results[offset:][:limit]

    def _check_search_timeout(self) -> None:
        if time.monotonic() - self._start_time > self._search_timeout:
            raise ResponseError(
                f"The search takes more than {self._search_timeout:g} seconds. Narrow it by date or patient id."
            )


def check_result_count(result_count: int, max_count: int) -> None:
    if result_count > max_count:
        raise ResponseError(f"The PACS finds more than {max_count:,} matches. Narrow the search.")


def build_truncation_error(result_count: int) -> ResponseError:
    return ResponseError(f"The PACS has more matches than the {result_count:,} that it gives. Narrow the search.")


def read_remote_series(header: Dataset) -> RemoteSeries:
    return RemoteSeries(
        uid=get_text(header, "SeriesInstanceUID"),
        patient=attributes.read_patient(header),
        exam=attributes.read_exam(header),
        study_description=attributes.get_decoded_text(header, "StudyDescription"),
        number=get_integer(header, "SeriesNumber"),
        description=attributes.get_decoded_text(header, "SeriesDescription"),
        instances=get_integer(header, "NumberOfSeriesRelatedInstances"),
    )
