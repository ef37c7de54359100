import pytest
from django.db import connection


@pytest.fixture(autouse=True)
def home(settings, tmp_path_factory):
    """A per-test home directory. On SQLite, it links to the test database and its WAL."""
    settings.HOME = tmp_path_factory.mktemp("home")
    if connection.vendor == "sqlite":
        for suffix in ("", "-wal"):
            (settings.HOME / f"readerstudy.sqlite3{suffix}").symlink_to(f"{connection.settings_dict['NAME']}{suffix}")
    return settings.HOME
