import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from imaging import sources
from imaging.files import read_series, read_volume
from readerstudy.common.errors import InputError
from tests.dicom_files import make_ct_slices, make_head_voxels, save_datasets


@pytest.fixture
def scan_directory(tmp_path):
    return save_datasets(make_ct_slices(), tmp_path / "scan", "IM{}")


def create_archive(directory, archive_format="zip"):
    return directory.parent / shutil.make_archive(directory, archive_format, directory)


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_reads_as_its_directory_does(scan_directory, archive_format):
    assert np.array_equal(read_volume(create_archive(scan_directory, archive_format)).voxels, make_head_voxels())


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_a_truncated_archive_is_rejected(scan_directory, archive_format):
    archive = create_archive(scan_directory, archive_format)
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 3])
    with pytest.raises(InputError, match="damaged or cut short"):
        read_volume(archive)


def test_a_tar_file_truncated_between_two_slices_is_rejected(scan_directory):
    archive = create_archive(scan_directory, "tar")
    with tarfile.open(archive) as archive_file:
        truncated_length = archive_file.getmembers()[-1].offset
    archive.write_bytes(archive.read_bytes()[:truncated_length])
    with pytest.raises(InputError, match="damaged or cut short"):
        read_volume(archive)


def test_os_metadata_files_are_skipped_silently(scan_directory):
    (scan_directory / "__MACOSX").mkdir()
    for name in ("__MACOSX/IM0", "._IM0.dcm", ".DS_Store", "Thumbs.db"):
        (scan_directory / name).write_bytes(b"\0\5\x16\7")
    for path in (scan_directory, create_archive(scan_directory)):
        all_series, skipped_series = read_series(path)
        assert (len(all_series), skipped_series) == (1, [])


def test_members_cannot_escape_the_extraction_directory(tmp_path):
    scratch_directory = tmp_path / "deep" / "scratch"
    scratch_directory.mkdir(parents=True)
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "in.tar")
        archive.addfile(link)
        for name in ("../escaped", str(tmp_path / "absolute")):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    extractor = sources.ArchiveExtractor(scratch_directory).add_files(sources.iter_source_files(tmp_path / "in.tar"))
    assert [file.path.parent for file in extractor.files] == [scratch_directory, scratch_directory]
    assert sorted(path.name for path in tmp_path.rglob("*") if scratch_directory not in path.parents) == [
        "deep",
        "in.tar",
        "scratch",
    ]


def test_archives_nest_up_to_the_limit(scan_directory, tmp_path):
    archive = create_archive(scan_directory)
    for depth in range(2, sources.MAX_ARCHIVE_DEPTH + 2):
        assert np.array_equal(read_volume(archive).voxels, make_head_voxels())
        with zipfile.ZipFile(outer_archive := tmp_path / f"{depth}.zip", "w") as archive_file:
            archive_file.write(archive, archive.name)
        archive = outer_archive
    with pytest.raises(InputError, match="nested more than 3 deep"):
        read_volume(archive)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
@pytest.mark.parametrize(
    ("limit", "value", "expected_error"),
    [
        ("MAX_FILES", 4, "more than 4 files"),
        ("MAX_UNPACKED_BYTES", 2000, "unpacks to more than"),
        ("MIN_RATIO_CHECK_BYTES", 2000, "200 times its size"),
    ],
)
def test_input_exceeding_a_limit_is_rejected(scan_directory, monkeypatch, archive_format, limit, value, expected_error):
    (scan_directory / "zeros").write_bytes(bytes(5_000_000))
    monkeypatch.setattr(sources, limit, value)
    with pytest.raises(InputError, match=expected_error):
        read_volume(create_archive(scan_directory, archive_format))


def test_a_link_back_to_its_own_directory_is_not_followed(scan_directory):
    (scan_directory / "again").symlink_to(scan_directory)
    assert np.array_equal(read_volume(scan_directory).voxels, make_head_voxels())


def test_several_usable_series_are_reported(scan_directory):
    save_datasets(make_ct_slices(SeriesNumber=7), scan_directory)
    with pytest.raises(InputError, match=r"2 usable series.*\n  scan, series 2\n  scan, series 7"):
        read_volume(scan_directory)


def test_a_usable_series_is_not_substituted_for_an_invalid_one(scan_directory):
    save_datasets(make_ct_slices(make_head_voxels(1), SeriesNumber=9), scan_directory, "picture{}")
    assert np.array_equal(read_volume(scan_directory).voxels, make_head_voxels())
    (save_datasets(make_ct_slices(SeriesNumber=7), scan_directory) / "3.dcm").unlink()
    with pytest.raises(InputError, match="series 7: a slice is missing"):
        read_volume(scan_directory)


def test_an_absent_or_empty_input_is_reported(tmp_path):
    with pytest.raises(InputError, match="absent: there is no such file"):
        read_volume(tmp_path / "absent")
    with pytest.raises(InputError, match="it has no files"):
        read_volume(tmp_path)


def test_windows_metadata_in_a_drive_or_a_zip_is_skipped(tmp_path):
    with zipfile.ZipFile(tmp_path / "drive.zip", "w") as archive:
        archive.writestr("scans\\", "")
        for name in ("scans\\a", "$RECYCLE.BIN/b", "System Volume Information/c", "scans/a:Zone.Identifier"):
            archive.writestr(name, "text")
    assert [entry.name for entry in read_series(tmp_path / "drive.zip")[1]] == ["drive.zip/scans/a"]


@pytest.mark.parametrize(("text", "encoding"), [("Mu\u0308ller", "utf-8"), ("Müller", "utf-8"), ("Müller", "cp437")])
def test_accents_in_a_zip_without_the_utf8_flag_are_decoded(tmp_path, text, encoding):
    encoded_name = text.encode(encoding)
    placeholder = "Q" * len(encoded_name)
    with zipfile.ZipFile(path := tmp_path / "in.zip", "w") as archive:
        archive.writestr(f"{placeholder}/notes.txt", "")
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), encoded_name))
    assert read_series(path)[1][0].name == "in.zip/Müller/notes.txt"
