"""The wheel, built by pip from a copy of the sources and served from outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests import server
from tests.operations.http_clients import HttpClient
from tests.services import require_dependency

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PACKAGES = ("analysis/", "correction/", "imaging/", "readerstudy/")
ASSETS = ("static/", "templates/")


@pytest.fixture(scope="module")
def source_paths():
    require_dependency((ROOT / ".git").exists(), "This is not a git checkout")
    git_output = subprocess.check_output(["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    return [name for name in git_output.decode().splitlines() if (ROOT / name).exists()]


@pytest.fixture(scope="module")
def installed_wheel(source_paths, tmp_path_factory):
    """(file names in the wheel, installation directory). Dependencies come from the current environment."""
    require_dependency(shutil.which("npm"), "npm is not on PATH")
    directory = tmp_path_factory.mktemp("wheel")
    for name in source_paths:
        (directory / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / "source" / name)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", directory, directory / "source"], check=True)
    shutil.rmtree(directory / "source")
    (wheel,) = directory.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--no-compile", "--target", directory / "site", wheel], check=True)
    with zipfile.ZipFile(wheel) as zip_file:
        return set(zip_file.namelist()), directory / "site"


def test_the_wheel_contains_every_file_and_serves_from_outside_the_checkout(source_paths, installed_wheel, tmp_path):
    names, site_directory = installed_wheel
    expected = {name for name in source_paths if name.startswith(PACKAGES)}
    expected |= {f"readerstudy/{name}" for name in source_paths if name.startswith(ASSETS)}
    assert {"correction/weights/ct.safetensors", "readerstudy/static/viewer/viewer.js", *expected} - names == set()
    assert [name for name in names if re.search("node_modules|__pycache__|^tests/", name)] == []

    program, home = [sys.executable, site_directory / "bin" / "readerstudy"], tmp_path / "home"
    print_assets_command = [
        *program,
        "shell",
        "--no-imports",
        "-c",
        "from django.conf import settings; print(settings.ASSETS)",
    ]
    assets_directory = subprocess.check_output(
        print_assets_command,
        env=server.build_environment(home, PYTHONPATH=str(site_directory)),
        cwd=tmp_path,
        text=True,
    )
    assert Path(assets_directory.strip()) == site_directory / "readerstudy"
    with server.start_command(
        home, "serve", "--queue", "none", program=program, PYTHONPATH=str(site_directory)
    ) as web_server:
        invitation_path = re.search(r"/join/\S+", web_server.startup_output)[0]
        paths = [
            invitation_path,
            "/static/readerstudy/site.css",
            "/static/viewer/viewer.js",
            "/static/plotly/plotly.min.js",
        ]
        assert [HttpClient(web_server.url).send_request(path)[0] for path in paths] == [200] * 4
