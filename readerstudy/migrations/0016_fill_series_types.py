from typing import Any

from django.db import migrations

# The name and windows of each modality in release 0.1.0.
SERIES_TYPES = {
    "CT": {
        "name": "CT",
        "windows": [
            {"name": "Brain", "center": 40, "width": 80},
            {"name": "Subdural", "center": 75, "width": 215},
            {"name": "Bone", "center": 600, "width": 2800},
        ],
    },
    "MR": {
        "name": "MRI",
        "windows": [
            {"name": "Standard", "low": 0.5, "high": 99.5},
            {"name": "Dark tissue", "low": 0.5, "high": 95},
            {"name": "Bright fluid", "low": 0.5, "high": 99.99},
        ],
    },
}


def create_series_types(apps: Any, schema_editor: Any) -> None:
    all_series = apps.get_model("readerstudy", "Series").objects
    for study in apps.get_model("readerstudy", "Study").objects.all():
        series_type = study.series_types.create(position=0, **SERIES_TYPES[study.modality])
        all_series.filter(case__study=study).update(series_type=series_type)


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0015_series_types"),
    ]

    operations = [migrations.RunPython(create_series_types)]
