"""Each command sends itself a signal while it has temporary files."""

import signal
import subprocess
import sys
import zipfile

import pytest

from imaging.files import write_volume
from tests import server
from tests.factories import create_study_fixture, make_head_volume

SCRIPT = """
import os, zipfile
from readerstudy.site.cli import main

original = {function}

def call_and_signal(*args, **kwargs):
    result = original(*args, **kwargs)
    os.kill(os.getpid(), {signal_number})
    return result

{function} = call_and_signal
main()
"""


def run_until_signal(function, signal_number, arguments, environment):
    script = SCRIPT.format(function=function, signal_number=int(signal_number))
    return subprocess.run([sys.executable, "-c", script, *arguments], env=environment, timeout=120).returncode


def test_sigterm_removes_the_extracted_scan(tmp_path):
    write_volume(make_head_volume(), tmp_path / "scan.nii")
    with zipfile.ZipFile(tmp_path / "scan.zip", "w") as archive:
        archive.write(tmp_path / "scan.nii", "scan.nii")
    (tmp_path / "temporary").mkdir()
    expected_paths = set(tmp_path.rglob("*"))
    environment = server.build_environment(tmp_path / "home", TMPDIR=str(tmp_path / "temporary"))
    arguments = ["convert_images", tmp_path / "scan.zip", "--out", tmp_path / "output"]
    assert run_until_signal("zipfile.ZipExtFile.read", signal.SIGTERM, arguments, environment) == 128 + signal.SIGTERM
    assert set(tmp_path.rglob("*")) == expected_paths


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_backup_creates_no_file_at_the_output_path(site, tmp_path, signal_number):
    create_study_fixture(case_count=0, launch=False)
    (output_directory := tmp_path / "backups").mkdir()
    arguments = ["backup", output_directory / "backup.zip"]
    environment = server.build_environment(site.home, **site.variables)
    assert run_until_signal("zipfile.ZipFile.write", signal_number, arguments, environment) != 0
    remaining_files = [path.name for path in output_directory.rglob("*") if path.is_file()]
    assert remaining_files == (["partial"] if signal_number == signal.SIGKILL else [])
