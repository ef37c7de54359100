"""Writes the received instances of one series, and checks that the series is complete."""

import shutil
from pathlib import Path

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.uid import DeflatedExplicitVRLittleEndian

from imaging.dicom.headers import PIXEL_DATA, get_modality_code, get_skip_reason, get_text
from imaging.dicom.radiographs import MODALITY_CODES as RADIOGRAPH_CODES
from imaging.pacs.client import ResponseError, ServerError

MAX_INSTANCE_COUNT = 50_000
MIN_FREE_DISK_BYTES = 2**28
UNDEFINED_LENGTH = 0xFFFFFFFF


class SeriesWriter:
    """`listed_uids` are the SOPInstanceUIDs that the server lists, and `announced_count` is the count that it gives."""

    def __init__(self, series_uid: str, output_directory: Path, listed_uids: set[str], announced_count: int) -> None:
        self._series_uid, self._output_directory = series_uid, output_directory
        self.listed_uids, self.expected_count = listed_uids, max(len(listed_uids), announced_count)
        self.received_uids: set[str] = set()

    @property
    def is_complete(self) -> bool:
        return self.listed_uids <= self.received_uids and len(self.received_uids) >= max(self.expected_count, 1)

    @property
    def is_listing_complete(self) -> bool:
        return len(self.listed_uids) == self.expected_count

    def write_instance(self, instance: Dataset) -> None:
        """Write `instance`, which was read from a buffer, unless it is a duplicate, truncated or of another series."""
        uid = get_text(instance, "SOPInstanceUID")
        if (
            uid in self.received_uids
            or get_text(instance, "SeriesInstanceUID") != self._series_uid
            or not has_complete_pixel_data(instance)
        ):
            return
        if len(self.received_uids) == MAX_INSTANCE_COUNT or is_disk_full(self._output_directory):
            raise ServerError("There is not enough disk space for what the PACS sends.")
        write_received_bytes(instance, self._output_directory / f"{len(self.received_uids)}.dcm")
        self.received_uids.add(uid)

    def build_incomplete_error(self, cause: str) -> ResponseError:
        complete_count = len(self.received_uids & self.listed_uids if self.is_listing_complete else self.received_uids)
        if complete_count < self.expected_count:
            return ResponseError(
                f"Only {complete_count} of its {self.expected_count} images arrived whole. {cause}".strip()
            )
        return ResponseError(f"The PACS did not confirm that it sent every image. {cause}".strip())


def is_disk_full(directory: Path) -> bool:
    return shutil.disk_usage(directory).free < MIN_FREE_DISK_BYTES


def write_received_bytes(instance: Dataset, path: Path) -> None:
    """Write the buffer of `instance`. Re-encode a deflated instance: pydicom retains only its inflated body."""
    if get_text(instance.file_meta, "TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        instance.save_as(path)
    else:
        path.write_bytes(instance.buffer.getvalue())


def has_complete_pixel_data(instance: Dataset) -> bool:
    """Return whether the pixel data has its declared length. pydicom parses truncated files without an error."""
    pixel_element = instance.get_item(PIXEL_DATA)
    if pixel_element is None:
        return get_modality_code(instance) not in RADIOGRAPH_CODES and bool(get_skip_reason(instance))
    return not isinstance(pixel_element, RawDataElement) or pixel_element.length in (
        UNDEFINED_LENGTH,
        len(pixel_element.value or b""),
    )
