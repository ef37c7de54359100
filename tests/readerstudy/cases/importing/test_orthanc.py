import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.services import require_dependency

PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


def test_cases_are_imported_from_a_real_orthanc():
    """Run orthanc_integration.py in a loopback-only network namespace, because Orthanc binds every interface."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("READERSTUDY_", "PYTEST_"))}
    environment |= {"PATH": f"{os.environ['PATH']}{os.pathsep}/usr/sbin", "ORTHANC_PLUGIN": str(PLUGIN)}
    has_tools = all(shutil.which(tool, path=environment["PATH"]) for tool in ("Orthanc", "unshare", "ip"))
    require_dependency(has_tools and PLUGIN.exists(), "orthanc, orthanc-dicomweb or iproute2 is not installed")
    # The PID namespace terminates Orthanc when the test exits.
    unshare_command = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    require_dependency(
        subprocess.run([*unshare_command, "true"]).returncode == 0, "unshare cannot create namespaces on this host"
    )
    pytest_command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("orthanc_integration.py"),
    ]
    command = [*unshare_command, "sh", "-c", 'ip link set lo up && "$@"', "sh", *pytest_command]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[4], check=True, timeout=600)
