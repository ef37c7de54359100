import atexit
import os
import shutil
import tempfile

os.environ["READERSTUDY_HOME"] = tempfile.mkdtemp(prefix="readerstudy-tests-")
# Override the database and broker URLs of any real installation configured in the environment.
os.environ["READERSTUDY_DATABASE_URL"] = os.environ.get("READERSTUDY_TEST_DATABASE_URL", "")
os.environ.pop("READERSTUDY_BROKER_URL", None)
for _variable in [name for name in os.environ if name.startswith("READERSTUDY_OIDC_")]:
    del os.environ[_variable]
atexit.register(shutil.rmtree, os.environ["READERSTUDY_HOME"], ignore_errors=True)

from readerstudy.site.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
CELERY_BROKER_URL = "memory://localhost/"
WHITENOISE_AUTOREFRESH = True
_database = DATABASES["default"]  # noqa: F405
if _database["ENGINE"].endswith("sqlite3"):
    # Use a file, as in production: live server threads cannot safely share an in-memory database.
    _database["TEST"] = {"NAME": str(HOME / "tests.sqlite3")}  # noqa: F405
    _database["OPTIONS"]["init_command"] = "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF"
