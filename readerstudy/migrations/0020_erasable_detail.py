import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0019_fill_arm_sources"),
    ]

    operations = [
        migrations.CreateModel(
            name="ErasableDetail",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "salt",
                    models.CharField(
                        help_text="Random, so that guesses cannot be tested once the row is deleted", max_length=32
                    ),
                ),
                ("content", models.JSONField()),
                (
                    "case",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="audit_details", to="readerstudy.case"
                    ),
                ),
                (
                    "event",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="erasable_details",
                        to="readerstudy.auditevent",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("event", "case"), name="one_detail_per_event_and_case")
                ],
            },
        ),
    ]
