"""Single-request multipart uploads. Files are streamed to staging, never to the system's temporary directory."""

from typing import IO, Any

from django.conf import settings
from django.core.exceptions import SuspiciousOperation, TooManyFieldsSent, TooManyFilesSent
from django.core.files.uploadhandler import FileUploadHandler
from django.http import QueryDict, UnreadablePostError
from django.http.multipartparser import MultiPartParser, MultiPartParserError

from imaging.sources import normalize_path
from readerstudy.cases.importing import batches, uploads
from readerstudy.cases.importing.layout import get_arm_aliases
from readerstudy.cases.importing.manifest import read_manifest
from readerstudy.cases.importing.staging import Staging
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import parse_column_options
from readerstudy.core.api_fields import check_known_names
from readerstudy.models import ImportBatch, Study, User

TRUNCATED_UPLOAD_MESSAGE = "The upload was cut short."


class _StagingUploadHandler(FileUploadHandler):
    chunk_size = 2**20

    def __init__(self, staging: Staging) -> None:
        super().__init__()
        self.staging = staging
        self.names: list[str] = []
        self.manifest = staging.originals_directory / "manifest"

    def new_file(self, field_name: str, file_name: str, *arguments: Any, **options: Any) -> None:
        if field_name == "files":
            self.path = self.staging.originals_directory / str(len(self.names))
            self.names.append(file_name)
        elif field_name == "manifest" and not self.manifest.exists():
            self.path = self.manifest
        else:
            raise InputError("Send each file in a part named files, and at most one part named manifest.")
        self.path.touch()

    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        with self.path.open("ab") as file:
            file.write(raw_data)

    def file_complete(self, file_size: int) -> None:
        return None


class _CountingReader:
    """Counts the bytes read, to detect a truncated body, which Django parses as one with fewer files."""

    def __init__(self, body: IO[bytes]) -> None:
        self.body, self.count = body, 0

    def read(self, size: int = -1) -> bytes:
        data = self.body.read(size)
        self.count += len(data)
        return data


def receive_upload(study: Study, user: User, headers: dict[str, Any], body: IO[bytes] | None) -> ImportBatch:
    """Parse `files`, `paths`, `manifest`, `column` and `unsorted`, and start scanning. `headers` is `request.META`."""
    if body is None:
        raise InputError("Send the files as multipart/form-data, with a Content-Length.")
    content_length = int(headers["CONTENT_LENGTH"])
    batch = uploads.create_upload_batch(study, user, content_length)
    try:
        handler = _StagingUploadHandler(Staging(batch.id))
        fields = _parse_multipart_body(headers, _CountingReader(body), content_length, handler)
        check_known_names(fields, ("paths", "column", "unsorted"))
        names = fields.getlist("paths") or handler.names
        if not handler.names:
            raise InputError("Send the files to import in parts named files.")
        if len(names) != len(handler.names):
            raise InputError(f"There are {len(handler.names)} files and {len(names)} paths.")
        rows = None
        if handler.manifest.exists():
            column_map = dict(parse_column_options(fields.getlist("column")))
            rows = read_manifest(handler.manifest, get_arm_aliases(study), column_map=column_map, name="The manifest")
        uploads.save_upload_metadata(handler.staging, [str(normalize_path(name)) for name in names], rows)
        with batches.lock_batch(batch, ImportBatch.State.UPLOADING):
            uploads.start_scanning(batch, user, unsorted=fields.get("unsorted", "").lower() in ("true", "1"))
    except BaseException:
        batches.close_batch(
            batch, ImportBatch.State.FAILED, "The upload was refused or cut short. Nothing was imported."
        )
        raise
    return batch


def _parse_multipart_body(
    headers: dict[str, Any], body: Any, content_length: int, handler: _StagingUploadHandler
) -> QueryDict:
    try:
        fields, _ = MultiPartParser(headers, body, [handler]).parse()
    except (TooManyFilesSent, TooManyFieldsSent):
        max_file_count = settings.DATA_UPLOAD_MAX_NUMBER_FILES
        raise InputError(f"One request can take at most {max_file_count:,} files. Send them in an archive.") from None
    except (MultiPartParserError, SuspiciousOperation):
        raise InputError("The request is not well-formed multipart/form-data.") from None
    except UnreadablePostError:
        raise InputError(TRUNCATED_UPLOAD_MESSAGE) from None
    except OSError as error:
        raise InputError(f"The upload could not be saved: {error.strerror}.") from None
    if body.count < content_length:
        raise InputError(TRUNCATED_UPLOAD_MESSAGE)
    return fields
