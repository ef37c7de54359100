"""These tests run the product's own processes on the test database: SQLite, or PostgreSQL with Redis."""

import os
import uuid
from functools import partial
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from django.db import connection

from tests import server
from tests.services import RedisServer

KEY_FILE_SETTINGS = {"secret.key": "SECRET_KEY", "audit.key": "AUDIT_KEY", "patient-hash.key": "PATIENT_HASH_KEY"}


def build_database_url(name):
    return urlsplit(os.environ["READERSTUDY_TEST_DATABASE_URL"])._replace(path=f"/{name}").geturl()


@pytest.fixture
def home(settings, tmp_path):
    """A per-test home directory that contains this process's key files."""
    settings.HOME = tmp_path / "home"
    settings.HOME.mkdir(mode=0o700)
    for name, setting in KEY_FILE_SETTINGS.items():
        (settings.HOME / name).write_text(str(getattr(settings, setting)))
    return settings.HOME


@pytest.fixture
def site(home, transactional_db, tmp_path):
    """`start_command` and `run_command` run subprocesses that share this process's home directory and database."""
    redis, variables = None, {}
    if connection.vendor == "postgresql":
        redis = RedisServer(tmp_path)
        redis.start()
        name = connection.settings_dict["NAME"]
        variables = {"READERSTUDY_DATABASE_URL": build_database_url(name), "READERSTUDY_BROKER_URL": redis.url}
    else:
        (home / "readerstudy.sqlite3").symlink_to(connection.settings_dict["NAME"])
    yield SimpleNamespace(
        home=home,
        redis=redis,
        variables=variables,
        start_command=partial(server.start_command, home, **variables),
        run_command=partial(server.run_command, home, **variables),
    )
    if redis:
        redis.kill()


@pytest.fixture
def create_database(transactional_db):
    """A function that returns the environment variables for a new, empty database of the backend under test."""

    def create_empty_database():
        if connection.vendor == "sqlite":
            return {}
        name = f"empty_{uuid.uuid4().hex}"
        connection.cursor().execute(f"CREATE DATABASE {name}")
        return {"READERSTUDY_DATABASE_URL": build_database_url(name)}

    return create_empty_database
