"""A minimal DICOMweb server on loopback, with fault injection for the failures of real servers."""

import io
import json
import threading
import time
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from pydicom import Dataset

SEARCH_RESULT_KEYWORDS = """PatientID PatientName StudyDate StudyTime StudyInstanceUID SeriesInstanceUID
SeriesNumber SeriesDescription
ManufacturerModelName StationName BodyPartExamined"""
MAX_QUERY_LIMIT = 100  # as in early versions of Azure's server


def encode_dataset(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def matches_filter(dataset, keyword, pattern):
    value = str(dataset.get(keyword, ""))
    if keyword in ("StudyDate", "StudyTime"):
        range_start, range_end = pattern.split("-")
        return range_start <= value <= (range_end or "9")
    return fnmatchcase(value, pattern)


class MockPacsHandler(BaseHTTPRequestHandler):
    """Handles DICOMweb requests. It is configured by attributes of the server object: see `run_mock_pacs`."""

    def do_GET(self):
        pacs, url = self.server, urlsplit(self.path)
        pacs.requests.append(self)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        parts = url.path.removeprefix("/web/").split("/")
        if pacs.authorization not in (None, self.headers["Authorization"]):
            self.send_http_response(401)
        elif pacs.redirect and not url.path.startswith("/web/"):
            self.send_http_response(302, Location=pacs.redirect + self.path)
        elif prefix := pacs.get_infinite_prefix(parts):
            self.send_infinite_response(prefix)
        elif status := pacs.get_error_status(parts):
            self.send_http_response(status, **pacs.error_headers)
        elif parts == ["series"]:
            self.search_series(query)
        elif parts[-1] == "instances":
            instances = pacs.series[parts[3]]
            self.send_page(
                [{"00080018": {"vr": "UI", "Value": [instance.SOPInstanceUID]}} for instance in instances], query
            )
        elif pacs.rejects_any_syntax and "transfer-syntax=*" in self.headers["Accept"]:
            self.send_http_response(406)
        else:
            instances = [instance for instance in pacs.series[parts[3]] if parts[5:] in ([], [instance.SOPInstanceUID])]
            files = pacs.transform_files(parts, [encode_dataset(instance) for instance in instances])
            body = b"".join(b"--edge\r\nContent-Type: application/dicom\r\n\r\n" + file + b"\r\n" for file in files)
            content_type = 'multipart/related; type="application/dicom"; boundary=edge'
            self.send_http_response(200, body + b"--edge--\r\n", **{"Content-Type": content_type})

    def search_series(self, query):
        filters = {key: value for key, value in query.items() if key[0].isupper()}
        if not self.server.supports_wildcards:
            # As Azure's server does: it rejects these keys, takes * literally, and matches the start of a name fuzzily.
            if filters.keys() & {"SeriesDescription", "StationName", "StudyTime"}:
                return self.send_http_response(400)
            filters = {key: value.replace("*", "[*]") for key, value in filters.items()}
            if query.get("fuzzymatching") == "true":
                filters["PatientName"] += "*"
        entries = []
        for instances in self.server.series.values():
            if all(matches_filter(instances[0], *query_filter) for query_filter in filters.items()):
                entry = Dataset()
                entry.update(
                    {key: instances[0].get(key) for key in SEARCH_RESULT_KEYWORDS.split() if key in instances[0]}
                )
                entry.NumberOfSeriesRelatedInstances = len(instances)
                entries.append(entry.to_json_dict())
        self.send_page(entries, query)

    def send_page(self, entries, query):
        pacs, limit = self.server, int(query["limit"])
        start = 0 if pacs.ignores_offset else int(query.get("offset", 0))
        end = start + (pacs.max_page_size if pacs.ignores_limit else min(limit, pacs.max_page_size))
        warning = f"299 {self.path}"
        end = min(end, pacs.max_results or end)
        if end < len(entries) and pacs.warns:
            warning += f": There are {len(entries) - end} additional results that can be requested"
        if limit > MAX_QUERY_LIMIT:
            self.send_http_response(400)
        elif page_entries := entries[start:end]:
            self.send_http_response(200, json.dumps(page_entries).encode(), Warning=warning)
        else:
            self.send_http_response(204)

    def send_infinite_response(self, prefix):
        with suppress(OSError):
            self.wfile.write(prefix)
            while True:
                self.wfile.write(b" ")
                time.sleep(0.02)

    def send_http_response(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def run_mock_pacs(ssl_context=None):
    """Yield a running server, which uses HTTPS if `ssl_context` is given.

    Tests inject failures by replacing these attributes, where `parts` is the list of URL path segments:

    - `get_error_status(parts)` returns the HTTP status to fail with, or None.
    - `transform_files(parts, files)` returns the DICOM files to send.
    - `get_infinite_prefix(parts)` returns the start of a raw response that then continues one byte at a time, or None.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), MockPacsHandler) as pacs:
        if ssl_context:
            pacs.socket = ssl_context.wrap_socket(pacs.socket, server_side=True)
        pacs.series, pacs.requests = {}, []
        pacs.authorization = pacs.redirect = None
        pacs.max_page_size, pacs.ignores_offset, pacs.ignores_limit = 1000, False, False
        pacs.get_error_status, pacs.transform_files = lambda parts: None, lambda parts, files: files
        pacs.get_infinite_prefix = lambda parts: None
        pacs.max_results, pacs.warns, pacs.error_headers = None, True, {}
        pacs.supports_wildcards, pacs.rejects_any_syntax = True, False
        pacs.origin = f"{'https' if ssl_context else 'http'}://127.0.0.1:{pacs.server_port}"
        pacs.url = f"{pacs.origin}/web"
        pacs.add = lambda instances: pacs.series.update({instances[0].SeriesInstanceUID: instances})
        threading.Thread(target=pacs.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield pacs
        finally:
            pacs.shutdown()
