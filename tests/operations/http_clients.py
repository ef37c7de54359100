"""HTTP clients that simulate users of a real server, sending the viewer's requests."""

import hashlib
import http.client
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from urllib.parse import urlsplit
from uuid import uuid4

from django.db import connection
from django.test import Client

from readerstudy.models import Answer, Read

CSRF_TOKEN = "t" * 32
TIMEOUT_SECONDS = 180


class HttpClient:
    def __init__(self, url, user=None):
        self.connection = http.client.HTTPConnection("127.0.0.1", urlsplit(url).port, timeout=TIMEOUT_SECONDS)
        self.headers = {"Content-Type": "application/json"}
        if user:
            client = Client()
            client.force_login(user)
            cookies = f"sessionid={client.cookies['sessionid'].value}; csrftoken={CSRF_TOKEN}"
            self.headers |= {"Cookie": cookies, "X-CSRFToken": CSRF_TOKEN}

    def send_request(self, path, data=None):
        """Send a GET, or a JSON POST if `data` is given, and return (status, body)."""
        method, body = ("GET", None) if data is None else ("POST", json.dumps(data).encode())
        try:
            self.connection.request(method, path, body, self.headers)
            response = self.connection.getresponse()
            return response.status, response.read()
        except BaseException:
            self.connection.close()
            raise

    def send_with_retries(self, path, data=None):
        """Return the response body, retrying connection errors for up to TIMEOUT_SECONDS. Assert status < 300."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                status, body = self.send_request(path, data)
            except (OSError, http.client.HTTPException):
                time.sleep(0.1)
            else:
                assert status < 300, (path, status, body[:300])
                return body
        raise TimeoutError(f"No response from {path} within {TIMEOUT_SECONDS} s")


class SimulatedReader(HttpClient):
    """Submits random answers in session 1. `acknowledged_answers` has the row format of `get_stored_answers`."""

    def __init__(self, url, user):
        super().__init__(url, user)
        reads = Read.objects.filter(session__reader__user=user, session__number=1).prefetch_related("viewports")
        self.frame_hashes = {str(read.id): read.shown_series[0].display["frames"]["sha256"] for read in reads}
        self.item_keys = list(user.memberships.get().study.items.values_list("key", flat=True))
        self.random, self.versions, self.acknowledged_answers = random.Random(user.username), {}, []

    def run_step(self):
        read_id, item_key = self.random.choice(list(self.frame_hashes)), self.random.choice(self.item_keys)
        value, version, request_id = self.random.randint(1, 5), self.versions.get((read_id, item_key), 0), str(uuid4())
        answer = {"item": item_key, "value": value, "base_version": version, "request_id": request_id}
        receipt = json.loads(self.send_with_retries(f"/api/reads/{read_id}/answers/", answer))
        assert (receipt["value"], receipt["version"]) == (value, version + 1)
        self.versions[read_id, item_key] = version + 1
        self.acknowledged_answers.append((request_id, read_id, item_key, version + 1, value))
        if self.random.random() < 0.2:
            assert (
                hashlib.sha256(self.send_with_retries(f"/api/reads/{read_id}/pixels/")).hexdigest()
                == self.frame_hashes[read_id]
            )


def get_stored_answers():
    rows = Answer.objects.values_list("request_id", "read", "item__key", "version", "value")
    return sorted((str(request_id), str(read_id), *other_fields) for request_id, read_id, *other_fields in rows)


@contextmanager
def run_in_threads(steps, interval_seconds=0.05):
    """Call each of `steps` repeatedly in its own thread. Yield a function that re-raises any thread's exception."""
    stop_event = Event()

    def run_loop(step):
        try:
            while not stop_event.wait(interval_seconds):
                step()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(steps)) as pool:
        futures = [pool.submit(run_loop, step) for step in steps]

        def check_threads():
            for future in futures:
                if future.done():
                    future.result()

        try:
            yield check_threads
        finally:
            stop_event.set()
    check_threads()
