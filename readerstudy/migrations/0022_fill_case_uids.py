"""Gives each stored case its own uid, and reserves the empty label code, which all earlier labels have."""

from typing import Any

from django.db import migrations
from django.db.models import F


def fill_case_uids(apps: Any, schema_editor: Any) -> None:
    # The id is random, and is equal in every restored copy of the database.
    apps.get_model("readerstudy", "Case").objects.update(uid=F("id"))


def reserve_empty_label_code(apps: Any, schema_editor: Any) -> None:
    batches = apps.get_model("readerstudy", "ImportBatch").objects.filter(last_label_number__gt=0)
    if study_ids := set(batches.values_list("study", flat=True)):
        owner_id = study_ids.pop() if len(study_ids) == 1 else None
        apps.get_model("readerstudy", "LabelCode").objects.get_or_create(code="", defaults={"study_id": owner_id})


class Migration(migrations.Migration):
    dependencies = [("readerstudy", "0021_follow_up_fields")]
    operations = [
        migrations.RunPython(fill_case_uids, migrations.RunPython.noop),
        migrations.RunPython(reserve_empty_label_code, migrations.RunPython.noop),
    ]
