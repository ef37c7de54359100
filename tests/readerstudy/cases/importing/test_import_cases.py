import io

import pytest
from django.core.management import CommandError, call_command

from readerstudy.models import Series
from tests.dicom_files import save_scan


@pytest.fixture
def run_import(study, tmp_path):
    save_scan(tmp_path / "in/a/motion", 1)

    def run_import_command(*options, name="STUDY"):
        stdout = io.StringIO()
        call_command("import_cases", name, tmp_path / "in", *options, stdout=stdout)
        return stdout.getvalue()

    return run_import_command


def test_the_label_list_is_written_once_and_never_overwritten(run_import, tmp_path):
    assert "Imported 1 scan into 1 new case." in run_import("--links", tmp_path / "links.csv")
    assert "a: already imported, as C001.\nNothing new" in run_import("--links", tmp_path / "links.csv")
    save_scan(tmp_path / "in/b/motion", 2, "P2")
    with pytest.raises(CommandError, match="only list of an earlier import"):
        run_import("--links", tmp_path / "links.csv")
    assert (tmp_path / "links.csv").read_text().splitlines()[1:] == ["C001,a,motion,in/a/motion,2,P1"]
    assert Series.objects.count() == 1


def test_a_dry_run_imports_nothing(run_import, home):
    assert "Would import 1 scan into 1 new case." in run_import("--dry-run")
    assert not Series.objects.exists()
    assert not list((home / "imports").iterdir())


def test_nothing_is_imported_if_the_label_list_cannot_be_written(run_import, tmp_path, home):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file/links.csv", home / "links.csv"):
        with pytest.raises(CommandError):
            run_import("--links", path)
    assert not Series.objects.exists()


def test_a_conflict_fails_the_command_until_it_is_overridden(run_import, tmp_path):
    save_scan(tmp_path / "in/a/reference", 2, "P2")
    with pytest.raises(CommandError, match="no case could be imported"):
        run_import("--links", tmp_path / "links.csv")
    assert not (tmp_path / "links.csv").exists()
    assert "Imported 2 scans" in run_import("--links", tmp_path / "links.csv", "--as-new", "a")


def test_an_unknown_study_lists_the_known_ones(run_import, study):
    with pytest.raises(CommandError, match=f"{study.id}  study"):
        run_import("--dry-run", name="other")
