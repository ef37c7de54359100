from functools import cache

import pytest

from analysis.phantom.digital import DigitalScan


@pytest.fixture(scope="session")
def phantom_factory():
    """Return a function that builds a digital phantom volume, cached by its `DigitalScan` options."""
    return cache(lambda **options: DigitalScan(**{"pixel": 0.7} | options).volume())
