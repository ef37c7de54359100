import io
import json
import random
import stat
import zipfile

import pytest
from django.core.management import CommandError, call_command

from analysis import plans, runs
from correction import registry
from readerstudy.cases import case_operations
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.models import Series
from readerstudy.records.backups import archive, tables
from readerstudy.records.backups.creation import create_backup
from tests import server
from tests.factories import create_study_fixture, finish_study, get_session, score_read
from tests.operations.http_clients import SimulatedReader, run_in_threads
from tests.operations.snapshot import take_snapshot, take_snapshot_in_subprocess
from tests.operations.stored_study import STORED_STUDIES_DIRECTORY
from tests.services import wait_until

pytestmark = pytest.mark.slow

STORED_BACKUP = max(STORED_STUDIES_DIRECTORY.glob("*.zip"))


def restore_and_snapshot(path, home, **variables):
    process = server.run_command(home, "restore", path, **variables)
    assert process.returncode == 0, process.stderr
    return take_snapshot_in_subprocess(home, **variables)


def test_a_restore_has_the_same_rows_and_files_on_either_database(site, create_database, tmp_path):
    study_fixture = create_study_fixture()
    finish_study(study_fixture, lambda read, item: 1 + (read.position + item.position) % 5)
    runs.get_or_create_run(study_fixture.study, study_fixture.statistician, plans.get_current_plan(study_fixture.study))
    audit.record(
        audit.Action.EXPORT_DOWNLOADED,
        study=study_fixture.study,
        user=None,
        large=1e23,
        small=1e-7,
        zero=-0.0,
        text="ü\n😀",
    )
    card = registry.list_cards()[0]
    registry.store_model(registry.get_model_path(card.sha256), card)
    (site.home / "acr_limits.csv").write_text("a site's limits")
    (site.home / "pacs.toml").write_text("")
    for staged_path in ("imports/1/names.json", "phantom-scans/1.npz", "scratch/1/a.upload"):
        (site.home / staged_path).parent.mkdir(parents=True, exist_ok=True)
        (site.home / staged_path).write_text("Doe^Jane")
    expected = take_snapshot()
    assert expected["integrity_errors"] == []
    assert len(expected["files"]) == 3 + 2 + 1 + 18

    first_backup, second_backup = tmp_path / "first.zip", tmp_path / "second.zip"
    assert "Studies: 1. Answers: 216." in site.run_command("backup", first_backup).stdout
    assert restore_and_snapshot(first_backup, tmp_path / "sqlite") == expected
    assert server.run_command(tmp_path / "sqlite", "backup", second_backup).returncode == 0
    assert restore_and_snapshot(second_backup, tmp_path / "again", **create_database()) == expected

    with zipfile.ZipFile(first_backup) as zip_file:
        assert not any(b"Doe^Jane" in zip_file.read(name) for name in zip_file.namelist())
    private_paths = [first_backup, tmp_path / "again", *(tmp_path / "again").rglob("*")]
    assert [path for path in private_paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.extended
def test_a_backup_during_reading_is_a_consistent_snapshot(site, create_database, tmp_path):
    study_fixture = create_study_fixture(reader_count=3)
    with site.start_command("serve", "--queue", "none") as web_server:
        readers = [SimulatedReader(web_server.url, user) for user in study_fixture.readers]

        def get_acknowledged_ids():
            return {answer[0] for reader in readers for answer in list(reader.acknowledged_answers)}

        with run_in_threads([reader.run_step for reader in readers], interval_seconds=0.01) as check_threads:
            ids_before_backup = wait_until(lambda: check_threads() or get_acknowledged_ids(), "an answer")
            assert site.run_command("backup", tmp_path / "backup.zip").returncode == 0
            answer_count = len(get_acknowledged_ids())
            wait_until(lambda: check_threads() or len(get_acknowledged_ids()) > answer_count + 3, "more answers")
    restored_snapshot = restore_and_snapshot(tmp_path / "backup.zip", tmp_path / "new", **create_database())
    assert (
        ids_before_backup
        < {json.loads(row)["request_id"] for row in restored_snapshot["rows"]["readerstudy.Answer"]}
        < get_acknowledged_ids()
    )
    assert restored_snapshot["integrity_errors"] == []


def test_an_answer_or_a_removal_between_two_table_dumps_is_not_in_the_backup(site, tmp_path, monkeypatch):
    study_fixture, draft = create_study_fixture(), create_study_fixture("draft-", launch=False, case_count=4)
    expected, original_dump = take_snapshot(), tables.dump_table
    reads = iter(get_session(study_fixture.reader).reads.all())
    pending_changes = [
        lambda: score_read(next(reads)),
        lambda: case_operations.remove_case(draft.study.cases.last(), draft.coordinator),
    ]

    def dump_then_change(model, file):
        original_dump(model, file)
        if pending_changes:
            results = []
            with run_in_threads(
                [lambda: results or results.append(pending_changes.pop()())], interval_seconds=0.01
            ) as check_threads:
                wait_until(lambda: check_threads() or results, "the change")

    monkeypatch.setattr(tables, "dump_table", dump_then_change)
    assert create_backup(tmp_path / "backup.zip").damaged_paths == []
    assert not pending_changes
    assert restore_and_snapshot(tmp_path / "backup.zip", tmp_path / "new") == expected


def make_archive_rewriter(modify_archive):
    def write_corrupt_archive(path):
        with zipfile.ZipFile(STORED_BACKUP) as source_archive, zipfile.ZipFile(path, "w") as output_archive:
            members = {name: source_archive.read(name) for name in source_archive.namelist()}
            manifest = json.loads(members[archive.MANIFEST])
            modify_archive(manifest, members)
            for name, content in (members | {archive.MANIFEST: json.dumps(manifest)}).items():
                output_archive.writestr(name, content)

    return write_corrupt_archive


def make_bit_flipper(member):
    def write_corrupt_archive(path):
        content = bytearray(STORED_BACKUP.read_bytes())
        with zipfile.ZipFile(STORED_BACKUP) as zip_file:
            entry = next(entry for entry in zip_file.infolist() if member in entry.filename)
        content[entry.header_offset + 150 + entry.compress_size // 2] ^= 1
        path.write_bytes(content)

    return write_corrupt_archive


@pytest.mark.parametrize(
    ("write_corrupt_archive", "message"),
    [
        (lambda path: path.write_bytes(STORED_BACKUP.read_bytes()[:-500]), "damaged"),
        (make_bit_flipper(".npy"), "damaged"),
        (make_bit_flipper("readerstudy_answer"), "damaged"),
        (make_archive_rewriter(lambda manifest, members: manifest.update(format=2)), "newer version"),
        (
            make_archive_rewriter(lambda manifest, members: manifest["migrations"].append(["readerstudy", "9999"])),
            "newer version",
        ),
        (
            make_archive_rewriter(
                lambda manifest, members: (manifest["files"].append("../a.key"), members.update({"../a.key": ""}))
            ),
            "damaged",
        ),
    ],
)
@pytest.mark.extended_on_postgresql
def test_an_invalid_archive_is_rejected_and_creates_no_files(create_database, tmp_path, write_corrupt_archive, message):
    write_corrupt_archive(tmp_path / "bad.zip")
    variables = create_database()
    process = server.run_command(tmp_path / "home", "restore", tmp_path / "bad.zip", **variables)
    assert (process.returncode, message in process.stderr, process.stderr.count("\n")) == (1, True, 1), process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bad.zip"]
    if variables:
        assert server.run_command(tmp_path / "home", "restore", STORED_BACKUP, **variables).returncode == 0


def test_a_flipped_bit_anywhere_is_detected_or_has_no_effect(tmp_path):
    def read_members(path):
        with archive.open_archive(path) as (zip_file, _):
            return [zip_file.read(name) for name in names]

    names, rng, rejected_count = zipfile.ZipFile(STORED_BACKUP).namelist(), random.Random(0), 0
    expected, size = read_members(STORED_BACKUP), STORED_BACKUP.stat().st_size
    # Half of the offsets are in the ZIP central directory, which no checksum covers.
    for offset in rng.sample(range(size), 150) + rng.sample(range(size - 5000, size), 150):
        content = bytearray(STORED_BACKUP.read_bytes())
        content[offset] ^= 1 << rng.randrange(8)
        (tmp_path / "bad.zip").write_bytes(content)
        try:
            assert read_members(tmp_path / "bad.zip") == expected
        except (InputError, OSError):
            rejected_count += 1
    assert rejected_count > 150


@pytest.mark.extended_on_postgresql
def test_backup_and_restore_overwrite_no_existing_data(site, tmp_path):
    create_study_fixture()
    (tmp_path / "old.zip").write_text("old")
    assert "exists" in site.run_command("backup", tmp_path / "old.zip").stderr
    assert "not empty" in site.run_command("restore", STORED_BACKUP).stderr
    assert "holds no study" in server.run_command(tmp_path / "typo", "backup", tmp_path / "new.zip").stderr
    if site.variables:
        assert (
            "database is not empty"
            in server.run_command(tmp_path / "typo", "restore", STORED_BACKUP, **site.variables).stderr
        )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "old.zip"]
    assert (tmp_path / "old.zip").read_text() == "old"


@pytest.mark.extended_on_postgresql
def test_corrupt_images_are_reported_by_a_backup_and_repaired_from_an_earlier_one(site, tmp_path):
    create_study_fixture()
    expected, series = take_snapshot(), Series.objects.first()
    create_backup(tmp_path / "good.zip")
    storage.get_volume_path(series.image).unlink()
    storage.get_frames_path(series.display["frames"]).write_bytes(b"damaged")
    with pytest.raises(CommandError, match="missing or damaged: 2"):
        call_command("backup", tmp_path / "lacking.zip", stdout=io.StringIO())
    assert "does not hold: 2" in site.run_command("restore", "--repair", tmp_path / "lacking.zip").stderr
    assert "put back: 2" in site.run_command("restore", "--repair", tmp_path / "good.zip").stdout
    assert take_snapshot() == expected


@pytest.mark.extended_on_postgresql
def test_a_restore_has_the_pacs_files_of_the_home_directory_and_reports_the_others(site, tmp_path):
    create_study_fixture(case_count=0, launch=False)
    contents_by_name = {"certificates/hospital ca.pem": "certificate", "token": "secret"}
    (site.home / "certificates").mkdir()
    for name, content in contents_by_name.items():
        (site.home / name).write_text(content)
    (tmp_path / "outside").write_text("not archived")
    entry = 'url = "https://pacs.example.org"\nusers = []\n'
    (site.home / "pacs.toml").write_text(
        f'[a]\n{entry}ca_file = "./certificates/hospital ca.pem"\ntoken_file = "token"\n'
        f'[b]\n{entry}token_file = "../outside"\n'
    )
    create_backup(tmp_path / "backup.zip")
    (tmp_path / "outside").unlink()
    process = server.run_command(tmp_path / "new", "restore", tmp_path / "backup.zip")
    assert (process.returncode, "outside, which does not exist" in process.stderr) == (0, True)
    assert {name: (tmp_path / "new" / name).read_text() for name in contents_by_name} == contents_by_name


@pytest.mark.parametrize("name", ["../token", "a/../../token", "/token", "."])
def test_a_pacs_file_cannot_be_extracted_outside_the_home_directory(tmp_path, name):
    make_archive_rewriter(lambda manifest, members: manifest.update(pacs_files=[name]))(tmp_path / "bad.zip")
    with pytest.raises(InputError, match="damaged"), archive.open_archive(tmp_path / "bad.zip"):
        pass
