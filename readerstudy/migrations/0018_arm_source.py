import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0017_require_series_type"),
    ]

    operations = [
        migrations.CreateModel(
            name="ArmSource",
            fields=[
                (
                    "arm",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="source",
                        serialize=False,
                        to="readerstudy.arm",
                    ),
                ),
                ("method", models.CharField(choices=[("model", "Model"), ("simulator", "Simulator")], max_length=20)),
                (
                    "settings",
                    models.JSONField(
                        help_text="A model's model_sha256, steps and seed, or the severity and seed of the latest simulation"
                    ),
                ),
                (
                    "input_arm",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="readerstudy.arm"
                    ),
                ),
            ],
        ),
    ]
