import uuid

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0014_move_marks_to_annotations"),
    ]

    operations = [
        migrations.CreateModel(
            name="SeriesType",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=100)),
                (
                    "windows",
                    models.JSONField(
                        help_text="Default first. Each has a name, and center and width or two percentiles"
                    ),
                ),
                ("position", models.PositiveSmallIntegerField()),
                (
                    "study",
                    models.ForeignKey(on_delete=models.PROTECT, related_name="series_types", to="readerstudy.study"),
                ),
            ],
            options={
                "ordering": ["position"],
                "constraints": [models.UniqueConstraint(fields=("study", "name"), name="one_series_type_per_name")],
            },
        ),
        migrations.AddField(
            model_name="series",
            name="series_type",
            field=models.ForeignKey(
                null=True, on_delete=models.PROTECT, related_name="series", to="readerstudy.seriestype"
            ),
        ),
    ]
