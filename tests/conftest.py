import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from readerstudy.core.patient_groups import may_share_patients
from tests.factories import create_study_fixture
from tests.strict_templates import record_failed_lookups
from tests.study_cache import get_cached_study

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
hypothesis_settings.load_profile("seeded")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """With xdist, schedule the slow files first, so that the worker processes finish together."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture(autouse=True)
def failed_template_lookups():
    """Yield the set of failed template lookups, and fail the test at teardown if it is not empty."""
    with pytest.MonkeyPatch.context() as patch:
        failed_lookups = record_failed_lookups(patch)
        yield failed_lookups
    assert not failed_lookups, f"Missing in templates: {sorted(failed_lookups)}"


@pytest.fixture(autouse=True)
def clear_shared_patient_cache():
    """Cached studies keep their ids, while tests give them different patients."""
    may_share_patients.cache_clear()


def pytest_collection_finish():
    """Exempt the imported modules from the full garbage collection that statsmodels runs in every Holm adjustment."""
    gc.freeze()


@pytest.fixture(scope="session")
def test_data():
    """The directory of real scans and reference results. Skips the test if READERSTUDY_TEST_DATA is unset."""
    if not os.environ.get("READERSTUDY_TEST_DATA"):
        pytest.skip("READERSTUDY_TEST_DATA is not set")
    return Path(os.environ["READERSTUDY_TEST_DATA"]).absolute()


@pytest.fixture
def study_fixture(db):
    """A launched study and its users."""
    return get_cached_study(create_study_fixture)


@pytest.fixture
def draft(db):
    """A draft study that is ready to launch, and its users."""
    return get_cached_study(create_study_fixture, launch=False)
