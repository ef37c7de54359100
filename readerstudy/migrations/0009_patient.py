import uuid

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("readerstudy", "0008_remove_read_series")]

    operations = [
        migrations.CreateModel(
            name="Patient",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                (
                    "id_hash",
                    models.CharField(
                        help_text="Keyed hash of the patient id, else of name and birth date", max_length=64
                    ),
                ),
                ("name_check", models.CharField(blank=True, max_length=2)),
                ("birth_check", models.CharField(blank=True, max_length=2)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("id_hash", "name_check", "birth_check"), name="one_patient_per_identity"
                    )
                ]
            },
        ),
        migrations.AddField(
            model_name="case",
            name="patient",
            field=models.ForeignKey(
                help_text="Null if the files have no patient id or name, as in NIfTI",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="cases",
                to="readerstudy.patient",
            ),
        ),
    ]
