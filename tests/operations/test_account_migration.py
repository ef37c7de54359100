import json
import zipfile

import pyotp
import pytest
from django.contrib.auth.hashers import PBKDF2PasswordHasher

from tests import server
from tests.factories import PASSWORD
from tests.operations.stored_study import STORED_STUDIES_DIRECTORY

USERS = "tables/readerstudy_user.jsonl"
SECRET = pyotp.random_base32()
PRINT_REDIRECTS = f"""
import pyotp
from django.test import Client
for username in ("statistician", "coordinator"):
    client = Client(headers={{"host": "localhost"}})
    print(client.post("/login/", {{"username": username, "password": {PASSWORD!r}}}).url)
print(client.post("/login/code/", {{"code": pyotp.TOTP({SECRET!r}).now()}}).url)
print(client.get("/account/two-factor/").status_code)
"""


@pytest.mark.extended_on_postgresql
def test_released_passwords_and_two_factor_secrets_still_log_in(create_database, tmp_path):
    backup_path = tmp_path / "backup.zip"
    with zipfile.ZipFile(STORED_STUDIES_DIRECTORY / "0.1.0.zip") as source, zipfile.ZipFile(backup_path, "w") as backup:
        field_names, *rows = map(json.loads, source.read(USERS).splitlines())
        for row in rows:
            row[field_names.index("password")] = PBKDF2PasswordHasher().encode(PASSWORD, "salt", iterations=1)
            if row[field_names.index("username")] == "coordinator":
                row[field_names.index("two_factor_secret")] = SECRET
        users_table = "".join(f"{json.dumps(line)}\n" for line in [field_names, *rows])
        for name in source.namelist():
            backup.writestr(name, users_table if name == USERS else source.read(name))
    variables = create_database()
    for command in (["restore", backup_path], ["shell", "--no-imports", "-c", PRINT_REDIRECTS]):
        process = server.run_command(tmp_path / "home", *command, **variables)
        assert process.returncode == 0, process.stderr
    assert process.stdout.split() == ["/", "/login/code/", "/", "200"]
