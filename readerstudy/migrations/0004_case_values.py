import uuid

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0003_member_awaits_approval"),
    ]

    operations = [
        migrations.AlterField(
            model_name="case",
            name="age",
            field=models.FloatField(help_text="In years", null=True),
        ),
        migrations.CreateModel(
            name="CaseColumn",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(blank=True, help_text="`age`, `sex` or a subgroup's name. Empty for truth")),
                (
                    "item",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="truth_column",
                        to="readerstudy.item",
                    ),
                ),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="case_columns", to="readerstudy.study"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="CaseValue",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "pending_hash",
                    models.CharField(blank=True, help_text="The case's `source_hash` or `patient_hash`", max_length=64),
                ),
                ("value", models.JSONField(help_text="1 or 0 for truth, years for age, else text")),
                (
                    "salt",
                    models.UUIDField(
                        default=uuid.uuid4,
                        help_text="Signed with the value, so that no signature can test a guess after deletion",
                    ),
                ),
                (
                    "case",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="case_values",
                        to="readerstudy.case",
                    ),
                ),
                (
                    "column",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="case_values",
                        to="readerstudy.casecolumn",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("column", "case"), name="one_value_per_column_and_case")
                ],
            },
        ),
    ]
