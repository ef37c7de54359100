import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("readerstudy", "0012_job_next_steps"),
    ]

    operations = [
        migrations.CreateModel(
            name="AnnotationSet",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("version", models.PositiveIntegerField()),
                (
                    "request_id",
                    models.UUIDField(default=uuid.uuid4, help_text="Lets a browser send an answer again, harmlessly"),
                ),
                ("saved_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "read",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="annotation_sets",
                        to="readerstudy.read",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Annotation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.PositiveSmallIntegerField(help_text="In its set, from 0")),
                (
                    "voxel_points",
                    models.JSONField(help_text="Each has slice, row and column on the display grid, as signed"),
                ),
                (
                    "patient_points",
                    models.JSONField(
                        help_text="Each is [x, y, z] in the source scan's LPS mm. Null until the grid transform is known",
                        null=True,
                    ),
                ),
                (
                    "item",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="annotations", to="readerstudy.item"
                    ),
                ),
                (
                    "viewport",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="annotations",
                        to="readerstudy.viewport",
                    ),
                ),
                (
                    "annotation_set",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="annotations",
                        to="readerstudy.annotationset",
                    ),
                ),
            ],
            options={
                "ordering": ["position"],
            },
        ),
        migrations.AddConstraint(
            model_name="annotationset",
            constraint=models.UniqueConstraint(fields=("read", "version"), name="one_annotation_set_per_version"),
        ),
        migrations.AddConstraint(
            model_name="annotation",
            constraint=models.UniqueConstraint(
                fields=("annotation_set", "position"), name="one_annotation_per_position"
            ),
        ),
    ]
