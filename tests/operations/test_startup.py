import subprocess
import sys

from tests import server


def test_django_starts_without_slow_imports(tmp_path):
    script = "import sys, django; django.setup(); print(*sys.modules.keys() & {'numpy', 'requests', 'jwt', 'fido2'})"
    environment = server.build_environment(tmp_path, DJANGO_SETTINGS_MODULE="readerstudy.site.settings")
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == []
