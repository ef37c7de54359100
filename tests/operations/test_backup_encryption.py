import io
import zipfile

import pytest
from django.core.management import CommandError, call_command

from readerstudy.core import storage
from readerstudy.models import Series
from readerstudy.records.backups import archive, encryption
from tests.factories import create_study_fixture

PASSPHRASE = "sechs grüne Äpfel"


@pytest.fixture
def backup_path(home, db, tmp_path, monkeypatch):
    monkeypatch.setitem(encryption.SCRYPT_PARAMETERS, "n", 2**4)
    monkeypatch.setattr("readerstudy.core.database.check_home_matches_database", lambda: None)
    monkeypatch.setattr("readerstudy.core.database.apply_migrations", lambda: None)
    create_study_fixture(case_count=1, reader_count=1, launch=False)
    (tmp_path / "passphrase").write_text(PASSPHRASE)
    call_command("backup", tmp_path / "backup.enc", passphrase_file=tmp_path / "passphrase", stdout=io.StringIO())
    return tmp_path / "backup.enc"


def test_an_encrypted_backup_reveals_nothing_and_restores_with_its_passphrase(backup_path, home, tmp_path):
    content, audit_key = backup_path.read_bytes(), (home / "audit.key").read_bytes()
    assert not zipfile.is_zipfile(backup_path)
    assert not any(value in content for value in (audit_key, b"audit.key", b"NUMPY"))
    with archive.open_archive(backup_path, PASSPHRASE) as (zip_file, _):
        assert (zip_file.testzip(), zip_file.read("audit.key")) == (None, audit_key)

    record = Series.objects.first().image
    storage.get_volume_path(record).unlink()
    # Notepad's byte order mark and line ending, and decomposed accents.
    (tmp_path / "passphrase").write_bytes("\ufeffsechs gru\u0308ne A\u0308pfel\r\n".encode())
    call_command("restore", backup_path, repair=True, passphrase_file=tmp_path / "passphrase", stdout=io.StringIO())
    storage.load_volume(record)


def test_a_wrong_passphrase_or_a_damaged_file_is_refused_and_leaves_nothing(backup_path, settings, tmp_path):
    content, passphrase_path = backup_path.read_bytes(), tmp_path / "passphrase"
    passphrase_path.write_text("short")
    with pytest.raises(CommandError, match="at least 12 characters"):
        call_command("backup", tmp_path / "weak.enc", passphrase_file=passphrase_path)
    settings.HOME, expected_paths = tmp_path / "restored", set(tmp_path.iterdir())
    assert tmp_path / "weak.enc" not in expected_paths
    with pytest.raises(CommandError, match="passphrase is not that of"):
        call_command("restore", backup_path, passphrase_file=passphrase_path)
    with pytest.raises(CommandError, match="Give --passphrase-file"):
        call_command("restore", backup_path)

    passphrase_path.write_text(PASSPHRASE)
    header_bytes = len(encryption.MAGIC) + encryption.SALT_BYTES + encryption.KEY_COMMITMENT_BYTES
    truncated_contents = [content[:length] for length in (35, header_bytes, header_bytes + 2**14 + 16, -1)]
    for damaged_content in (*truncated_contents, content + b"0", content[:900] + bytes(16) + content[916:]):
        backup_path.write_bytes(damaged_content)
        with pytest.raises(CommandError, match="truncated or damaged"):
            call_command("restore", backup_path, passphrase_file=passphrase_path)
    assert set(tmp_path.iterdir()) == expected_paths
