"""Input that exceeds the production limits is rejected in a process with memory and CPU time limits."""

import io
import os
import resource
import struct
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
from isal import igzip

from imaging import sources
from tests.dicom_files import make_ct_slices, save_datasets

MEMORY_BYTES, CPU_SECONDS, WRITTEN_BYTES = 2**30, 20, 2**24


def write_high_expansion_zip(directory):
    """Write a small zip whose central directory declares 3 GiB."""
    with zipfile.ZipFile(directory / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.dcm", bytes(2**20))
        archive.filelist[0].file_size = 3 * 2**30


def write_oversized_tar(directory):
    member = tarfile.TarInfo("a.dcm")
    member.size = sources.MAX_UNPACKED_BYTES + 1
    (directory / "in.tar").write_bytes(member.tobuf(tarfile.GNU_FORMAT) + bytes(2**12))


def write_zip_with_too_many_files(directory):
    with zipfile.ZipFile(directory / "in.zip", "w") as archive:
        archive.writestr("a", b"")
        archive.filelist *= sources.MAX_FILES + 1


def write_zip_with_oversized_directory(directory):
    """Write a sparse zip whose end record declares a central directory of 1.5 GiB."""
    with (directory / "in.zip").open("wb") as file:
        file.seek(size := 3 * 2**29)
        file.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, size, 0, 0))


def write_deeply_nested_zip(directory):
    content = b""
    for _ in range(50):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            archive.writestr("in.zip", content)
        content = file.getvalue()
    (directory / "in.zip").write_bytes(content)


def write_tar_with_oversized_header(directory):
    """Write a tar with a 1.5 GiB long-name header, which tarfile reads in full before the member can be counted."""
    member = tarfile.TarInfo("name")
    member.type, member.size = tarfile.GNUTYPE_LONGNAME, 3 * 2**29
    (directory / "in.tar.gz").write_bytes(igzip.compress(member.tobuf()) + igzip.compress(bytes(2**24)) * 96)


def write_oversized_nifti(directory):
    header = nibabel.Nifti1Image(np.zeros((2, 2, 2), np.int16), np.eye(4)).header
    header.set_data_shape((30_000,) * 3)
    header["vox_offset"] = 352
    (directory / "in.nii").write_bytes(header.binaryblock + bytes(100))


def write_oversized_dicom(directory):
    save_datasets(make_ct_slices(Rows=60_000, Columns=60_000), directory)


def write_zip_with_deep_path(directory):
    with zipfile.ZipFile(directory / "in.zip", "w") as archive:
        archive.writestr("a/" * 30_000 + "1.dcm", b"")


def create_deep_directories(directory):
    directory.joinpath(*"a" * (sources.MAX_PATH_DEPTH + 1)).mkdir(parents=True)


def set_resource_limits():
    limits = {resource.RLIMIT_AS: MEMORY_BYTES, resource.RLIMIT_CPU: CPU_SECONDS, resource.RLIMIT_FSIZE: WRITTEN_BYTES}
    for resource_id, limit in limits.items():
        resource.setrlimit(resource_id, (limit, limit))


@pytest.mark.parametrize(
    ("write_input", "expected_error"),
    [
        (write_high_expansion_zip, "more than 200 times its size"),
        (write_oversized_tar, "more than 256 GiB"),
        (write_zip_with_too_many_files, "more than 500,000 files"),
        (write_zip_with_oversized_directory, "list of files is over"),
        (write_deeply_nested_zip, "nested more than 3 deep"),
        (write_tar_with_oversized_header, "damaged"),
        (write_oversized_nifti, "voxels"),
        (write_oversized_dicom, "voxels"),
        (write_zip_with_deep_path, "nested more than 100 deep"),
        (create_deep_directories, "nested more than 100 deep"),
    ],
)
@pytest.mark.extended
def test_input_exceeding_a_limit_is_rejected_with_little_memory_and_time(tmp_path, write_input, expected_error):
    (directory := tmp_path / "in").mkdir()
    write_input(directory)
    command = [sys.executable, "manage.py", "convert_images", directory, "--out", tmp_path / "out"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.run(
        command,
        cwd=Path(__file__).parents[2],
        env=environment,
        preexec_fn=set_resource_limits,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert expected_error in process.stdout + process.stderr
    assert "Traceback" not in process.stderr
