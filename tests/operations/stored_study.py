"""`python -m tests.operations.stored_study` writes stored_studies/VERSION.zip, a backup of a small finished study.

Create one for each release and keep the old ones: every later version must restore and migrate them all.
"""

import os
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

STORED_STUDIES_DIRECTORY = Path(__file__).with_name("stored_studies")


def reset_mtime(member, destination):
    """Return tar `member` without its mtime (an extraction filter), because open imports expire by file mtime."""
    return tarfile.data_filter(member, destination).replace(mtime=None)


def extract_released_homes(output_directory):
    with tarfile.open(STORED_STUDIES_DIRECTORY / "0.1.0-homes.tar.xz") as archive:
        archive.extractall(output_directory, filter=reset_mtime)


def create_stored_study(path):
    from django.core.management import call_command

    from analysis import plans, runs
    from readerstudy.reading.answers import save_answer
    from tests.factories import create_study_fixture, finish_study, get_session, make_head_volume

    call_command("migrate", verbosity=0)
    study_fixture = create_study_fixture(
        simulated=True, volume=lambda seed: make_head_volume(seed, shape=(3, 16, 16), spacing=(5, 8, 8))
    )
    read = get_session(study_fixture.reader).reads.first()
    save_answer(read, item="comment", value="Größe: 3 × 4 mm", base_version=0, request_id=read.id)
    finish_study(study_fixture, lambda read, item: 1 + (read.position * item.position + read.session.number) % 5)
    runs.get_or_create_run(study_fixture.study, study_fixture.statistician, plans.get_current_plan(study_fixture.study))
    path.unlink(missing_ok=True)
    call_command("backup", path)


if __name__ == "__main__":
    import django

    with tempfile.TemporaryDirectory() as home:
        for name in [name for name in os.environ if name.startswith("READERSTUDY_")]:
            del os.environ[name]
        os.environ.update(READERSTUDY_HOME=home, DJANGO_SETTINGS_MODULE="readerstudy.site.settings")
        django.setup()
        create_stored_study(STORED_STUDIES_DIRECTORY / f"{version('readerstudy')}.zip")
