import zlib

import pytest

from tests.factories import create_study_fixture, finish_study
from tests.study_cache import get_cached_study


def generate_score(read, item):
    """Return 4 or 5 for odd-numbered cases and 1 or 2 otherwise. C001 is a false negative in the corrected arm."""
    case, arm = read.case.label, read.arms[0].key
    noise_bit = zlib.crc32(f"{case}{arm}{item.key}{read.session.reader.number}".encode()) % 2
    return 4 + noise_bit if int(case[1:]) % 2 and (case, arm) != ("C001", "corrected") else 1 + noise_bit


@pytest.fixture
def study_finisher(client):
    """Return a function that finishes a study with `generate_score` and logs in its statistician."""

    def finish_and_log_in(study_fixture):
        finish_study(study_fixture, generate_score)
        client.force_login(study_fixture.statistician)
        return study_fixture

    return finish_and_log_in


def create_finished_study():
    study_fixture = create_study_fixture(case_count=4)
    finish_study(study_fixture, generate_score)
    return study_fixture


@pytest.fixture
def finished_study(db, client):
    """Return a finished study of four cases, with its statistician logged in."""
    study_fixture = get_cached_study(create_finished_study)
    client.force_login(study_fixture.statistician)
    return study_fixture
