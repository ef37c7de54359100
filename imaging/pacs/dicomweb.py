"""A DICOMweb client: QIDO-RS and WADO-RS."""

import logging
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar, cast

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.uid import ExplicitVRLittleEndian
from urllib3.exceptions import ReadTimeoutError

from imaging.dicom import attributes
from imaging.dicom.headers import get_text
from imaging.pacs import client
from imaging.pacs.client import Filters, PacsClient, ProgressCallback, ResponseError, ServerError
from imaging.pacs.dicomweb_session import TRANSIENT_STATUS_CODES, DicomWebConfig, PacsSession
from imaging.pacs.http_deadline import DeadlineError
from imaging.pacs.matching import get_modality_codes, matches_filters
from imaging.pacs.series_writer import MAX_INSTANCE_COUNT, SeriesWriter
from imaging.pacs.truncation import TruncationDetector
from imaging.scan_results import RemoteSeries
from readerstudy.common.errors import InputError

# Both libraries log request URLs, which contain search terms and UIDs.
for _library in ("dicomweb_client", "urllib3"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)

Result = TypeVar("Result")

TIMEOUT_SECONDS = (10, 60)
MAX_RETRY_AFTER_SECONDS = 120
# Azure's server rejects a limit above 200, and its early versions a limit above 100.
PAGE_SIZE = 100
# The most series to download for matching on the client.
MAX_CANDIDATE_COUNT = 50_000
ANY_TRANSFER_SYNTAX = "*"
CERTIFICATE_ERROR_PATTERN = re.compile(r"certificate verify failed: ([\w -]+\w)")
SEARCH_FIELDS = (*client.STUDY_FIELDS, *client.SERIES_FIELDS)
# The statuses with which servers reject a matching key, a wildcard or a transfer syntax.
UNSUPPORTED_STATUS_CODES = (400, 406, 415, 501)


class DicomWebClient(PacsClient):
    def __init__(
        self,
        server: DicomWebConfig,
        *,
        max_retry_after: float = MAX_RETRY_AFTER_SECONDS,
        search_timeout: float = math.inf,
    ) -> None:
        """`max_retry_after` is the longest Retry-After to honour, in seconds. A longer one raises ServerError."""
        super().__init__(search_timeout=search_timeout)
        self._session, self._max_retry_after = PacsSession(server), max_retry_after
        self._truncation_detector = TruncationDetector()
        self._wildcard_support: dict[frozenset[str], bool] = {}
        self._accepts_any_syntax = True
        self._client = DICOMwebClient(server.url.rstrip("/"), self._session, timeout=TIMEOUT_SECONDS)
        # Disable the built-in retries, which cover neither dropped connections nor truncated responses.
        self._client.set_http_retry_params(retriable_error_codes=(), max_attempts=1)

    def close(self) -> None:
        super().close()
        self._session.close()

    def check_connection(self) -> None:
        filters = {"StudyInstanceUID": client.UNUSED_UID}
        try:
            _send_request(lambda: self._client.search_for_series(limit=1, search_filters=filters))
        except InputError as error:
            cause = str(error).removesuffix(" Tell the administrator.")
            raise ServerError(f"{cause} Check url, the credentials and ca_file in pacs.toml.") from None

    def search_series(self, filters: Filters, *, offset: int = 0, limit: int | None = None) -> list[RemoteSeries]:
        if len(_split_by_modality(filters)) > 1:
            return self._read_page(self._iterate_modalities, filters, offset, limit)
        return self._search_page(filters, offset, limit)

    def search_all_series(self, filters: Filters, *, max_count: int) -> list[RemoteSeries]:
        results: dict[str, RemoteSeries] = {}
        for query in _split_by_modality(filters):
            results |= self._search_all_pages(query, max_count)
            client.check_result_count(len(results), max_count)
        return list(results.values())

    def _iterate_modalities(self, filters: Filters) -> Iterator[RemoteSeries]:
        """Yield the matches of one modality code after another. Set `has_more_results` on truncation."""
        seen_uids: set[str] = set()
        is_truncated = False
        for query in _split_by_modality(filters):
            offset = announced_count = 0
            page = self._search_page(query, offset, None)
            while new_series := [series for series in page if series.uid not in seen_uids]:
                seen_uids.update(series.uid for series in page)
                offset += len(page)
                announced_count = offset + self._session.remaining_count
                yield from new_series
                self._check_search_timeout()
                page = self._search_page(query, offset, None)
            is_truncated |= announced_count > offset
        self.has_more_results = is_truncated

    def _search_page(self, filters: Filters, offset: int, limit: int | None) -> list[RemoteSeries]:
        """A server without wildcard matching rejects a wildcard or finds nothing. The client then matches it."""
        if self._wildcard_support.get(_get_wildcard_keywords(filters), True):
            try:
                headers = self._query_series(filters, offset, limit)
            except _UnsupportedRequestError:
                if self._probe_wildcard_support(filters):
                    raise
            else:
                if headers or self._probe_wildcard_support(filters):
                    return list(map(client.read_remote_series, headers))
        page = self._read_page(self._match_on_client, filters, offset, limit or PAGE_SIZE)
        # The server's count of further results includes series that do not match.
        self._session.remaining_count, self.has_more_results = 0, False
        return page

    def _search_all_pages(self, filters: Filters, max_count: int) -> dict[str, RemoteSeries]:
        def fetch_all_pages(query: Filters) -> tuple[dict[str, RemoteSeries], int]:
            return self._fetch_pages(
                lambda offset: [(series.uid, series) for series in self._search_page(query, offset, None)], max_count
            )

        results, announced_count = fetch_all_pages(filters)
        exams = {uid: series.exam for uid, series in results.items()}
        if announced_count > len(results) or self._truncation_detector.is_truncated(
            filters, exams, lambda query: fetch_all_pages(query)[0]
        ):
            raise client.build_truncation_error(len(results))
        return results

    def retrieve_series(self, series: RemoteSeries, output_directory: Path, on_file: ProgressCallback) -> None:
        """`DICOMwebClient` does not detect a truncated response, so the instance UIDs are listed first."""
        uids = series.exam.uid, series.uid

        def fetch_instance_page(offset: int) -> list[tuple[str, None]]:
            entries = self._client.search_for_instances(*uids, limit=PAGE_SIZE, offset=offset)
            return [(get_text(_parse_dataset(entry, ["SOPInstanceUID"]), "SOPInstanceUID"), None) for entry in entries]

        listing, announced_count = self._fetch_pages(
            lambda offset: self._send_with_retries(partial(fetch_instance_page, offset)), MAX_INSTANCE_COUNT
        )
        writer = SeriesWriter(series.uid, output_directory, set(listing), series.instances or announced_count)
        if not writer.expected_count:
            raise ResponseError("The PACS lists no image of it.")

        def save_instances(fetch: Callable[..., Any]) -> None:
            instances = self._request_instances(fetch)
            while (instance := _send_request(lambda: next(instances, None))) is not None:
                writer.write_instance(instance)
                on_file(len(writer.received_uids), writer.expected_count)

        def fetch_instance(uid: str, **options: Any) -> list[Dataset]:
            return [self._client.retrieve_instance(*uids, uid, **options)]

        for delay in (0, *client.RETRY_DELAYS_SECONDS):
            self._wait_before_retry(delay)
            cause = ""
            try:
                if writer.received_uids and writer.is_listing_complete:
                    for uid in writer.listed_uids - writer.received_uids:
                        save_instances(partial(fetch_instance, uid))
                else:
                    save_instances(partial(self._client.iter_series, *uids))
            except _TransientError as error:
                if (
                    not writer.received_uids
                    and (error.is_unreachable or self._session.retry_after)
                    and delay == client.RETRY_DELAYS_SECONDS[-1]
                ):
                    raise ServerError(str(error)) from None
                cause = str(error)
            if writer.is_complete:
                return
        raise writer.build_incomplete_error(cause)

    def _request_instances(self, fetch: Callable[..., Any]) -> Iterator[Dataset]:
        """Request the stored transfer syntax or, if the server rejects that, the one that all servers must support."""

        def request_syntax(syntax: str) -> Iterator[Dataset]:
            return _send_request(lambda: iter(fetch(media_types=(("application/dicom", syntax),))))

        if self._accepts_any_syntax:
            with suppress(_UnsupportedRequestError):
                return request_syntax(ANY_TRANSFER_SYNTAX)
        instances = request_syntax(ExplicitVRLittleEndian)
        self._accepts_any_syntax = False
        return instances

    def _query_series(self, filters: Filters, offset: int, limit: int | None, **options: Any) -> list[Dataset]:
        send_query = partial(
            self._client.search_for_series, limit=limit or PAGE_SIZE, offset=offset, fields=SEARCH_FIELDS, **options
        )
        headers = self._send_with_retries(
            lambda: [_parse_series_header(entry) for entry in send_query(search_filters=dict(filters))[:limit]]
        )
        self.has_more_results = self._session.remaining_count > 0
        return headers

    def _probe_wildcard_support(self, filters: Filters) -> bool:
        """Return whether the server supports the wildcards of `filters`: a lone * must then match any series."""
        keywords = _get_wildcard_keywords(filters)
        if keywords and keywords not in self._wildcard_support:
            remaining_count, has_more_results = self._session.remaining_count, self.has_more_results
            self._wildcard_support[keywords] = False
            with suppress(_UnsupportedRequestError):
                self._wildcard_support[keywords] = bool(self._query_series(dict.fromkeys(keywords, "*"), 0, 1))
            self._session.remaining_count, self.has_more_results = remaining_count, has_more_results
        return self._wildcard_support.get(keywords, True)

    def _match_on_client(self, filters: Filters) -> Iterator[RemoteSeries]:
        """Yield the series that the server finds without the wildcard filters, and that also match those."""
        local_filters = {keyword: filters[keyword] for keyword in _get_wildcard_keywords(filters)}
        server_filters = {keyword: value for keyword, value in filters.items() if keyword not in local_filters}
        options = {}
        # Such servers offer fuzzy matching instead, which matches the start of any component of a name.
        if name_prefix := re.search(r"\w+", local_filters.get("PatientName", "")):
            server_filters["PatientName"], options["fuzzymatching"] = name_prefix[0], True

        seen_uids: set[str] = set()
        offset = announced_count = 0
        while headers := self._query_series(server_filters, offset, None, **options):
            offset += len(headers)
            new_headers = {
                header.SeriesInstanceUID: header for header in headers if header.SeriesInstanceUID not in seen_uids
            }
            if not new_headers:
                break
            seen_uids.update(new_headers)
            announced_count = len(seen_uids) + self._session.remaining_count
            client.check_result_count(len(seen_uids), MAX_CANDIDATE_COUNT)
            self._check_search_timeout()
            for header in new_headers.values():
                values = {keyword: attributes.get_decoded_text(header, keyword) for keyword in local_filters}
                if matches_filters(values, local_filters):
                    yield client.read_remote_series(header)
        if announced_count > len(seen_uids):
            raise client.build_truncation_error(len(seen_uids))

    def _wait_before_retry(self, delay: float) -> None:
        """Sleep for `delay` seconds, or for the last response's Retry-After if that is longer."""
        retry_after, self._session.retry_after = self._session.retry_after, 0
        if retry_after > self._max_retry_after:
            raise ServerError(f"The PACS is busy, and asks for the next request in {retry_after:.0f} seconds.")
        time.sleep(max(delay, retry_after))

    def _send_with_retries(self, request: Callable[[], Result]) -> Result:
        for delay in client.RETRY_DELAYS_SECONDS:
            with suppress(_TransientError):
                return _send_request(request)
            self._wait_before_retry(delay)
        try:
            return _send_request(request)
        except _TransientError as error:
            raise ServerError(str(error)) from None

    def _fetch_pages(
        self, fetch_page: Callable[[int], list[tuple[str, Result]]], max_count: int
    ) -> tuple[dict[str, Result], int]:
        """Return the entries by UID, and a lower bound on their total count from the server's warnings.

        Servers limit the page size, so paging ends only at a page with no new UID. The library's loop may not end.
        """
        results: dict[str, Result] = {}
        offset = announced_count = 0
        while (entries := fetch_page(offset)) and not all(uid in results for uid, _ in entries):
            results.update(entries)
            offset += len(entries)
            announced_count = max(announced_count, len(results) + self._session.remaining_count)
            client.check_result_count(len(results), max_count)
        return results, max(announced_count, len(results) + self._session.remaining_count)


def _split_by_modality(filters: Filters) -> list[Filters]:
    """Return one query for each modality code of `filters`, because Modality takes a single value."""
    if "Modality" not in filters:
        return [filters]
    return [{**filters, "Modality": code} for code in get_modality_codes(filters["Modality"])]


def _get_wildcard_keywords(filters: Filters) -> frozenset[str]:
    return frozenset(keyword for keyword, value in filters.items() if "*" in value)


class _UnsupportedRequestError(ResponseError):
    """The server does not support a parameter of the request."""


class _TransientError(ResponseError):
    def __init__(self, message: str, *, is_unreachable: bool = False) -> None:
        super().__init__(message)
        self.is_unreachable = is_unreachable


def _send_request(request: Callable[[], Result]) -> Result:
    """Return `request()`. Replace library exceptions, which include the URL, with ServerError or ResponseError."""
    try:
        return request()
    except InputError:
        raise
    except DeadlineError as error:
        raise ServerError(f"The PACS' reply is too slow, and was stopped after {error}.") from None
    except requests.HTTPError as error:
        status = cast(requests.Response, error.response).status_code
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise ServerError(f"The PACS refuses our credentials (HTTP {status}). Tell the administrator.") from None
        message = f"The PACS answered with an error (HTTP {status})."
        if status in UNSUPPORTED_STATUS_CODES:
            raise _UnsupportedRequestError(message) from None
        raise (_TransientError if status in TRANSIENT_STATUS_CODES else ResponseError)(message) from None
    except requests.exceptions.SSLError as error:
        if cause := CERTIFICATE_ERROR_PATTERN.search(str(error)):
            raise ServerError(f"The PACS' certificate is not trusted ({cause[1]}). Tell the administrator.") from None
        raise _TransientError("The HTTPS connection to the PACS failed.", is_unreachable=True) from None
    except (requests.ConnectionError, requests.Timeout) as error:
        # Not retried: each attempt would block for the whole timeout. A timeout in the body is a ConnectionError.
        if isinstance(error, requests.ReadTimeout) or any(isinstance(cause, ReadTimeoutError) for cause in error.args):
            raise ServerError(f"The PACS does not answer within {TIMEOUT_SECONDS[1]:g} seconds.") from None
        raise _TransientError("The PACS cannot be reached, or does not answer.", is_unreachable=True) from None
    except Exception:  # Malformed bytes cause arbitrary exceptions in the client and pydicom.
        raise _TransientError("The PACS' reply broke off, or is not DICOMweb.") from None


def _parse_dataset(entry: dict[str, Any], keywords: Iterable[str]) -> Dataset:
    """Parse `keywords` from DICOM JSON. Skip invalid elements, for which pydicom would reject the whole `entry`."""
    dataset = Dataset()
    for key in (f"{tag_for_keyword(keyword):08X}" for keyword in keywords):
        if entry.get(key, {}).get("Value"):
            with suppress(ValueError, TypeError):
                dataset.update(Dataset.from_json({key: entry[key]}))
    return dataset


def _parse_series_header(entry: dict[str, Any]) -> Dataset:
    header = _parse_dataset(entry, SEARCH_FIELDS)
    if not header.get("SeriesInstanceUID"):
        raise ValueError("the search result has no SeriesInstanceUID")
    return header
