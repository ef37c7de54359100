from typing import Any

from django.db import migrations


def prepend_correction_steps(apps: Any, schema_editor: Any) -> None:
    """Add a correction step to each unfinished job of a check with a model. In 0.1.0, one handler did both steps."""
    checks = apps.get_model("phantom_checks", "PhantomCheck").objects.exclude(model_sha256="")
    for check in checks.filter(job__kind="phantom").exclude(job__state="done").select_related("job"):
        job = check.job
        job.next_steps = [{"kind": job.kind, "parameters": job.parameters}]
        job.kind = "correct staged volume"
        job.parameters = {
            "model_sha256": check.model_sha256,
            "input_path": f"phantom-scans/{check.id}.npz",
            "output_path": f"phantom-scans/{check.id}.corrected.npz",
        }
        job.save(update_fields=["kind", "parameters", "next_steps"])


class Migration(migrations.Migration):
    dependencies = [("phantom_checks", "0001_initial"), ("readerstudy", "0012_job_next_steps")]

    operations = [migrations.RunPython(prepend_correction_steps, migrations.RunPython.noop)]
