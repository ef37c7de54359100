"""Form fields and temporary storage for several files that are uploaded in one request."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile

from readerstudy.common.errors import InputError

MAX_NAME_LENGTH = 120


class FilesInput(forms.FileInput):
    allow_multiple_selected = True


class FilesField(forms.FileField):
    widget = FilesInput

    def clean(self, data: Any, initial: Any = None) -> Any:
        if not (data or self.required):
            return []
        return [forms.FileField.clean(self, upload) for upload in data or [None]]


@contextmanager
def save_uploads(uploads: Sequence[UploadedFile]) -> Iterator[Path]:
    """Yield a temporary directory that holds `uploads`. An InputError from the block calls it "The upload"."""
    with tempfile.TemporaryDirectory(prefix="readerstudy-") as temporary_directory:
        directory = Path(temporary_directory, "upload")
        directory.mkdir()
        for index, upload in enumerate(uploads):
            name = Path(str(upload.name)).name.encode()[-MAX_NAME_LENGTH:].decode(errors="ignore")
            path = directory / (f"{index}-{name}" if (directory / name).exists() else name)
            with path.open("wb") as file:
                shutil.copyfileobj(upload, file)
        try:
            yield directory
        except InputError as error:
            raise InputError(str(error).replace(str(directory), "The upload")) from error
