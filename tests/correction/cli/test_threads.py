import os
import subprocess
import sys

import pytest

from tests.server import MANAGE_COMMAND


@pytest.mark.skipif(sys.platform != "linux", reason="reads the settings of GNU OpenMP")
def test_openmp_threads_do_not_spin_wait(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    environment |= {"OMP_DISPLAY_ENV": "verbose", "READERSTUDY_HOME": str(tmp_path)}
    command = [*MANAGE_COMMAND, "generate_heads", tmp_path / "heads", "--cases=1", "--slices=4"]
    assert "GOMP_SPINCOUNT = '0'" in subprocess.run(command, env=environment, capture_output=True, text=True).stderr
