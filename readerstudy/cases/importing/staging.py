"""The staging directory of an open import. It is the only location of the source files and their names."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
from django.conf import settings

from imaging.volume import Volume
from readerstudy.cases.importing.staged_state import Decisions, ImportScanResult
from readerstudy.core import storage


def get_staging_root() -> Path:
    return settings.HOME / "imports"


class Staging:
    """An import's staging files. Only `create_directory` creates the directory, so a running job cannot recreate it."""

    def __init__(self, batch_id: UUID) -> None:
        self.directory = get_staging_root() / str(batch_id)
        self.originals_directory = self.directory / "originals"

    def create_directory(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True)
        self.originals_directory.mkdir()

    def delete_directory(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def delete_originals(self) -> None:
        shutil.rmtree(self.originals_directory, ignore_errors=True)

    def write_json(self, name: str, data: Any) -> None:
        temporary_path = self.directory / f"{name}.draft"
        temporary_path.write_text(json.dumps(data))
        temporary_path.replace(self.directory / f"{name}.json")

    def read_json(self, name: str) -> Any:
        return json.loads((self.directory / f"{name}.json").read_text())

    def save_scan_result(self, scan_result: ImportScanResult) -> None:
        """Save `scan_result`, and reset the decisions, which refer to the previous result."""
        self.save_decisions(Decisions())
        self.write_json("findings", asdict(scan_result))

    def load_scan_result(self) -> ImportScanResult:
        return ImportScanResult.from_json(self.read_json("findings"))

    def save_decisions(self, decisions: Decisions) -> None:
        self.write_json("decisions", asdict(decisions))

    def load_decisions(self) -> Decisions:
        return Decisions(**self.read_json("decisions"))

    def get_thumbnail_path(self, index: int) -> Path:
        return self.directory / f"{index}.png"

    def save_volume(self, index: int, volume: Volume) -> None:
        with (self.directory / f"{index}.npy").open("wb") as file:
            storage.write_array(file, volume.voxels)
        indices = None if volume.slice_indices is None else volume.slice_indices.tolist()
        self.write_json(str(index), [volume.affine.tolist(), volume.modality, indices, volume.fields])

    def load_volume(self, index: int) -> Volume:
        affine, modality, indices, fields = self.read_json(str(index))
        voxels = np.load(self.directory / f"{index}.npy", mmap_mode="r").view(np.ndarray)
        return Volume(voxels, np.array(affine), modality, None if indices is None else np.array(indices), fields)
