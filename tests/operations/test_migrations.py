import io
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from django.core.management import call_command

from tests import server
from tests.operations.snapshot import take_snapshot_in_subprocess
from tests.operations.stored_study import STORED_STUDIES_DIRECTORY

CHECK_STORED_STUDY = """
import gzip
from django.test import Client
from analysis import runs
from imaging.modalities import CT
from readerstudy.core import audit
from readerstudy.records import integrity
from readerstudy.records.backups.archive import is_intact, get_image_records
from readerstudy.models import Series, Study
study = Study.objects.get()
run = study.runs.get()
def scores(csv):
    return sorted(tuple(line.split(b",")[:5]) for line in csv.splitlines())
assert scores(runs.build_ratings_csv(study)) == scores(gzip.decompress(run.ratings))
assert integrity.verify_study(study) == []
assert [is_intact(*image) for image in get_image_records(Series.objects).items()] == [True] * 18
assert {series.series_type.window_presets for series in Series.objects.all()} == {CT.window_presets}
audit.record(audit.Action.EXPORT_DOWNLOADED, study=study, user=None)
client = Client(headers={"host": "localhost"})
client.force_login(study.members.get(role="coordinator").user)
for page in ("", "cases/C001/", "records/", "results/"):
    assert client.get(f"/studies/{study.id}/{page}", follow=True).status_code == 200, page
"""


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", check=True, stdout=io.StringIO())


@pytest.mark.extended_on_postgresql
def test_each_releases_stored_study_restores_migrates_and_preserves_its_scores(create_database, tmp_path):
    archives = sorted(STORED_STUDIES_DIRECTORY.glob("*.zip"))
    assert archives
    for archive in archives:
        home, variables = tmp_path / archive.stem, create_database()
        for command in (["restore", archive], ["shell", "--no-imports", "-c", CHECK_STORED_STUDY]):
            process = server.run_command(home, *command, **variables)
            assert process.returncode == 0, process.stderr


@pytest.mark.extended
def test_a_backup_from_before_a_migration_is_migrated_when_restored(tmp_path):
    old_home, new_home, archive = tmp_path / "old", tmp_path / "new", tmp_path / "old.zip"
    assert server.run_command(old_home, "restore", max(STORED_STUDIES_DIRECTORY.glob("*.zip"))).returncode == 0
    expected = take_snapshot_in_subprocess(old_home)
    assert server.run_command(old_home, "migrate", "phantom_checks", "zero", "--skip-checks").returncode == 0
    assert server.run_command(old_home, "backup", archive).returncode == 0
    assert server.run_command(new_home, "restore", archive).returncode == 0
    assert take_snapshot_in_subprocess(new_home) == expected


def test_hosts_that_start_concurrently_migrate_once(create_database, tmp_path):
    environment = server.build_environment(tmp_path / "home", **create_database())
    command = [*server.MANAGE_COMMAND, "correct_study", "none"]
    processes = [subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    assert [process.communicate()[1].strip() for process in processes] == [
        "CommandError: No studies are named none."
    ] * 3


def insert_unknown_migration(home):
    with closing(sqlite3.connect(home / "readerstudy.sqlite3")) as database, database:
        database.execute(
            "INSERT INTO django_migrations (app, name, applied) VALUES ('readerstudy', '9999_x', '2030-01-01')"
        )


@pytest.mark.parametrize(
    ("corrupt_home", "message"),
    [
        (insert_unknown_migration, "newer version"),
        (lambda home: (home / "audit.key").unlink(), "lacks this database's keys"),
        (lambda home: (home / "readerstudy.sqlite3").unlink(), "images of another database"),
        (lambda home: (home / "restoring").touch(), "has not finished"),
    ],
)
def test_a_server_does_not_start_with_a_mismatched_home_and_database(restored_home, tmp_path, corrupt_home, message):
    home = shutil.copytree(restored_home, tmp_path / "home")
    corrupt_home(home)
    process = server.run_command(home, "serve", "--port", "0")
    assert (process.returncode, message in process.stderr, process.stderr.count("\n")) == (1, True, 1)
    assert len(list(home.glob("volumes/*"))) == 18


@pytest.fixture(scope="module")
def restored_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("restored")
    assert server.run_command(home, "restore", max(STORED_STUDIES_DIRECTORY.glob("*.zip"))).returncode == 0
    return home
