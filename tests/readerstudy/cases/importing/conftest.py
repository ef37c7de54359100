import csv
import io
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from readerstudy.cases.importing import uploads
from readerstudy.jobs import job_queue
from readerstudy.models import ImportBatch
from tests.confirmation_page import submit_confirmation
from tests.factories import create_study_fixture
from tests.mock_pacs import run_mock_pacs
from tests.study_cache import get_cached_study


@pytest.fixture(autouse=True)
def home(settings, tmp_path_factory):
    settings.HOME = tmp_path_factory.mktemp("home")
    return settings.HOME


@pytest.fixture
def empty_draft(db):
    """A draft study with no cases."""
    return get_cached_study(create_study_fixture, case_count=0, reader_count=1, launch=False)


@pytest.fixture
def study(empty_draft):
    return empty_draft.study


class ImportPageClient:
    """Sends the requests that a browser sends to the import pages."""

    def __init__(self, client, study):
        self.client, self.study, self.batch = client, study, None

    def build_url(self, route, *url_args):
        return reverse(f"importing:{route}", args=[self.study.id, self.batch.id, *url_args])

    def begin_upload(self, directory, manifest=None):
        paths = sorted(path for path in directory.rglob("*") if path.is_file())
        listing = [[str(path.relative_to(directory.parent)), path.stat().st_size] for path in paths]
        form = {"listing": SimpleUploadedFile("blob", json.dumps(listing).encode())}
        if manifest:
            form["manifest"] = SimpleUploadedFile("list.csv", manifest.encode())
        response = self.client.post(reverse("importing:begin-upload", args=[self.study.id]), form)
        self.batch = ImportBatch.objects.first()
        stream, chunk_size = b"".join(path.read_bytes() for path in paths), uploads.CHUNK_BYTES
        self.chunks = [stream[start : start + chunk_size] for start in range(0, len(stream), chunk_size)]
        return response

    def begin_pacs(self):
        self.client.post(reverse("importing:begin-pacs", args=[self.study.id]), {"server": "main"})
        self.batch = ImportBatch.objects.first()

    def send_chunk(self, index, data=None):
        data = self.chunks[index] if data is None else data
        return self.client.post(self.build_url("chunk", index), data, content_type="application/octet-stream")

    def upload_files(self, directory, manifest=None, **options):
        self.begin_upload(directory, manifest)
        for index in reversed(range(len(self.chunks))):
            assert self.send_chunk(index).status_code == 200
        assert self.post("finish-upload", **options).status_code == 200

    def upload_and_preview(self, directory, manifest=None, **options):
        self.upload_files(directory, manifest, **options)
        job_queue.run_queued_jobs()
        return self.get_batch_html()

    def get_batch_html(self):
        return self.client.get(self.build_url("batch")).text

    def post(self, route, *url_args, **data):
        return self.client.post(self.build_url(route, *url_args), data, follow=True)

    def download_labels(self):
        return list(csv.DictReader(io.StringIO(self.post("links").content.decode("utf-8-sig"))))

    def confirm_import(self):
        links = self.download_labels()
        page = self.post("confirm")
        if not page.redirect_chain:
            submit_confirmation(self.client, page)
        job_queue.run_queued_jobs()
        return links


@pytest.fixture
def import_pages(client, empty_draft, monkeypatch):
    monkeypatch.setattr(uploads, "CHUNK_BYTES", 5000)
    client.force_login(empty_draft.coordinator)
    return ImportPageClient(client, empty_draft.study)


class ImportApiClient:
    """Calls the API endpoints of the latest import."""

    def __init__(self, client, study):
        self.client, self.study = client, study

    def build_url(self, route, *url_args):
        return reverse(f"importing:api-{route}", args=[self.study.id, ImportBatch.objects.first().id, *url_args])

    def upload_files(self, **parts):
        return self.client.post(reverse("importing:api-imports", args=[self.study.id]), parts)

    def begin_pacs(self, server="main"):
        url = reverse("importing:api-pacs", args=[self.study.id])
        return self.client.post(url, {"server": server}, content_type="application/json")

    def get(self, route, *url_args):
        return self.client.get(self.build_url(route, *url_args))

    def send_json(self, route, *url_args, method="post", **data):
        return getattr(self.client, method)(self.build_url(route, *url_args), data, content_type="application/json")

    def confirm_import(self):
        links = self.send_json("labels").json()["links"]
        assert self.send_json("confirm").status_code == 202
        job_queue.run_queued_jobs()
        return links


@pytest.fixture
def api(client, empty_draft):
    client.force_login(empty_draft.coordinator)
    return ImportApiClient(client, empty_draft.study)


@pytest.fixture
def pacs(home, monkeypatch):
    """A mock PACS named `main` in pacs.toml, which the coordinator is authorized to use."""
    monkeypatch.setattr("imaging.pacs.client.RETRY_DELAYS_SECONDS", (0.001, 0.002))
    with run_mock_pacs() as pacs:
        pacs.authorization = "Bearer abc"
        (home / "pacs.toml").write_text(f'[main]\nurl = "{pacs.url}"\ntoken = "abc"\nusers = ["coordinator"]\n')
        yield pacs
