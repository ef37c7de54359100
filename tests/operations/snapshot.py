"""`python -m tests.operations.snapshot` prints an installation's rows, file hashes and integrity errors as JSON."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

from tests import server


def take_snapshot_in_subprocess(home, **variables):
    environment = server.build_environment(home, DJANGO_SETTINGS_MODULE="readerstudy.site.settings", **variables)
    command = [sys.executable, "-m", "tests.operations.snapshot"]
    return json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2]))


def take_snapshot():
    from django.apps import apps
    from django.conf import settings

    from readerstudy.core import audit
    from readerstudy.models import CacheEntry, Study
    from readerstudy.records import integrity

    def compute_digest(content):
        return hashlib.sha256(content).hexdigest()

    def serialize_row(row):
        return json.dumps(
            row, sort_keys=True, default=lambda value: compute_digest(value) if isinstance(value, bytes) else str(value)
        )

    project_models = [model for model in apps.get_models() if not model.__module__.startswith("django.")]
    project_models.remove(CacheEntry)  # Backups omit it.
    files = [
        path
        for pattern in ("*.key", "*.csv", "*.toml", "volumes/*", "models/*")
        for path in settings.HOME.glob(pattern)
    ]
    return {
        "rows": {
            model._meta.label: sorted(map(serialize_row, model._base_manager.values())) for model in project_models
        },
        "files": {str(path.relative_to(settings.HOME)): compute_digest(path.read_bytes()) for path in files},
        "integrity_errors": audit.verify_chain(None)
        + [error for study in Study.objects.all() for error in integrity.verify_study(study)],
    }


if __name__ == "__main__":
    import django

    django.setup()
    print(json.dumps(take_snapshot()))
