"""Gives each derived arm its source, and each derivation job its arm. Release 0.1.0 implied both by arm roles."""

from typing import Any

from django.db import migrations

# By job kind: the method, the input and target roles, and the names of the settings.
DERIVATIONS = {
    "simulate": ("simulator", "reference", "original", ("severity", "seed")),
    "correct": ("model", "original", "corrected", ("model_sha256", "steps", "seed")),
}


def find_settings(kind: str, series: Any, jobs: Any) -> dict[str, Any] | None:
    """Return the provenance or job parameters that hold the arm's settings, or None if it was never derived."""
    job = jobs.filter(state__in=("queued", "running")).last() or jobs.last()
    # A simulated series records its case's seed, and only the job has the arm's.
    if series and (kind == "correct" or not job):
        return series.provenance
    return job.parameters if job else None


def fill_arm_sources(apps: Any, schema_editor: Any) -> None:
    Study, Series, ArmSource = (apps.get_model("readerstudy", name) for name in ("Study", "Series", "ArmSource"))
    for study in Study.objects.all():
        arms_by_role = {arm.role: arm for arm in study.arms.all()}
        for kind, (method, input_role, target_role, setting_names) in DERIVATIONS.items():
            arm, input_arm = arms_by_role.get(target_role), arms_by_role.get(input_role)
            jobs = study.jobs.filter(kind=kind).order_by("created_at")
            for job in jobs:
                job.parameters["arm_id"] = str(arm.id) if arm else None
                job.save(update_fields=["parameters"])
            if not arm or not input_arm:
                continue
            series = Series.objects.filter(arm=arm, made_from__isnull=False).order_by("created_at").last()
            if values := find_settings(kind, series, jobs):
                settings = {name: values[name] for name in setting_names}
                ArmSource.objects.create(arm=arm, input_arm=input_arm, method=method, settings=settings)


class Migration(migrations.Migration):
    dependencies = [("readerstudy", "0018_arm_source")]

    operations = [migrations.RunPython(fill_arm_sources, migrations.RunPython.noop)]
